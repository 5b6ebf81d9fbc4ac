"""A server's figures, and its options for block devices and more addresses."""

import asyncio
import errno
import time

import pytest
import yonder
import yonder.aio
from support import ANY_PORT, PATIENCE


def test_figures(server):
    with yonder.connect(server.address) as client:
        remote = client.open("a", create=8192)
        remote.write(0, bytes(100))
        remote.read(0, 30)
        deadline = time.monotonic() + PATIENCE
        while (info := client.query_server()).used_bytes != 8192:
            assert time.monotonic() < deadline
    assert (info.read_bytes, info.written_bytes, info.clients, info.quota) == (30, 100, 1, 0)
    assert info.read_only is False


def test_no_space_without_a_directory():
    async def query(address):
        async with await yonder.aio.connect(address) as client:
            return await client.query_server()

    with yonder.Server(ANY_PORT, max_clients=9) as server:
        info = asyncio.run(query(server.address))
    assert (info.used_bytes, info.available_bytes, info.max_clients) == (None, None, 9)


def test_more_addresses(server):
    # The fixture's server keeps other tests from getting this port.
    second = "127.0.0.2:" + server.address.rpartition(":")[2]
    with yonder.Server(ANY_PORT, more_addresses=[second]) as both:
        both.share("a", b"shared")
        for address in (both.address, second):
            with yonder.connect(address) as client:
                assert client.open("a").read(0, 6) == b"shared"
    with pytest.raises(TypeError):
        yonder.Server(ANY_PORT, more_addresses=second)


def test_devices_are_checked(directory):
    with pytest.raises(OSError, match="not a block device") as caught:
        yonder.Server(ANY_PORT, directory=directory, devices=["a=/dev/null"])
    assert caught.value.errno == errno.ENOTBLK
    with pytest.raises(OSError, match="need a directory"):
        yonder.Server(ANY_PORT, devices=["a=/dev/null"])
