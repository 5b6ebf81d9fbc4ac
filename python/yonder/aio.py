"""The interface of yonder, with await. Its calls are documented on their blocking twins.

The event loop watches one descriptor for each connection, and nothing polls while it is idle. Any
number of tasks may share a client; their operations take effect in the order in which they began.

A cancelled operation that has begun goes on, and keeps its buffer until it is done. A cancelled
receive loses no message, and a cancelled wait for a lock leaves it free.
"""

import asyncio
import builtins
import contextlib
import errno
import functools
import ipaddress
import itertools
import weakref
from collections.abc import Coroutine, Generator, Iterable
from types import TracebackType
from typing import Any, Self, SupportsIndex, TypeVar, Unpack

from . import _aio_heap, _common, _yonder
from ._aio_heap import Heap
from ._common import Buffer, Entry, Integers, Message, Options, Path, ServerInfo, ServerOptions
from ._poller import Poller

__all__ = [
    "Channel",
    "Client",
    "Heap",
    "Listener",
    "Lock",
    "Remote",
    "Server",
    "connect",
    "connect_channel",
    "listen",
]

_C = TypeVar("_C", bound="_Closable")

# A lock may outlive the task that took it, whose id() is then reused. So tasks get numbers.
_task_numbers: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()
_next_number = itertools.count(1)


class Lock:
    """As yonder.Lock, for async with. Tasks that share a client take turns at it."""

    def __init__(self, remote: "Remote", shared: bool, timeout: float | None) -> None:
        self._remote = remote
        self._shared = shared
        self._timeout = timeout
        self.token: int | None = None

    async def acquire(self) -> None:
        """Wait for the lock, while the client's other operations go on."""
        owner = _task_numbers.setdefault(asyncio.current_task() or self, next(_next_number))
        operation = self._remote._remote._post_lock(self._shared, self._timeout, owner)
        self.token = await self._remote._poller.wait(operation, self._timeout)

    async def release(self) -> None:
        """Give the lock up. Raises OSError if it may have been lost before."""
        await self._remote._poller.wait(self._post_release())

    def _post_release(self) -> "_yonder.Operation[int]":
        if self.token is None:
            raise RuntimeError("the lock is not held")
        self.token = None
        return self._remote._remote._post_unlock()

    async def __aenter__(self) -> Self:
        await self.acquire()
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            operation = self._post_release()
            if not _common.is_interruption(error):
                await self._remote._poller.wait(operation)
        except OSError:
            if error is None:  # otherwise the first error is the cause
                raise


class Remote:
    """As yonder.Remote."""

    def __init__(self, poller: Poller, remote: _yonder.Remote) -> None:
        self._poller = poller
        self._remote = remote
        self.name = remote.name
        self.size = remote.size
        self.writable = remote.writable
        self.durable = remote.durable

    async def write(self, offset: SupportsIndex, data: Buffer, /) -> None:
        """Copy all of data to the region at offset, and wait until it is visible there."""
        if operation := self._remote._post_transfer(False, offset, data):
            await self._poller.wait(operation)
        else:
            await self._poller.let_others_run()

    async def read_into(self, offset: SupportsIndex, buffer: Buffer, /) -> None:
        """Fill all of buffer from the region at offset."""
        if operation := self._remote._post_transfer(True, offset, buffer):
            await self._poller.wait(operation)
        else:
            await self._poller.let_others_run()

    async def read(self, offset: SupportsIndex, length: SupportsIndex) -> bytes:
        """Return length bytes from offset."""
        return await self._poller.wait(self._remote._post_read(offset, length))

    async def write_blocks(
        self,
        data: Buffer,
        remote_offsets: Integers,
        local_offsets: Integers | None = None,
        *,
        length: SupportsIndex | Integers,
    ) -> None:
        """Write many blocks of data, as one operation."""
        operation = self._remote._post_blocks(False, data, remote_offsets, local_offsets, length)
        await self._poller.wait(operation)

    async def read_blocks(
        self,
        buffer: Buffer,
        remote_offsets: Integers,
        local_offsets: Integers | None = None,
        *,
        length: SupportsIndex | Integers,
    ) -> None:
        """Read many blocks into buffer, as one operation."""
        operation = self._remote._post_blocks(True, buffer, remote_offsets, local_offsets, length)
        await self._poller.wait(operation)

    async def flush(
        self,
        offset: SupportsIndex = 0,
        length: SupportsIndex | None = None,
        *,
        durable: bool = True,
    ) -> None:
        """Wait until earlier writes to a range, by default all, would survive a power cut."""
        await self._poller.wait(self._remote._post_flush(offset, length, durable))

    async def write64(self, offset: SupportsIndex, value: SupportsIndex) -> None:
        """Write an aligned 64-bit word, which no reader sees torn."""
        await self._poller.wait(self._remote._post_write64(offset, value))

    async def fetch_add(self, offset: SupportsIndex, addend: SupportsIndex) -> int:
        """Add to an aligned 64-bit word atomically, and return its old value, unsigned."""
        return await self._poller.wait(self._remote._post_fetch_add(offset, addend))

    async def compare_swap(
        self, offset: SupportsIndex, expected: SupportsIndex, desired: SupportsIndex
    ) -> int:
        """Replace an aligned 64-bit word if it is expected, and return its old value, unsigned."""
        return await self._poller.wait(self._remote._post_compare_swap(offset, desired, expected))

    def lock(self, *, shared: bool = False, timeout: float | None = None) -> Lock:
        """Return the region's lock, not yet acquired."""
        return Lock(self, shared, timeout)

    async def open_heap(self, *, read_only: bool = False, timeout: float | None = 30) -> Heap:
        """Load the region's heap, or make one."""
        return await _aio_heap.open_heap(self._remote, read_only, timeout)

    async def close(self) -> None:
        """Release the lock if it is held, and close the region once its operations are done."""
        if operation := self._remote._post_close():
            await self._poller.wait(operation)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if _common.is_interruption(error):
            self._remote._post_close()
        else:
            await self.close()

    def __repr__(self) -> str:
        return f"<Remote {self.name!r}, {self.size} bytes>"


class _Closable:
    def __init__(self, poller: Poller) -> None:
        self._poller = poller
        self._endpoint = poller.endpoint

    async def close(self) -> None:
        """Close it, once the peer has the messages that were sent.

        Calls that other tasks are making fail with EBADF.
        """
        try:
            if not self._endpoint.closed:
                await self._poller.wait(self._endpoint.post_shut_down())
        except OSError as error:
            if error.errno != errno.EBADF:  # another task was faster
                raise
        finally:
            self._poller.destroy()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if _common.is_interruption(error):
            self._poller.destroy()
        else:
            await self.close()


class Channel(_Closable, _common.Connection):
    """As yonder.Channel."""

    async def send(self, data: Buffer) -> None:
        """Send a message. One above 32 KiB may wait until the peer receives it."""
        await self._poller.wait(self._endpoint.post_send(data))

    async def recv(self, timeout: float | None = None) -> bytes:
        """Return the next message."""
        _common.check_time(timeout)
        return await self._poller.wait(self._endpoint.post_recv(), timeout)

    async def recv_into(self, buffer: Buffer, timeout: float | None = None) -> int:
        """Receive the next message into buffer, and return its length."""
        _common.check_time(timeout)
        return await self._poller.wait(self._endpoint.post_recv_into(buffer), timeout)


class Client(Channel):
    """As yonder.Client."""

    async def open(
        self,
        name: str,
        *,
        create: SupportsIndex | None = None,
        exclusive: bool = False,
        read_only: bool = False,
        wait: float | None = 0,
    ) -> Remote:
        """Open a region, or create it."""
        pauses = _common.pauses(_common.deadline_of(wait))
        while True:
            remote = _yonder.Remote(self._endpoint, name)
            try:
                await self._poller.wait(remote._post_open(create, exclusive, read_only))
                return Remote(self._poller, remote)
            except FileNotFoundError:
                if (pause := next(pauses, None)) is None:
                    raise
            await asyncio.sleep(pause)

    async def commit(self, changes: Iterable[tuple[Remote, SupportsIndex, Buffer]]) -> None:
        """Write each (remote, offset, data) durably. A crash leaves all of them or none."""
        plain = [(getattr(remote, "_remote", None), *rest) for remote, *rest in changes]
        await self._poller.wait(self._endpoint.post_commit(plain))

    async def query_server(self) -> ServerInfo:
        """The server's limits, its space, and its counts since it started."""
        return _common.parse_server_info(await self._poller.wait(self._endpoint.post_stats()))

    async def _list(self, prefix: str, everything: bool) -> builtins.list[Entry]:
        entries: list[Entry] = []
        while True:
            after = entries[-1].name if entries else ""
            operation = self._endpoint.post_list(prefix, after, everything)
            if not _common.parse_page(await self._poller.wait(operation), entries):
                return entries

    async def list(self, prefix: str = "") -> builtins.list[Entry]:
        """Return the names and sizes of the regions at or below prefix, in order."""
        return await self._list(prefix, False)

    async def resize(self, name: str, size: int, *, shrink: bool = False) -> None:
        """Durably change a region's size. Remotes that are open keep the old one."""
        await self._poller.wait(self._endpoint.post_resize(name, size, shrink))

    async def rename(self, name: str, new_name: str, *, replace: bool = False) -> None:
        """Durably rename a region or a directory. Remotes that are open go on working."""
        await self._poller.wait(self._endpoint.post_rename(name, new_name, replace))

    async def remove(self, name: str) -> None:
        """Durably remove a region's file."""
        await self._poller.wait(self._endpoint.post_remove(name))

    async def remove_tree(self, name: str) -> None:
        """Remove name and all below it, except locked regions; then raise the first refusal."""
        refusal: OSError | None = None
        for below in _common.removal_order(name, await self._list(name, True) if name else []):
            try:
                await self._poller.wait(self._endpoint.post_remove_unlocked(below))
            except OSError as error:
                if below == name or not isinstance(error, FileNotFoundError):
                    refusal = refusal or error
        if refusal:
            raise refusal

    async def snapshot(self, source: str, name: str) -> None:
        """Durably copy a region or a directory to a new name, as it is between two commits."""
        await self._poller.wait(self._endpoint.post_snapshot(source, name))


class Listener(_Closable):
    """As yonder.Listener."""

    @property
    def address(self) -> str:
        """Where it listens, as HOST:PORT."""
        return self._endpoint.address

    async def accept(self, timeout: float | None = None) -> Channel:
        """Return the channel of the next peer."""
        _common.check_time(timeout)
        return Channel(Poller(await self._poller.wait(self._endpoint.post_accept(), timeout)))


class Server:
    """As yonder.Server. Create it in a running loop.

    Starting, evicting and closing may wait for the disk, and hold up the loop meanwhile.
    """

    def __init__(
        self,
        address: str = "127.0.0.1",
        *,
        directory: Path | None = None,
        **options: Unpack[ServerOptions],
    ) -> None:
        self._poller = Poller(_yonder.Endpoint())
        self._server = _common.start_server(address, self._poller.endpoint, directory, options)

    @property
    def address(self) -> str:
        """Where it listens, as HOST:PORT."""
        return self._server.address

    def share(self, name: str, buffer: Buffer, *, writable: bool = False) -> None:
        """Let clients open the buffer's memory as name. The server keeps it until unshare()."""
        self._server.share(name, buffer, writable)

    def unshare(self, name: str) -> None:
        """Withdraw a buffer. A client's next operation on it fails that client's connection."""
        self._server.unshare(name)

    async def recv(self, timeout: float | None = None) -> Message:
        """Return the oldest message from any client."""
        deadline = _common.deadline_of(timeout)
        await self._poller.let_others_run()
        while True:
            try:
                return Message(*self._server.recv(0))
            except _yonder.Timeout:
                if _common.time_left(deadline) == 0:
                    raise
            await self._next_event(deadline)

    async def send(self, peer: int, data: Buffer, timeout: float | None = None) -> None:
        """Queue a copy of a message for a client. Waits while 1 MiB is queued for it already."""
        deadline = _common.deadline_of(timeout)
        await self._poller.let_others_run()
        while True:
            try:
                return self._server.send(peer, data)
            except BlockingIOError as error:
                if _common.time_left(deadline) == 0:
                    raise _yonder.Timeout(*error.args) from None
            await self._next_event(deadline)

    async def _next_event(self, deadline: float) -> None:
        with contextlib.suppress(_yonder.Timeout):
            operation = self._poller.endpoint.post_events()
            await self._poller.wait(operation, _common.time_left(deadline))

    async def evict(self, peer: int) -> None:
        """Drop a client, and wait until it can touch no region."""
        self._server.evict(peer)

    async def close(self) -> None:
        """Drop every client, and let go of every buffer."""
        self._server.close()
        self._poller.destroy()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def _needs_lookup(address: str) -> bool:
    address = address.split("://")[-1].rstrip("/")
    if address.isdecimal():
        return False
    for host in (address, address.rpartition(":")[0]):
        try:
            ipaddress.ip_address(host.strip("[]"))
            return False
        except ValueError:
            pass
    return True


async def _connect(kind: type[_C], role: int, address: str, options: Options) -> _C:
    """Like asyncio itself, this uses the loop's executor only to look up a host name."""
    _common.check_address(address)
    endpoint = _yonder.Endpoint()
    call = functools.partial(endpoint.open, role, address, **options)
    if _needs_lookup(address):
        await asyncio.get_running_loop().run_in_executor(None, call)
    else:
        call()
    poller = Poller(endpoint)
    try:
        if role != _common.LISTENER:
            await poller.wait(endpoint.post_connected())
    except BaseException:
        poller.destroy()
        raise
    return kind(poller)


class _Opening(Coroutine[Any, Any, _C]):
    """A coroutine that async with can use too, which then closes its result."""

    def __init__(self, coroutine: Coroutine[Any, Any, _C]) -> None:
        self._coroutine = coroutine

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, _C]:
        return self._coroutine.__await__()

    async def __aenter__(self) -> _C:
        self._result = await self._coroutine
        return self._result

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._result.__aexit__(kind, error, traceback)


def connect(address: str = "localhost", **options: Unpack[Options]) -> _Opening[Client]:
    """Connect to the server at HOST[:PORT]. Use await, or async with."""
    return _Opening(_connect(Client, _common.CLIENT, address, options))


def connect_channel(address: str, **options: Unpack[Options]) -> _Opening[Channel]:
    """Connect to the listener at HOST[:PORT]. Use await, or async with."""
    return _Opening(_connect(Channel, _common.CHANNEL, address, options))


def listen(address: str, **options: Unpack[Options]) -> _Opening[Listener]:
    """Listen for channels at HOST[:PORT]. Use await, or async with."""
    return _Opening(_connect(Listener, _common.LISTENER, address, options))
