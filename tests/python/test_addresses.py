"""The forms of a server's address."""

import pytest
import yonder
from support import in_loop
from yonder import aio


def test_url(server):
    for address in (f"yonder://{server.address}", f"YONDER://{server.address}/"):
        with yonder.connect(address) as client:
            assert client.list("missing") == []
    with pytest.raises(OSError, match="leave out 'a'"):
        yonder.connect(f"yonder://{server.address}/a")


@in_loop
async def test_url_in_loop(server):
    async with aio.connect(f"yonder://{server.address}/") as client:
        assert await client.list("missing") == []
