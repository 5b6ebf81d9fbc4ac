"""Client.snapshot(), blocking and as a coroutine."""

import asyncio
import errno

import pytest
import yonder
import yonder.aio
from support import fails


def test_a_snapshot_keeps_what_was_committed(own_peer, directory):
    with yonder.connect(own_peer.address) as client, client.open("live/a", create=3) as a:
        client.commit([(a, 0, b"old")])
        client.snapshot("live", "saved")
        client.commit([(a, 0, b"new")])
        assert (directory / "saved/a").read_bytes() == b"old"
        with fails(errno.EEXIST):
            client.snapshot("live", "saved")
        with fails(errno.ENOENT):
            client.snapshot("missing", "other")
        with fails(errno.EOPNOTSUPP):
            client.snapshot("memory", "other")
        with pytest.raises(ValueError):
            client.snapshot("live", "a\0b")


def test_a_snapshot_in_a_coroutine(own_peer, directory):
    async def take():
        async with await yonder.aio.connect(own_peer.address) as client:
            await client.snapshot("", "saved")

    (directory / "a").write_bytes(b"text")
    asyncio.run(take())
    assert (directory / "saved/a").read_bytes() == b"text"


def test_a_directory_that_holds_a_share_is_refused(tmp_path):
    (tmp_path / "model").mkdir()
    with yonder.Server("127.0.0.1:0", directory=tmp_path) as server:
        server.share("model/weights", bytearray(8))
        with yonder.connect(server.address) as client:
            with fails(errno.EOPNOTSUPP):
                client.snapshot("model", "partial")
            client.snapshot("", "files")
    assert not (tmp_path / "partial").exists()
