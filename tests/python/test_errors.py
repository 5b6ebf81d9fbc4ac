"""The class, errno and message of each failure, and timeouts."""

import errno
import logging
import math
import queue
import socket

import numpy as np
import pytest
import yonder
from peer import SIZE
from support import ANY_PORT, fails, in_thread, noise

REFUSALS = {
    "missing": (lambda c, r: c.open("missing"), errno.ENOENT, "missing"),
    "never appears": (lambda c, r: c.open("missing", wait=0.005), errno.ENOENT, "missing"),
    "remove missing": (lambda c, r: c.remove("missing"), errno.ENOENT, "missing"),
    "exists": (lambda c, r: c.open("memory", create=8, exclusive=True), errno.EEXIST, "memory"),
    "bad name": (lambda c, r: c.open("../up", create=8), errno.EINVAL, "name"),
    "constant": (lambda c, r: c.open("constant").write(0, b"x"), errno.EACCES, "writ"),
    "read-only": (
        lambda c, r: c.open("mapped", read_only=True).write(0, b"x"),
        errno.EACCES,
        "writ",
    ),
    "write range": (lambda c, r: r.write(SIZE, b"x"), errno.ERANGE, str(SIZE)),
    "read range": (lambda c, r: r.read(0, 1 << 60), errno.ERANGE, str(SIZE)),
    "wrapped range": (lambda c, r: r.read_into(2**64 - 1, bytearray(2)), errno.ERANGE, str(SIZE)),
    "flush range": (lambda c, r: r.flush(SIZE + 1, durable=False), errno.ERANGE, str(SIZE)),
    "unaligned": (lambda c, r: r.fetch_add(4, 1), errno.EINVAL, "align|multiple"),
    "volatile": (lambda c, r: r.flush(), errno.EOPNOTSUPP, "durable"),
}
MISTAKES = {
    "negative offset": (lambda c, r: r.write(-1, b"x"), ValueError),
    "float offset": (lambda c, r: r.read(1.0, 1), TypeError),
    "no buffer": (lambda c, r: r.write(0), TypeError),
    "large word": (lambda c, r: r.write64(0, 2**64), ValueError),
    "counts differ": (lambda c, r: r.write_blocks(b"xx", [0, 1], [0], length=1), ValueError),
    "lengths differ": (lambda c, r: r.write_blocks(b"xx", [0], length=[1, 1]), ValueError),
    "negative block": (lambda c, r: r.write_blocks(b"x", np.array([-1]), length=1), ValueError),
    "float blocks": (lambda c, r: r.write_blocks(b"x", np.zeros(1), length=1), TypeError),
    "mask": (lambda c, r: r.write_blocks(b"x", np.ones(1, bool), length=1), TypeError),
    "matrix": (lambda c, r: r.write_blocks(b"x", np.zeros((1, 1), int), length=1), TypeError),
    "short change": (lambda c, r: c.commit([(r, 0)]), TypeError),
    "null in a name": (lambda c, r: c.open("a\0b"), ValueError),
    "negative time": (lambda c, r: c.recv(-1), ValueError),
    "no time": (lambda c, r: r.lock(timeout=math.nan).acquire(), ValueError),
    "not held": (lambda c, r: r.lock().release(), RuntimeError),
    "encrypt": (lambda c, r: yonder.connect(c.peer, encrypt=True), ValueError),
    "link": (lambda c, r: yonder.connect(c.peer, link="udp"), ValueError),
    "option": (lambda c, r: yonder.connect(c.peer, colour=1), TypeError),
    "no patience": (lambda c, r: yonder.connect(c.peer, timeout=0), ValueError),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_leaves_the_client_usable(client, remote, case):
    call, code, cause = REFUSALS[case]
    with fails(code, cause, type(OSError(code, ""))):
        call(client, remote)
    assert len(remote.read(0, 8)) == 8


@pytest.mark.parametrize("case", MISTAKES)
def test_a_wrong_argument(client, remote, case):
    call, kind = MISTAKES[case]
    with pytest.raises(kind):
        call(client, remote)
    with remote.lock(timeout=0):
        assert len(remote.read(0, 8)) == 8


@pytest.mark.parametrize("closed", ["remote", "client"])
def test_a_closed_remote(client, closed):
    remote = client.open("mapped")
    for _ in range(2):
        (remote if closed == "remote" else client).close()
    for call in (
        lambda: remote.write(0, b"x"),
        lambda: remote.read(0, 1),
        lambda: remote.read_blocks(bytearray(1), [0], length=1),
        lambda: remote.fetch_add(0, 1),
        lambda: client.commit([(remote, 0, b"x")]),
        remote.flush,
        remote.lock().acquire,
    ):
        with fails(errno.EBADF, "closed"):
            call()


def test_a_closed_server(server):
    server.close()
    for call in server.recv, lambda: server.share("a", b"a"), lambda: server.evict(1):
        with fails(errno.EBADF, "closed"):
            call()


def test_a_commit_takes_only_its_clients_remotes(peer, remote):
    with yonder.connect(peer.address) as other, fails(errno.EINVAL, "another client"):
        other.commit([(remote, 0, b"x")])


def test_nobody_listens():
    with socket.socket() as reserved:
        reserved.bind((ANY_PORT[:-2], 0))
        with pytest.raises(ConnectionRefusedError):
            yonder.connect("{}:{}".format(*reserved.getsockname()))


def test_another_key(directory):
    key = directory / "key"
    key.touch(0o600)
    key.write_text(noise(32).hex())
    with yonder.Server(ANY_PORT, link="tcp", key_file=key) as server:  # shm needs no key
        yonder.connect(server.address, link="tcp", key_file=key).close()
        with pytest.raises(PermissionError, match="key"):
            yonder.connect(server.address, link="tcp")


def test_server_options(directory):
    with yonder.Server(ANY_PORT, directory=directory, quota=8192, max_message=100) as server:
        with yonder.connect(server.address) as client:
            client.open("small", create=4096)
            with fails(errno.EDQUOT):
                client.open("large", create=8192)
            with fails(errno.EMSGSIZE):
                client.send(bytes(101))
    with yonder.Server(ANY_PORT, directory=directory, read_only=True) as server:
        with yonder.connect(server.address) as client:
            assert not client.open("small").writable


def test_a_dead_server(own_peer):
    with yonder.connect(own_peer.address) as client:
        remote = client.open("memory")
        receive = in_thread(client.recv)
        own_peer.kill()
        assert isinstance(receive.exception(), ConnectionResetError)
        for call in client.list, lambda: remote.read(0, 8), lambda: client.send(b"x"):
            with pytest.raises(ConnectionResetError):
                call()


def test_a_silent_server(peer):
    with peer.stopped(), pytest.raises(TimeoutError) as caught:
        yonder.connect(peer.address, timeout=0.05)
    assert not isinstance(caught.value, yonder.Timeout)


@pytest.mark.parametrize("how", ["unshare", "evict"])
def test_a_client_that_loses_its_access(server, how):
    server.share("gone", bytearray(8), writable=True)
    with yonder.connect(server.address) as client:
        remote = client.open("gone")
        client.send(b"hello")
        getattr(server, how)("gone" if how == "unshare" else server.recv().peer)
        with pytest.raises(OSError):
            remote.write(0, b"x")
        with pytest.raises(ConnectionResetError):
            client.list()


def test_messages_outlast_their_sender(channels):
    near, far = channels
    near.send(b"last words")
    closing = in_thread(near.close)
    with fails(errno.EMSGSIZE, "10 bytes"):
        far.recv_into(bytearray(9))
    assert far.recv() == b"last words"
    with pytest.raises(BrokenPipeError):
        far.recv()
    closing.result()


@pytest.mark.parametrize("timeout", [0, 0.005])
def test_timeouts(peer, client, remote, server, timeout):
    with yonder.listen(ANY_PORT) as listener, yonder.connect(peer.address) as other:
        with other.open("memory").lock():
            for call in (
                client.recv,
                server.recv,
                listener.accept,
                lambda timeout: client.recv_into(bytearray(1), timeout),
                lambda timeout: remote.lock(timeout=timeout).acquire(),
            ):
                with pytest.raises(yonder.Timeout):
                    call(timeout)
        with remote.lock(timeout=timeout):
            client.send(b"usable")
            assert client.recv() == b"usable"


def test_polling_with_a_timeout_of_0_makes_progress(client):
    client.send(noise(100_000))
    while True:
        try:
            assert client.recv(0) == noise(100_000)
            return
        except yonder.Timeout:
            pass


def test_a_send_to_a_client_that_is_behind(server):
    with yonder.connect(server.address) as client:
        client.send(b"hello")
        peer, sent = server.recv().peer, 0
        with pytest.raises(yonder.Timeout):
            while sent < 100:
                server.send(peer, noise(1 << 19, sent), 0)
                sent += 1
        last = in_thread(server.send, peer, noise(1 << 19, sent))
        assert all(client.recv() == noise(1 << 19, i) for i in range(sent + 1))
        last.result()


def test_open_waits_for_a_name(server):
    with yonder.connect(server.address) as client:
        opening = in_thread(lambda: client.open("late", wait=None))
        client.list()  # follows the first attempt
        server.share("late", b"here")
        assert opening.result().read(0, 4) == b"here"


def test_logging(server, caplog):
    records = queue.SimpleQueue()
    handler = logging.Handler()
    handler.emit = records.put
    caplog.set_level(logging.DEBUG, "yonder")
    logging.getLogger("yonder").addHandler(handler)
    yonder.enable_logging(logging.DEBUG)
    try:
        yonder.connect(server.address).close()
        while not (record := records.get()).getMessage().startswith("connection ended"):
            pass
    finally:
        yonder.enable_logging(logging.CRITICAL)
        logging.getLogger("yonder").removeHandler(handler)
    assert record.name == "yonder" and record.levelno in (logging.DEBUG, logging.INFO)
