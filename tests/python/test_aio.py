"""Cancellation, timeouts and idleness in an event loop."""

import asyncio
import errno
import gc
import os
import random
import selectors
import threading

import pytest
import yonder
from support import ANY_PORT, begun, cancel, fails, in_loop, is_held, noise
from yonder import aio

OPERATIONS = {
    "write": lambda client, file, data: file.write(0, data),
    "read_into": lambda client, file, data: file.read_into(0, data),
    "write_blocks": lambda client, file, data: file.write_blocks(data, [0, 64], length=8),
    "read_blocks": lambda client, file, data: file.read_blocks(data, [0, 64], length=8),
    "commit": lambda client, file, data: client.commit([(file, 0, data)]),
    "send": lambda client, file, data: client.send(data),
    "read": lambda client, file, data: file.read(0, len(data)),
    "flush": lambda client, file, data: file.flush(),
    "write64": lambda client, file, data: file.write64(0, 1),
    "open": lambda client, file, data: client.open("memory"),
    "remove": lambda client, file, data: client.remove("missing"),
    "lock": lambda client, file, data: file.lock().acquire(),
}
WITH_BUFFER = list(OPERATIONS)[:6]


@pytest.mark.parametrize("kind", OPERATIONS)
@in_loop
async def test_a_cancelled_operation_keeps_its_buffer_until_it_is_done(peer, kind):
    data = bytearray(100_000)
    async with aio.connect(peer.address) as client:
        file = await client.open("cancelled", create=len(data))
        with peer.stopped():
            await cancel(await begun(client.list()))  # what follows completes after it
            await cancel(await begun(OPERATIONS[kind](client, file, data)))
            assert is_held(data) == (kind in WITH_BUFFER)
        async with file.lock():
            await file.flush()
        assert not is_held(data)


@in_loop
async def test_cancelled_receives_lose_no_message(peer):
    rng = random.Random(1)
    async with aio.connect(peer.address) as client:
        for i in range(60):
            message = noise(rng.choice([0, 10, 300_000]), i)
            task = await begun(client.recv_into(bytearray(300_000)) if i % 2 else client.recv())
            await client.send(message)
            for _ in range(rng.randrange(30)):
                await asyncio.sleep(0)
            if task.cancel():
                assert await client.recv() == message
            else:
                assert task.result() == (len(message) if i % 2 else message)


@in_loop
async def test_a_cancelled_wait_leaves_the_lock_free(peer):
    async with aio.connect(peer.address) as client, aio.connect(peer.address) as other:
        mine, theirs = await client.open("memory"), await other.open("memory")
        for turns in range(20):
            async with theirs.lock():
                task = await begun((lock := mine.lock()).acquire())
                await mine.read(0, 8)  # the wait delays nothing
            for _ in range(turns):
                await asyncio.sleep(0)
            if not task.cancel():
                await lock.release()
        async with theirs.lock():
            pass


@in_loop
async def test_a_new_task_is_not_mistaken_for_the_holder(peer):
    async with aio.connect(peer.address) as client:
        remote = await client.open("memory")
        await asyncio.create_task(remote.lock().acquire())
        for _ in range(20):
            await asyncio.sleep(0)  # frees the last task
            with pytest.raises(yonder.Timeout):
                await asyncio.create_task(remote.lock(timeout=0).acquire())


@in_loop
async def test_cancelled_connects_accepts_and_closes(peer):
    client = await aio.connect(peer.address)
    with peer.stopped():
        await cancel(await begun(aio.connect(peer.address)))
        sending = await begun(client.send(bytes(8 << 20)))
        closing = asyncio.create_task(client.close())
        await asyncio.sleep(0)
        closing.cancel()
        with fails(errno.EBADF):
            await sending
    async with aio.listen(ANY_PORT) as listener:
        await cancel(await begun(listener.accept()))
        near, far = await asyncio.gather(aio.connect_channel(listener.address), listener.accept())
        async with near, far:
            await near.send(b"usable")
            assert await far.recv() == b"usable"


@in_loop
async def test_a_server(directory):
    async with aio.Server(ANY_PORT, directory=directory) as server:
        await cancel(await begun(server.recv()))
        async with aio.connect(server.address) as client:
            opening = await begun(client.open("late", wait=None))
            await client.list()
            server.share("late", b"here")
            await client.send(await (await opening).read(0, 4))
            peer, data = await server.recv()
            assert data == b"here"

            async def send_all():
                for i in range(12):
                    await server.send(peer, noise(1 << 19, i))

            sending = await begun(send_all())
            for i in range(12):
                assert await client.recv() == noise(1 << 19, i)
            await sending
            await server.evict(peer)
            with pytest.raises(ConnectionError):
                await client.recv()
        waiting = await begun(server.recv())
    with fails(errno.EBADF):
        await waiting


@pytest.mark.parametrize("timeout", [0, 0.005])
@in_loop
async def test_timeouts(peer, timeout):
    async with (
        aio.connect(peer.address) as client,
        aio.listen(ANY_PORT) as listener,
        aio.Server(ANY_PORT) as server,
    ):
        for call in client.recv, listener.accept, server.recv:
            with pytest.raises(yonder.Timeout):
                await call(timeout)
        waiting = await begun(client.recv())
    with fails(errno.EBADF):
        await waiting


def test_an_idle_client_lets_the_loop_sleep_and_has_no_thread(peer):
    class Selector(selectors.DefaultSelector):
        wakes = 0

        def select(self, timeout=None):
            self.wakes += 1
            return super().select(timeout)

    async def main():
        async with aio.connect(peer.address) as client:
            remote = await client.open("memory")
            threads = set(os.listdir("/proc/self/task"))
            await asyncio.gather(*(remote.read(0, 4096) for _ in range(100)))
            assert set(os.listdir("/proc/self/task")) <= threads
            assert set(threading.enumerate()) <= python_threads
            selector.wakes = 0
            with pytest.raises(yonder.Timeout):
                await client.recv(0.2)
            assert selector.wakes < 10

    selector, python_threads = Selector(), set(threading.enumerate())
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner:
        runner.run(main())


def test_a_client_moves_to_the_next_loop(peer):
    client = asyncio.run(aio.connect(peer.address))
    asyncio.run(client.send(b"moved"))
    assert asyncio.run(client.recv()) == b"moved"
    asyncio.run(client.close())


@in_loop
async def test_a_collected_client_leaves_the_loop(peer):
    for _ in range(3):  # the next one gets the same descriptor
        client = await aio.connect(peer.address)
        await cancel(await begun(client.recv()))
        await client.send(b"unread")
        assert await client.list()
        del client
        gc.collect()
