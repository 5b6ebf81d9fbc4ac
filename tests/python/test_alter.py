"""Resizing, renaming, listing by prefix and removing trees."""

import errno
import os
import subprocess

import pytest
import yonder
import yonder.aio
from support import fails, in_loop


def test_blocking(server, directory):
    with yonder.connect(server.address) as client, yonder.connect(server.address) as other:
        remote = client.open("d/a", create=8)
        client.open("d2", create=1).close()
        client.resize("d/a", 64)
        with fails(errno.EBUSY):
            client.resize("d/a", 4, shrink=True)
        with pytest.raises(ValueError, match="negative"):
            client.resize("d/a", -1)
        assert client.list("d") == [("d/a", 64)]
        with fails(errno.EEXIST):
            client.rename("d/a", "d2")
        client.rename("d/a", "d2", replace=True)
        client.rename("d2", "d/e/z")
        client.commit([(remote, 0, b"followed")])
        client.open("d/a", create=1).close()
        with other.open("d/e/z").lock(), fails(errno.EBUSY):
            client.remove_tree("d")
        assert client.list() == [("d/e/z", 64)]
        assert (directory / "d/e/z").read_bytes()[:8] == b"followed"
        with fails(errno.EINVAL):
            client.remove_tree("")
        client.remove_tree("d")
        with fails(errno.ENOENT):
            client.remove_tree("d")


@in_loop
async def test_aio(server, directory):
    (directory / "a").write_bytes(b"12345678")
    async with yonder.aio.connect(server.address) as client:
        await client.resize("a", 4, shrink=True)
        await client.rename("a", "d/a")
        assert await client.list("d") == [("d/a", 4)]
        await client.remove_tree("d")
    assert not (directory / "d").exists()


def test_a_tree_above_the_prefix_of_the_key_stays(tmp_path):
    kept, key = tmp_path / "served/users/bob/kept", tmp_path / "bob.key"
    kept.parent.mkdir(parents=True)
    kept.touch()
    subprocess.check_call([os.environ["YONDER"], "keygen", key])
    (tmp_path / "keys").write_text("bob rw bob.key users/bob\n")
    command = [os.environ["YONDER"], "serve", "served", "--keys", "keys", "--listen", ":0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as serving:
        try:
            with yonder.connect(serving.stdout.readline().split()[-1], key_file=key) as client:
                with fails(errno.EACCES):
                    client.remove_tree("users")
                assert kept.exists()
                client.remove_tree("users/bob")
        finally:
            serving.terminate()
    assert not kept.parent.exists()
