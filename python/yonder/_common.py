"""What the blocking interface and yonder.aio share."""

import math
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, SupportsIndex, TypeAlias, TypedDict

from . import _yonder

# Python 3.11 has no type for the buffer protocol, and NumPy's stubs declare it only from 3.12.
Buffer: TypeAlias = Any
"""A contiguous object with the buffer protocol or DLPack: bytes, mmap, an array or a CPU tensor."""

Integers: TypeAlias = Iterable[SupportsIndex]
Path: TypeAlias = str | os.PathLike[str]

CLIENT, CHANNEL, LISTENER = range(3)


class Options(TypedDict, total=False):
    """The keyword arguments of connect(), connect_channel() and listen()."""

    link: Literal["auto", "shm", "tcp", "hardware"]
    """Forces a link. The default, "auto", obeys YONDER_LINK."""
    encrypt: Literal["auto", "require", "off"]
    """The default, "auto", obeys YONDER_ENCRYPT, or else encrypts TCP between hosts if it can."""
    key_file: Path | None
    """Default: ~/.config/yonder/key."""
    source: str | None
    """The local address, which also picks the adapter."""
    timeout: float | None
    """The longest time without progress, after which the connection fails. Default: 10."""
    flush_timeout: float | None
    """The same, for a live server's disk. Default: 60."""
    retry: float | None
    """How long to keep trying while nobody listens. Default: 0."""
    max_message: int
    """The largest message that this end accepts. Default: 1 GiB."""


class ServerOptions(TypedDict, total=False):
    """The further keyword arguments of Server()."""

    read_only: bool
    """Clients change nothing, and nor does the server."""
    link: Literal["auto", "shm", "tcp", "hardware"]
    encrypt: Literal["auto", "require", "off"]
    key_file: Path | None
    timeout: float | None
    """How long a client may be silent. Default: 10."""
    max_clients: int
    """Default: 4,096."""
    max_message: int
    """The largest message that a client may send. Default: 16 MiB."""
    quota: int
    """For the sum of the lengths of the directory's files. Default: none."""
    devices: Sequence[str]
    """Block devices to serve as regions, each as "NAME=PATH". They need a directory."""
    more_addresses: Sequence[str]
    """To listen at as well."""


class Entry(NamedTuple):
    """A region in a listing."""

    name: str
    size: int


class ServerInfo(NamedTuple):
    """As struct yd_server_info. A figure that the server does not have is None."""

    epoch: int
    uptime_s: int
    read_only: bool
    max_clients: int
    max_open: int
    max_commit: int
    quota: int
    connections: int
    lost: int
    requests: int
    refusals: int
    flushes: int
    syncs: int
    commits: int
    grants: int
    clients: int | None
    used_bytes: int | None
    available_bytes: int | None
    read_bytes: int | None
    written_bytes: int | None


class Message(NamedTuple):
    """A message that a server has received, with the number of the client that sent it."""

    peer: int
    data: bytes


class Connection:
    """The properties of a channel or a client."""

    _endpoint: _yonder.Endpoint

    @property
    def link(self) -> str:
        """What carries the connection: "shm", "tcp" or "hardware"."""
        return self._endpoint.link

    @property
    def protection(self) -> str:
        """What guards the bytes: "tls", "crc" (a checksum on clear text) or "none"."""
        return self._endpoint.protection

    @property
    def peer(self) -> str:
        """The other end, as HOST:PORT."""
        return self._endpoint.address

    def __repr__(self) -> str:
        state = "closed" if self._endpoint.closed else f"on {self.link}"
        return f"<{type(self).__name__} to {self.peer}, {state}>"


def check_address(address: object) -> None:
    if not isinstance(address, str):
        raise TypeError(f"an address is a string, 'HOST:PORT', and not {address!r}")


def start_server(
    address: str, events: _yonder.Endpoint | None, directory: Path | None, options: ServerOptions
) -> _yonder.Server:
    check_address(address)
    if directory is not None and not options.get("read_only"):
        _make_directory(os.path.abspath(directory))
    return _yonder.Server(address, events, directory=directory, **options)


def _make_directory(path: str) -> None:
    """Make it and its parents durably, since what is committed there depends on their names."""
    if os.path.lexists(path):
        return
    parent = os.path.dirname(path)
    _make_directory(parent)
    os.makedirs(path, exist_ok=True)
    fd = os.open(parent, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def parse_page(page: bytes, entries: list[Entry]) -> bool:
    """Append the entries of a page of a listing, and return whether more follow."""
    at = 1
    while at < len(page):
        end = page.index(0, at + 8)
        size = int.from_bytes(page[at : at + 8], "little")
        entries.append(Entry(os.fsdecode(page[at + 8 : end]), size))
        at = end + 1
    return bool(page[0])


def parse_server_info(words: bytes) -> ServerInfo:
    info = ServerInfo._make(None if n == 2**64 - 1 else n for n in memoryview(words).cast("Q"))
    return info._replace(read_only=bool(info.read_only))


def check_time(seconds: float | None) -> None:
    if seconds is not None and not seconds >= 0:
        raise ValueError(f"a time is None or seconds from 0 up, not {seconds!r}")


def deadline_of(timeout: float | None) -> float:
    check_time(timeout)
    return math.inf if timeout is None else time.monotonic() + timeout


def time_left(deadline: float) -> float | None:
    return None if deadline == math.inf else max(deadline - time.monotonic(), 0)


def pauses(deadline: float) -> Iterator[float]:
    """Yield growing pauses between attempts, until the deadline."""
    pause = 0.0005
    while (left := deadline - time.monotonic()) > 0:
        yield min(pause, left)
        pause = min(2 * pause, 0.032)


def is_interruption(error: BaseException | None) -> bool:
    """Whether leaving a with block should not wait for the peer, as after Ctrl-C."""
    return error is not None and not isinstance(error, Exception | SystemExit | GeneratorExit)


def removal_order(name: str, entries: list[Entry]) -> list[str]:
    """Put each directory after its contents.

    If the listing lacks name, which is then absent or above the key's prefix, it gives the error.
    """
    names = [entry.name.removesuffix("/") for entry in reversed(entries)]
    return names if name in names else [name]
