"""The recoverable heap, with await."""

import asyncio
from types import TracebackType
from typing import Self, SupportsIndex

from . import _common, _heap, _yonder
from ._yonder import Block


async def open_heap(remote: _yonder.Remote, read_only: bool, timeout: float | None) -> "Heap":
    deadline = _common.deadline_of(timeout)
    while (heap := await asyncio.to_thread(_heap.try_open, remote, read_only, deadline)) is None:
        pass
    return Heap(_heap.Heap(heap))


class Heap:
    """As yonder.Heap. Calls run in the loop's executor, where a cancelled one goes on."""

    def __init__(self, heap: _heap.Heap) -> None:
        self._heap = heap

    async def alloc(
        self, size: SupportsIndex, *, tag: SupportsIndex = 0, alignment: SupportsIndex = 16
    ) -> Block:
        """Return a zeroed block, or the one that has this tag."""
        return await asyncio.to_thread(self._heap.alloc, size, tag=tag, alignment=alignment)

    async def lookup(self, tag: SupportsIndex) -> Block:
        """Return the block with this tag."""
        return await asyncio.to_thread(self._heap.lookup, tag)

    async def block_at(self, offset: SupportsIndex) -> Block:
        """Return the block with this offset."""
        return await asyncio.to_thread(self._heap.block_at, offset)

    async def realloc(self, block: Block, size: SupportsIndex) -> Block:
        """Return a block of the new size that replaces this one."""
        return await asyncio.to_thread(self._heap.realloc, block, size)

    async def free(self, block: Block) -> None:
        """Free the block, and its tag."""
        await asyncio.to_thread(self._heap.free, block)

    async def commit(self) -> None:
        """Make every write, allocation and free durable, all or none of them."""
        await asyncio.to_thread(self._heap.commit)

    async def abort(self) -> None:
        """Return to the last commit."""
        await asyncio.to_thread(self._heap.abort)

    async def verify(self) -> None:
        """Check the heap's structure."""
        await asyncio.to_thread(self._heap.verify)

    async def close(self) -> None:
        """Drop what is not committed, and release the region's lock."""
        await asyncio.to_thread(self._heap.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await asyncio.to_thread(self._heap.__exit__, kind, error, traceback)
