"""Transfers, blocks, files and commits. These tests run on every link, the hardware one too."""

import asyncio
import contextlib
import errno
import os
import random
import subprocess

import numpy as np
import pytest
import yonder
import yonder.aio
from peer import SIZE
from support import ANY_PORT, fails, in_loop, in_thread, noise

LENGTHS = [0, 1, 128, 129, 4097, 32768, 32769, (1 << 20) + 3]
each_region = pytest.mark.parametrize("name", ["memory", "mapped", "file"])


def creation(name):
    return {"create": SIZE} if name == "file" else {}


def random_blocks(rng):
    """Return arguments for blocks that do not overlap, and each (remote, local, length)."""
    slot = rng.choice([8, 200, 16384])
    count = rng.choice([0, 1, 7, 200])
    length = rng.choice([rng.randint(1, slot), [rng.randint(0, slot) for _ in range(count)]])
    lengths = [length] * count if isinstance(length, int) else length
    remote = [slot * i for i in rng.sample(range(SIZE // slot), count)]
    local = [slot * i for i in rng.sample(range(SIZE // slot), count)]
    packed = rng.random() < 0.3
    if packed:
        local = [sum(lengths[:i]) for i in range(count)]
    convert = rng.choice(
        [
            list,
            tuple,
            lambda items: np.array(items, np.int64),
            lambda items: np.array(items, np.uint32),
            lambda items: np.array(items, ">i8"),
            lambda items: np.array(items[::-1], np.int32)[::-1],
        ]
    )
    arguments = {
        "remote_offsets": convert(remote),
        "local_offsets": None if packed else convert(local),
        "length": length if isinstance(length, int) else convert(length),
    }
    return arguments, list(zip(remote, local, lengths, strict=True))


def test_the_link_is_the_one_asked_for(client, peer):
    assert client.link == os.environ.get("YONDER_LINK", "shm")
    assert client.peer.rpartition(":")[0] == peer.address.rpartition(":")[0]


def test_the_first_example(directory):
    weights = np.zeros(1 << 20, np.float32)
    with yonder.Server(ANY_PORT, directory=directory / "new" / "regions") as server:
        server.share("weights", weights, writable=True)
        with yonder.connect(server.address) as client:
            remote = client.open("weights")
            remote.write(0, np.ones(1024, np.float32))
            out = np.empty(1024, np.float32)
            remote.read_into(0, out)
            assert out.sum() == weights.sum() == 1024
            remote.read_blocks(out, remote_offsets=[0, 8192], local_offsets=[0, 2048], length=2048)
            assert out.tolist() == [1] * 512 + [0] * 512
            log = client.open("log", create=4096)
            with log.lock():
                client.commit([(log, 0, b"head"), (log, 64, b"body")])
            assert log.read(64, 4) == b"body"


@each_region
def test_transfers_touch_only_their_range(client, name):
    remote = client.open(name, **creation(name))
    assert (remote.name, remote.size, remote.writable) == (name, SIZE, True)
    for length in LENGTHS:
        data, out = noise(length, length), bytearray(length + 2)
        remote.write(4, b"<" + bytes(length) + b">")
        remote.write(5, data)
        remote.read_into(4, out)
        assert out == b"<" + data + b">"
        assert remote.read(5, length) == data


@each_region
@pytest.mark.parametrize("memory", ["plain", "registered", "allocated"])
def test_blocks_match_a_model(client, name, memory):
    rng = random.Random(name + memory)
    remote = client.open(name, **creation(name))
    whole = yonder.alloc(SIZE + 24) if memory == "allocated" else bytearray(SIZE + 24)
    local = memoryview(whole)[24:]
    local[:] = noise(SIZE, name + memory)
    model, local_model = bytearray(remote.read(0, SIZE)), bytearray(local)
    with yonder.register(whole) if memory == "registered" else contextlib.nullcontext():
        for _ in range(15):
            arguments, blocks = random_blocks(rng)
            remote.write_blocks(local, **arguments)
            for there, here, length in blocks:
                model[there : there + length] = local_model[here : here + length]
            arguments, blocks = random_blocks(rng)
            remote.read_blocks(local, **arguments)
            for there, here, length in blocks:
                local_model[here : here + length] = model[there : there + length]
        assert np.array_equal(local, local_model)
        remote.read_into(0, local)
        assert np.array_equal(local, model)


@pytest.mark.parametrize("data", [b"r" * 5000, bytearray(b"w" * 5000)], ids=type)
def test_a_registered_source(remote, data):
    remote.write(0, bytes(5000))
    with yonder.register(data) as region:
        remote.write(0, region)
    assert remote.read(0, 5000) == data


@each_region
@pytest.mark.parametrize("there, here", [(SIZE - 7, 8), (2**64 - 4, 8), (8, 9), (8, 2**64 - 4)])
def test_one_bad_block_writes_none(client, name, there, here):
    remote = client.open(name, **creation(name))
    remote.write(0, bytes(16))
    data = bytearray(b"x" * 16)
    with fails(errno.ERANGE):
        remote.write_blocks(data, [0, there], [0, here], length=8)
    with yonder.register(data), fails(errno.ERANGE):
        remote.write_blocks(data, [0, there], [0, here], length=8)
    assert remote.read(0, 16) == bytes(16)


@pytest.mark.parametrize("name", ["memory", "mapped"])
def test_words(client, name):
    remote = client.open(name)
    remote.write64(8, 5)
    assert remote.fetch_add(8, -6) == 5
    assert remote.compare_swap(8, 0, 1) == 2**64 - 1
    assert remote.compare_swap(8, -1, 2**63) == 2**64 - 1
    assert remote.read(8, 8) == np.uint64(2**63).tobytes()


def test_files_are_created_listed_committed_and_removed(own_peer, directory):
    with yonder.connect(own_peer.address) as client:
        with client.open("a", create=100) as a, client.open("b", create=SIZE) as b:
            assert a.durable and not client.open("memory").durable
            a.write(1, b"flushed")
            a.flush()
            a.flush(1, 7, durable=False)
            client.commit(iter([(a, 50, np.arange(2, dtype="u1")), [b, 7, noise(100_000)]]))
            with fails(errno.ERANGE):
                client.commit([(a, 1, b"refused"), (b, SIZE, b"x")])
        assert (directory / "a").read_bytes()[:52] == b"\0flushed".ljust(51, b"\0") + b"\1"
        assert (directory / "b").read_bytes()[7:100_007] == noise(100_000)
        client.remove("b")
        assert client.list() == [("a", 100), ("constant", 8), ("mapped", SIZE), ("memory", SIZE)]


def test_a_listing_of_many_pages(server):
    names = [f"{i:04}".ljust(200, "x") for i in range(400)]
    for name in names:
        server.share(name, b"abc")
    with yonder.connect(server.address) as client:
        assert client.list() == [yonder.Entry(name, 3) for name in names]


def test_the_command_reads_a_share(server):
    server.share("from-python", b"abc")
    command = [os.environ["YONDER"], "ls", f"yonder://{server.address}/"]
    assert "from-python" in subprocess.check_output(command, text=True)


def test_messages(client):
    out = bytearray(max(LENGTHS))
    for length in LENGTHS:
        data = noise(length, length)
        client.send(data)
        assert client.recv() == data
        client.send(data)
        assert out[: client.recv_into(out)] == data


def test_both_ends_send_before_they_receive(channels):
    def exchange(channel, seed):
        for i in range(2):
            channel.send(noise(SIZE, seed + i))
        return [channel.recv(), channel.recv()]

    far = in_thread(exchange, channels[1], 10)
    assert exchange(channels[0], 20) == [noise(SIZE, 10), noise(SIZE, 11)]
    assert far.result() == [noise(SIZE, 20), noise(SIZE, 21)]


@each_region
@in_loop
async def test_aio_operations_keep_their_order(peer, name):
    async with yonder.aio.connect(peer.address) as client:
        async with await client.open(name, **creation(name)) as remote:
            calls, expected = [], []
            for i in range(600):
                data = noise(LENGTHS[i % 7], i)
                calls += [remote.write(3, data), remote.read(3, len(data))]
                expected += [None, data]
            assert await asyncio.gather(*calls) == expected


@in_loop
async def test_aio_has_every_call(peer):
    async with yonder.aio.connect(peer.address) as client:
        file, memory = await client.open("aio", create=4096), await client.open("memory")
        out = bytearray(4)
        with yonder.register(out):
            await file.write_blocks(b"abcd", [10, 0], length=2)
            await file.flush()
            await file.read_blocks(out, [0, 10], [0, 2], length=[2, 2])
            assert out == b"cdab"
            async with file.lock() as lock:
                assert lock.token is not None
                await client.commit([(file, 20, b"done")])
            await file.read_into(20, out)
            assert out == b"done"
        await memory.write64(0, 1)
        assert await memory.fetch_add(0, 2) == 1
        assert await memory.compare_swap(0, 3, 4) == 3
        assert await memory.fetch_add(0, 0) == 4
        await file.close()
        assert ("aio", 4096) in await client.list()
        await client.remove("aio")
        assert ("aio", 4096) not in await client.list()
        await client.send(b"echo")
        assert (await client.recv_into(out), out) == (4, b"echo")


@in_loop
async def test_aio_both_ends_send_before_they_receive():
    async def exchange(channel, seed):
        async with channel:
            await channel.send(noise(SIZE, seed))
            return await channel.recv()

    async with yonder.aio.listen(ANY_PORT) as listener:
        near, far = await asyncio.gather(
            yonder.aio.connect_channel(listener.address), listener.accept()
        )
        received = await asyncio.gather(exchange(near, 1), exchange(far, 2))
        assert received == [noise(SIZE, 2), noise(SIZE, 1)]
