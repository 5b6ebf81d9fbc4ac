"""The blocking interface. Each call submits an operation to the extension, and waits for it.

Ctrl-C between a post and its wait() leaves the operation to the next call. So one that a peer may
be waiting for, and that may not be sent at once, uses post_and_wait().
"""

import builtins
import errno
import time
from collections.abc import Iterable
from types import TracebackType
from typing import Self, SupportsIndex, Unpack

from . import _common, _heap, _yonder
from ._common import Buffer, Entry, Integers, Message, Options, Path, ServerInfo, ServerOptions


class Remote(_yonder.Remote):
    """A region that a client has open: a server's shared buffer, or a file."""

    def read(self, offset: SupportsIndex, length: SupportsIndex) -> bytes:
        """Return length bytes from offset."""
        return self._post_read(offset, length).wait()

    def write_blocks(
        self,
        data: Buffer,
        remote_offsets: Integers,
        local_offsets: Integers | None = None,
        *,
        length: SupportsIndex | Integers,
    ) -> None:
        """Write many blocks of data, as one operation.

        The offsets are lists or integer arrays, and length is one number or an array too. Without
        local_offsets, the blocks lie one after another in data. If a block is out of range, none
        is written.
        """
        _yonder.post_and_wait(
            None, self._post_blocks, False, data, remote_offsets, local_offsets, length
        )

    def read_blocks(
        self,
        buffer: Buffer,
        remote_offsets: Integers,
        local_offsets: Integers | None = None,
        *,
        length: SupportsIndex | Integers,
    ) -> None:
        """Read many blocks into buffer, as write_blocks() writes them."""
        self._post_blocks(True, buffer, remote_offsets, local_offsets, length).wait()

    def flush(
        self,
        offset: SupportsIndex = 0,
        length: SupportsIndex | None = None,
        *,
        durable: bool = True,
    ) -> None:
        """Wait until earlier writes to a range, by default all, would survive a power cut.

        That needs a file in the server's directory, on a disk. With durable=False they are only
        made visible.
        """
        self._post_flush(offset, length, durable).wait()

    def write64(self, offset: SupportsIndex, value: SupportsIndex) -> None:
        """Write an aligned 64-bit word, which no reader sees torn."""
        self._post_write64(offset, value).wait()

    def fetch_add(self, offset: SupportsIndex, addend: SupportsIndex) -> int:
        """Add to an aligned 64-bit word atomically, and return its old value, unsigned."""
        return self._post_fetch_add(offset, addend).wait()

    def compare_swap(
        self, offset: SupportsIndex, expected: SupportsIndex, desired: SupportsIndex
    ) -> int:
        """Replace an aligned 64-bit word if it is expected, and return its old value, unsigned."""
        return self._post_compare_swap(offset, desired, expected).wait()

    def lock(self, *, shared: bool = False, timeout: float | None = None) -> _yonder.Lock:
        """Return the region's lock, not yet acquired.

        It excludes other lockers, not reads or writes. Threads that share a client take turns at
        it, even if it is shared. It is lost with the connection. The server keeps the timeout, so
        if it is silent, the connection's timeout applies instead.
        """
        return self._lock(shared, timeout)

    def open_heap(self, *, read_only: bool = False, timeout: float | None = 30) -> _heap.Heap:
        """Load the region's heap, or make one if it is all zeros, and hold the region's lock.

        With read_only, it is a copy of the last commit, and needs no lock. If the lock, or a whole
        commit, is not to be had in time, it raises OSError with EBUSY.
        """
        return _heap.open_heap(self, read_only, timeout)

    def close(self) -> None:
        """Release the lock if it is held, and close the region once its operations are done."""
        _yonder.post_and_wait(None, self._post_close)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not _common.is_interruption(error):
            self.close()
        elif operation := self._post_close():
            operation.abandon()

    def __repr__(self) -> str:
        return f"<Remote {self.name!r}, {self.size} bytes>"


class _Closable:
    def __init__(self, endpoint: _yonder.Endpoint) -> None:
        self._endpoint = endpoint

    def close(self) -> None:
        """Close it, once the peer has the messages that were sent.

        Calls that other threads are making fail with EBADF.
        """
        try:
            if not self._endpoint.closed:
                self._endpoint.post_shut_down().wait()
        except OSError as error:
            if error.errno != errno.EBADF:  # another thread was faster
                raise
        finally:
            self._endpoint.destroy()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if _common.is_interruption(error):
            self._endpoint.destroy()
        else:
            self.close()


class Channel(_Closable, _common.Connection):
    """Authenticated messages, which arrive whole, once and in order."""

    def send(self, data: Buffer) -> None:
        """Send a message. One above 32 KiB may wait until the peer receives it."""
        _yonder.post_and_wait(None, self._endpoint.post_send, data)

    def recv(self, timeout: float | None = None) -> bytes:
        """Return the next message.

        Raises Timeout if none comes in time, and BrokenPipeError once the peer has closed.
        """
        return _yonder.post_and_wait(timeout, self._endpoint.post_recv)

    def recv_into(self, buffer: Buffer, timeout: float | None = None) -> int:
        """Receive the next message into buffer, and return its length.

        One that is too long raises OSError with EMSGSIZE, and stays queued.
        """
        return _yonder.post_and_wait(timeout, self._endpoint.post_recv_into, buffer)


class Client(Channel):
    """A connection to a server, from connect().

    Its messages go to the server's program, and arrive after its earlier writes.
    """

    def open(
        self,
        name: str,
        *,
        create: SupportsIndex | None = None,
        exclusive: bool = False,
        read_only: bool = False,
        wait: float | None = 0,
    ) -> Remote:
        """Open a region.

        With create, a missing one is made as a zeroed file of that many bytes; with exclusive too,
        it must be missing. One that exists keeps its size. wait is how long to wait for the name to
        appear, before FileNotFoundError.
        """
        pauses = _common.pauses(_common.deadline_of(wait))
        while True:
            remote = Remote(self._endpoint, name)
            try:
                remote._post_open(create, exclusive, read_only).wait()
                return remote
            except FileNotFoundError:
                if (pause := next(pauses, None)) is None:
                    raise
            time.sleep(pause)

    def commit(self, changes: Iterable[tuple[Remote, SupportsIndex, Buffer]]) -> None:
        """Write each (remote, offset, data) durably. A crash leaves all of them or none.

        The remotes are files on the server's disk.
        """
        tuples = [tuple(change) for change in changes]
        _yonder.post_and_wait(None, self._endpoint.post_commit, tuples)

    def query_server(self) -> ServerInfo:
        """The server's limits, its space, and its counts since it started."""
        return _common.parse_server_info(self._endpoint.post_stats().wait())

    def _list(self, prefix: str, everything: bool) -> builtins.list[Entry]:
        entries: list[Entry] = []
        while True:
            after = entries[-1].name if entries else ""
            operation = self._endpoint.post_list(prefix, after, everything)
            if not _common.parse_page(operation.wait(), entries):
                return entries

    def list(self, prefix: str = "") -> builtins.list[Entry]:
        """Return the names and sizes of the regions at or below prefix, in order."""
        return self._list(prefix, False)

    def resize(self, name: str, size: int, *, shrink: bool = False) -> None:
        """Durably change a region's size. Remotes that are open keep the old one."""
        self._endpoint.post_resize(name, size, shrink).wait()

    def rename(self, name: str, new_name: str, *, replace: bool = False) -> None:
        """Durably rename a region or a directory. Remotes that are open go on working."""
        self._endpoint.post_rename(name, new_name, replace).wait()

    def remove(self, name: str) -> None:
        """Durably remove a region's file."""
        self._endpoint.post_remove(name).wait()

    def remove_tree(self, name: str) -> None:
        """Remove name and all below it, except locked regions; then raise the first refusal."""
        refusal: OSError | None = None
        for below in _common.removal_order(name, self._list(name, True) if name else []):
            try:
                self._endpoint.post_remove_unlocked(below).wait()
            except OSError as error:
                if below == name or not isinstance(error, FileNotFoundError):
                    refusal = refusal or error
        if refusal:
            raise refusal

    def snapshot(self, source: str, name: str) -> None:
        """Durably copy a region or a directory to a new name, as it is between two commits.

        A snapshot holds only files. A shared buffer, or a directory with one below it, is refused.
        """
        self._endpoint.post_snapshot(source, name).wait()


class Listener(_Closable):
    """Accepts channels, from listen()."""

    @property
    def address(self) -> str:
        """Where it listens, as HOST:PORT."""
        return self._endpoint.address

    def accept(self, timeout: float | None = None) -> Channel:
        """Return the channel of the next peer. Peers are answered only during this call."""
        return Channel(_yonder.post_and_wait(timeout, self._endpoint.post_accept))


class Server:
    """Serves shared buffers, and the files of a directory, on threads of its own.

    address is HOST[:PORT], and port 0 picks a free one. The directory is created if it is missing.
    """

    def __init__(
        self,
        address: str = "127.0.0.1",
        *,
        directory: Path | None = None,
        **options: Unpack[ServerOptions],
    ) -> None:
        self._server = _common.start_server(address, None, directory, options)

    @property
    def address(self) -> str:
        """Where it listens, as HOST:PORT."""
        return self._server.address

    def share(self, name: str, buffer: Buffer, *, writable: bool = False) -> None:
        """Let clients open the buffer's memory as name. The server keeps it until unshare().

        A writable buffer that is aligned to 8 bytes allows atomics too.
        """
        self._server.share(name, buffer, writable)

    def unshare(self, name: str) -> None:
        """Withdraw a buffer. A client's next operation on it fails that client's connection."""
        self._server.unshare(name)

    def recv(self, timeout: float | None = None) -> Message:
        """Return the oldest message from any client. Raises Timeout if none comes in time."""
        return Message(*self._server.recv(timeout))

    def send(self, peer: int, data: Buffer, timeout: float | None = None) -> None:
        """Queue a copy of a message for a client. Waits while 1 MiB is queued for it already."""
        pauses = _common.pauses(_common.deadline_of(timeout))
        while True:
            try:
                return self._server.send(peer, data)
            except BlockingIOError as error:
                if (pause := next(pauses, None)) is None:
                    raise _yonder.Timeout(*error.args) from None
            time.sleep(pause)

    def evict(self, peer: int) -> None:
        """Drop a client, and wait until it can touch no region."""
        self._server.evict(peer)

    def close(self) -> None:
        """Drop every client, and let go of every buffer."""
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _connect(role: int, address: str, options: Options) -> _yonder.Endpoint:
    _common.check_address(address)
    endpoint = _yonder.Endpoint()
    try:
        endpoint.open(role, address, **options)
        endpoint.post_connected().wait()
    except BaseException:
        endpoint.destroy()
        raise
    return endpoint


def connect(address: str = "localhost", **options: Unpack[Options]) -> Client:
    """Connect to the server at HOST[:PORT], and authenticate."""
    return Client(_connect(_common.CLIENT, address, options))


def connect_channel(address: str, **options: Unpack[Options]) -> Channel:
    """Connect to the listener at HOST[:PORT], and wait to be accepted."""
    return Channel(_connect(_common.CHANNEL, address, options))


def listen(address: str, **options: Unpack[Options]) -> Listener:
    """Listen for channels at HOST[:PORT]. Port 0 picks a free one."""
    _common.check_address(address)
    endpoint = _yonder.Endpoint()
    endpoint.open(_common.LISTENER, address, **options)
    return Listener(endpoint)
