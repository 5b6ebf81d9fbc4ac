"""Garbage collection, leaks, fork and exit."""

import gc
import itertools
import os
import sys
import threading
import weakref

import numpy as np
import pytest
import yonder
from support import ANY_PORT, interrupt, interrupt_once_begun, is_held, run_script


@pytest.fixture
def quick_collections():
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


def descriptors():
    return len(os.listdir("/proc/self/fd"))


@pytest.mark.usefixtures("quick_collections")
@pytest.mark.parametrize("in_cycles", [False, True])
def test_collection_in_any_order(in_cycles):
    for order in itertools.permutations(range(4)):
        shared = bytearray(4096)
        server = yonder.Server(ANY_PORT)
        server.share("shared", shared, writable=True)
        client = yonder.connect(server.address)
        remote = client.open("shared")
        lock = remote.lock()
        lock.acquire()
        boxes = [[server], [client], [remote], [lock]]
        del server, client, remote, lock
        for i in order:
            if in_cycles:
                boxes[i].append(boxes[i])
            boxes[i] = None
            gc.collect()
        assert not is_held(shared)


def test_a_collected_remote_frees_its_lock(peer, client):
    client.open("memory").lock().acquire()
    client.list()
    with yonder.connect(peer.address) as other, other.open("memory").lock():
        pass


@pytest.mark.usefixtures("quick_collections")
def test_nothing_leaks(peer):
    data, offsets, name = np.zeros(512), np.arange(2), "".join(["le", "aks"])

    def use_everything():
        with yonder.Server(ANY_PORT) as server, yonder.listen(ANY_PORT), yonder.alloc(8):
            server.share(name, data)
        client = yonder.connect(peer.address)
        file = client.open(name, create=4096)
        with yonder.register(data), file.lock():
            file.write(0, data)
            file.read_blocks(data, offsets, offsets, length=offsets)
            client.commit([(file, 0, data)])
            client.send(data)
            client.recv_into(data)
            client.list()
            with pytest.raises(OSError):
                file.write(1, data)
            with pytest.raises(ValueError):
                file.write_blocks(data, offsets, [0], length=1)

    def census():
        gc.collect()
        ours = [it for it in gc.get_objects() if "yonder" in str(type(it).__module__)]
        references = [sys.getrefcount(it) for it in (data, offsets, name)]
        return descriptors(), len(ours), references, weakref.getweakrefcount(data)

    use_everything()
    before = census()
    for _ in range(5):
        use_everything()
    assert census() == before


def test_collection_with_abandoned_operations(peer):
    buffer, freed = np.zeros(1 << 17), threading.Event()
    weakref.finalize(buffer, freed.set)
    client = yonder.connect(peer.address)
    remote = client.open("memory")
    with peer.stopped():
        interrupt(client.list)
        interrupt_once_begun(client, remote.read_into, 0, buffer)
        interrupt_once_begun(client, remote.lock().acquire)
        del client, remote, buffer
        gc.collect()
        assert not freed.is_set()
    freed.wait()
    with yonder.connect(peer.address) as other, other.open("memory").lock():
        pass


def test_fork(peer):
    script = """
        import errno, os, sys, threading, yonder
        server = yonder.Server(sys.argv[2])
        server.share("shared", b"parent")
        listener = yonder.listen(sys.argv[2])
        client, local = yonder.connect(sys.argv[1]), yonder.connect(server.address)
        remote, region = client.open("mapped"), yonder.alloc(8)
        lock = remote.lock()
        lock.acquire()
        receiver = threading.Thread(target=lambda: print(client.recv().decode()), daemon=True)
        receiver.start()
        for closes in False, True:
            if os.fork() == 0:
                for call in (client.list, server.recv, listener.accept, lock.release,
                             lambda: remote.write(0, b"x")):
                    try:
                        call()
                        sys.exit("a parent's object worked")
                    except OSError as error:
                        assert error.errno == errno.EBADF and "fork" in str(error), error
                memoryview(region)[0] += 1
                with yonder.connect(server.address) as own:
                    assert own.open("shared").read(0, 6) == b"parent"
                if closes:
                    for inherited in remote, client, local, listener, server, region:
                        inherited.close()
                sys.exit()
            assert os.wait()[1] == 0
        assert bytes(region)[0] == 2
        lock.release()
        client.send(local.open("shared").read(0, 6))
        receiver.join()
    """
    assert run_script(script, peer.address, ANY_PORT) == "parent\n"


def test_exit_with_open_objects_and_threads_in_calls(peer):
    script = """
        import asyncio, sys, threading, yonder, yonder.aio
        yonder.enable_logging()
        server, listener = yonder.Server(sys.argv[2]), yonder.listen(sys.argv[2])
        server.share("shared", yonder.alloc(1 << 20), writable=True)
        client, local = yonder.connect(sys.argv[1]), yonder.connect(server.address)
        remote = client.open("memory")
        remote.lock().acquire()
        unclosed = asyncio.run(yonder.aio.connect(sys.argv[1]))
        running = threading.Barrier(3)

        def transfer(remote):
            buffer = bytearray(1 << 20)
            running.wait()
            while True:
                remote.read_into(0, buffer)

        for call in (client.recv, server.recv, listener.accept, remote.lock().acquire,
                     lambda: transfer(remote), lambda: transfer(local.open("shared"))):
            threading.Thread(target=call, daemon=True).start()
        running.wait()
        client.list()
        print("exiting")
    """
    assert run_script(script, peer.address, ANY_PORT) == "exiting\n"


def test_a_message_survives_an_exit_without_close(server):
    script = "import sys, yonder; client = yonder.connect(sys.argv[1]); client.send(b'last')"
    run_script(script, server.address)
    assert server.recv().data == b"last"
