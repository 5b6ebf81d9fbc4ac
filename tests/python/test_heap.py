"""Heaps, and `yonder stat` on them."""

import asyncio
import errno
import json
import os
import subprocess
import threading

import numpy as np
import pytest
import yonder
import yonder.aio
from support import in_thread


@pytest.fixture
def region(own_peer):
    with yonder.connect(own_peer.address) as client:
        yield client.open("heap", create=1 << 21)


def test_blocks_outlive_the_heap(region):
    with region.open_heap() as heap:
        block = heap.alloc(80, tag=1, alignment=4096)
        assert np.frombuffer(block, np.int64).ctypes.data % 4096 == 0
        other = heap.alloc(5)
        memoryview(other)[:] = b"hello"
        np.frombuffer(block, np.int64)[:] = other.offset
        assert len(heap.realloc(block, 8000)) == 8000
        heap.commit()
        heap.free(heap.lookup(1))
        with pytest.raises(FileNotFoundError):
            heap.lookup(1)
        with region.open_heap(read_only=True) as copy:
            copy.verify()
            words = np.frombuffer(copy.lookup(1), np.int64).copy()
            assert bytes(copy.block_at(words[9])) == b"hello"
            assert not words[10:].any()
            assert memoryview(copy.lookup(1)).readonly
            with pytest.raises(OSError, match="read-only"):
                copy.alloc(1)
            with pytest.raises(ValueError, match="another heap"):
                copy.free(other)
        heap.abort()
        assert len(heap.lookup(1)) == 8000
        for offset in (0, other.offset + 16, 1 << 62):
            with pytest.raises(OSError, match=r"not a block|outside"):
                heap.block_at(offset)


def test_an_exported_block_stays(region):
    heap = region.open_heap()
    block = heap.alloc(8, tag=1)
    view = memoryview(heap.lookup(1))
    for call in (heap.close, heap.abort, lambda: heap.free(block), lambda: heap.realloc(block, 99)):
        with pytest.raises(BufferError):
            call()
    view[0] = 7
    if not (child := os.fork()):
        try:
            heap.commit()
        except (OSError, RuntimeError):
            os._exit(view[0])
        os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    region.close()
    with pytest.raises(OSError, match="closed"):
        heap.commit()
    view.release()
    heap.close()
    with pytest.raises(ValueError, match="closed"):
        memoryview(block)
    with pytest.raises(OSError, match="closed"):
        heap.alloc(1)


def test_writes_during_commits_are_kept(region):
    stop = threading.Event()

    def count(words):
        rounds = 0
        while not stop.is_set():
            words += 1
            rounds += 1
        return rounds

    with region.open_heap() as heap:
        counting = in_thread(lambda: count(np.frombuffer(heap.alloc(1 << 19, tag=1), np.int64)))
        try:
            for _ in range(10):
                heap.commit()
                region.open_heap(read_only=True, timeout=0).close()
        finally:
            stop.set()
        rounds = counting.result()
        heap.commit()
    with region.open_heap() as heap:
        assert set(np.frombuffer(heap.lookup(1), np.int64).tolist()) == {rounds}


def test_asyncio(own_peer, region):
    async def main():
        async with await yonder.aio.connect(own_peer.address) as client:
            remote = await client.open("heap")
            with region.open_heap(), pytest.raises(OSError, match="lock") as refusal:
                await remote.open_heap(timeout=0.15)
            assert refusal.value.errno == errno.EBUSY
            async with await remote.open_heap() as heap:
                memoryview(await heap.alloc(2, tag=1))[:] = b"ab"
                for _ in range(10):
                    await heap.alloc(1)
                    _, magic = await asyncio.gather(heap.commit(), remote.read(0, 8))
                    assert magic == b"YONDHEAP"
                await heap.abort()
                assert bytes(await heap.realloc(await heap.lookup(1), 3)) == b"ab\0"
                await heap.verify()

    asyncio.run(main())


def test_the_command_does_not_cut_a_heap(own_peer):
    url = f"yonder://{own_peer.address}/cut"
    command = [os.environ["YONDER"], "resize", "--shrink", url]
    with yonder.connect(own_peer.address) as client:
        with client.open("cut", create=2 << 20) as region:
            region.open_heap().close()
        client.resize("cut", 4 << 20)
        refused = subprocess.run([*command, "1M"], capture_output=True, text=True, check=False)
        assert "holds a heap of 2097152 bytes" in refused.stderr
        subprocess.run([*command, "2M"], check=True)
        with client.open("cut") as region:
            assert region.size == 2 << 20
            region.open_heap().close()


def test_stat(own_peer, region):
    def stat(*options):
        command = [os.environ["YONDER"], "stat", f"yonder://{own_peer.address}/heap", *options]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert "heap" not in json.loads(stat("--json").stdout)
    assert "not a heap" in stat("--verify").stderr
    with region.open_heap() as heap:
        offset = heap.alloc(16).offset
        heap.commit()
        assert "version 1, 2097152 bytes" in stat().stdout
        assert json.loads(stat("--json", "--verify").stdout)["heap"]["verified"]
    region.write(offset, b"x")
    assert stat().returncode == 0
    result = stat("--json", "--verify")
    assert result.returncode == 1
    assert "checksum" in result.stderr
    assert "checksum" in json.loads(result.stdout)["heap"]["damage"]
