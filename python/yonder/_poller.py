"""Waits for the extension's operations in an asyncio event loop."""

import asyncio
import threading
from typing import TypeVar

from . import _yonder

T = TypeVar("T")

_CALLS_PER_TURN = 32


class Poller:
    """Has the running loop poll an endpoint whenever its descriptor is readable.

    The loop refers only to the endpoint, so this is collected with the last object that uses it.
    """

    def __init__(self, endpoint: _yonder.Endpoint) -> None:
        self.endpoint = endpoint
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = 0
        self._calls = 0
        self._fd = endpoint.fileno()
        self._attach(asyncio.get_running_loop())

    def _attach(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._loop is not None and self._loop.is_running():
            raise RuntimeError("this object belongs to another event loop, which is running")
        self.detach()
        loop.add_reader(self._fd, self.endpoint.poll)
        self._loop, self._thread = loop, threading.get_ident()

    def detach(self) -> None:
        """Stop polling. In a forked child the loop is the parent's, and is left alone."""
        loop, self._loop = self._loop, None
        if loop is None or loop.is_closed() or self.endpoint.closed:
            return
        if loop.is_running() and threading.get_ident() != self._thread:
            loop.call_soon_threadsafe(loop.remove_reader, self._fd)
        else:
            loop.remove_reader(self._fd)

    def destroy(self) -> None:
        self.detach()
        self.endpoint.destroy()

    def __del__(self) -> None:
        self.detach()

    async def let_others_run(self) -> None:
        """For a call that needs no wait. A task that made only those would starve the loop."""
        self._calls += 1
        if self._calls % _CALLS_PER_TURN == 0:
            await asyncio.sleep(0)

    async def wait(self, operation: "_yonder.Operation[T]", timeout: float | None = None) -> T:
        """As Operation.wait(), where cancellation takes the place of Ctrl-C."""
        loop = asyncio.get_running_loop()
        thread = threading.get_ident()
        future = loop.create_future()
        timer = None

        def wake() -> None:
            # Collecting a remote on another thread may finish operations there.
            if future.done() or loop.is_closed():
                return
            if threading.get_ident() == thread:
                future.set_result(None)
            else:
                loop.call_soon_threadsafe(wake)

        try:
            if loop is not self._loop and not self.endpoint.closed:
                self._attach(loop)
            if operation.on_done(wake):
                if timeout is not None:
                    timer = loop.call_later(timeout, operation.expire)
                await future
            else:
                await self.let_others_run()
        except BaseException:
            operation.abandon()
            raise
        finally:
            if timer is not None:
                timer.cancel()
        return operation.result()
