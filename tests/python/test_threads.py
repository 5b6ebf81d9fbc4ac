"""Threads and signal handlers that share a client, and Ctrl-C."""

import contextlib
import errno
import gc
import threading

import pytest
import yonder
from support import (
    ANY_PORT,
    fails,
    in_thread,
    interrupt,
    interrupt_once_begun,
    is_held,
    noise,
    signal_at_wait,
)

ORDERED = {
    "write": lambda client, file: file.write(0, noise(1 << 20)),
    "read": lambda client, file: file.read(0, 1 << 20),
    "blocks": lambda client, file: file.read_blocks(bytearray(16), [0, 64], length=8),
    "flush": lambda client, file: file.flush(),
    "write64": lambda client, file: file.write64(0, 1),
    "commit": lambda client, file: client.commit([(file, 0, noise(5000))]),
    "open": lambda client, file: client.open("memory"),
    "remove": lambda client, file: client.remove("missing"),
    "lock": lambda client, file: file.lock().acquire(),
}


def run_all(function, count):
    for future in [in_thread(function, i) for i in range(count)]:
        future.result()


@pytest.mark.parametrize("name", ["memory", "mapped"])
def test_threads_share_a_client(client, name):
    remote = client.open(name)
    remote.write64(0, 0)

    def work(i):
        for round in range(30):
            data = noise([8, 3000, 70_000][round % 3], i * 100 + round)
            with client.open(name) as own:
                own.write(8 + i * 70_000, data)
            assert remote.read(8 + i * 70_000, len(data)) == data
            remote.fetch_add(0, 1)

    receive = in_thread(client.recv)
    run_all(work, 4)
    assert remote.fetch_add(0, 0) == 120
    client.send(b"done")
    assert receive.result() == b"done"


def test_each_message_goes_to_one_thread(client):
    messages = [noise([10, 50_000][i % 2], i) for i in range(40)]
    receivers = [in_thread(lambda: [client.recv() for _ in range(10)]) for _ in range(4)]
    for message in messages:
        client.send(message)
    assert sorted(sum((future.result() for future in receivers), [])) == sorted(messages)


def test_a_lock_excludes_threads_and_clients(peer, client, remote):
    remote.write64(0, 0)
    tokens = []
    with yonder.connect(peer.address) as other:
        remotes = [remote, remote, client.open("memory"), other.open("memory")]

        def count(i):
            for _ in range(20):
                with remotes[i].lock() as lock:
                    tokens.append(lock.token)
                    remotes[i].write64(0, remotes[i].fetch_add(0, 0) + 1)

        run_all(count, 4)
    assert remote.fetch_add(0, 0) == 80
    assert tokens == sorted(set(tokens))


def test_clients_share_a_lock_and_threads_take_turns(peer, remote):
    with yonder.connect(peer.address) as other, remote.lock(shared=True):
        with other.open("memory").lock(shared=True, timeout=0):
            turn = in_thread(remote.lock(shared=True, timeout=0).acquire)
            assert isinstance(turn.exception(), yonder.Timeout)
        with fails(errno.EDEADLK):
            remote.lock().acquire()


def test_a_new_thread_is_not_mistaken_for_the_holder(remote):
    holder = threading.Thread(target=remote.lock().acquire)
    holder.start()
    holder.join()
    for _ in range(5):
        assert isinstance(in_thread(remote.lock(timeout=0).acquire).exception(), yonder.Timeout)


@pytest.mark.parametrize("closed", ["remote", "client"])
def test_closing_frees_the_lock(peer, client, remote, closed):
    remote.lock().acquire()
    with yonder.connect(peer.address) as other:
        waiter = in_thread(other.open("memory").lock().acquire)
        (remote if closed == "remote" else client).close()
        waiter.result()


def test_closing_ends_the_waits_of_other_threads(peer, client, remote, server):
    listener = yonder.listen(ANY_PORT)
    with yonder.connect(peer.address) as other, other.open("memory").lock():
        calls = [client.recv, client.recv, remote.lock().acquire, listener.accept, server.recv]
        waits = [in_thread(call) for call in calls]
        run_all(lambda _: (client.close(), listener.close(), server.close()), 2)
        for wait in waits:
            with fails(errno.EBADF):
                wait.result()


def test_closing_during_transfers(peer):
    running = threading.Barrier(3)

    def work(remote, buffer):
        running.wait()
        with fails(errno.EBADF):
            while True:
                remote.write(0, buffer)
                remote.read_into(0, buffer)

    for round in range(10):
        with yonder.connect(peer.address) as client:
            remote = client.open(["memory", "mapped"][round % 2])
            buffers = [bytearray(1 << 20), bytearray(1 << 18)]
            workers = [in_thread(work, remote, buffer) for buffer in buffers]
            running.wait()
            if round % 3 == 0:
                remote.close()
        for worker in workers:
            worker.result()
        assert not any(map(is_held, buffers))


@pytest.mark.parametrize("kind", ORDERED)
def test_ctrl_c_in_an_operation(peer, client, kind):
    file = client.open("interrupted", create=1 << 20)
    with peer.stopped():
        interrupt(client.list)
        interrupt(ORDERED[kind], client, file)
    with file.lock():
        file.write(0, b"usable")
        assert file.read(0, 6) == b"usable"


@pytest.mark.parametrize("kind", ["write", "read", "commit"])
@pytest.mark.parametrize("release", ["lock", "remote", "release", "close", "collect"])
def test_an_idle_program_frees_its_lock_after_ctrl_c(peer, client, kind, release):
    file = client.open("interrupted", create=1 << 20)
    lock = file.lock()
    lock.acquire()
    with peer.stopped():
        interrupt(client.list)
        interrupt_once_begun(client, ORDERED[kind], client, file)
        if release in ("lock", "remote"):
            (lock if release == "lock" else file).__exit__(
                KeyboardInterrupt, KeyboardInterrupt(), None
            )
        elif release == "collect":
            del lock, file
            gc.collect()
        else:
            interrupt(lock.release if release == "release" else file.close)
    with yonder.connect(peer.address) as other, other.open("interrupted").lock():
        pass


def test_an_interrupted_write_goes_on(peer, client, remote):
    data = bytearray(noise(1 << 20, "goes on"))
    with peer.stopped():
        interrupt(client.list)
        interrupt_once_begun(client, remote.write, 0, data)
    assert remote.read(0, len(data)) == data
    assert not is_held(data)


def test_an_interrupted_short_write_keeps_its_bytes(peer, client, server):
    file, shared = client.open("short", create=8), bytearray(8)
    server.share("other", shared, writable=True)
    with yonder.connect(server.address) as other_client:
        other = other_client.open("other")
        with peer.stopped():
            interrupt(file.write, 0, b"the file")
            other.write(0, b"a memory")
        assert other.read(0, 8) == b"a memory"
    assert file.read(0, 8) == b"the file"


@pytest.mark.parametrize("crowded", [False, True])
def test_ctrl_c_in_a_receive_or_a_lock(peer, client, remote, crowded):
    with yonder.connect(peer.address) as other:
        with other.open("memory").lock(), other.open("mapped").lock():
            poller = in_thread(client.open("mapped").lock().acquire if crowded else int)
            buffer = bytearray(8)
            interrupt(client.recv)
            interrupt(client.recv_into, buffer)
            assert not is_held(buffer)
            interrupt(remote.lock().acquire)
        poller.result()
        client.send(b"next")
        assert client.recv() == b"next"
        with other.open("memory").lock():
            pass


def test_ctrl_c_in_other_waits(peer, server):
    interrupt(server.recv)
    with peer.stopped():
        interrupt(yonder.connect, peer.address)
    with yonder.listen(ANY_PORT) as listener:
        interrupt(listener.accept)
        connecting = in_thread(yonder.connect_channel, listener.address)
        with listener.accept() as far, connecting.result() as near:
            near.send(b"usable")
            assert far.recv() == b"usable"


def test_ctrl_c_leaves_with_blocks_without_the_peer(peer):
    client = yonder.connect(peer.address, timeout=None)
    remote = client.open("memory")
    lock = remote.lock()
    with pytest.raises(KeyboardInterrupt), contextlib.ExitStack() as resume:
        with client, remote, lock:
            client.send(bytes(8))
            resume.enter_context(peer.stopped())
            raise KeyboardInterrupt
    with yonder.connect(peer.address) as other, other.open("memory").lock():
        pass


def test_a_signal_handler_uses_the_waiting_client(client, remote):
    def handler(*_):
        remote.write(0, b"handler")
        client.send(remote.read(0, 7))

    with signal_at_wait(handler):
        assert client.recv() == b"handler"


def test_a_signal_handler_closes_what_is_waiting(client, server):
    for waiting in client, server:
        with signal_at_wait(lambda *_, it=waiting: it.close()), fails(errno.EBADF):
            waiting.recv()
