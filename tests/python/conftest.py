"""Fixtures. YONDER_LINK picks the link, and YONDER names the command."""

import contextlib
import faulthandler
import os
import tempfile
from pathlib import Path

import pytest
import yonder
from support import ANY_PORT, PATIENCE, Peer, in_thread


def temporary_directory():
    """Commits need a disk, which /tmp may not be."""
    return tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp"))


@pytest.fixture(scope="session", autouse=True)
def private_key():
    with temporary_directory() as path, pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", path)
        yield


@pytest.fixture(scope="session")
def terminal(pytestconfig):
    """The standard error that pytest does not capture."""
    with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        fd = os.dup(2)
    yield fd
    os.close(fd)


@pytest.fixture(autouse=True)
def watchdog(terminal):
    faulthandler.dump_traceback_later(PATIENCE, exit=True, file=terminal)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def directory():
    with temporary_directory() as path:
        yield Path(path)


@pytest.fixture(scope="session")
def peer(private_key):
    """A server in another process. Its regions keep what earlier tests wrote."""
    with temporary_directory() as path, contextlib.closing(Peer(Path(path))) as peer:
        yield peer


@pytest.fixture
def own_peer(directory):
    with contextlib.closing(Peer(directory)) as peer:
        yield peer


@pytest.fixture
def client(peer):
    with yonder.connect(peer.address) as client:
        yield client


@pytest.fixture
def remote(client):
    return client.open("memory")


@pytest.fixture
def server(directory):
    with yonder.Server(ANY_PORT, directory=directory) as server:
        yield server


@pytest.fixture
def channels():
    with yonder.listen(ANY_PORT) as listener:
        accepted = in_thread(listener.accept)
        with yonder.connect_channel(listener.address) as near, accepted.result() as far:
            yield near, far
