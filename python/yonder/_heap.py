"""The recoverable heap. Its calls block in the library, and have the client to themselves."""

import errno
import os
import threading
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import Self, SupportsIndex

from . import _common, _yonder
from ._yonder import Block

_LOCK_WAIT = 0.1  # after which Ctrl-C and the client's other calls have their turn


def try_open(remote: _yonder.Remote, read_only: bool, deadline: float) -> _yonder.Heap | None:
    """Return None if the lock is taken, and there is time left."""
    left = _common.time_left(deadline)
    last = read_only or (left is not None and left <= _LOCK_WAIT)
    try:
        return _yonder.Heap(remote, read_only, left if last else _LOCK_WAIT)
    except OSError as error:
        if last or error.errno != errno.EBUSY:
            raise
        return None


def open_heap(remote: _yonder.Remote, read_only: bool, timeout: float | None) -> "Heap":
    deadline = _common.deadline_of(timeout)
    while (heap := try_open(remote, read_only, deadline)) is None:
        pass
    return Heap(heap)


class Heap:
    """Blocks of memory that commit() stores atomically; from Remote.open_heap().

    While an array or a memoryview uses a block, freeing or resizing that block raises BufferError,
    and so do abort() and close(). Ctrl-C takes effect when a call returns.
    """

    def __init__(self, heap: _yonder.Heap) -> None:
        self._heap = heap
        self._blocks: weakref.WeakValueDictionary[int, Block] = weakref.WeakValueDictionary()
        self._pid = os.getpid()
        self._own_lock = threading.RLock()

    @property
    def _lock(self) -> "threading.RLock":
        """In a forked child the lock may be held for good, and the extension refuses each call."""
        return self._own_lock if os.getpid() == self._pid else threading.RLock()

    def _one_block(self, find: Callable[[], Block]) -> Block:
        with self._lock:
            block = find()
            known = self._blocks.get(block.offset)
            if known is not None and known.valid:
                return known
            self._blocks[block.offset] = block
            return block

    def alloc(
        self, size: SupportsIndex, *, tag: SupportsIndex = 0, alignment: SupportsIndex = 16
    ) -> Block:
        """Return a zeroed block. A tag other than 0 names it, and gives the same block again."""
        return self._one_block(lambda: self._heap.alloc(size, tag, alignment))

    def lookup(self, tag: SupportsIndex) -> Block:
        """Return the block with this tag, or raise FileNotFoundError."""
        return self._one_block(lambda: self._heap.lookup(tag))

    def block_at(self, offset: SupportsIndex) -> Block:
        """Return the block with this offset, which is how one block refers to another."""
        return self._one_block(lambda: self._heap.block_at(offset))

    def realloc(self, block: Block, size: SupportsIndex) -> Block:
        """Return a block of the new size that replaces this one, with its contents and tag."""
        return self._one_block(lambda: self._heap.realloc(block, size))

    def free(self, block: Block) -> None:
        """Free the block, and its tag."""
        with self._lock:
            self._heap.free(block)

    def commit(self) -> None:
        """Make every write, allocation and free durable, all or none of them.

        What another thread writes meanwhile is in this commit or the next.
        """
        self._heap.commit()

    def abort(self) -> None:
        """Return to the last commit. Blocks must then be looked up again."""
        with self._lock:
            self._heap.abort()

    def verify(self) -> None:
        """Check the heap's structure. Damage raises OSError with EBADMSG."""
        self._heap.verify()

    def close(self) -> None:
        """Drop what is not committed, and release the region's lock."""
        self._heap.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self.close()
        except BufferError:
            if error is None:  # otherwise the first error is the cause
                raise
