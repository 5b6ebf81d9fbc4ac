"""What happens where two things meet: a close and a call, a signal and a return."""

import asyncio
import errno
import gc
import mmap
import random
import signal
import sys

import numpy as np
import pytest
import yonder
import yonder.aio
from support import ANY_PORT, begun, fails, in_loop, in_thread


@pytest.mark.parametrize("make", [lambda: mmap.mmap(-1, 4096), lambda: yonder.alloc(4096)])
def test_the_base_of_a_shared_array_cannot_be_closed(server, make):
    base = make()
    server.share("array", np.ndarray(4096, np.uint8, buffer=base), writable=True)
    with pytest.raises(BufferError):
        base.close()
    server.unshare("array")
    base.close()


@in_loop
async def test_a_send_during_a_close_fails():
    async with yonder.aio.listen(ANY_PORT) as listener:
        near, far = await asyncio.gather(
            yonder.aio.connect_channel(listener.address), listener.accept()
        )
        await near.send(b"first")
        closing = await begun(near.close())
        with fails(errno.EBADF):
            await near.send(b"second")
        await closing
        assert await far.recv() == b"first"
        await far.close()


@in_loop
async def test_a_close_does_not_wait_for_another_clients_lock(server):
    async with yonder.aio.connect(server.address) as other:
        client = await yonder.aio.connect(server.address)
        remote = await client.open("file", create=8)
        await remote.lock().acquire()
        local = await begun(remote.lock().acquire())
        rival = await begun((await other.open("file")).lock().acquire())
        await client.close()
        await rival
        with fails(errno.EBADF):
            await local


def test_collecting_a_remote_passes_its_lock_on(server):
    with yonder.connect(server.address) as client:
        holder = client.open("file", create=8)
        holder.lock().acquire()
        waiter = in_thread(client.open("file").lock().acquire)
        del holder
        gc.collect()
        waiter.result()


@in_loop
async def test_copies_let_other_tasks_run(server):
    server.share("flag", yonder.alloc(8), writable=True)
    async with yonder.aio.connect(server.address) as client:
        remote, flag = await client.open("flag"), bytearray(1)
        for _ in range(8):
            await remote.read_into(0, flag)
        setter = asyncio.ensure_future(remote.write(0, b"\1"))
        for _ in range(1000):
            await remote.read_into(0, flag)
        assert flag == b"\1"
        await setter


def test_ctrl_c_at_any_moment_leaves_the_lock_free(server):
    moments = random.Random(1)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with yonder.connect(server.address) as client:
            lock = client.open("file", create=8).lock(timeout=10)
            # Python 3.14 may raise between any __enter__() and its block.
            for _ in range(100):
                with pytest.raises(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_REAL, moments.uniform(0.0001, 0.001))
                    while True:
                        with lock:
                            pass
                if lock.token is not None:
                    lock.release()
                    assert sys.version_info >= (3, 14)
            with lock:
                assert lock.token is not None
    finally:
        signal.signal(signal.SIGALRM, previous)
