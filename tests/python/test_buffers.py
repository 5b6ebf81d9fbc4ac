"""Which objects serve as buffers, and what their owners may do while they are in use."""

import array
import ctypes
import errno
import mmap
import weakref

import numpy as np
import pytest
import yonder
from support import fails, interrupt, interrupt_once_begun, is_held, noise


class Tensor:
    """Has DLPack, and not the buffer protocol."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldTensor(Tensor):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class GpuTensor(Tensor):
    def __dlpack_device__(self):
        return (2, 0)


def read_only(array):
    array.flags.writeable = False
    return array


# Each makes a view of 256 bytes.
VIEWS = {
    "memoryview": memoryview,
    "ctypes": (ctypes.c_int32 * 64).from_buffer,
    "matrix": lambda raw: np.frombuffer(raw, np.float16).reshape(4, 8, 4),
    "column": lambda raw: np.frombuffer(raw).reshape(1, 32).T,
    "scalar": lambda raw: np.frombuffer(raw, "V256").reshape(()),
    "big-endian": lambda raw: np.frombuffer(raw, ">u4"),
    "datetime64": lambda raw: np.frombuffer(raw, "datetime64[s]"),
    "record": lambda raw: np.frombuffer(raw, [("O", "i4"), ("One", "f4")]),
    "padded record": lambda raw: np.frombuffer(raw, np.dtype("i8,i4", align=True))[:],
    "all fields": lambda raw: np.frombuffer(raw, "i8,i8")[["f0", "f1"]],
    "dlpack": lambda raw: Tensor(np.frombuffer(raw, np.complex64).reshape(4, 8)),
    "old dlpack": lambda raw: OldTensor(np.frombuffer(raw, np.int16)),
}
REFUSED = {
    "strided": (np.zeros(8)[::2], "contiguous"),
    "reversed": (memoryview(bytearray(8))[::-1], "contiguous"),
    "column-major": (np.zeros((2, 3), order="F"), r"contiguous.*array\.T"),
    "strided datetime64": (np.zeros(8, "datetime64[s]")[::2], "contiguous"),
    "strided dlpack": (Tensor(np.zeros((2, 3)).T), "contiguous"),
    "objects": (np.array([1, None]), "Python objects"),
    "ctypes objects": ((ctypes.py_object * 2)(), "Python objects"),
    "record with objects": (np.zeros(2, "i8,O"), "Python objects"),
    "record with no format": (np.zeros(2, "datetime64[s],O"), "Python objects"),
    "hidden objects": (np.zeros(2, "i8,O")[["f0"]], "Python objects"),
    "hidden objects in a memoryview": (memoryview(np.zeros(2, "O,i8")[["f1"]]), "Python objects"),
    "hidden objects in a scalar": (np.zeros(2, "i8,O")[["f0"]][0], "Python objects"),
    "hidden field": (np.zeros(2, "i8,i8")[["f0"]], "other fields"),
    "hidden field with no format": (np.zeros(2, "datetime64[s],i8")[["f0"]], "other fields"),
    "hidden aligned field": (
        np.zeros(32, "u1").view(np.dtype("i8,i8", align=True))[["f1"]],
        "other fields",
    ),
    "hidden field in place of padding": (
        np.zeros(2, np.dtype("i8,i4,i4", align=True))[["f0", "f1"]],
        "other fields",
    ),
    "gpu": (GpuTensor(np.zeros(8)), "CPU"),
}


@pytest.fixture
def writers(client, remote, server):
    """Every call that changes its buffer."""
    return [
        lambda buffer: remote.read_into(0, buffer),
        lambda buffer: remote.read_blocks(buffer, [0], length=1),
        lambda buffer: client.recv_into(buffer, 0),
        lambda buffer: server.share("name", buffer, writable=True),
    ]


@pytest.mark.parametrize("kind", VIEWS)
def test_a_view_is_used_in_place(remote, kind):
    raw = bytearray(noise(256, kind))
    view = VIEWS[kind](raw)
    remote.write(0, view)
    assert remote.read(0, 256) == raw
    remote.read_into(1, view)
    assert remote.read(1, 256) == raw


def test_other_buffers(remote):
    for buffer in array.array("d", range(32)), mmap.mmap(-1, 256), yonder.alloc(256):
        remote.write(0, noise(256))
        remote.read_into(0, buffer)
        assert bytes(buffer) == noise(256)
    for empty in np.zeros((0, 3)), Tensor(np.zeros((3, 0))), bytearray():
        remote.write(remote.size, empty)
        remote.read_into(0, empty)


def test_every_call_refuses_an_unfit_buffer(client, remote, server, writers):
    file = client.open("refusals", create=4096)
    readers = [
        lambda buffer: remote.write(0, buffer),
        lambda buffer: remote.write_blocks(buffer, [0], length=1),
        lambda buffer: client.commit([(file, 0, buffer)]),
        lambda buffer: server.share("name", buffer),
        lambda buffer: server.send(1, buffer),
        client.send,
        yonder.register,
    ]
    for call in readers + writers:
        for buffer, cause in REFUSED.values():
            with pytest.raises(BufferError, match=cause):
                call(buffer)
        for wrong in "text", [1], None, 5:
            with pytest.raises(TypeError, match=f"not {type(wrong).__name__}"):
                call(wrong)


def test_raw_bytes_are_not_offsets_or_lengths(remote):
    remote.write(0, b"abcdefgh")
    out, fine = bytearray(8), {"remote_offsets": [0], "local_offsets": [0], "length": [1]}
    for name in fine:
        for raw in b"\1", bytearray(1), memoryview(b"\1"), mmap.mmap(-1, 1), yonder.alloc(1):
            with pytest.raises(TypeError, match=f"{name} is raw bytes.*frombuffer"):
                remote.read_blocks(out, **{**fine, name: raw})
    remote.read_blocks(out, np.uint8([2]), array.array("B", [1]), length=np.int8([3]))
    assert out == b"\0cde\0\0\0\0"


def test_a_refusal_names_what_a_share_lacks(server, directory):
    server.share("unaligned", np.zeros(17, np.uint8)[1:], writable=True)
    server.share("memmap", np.memmap(directory / "file", mode="w+", shape=8), writable=True)
    with yonder.connect(server.address) as client:
        with fails(errno.EACCES, "atomics.*multiple of 8"):
            client.open("unaligned").fetch_add(0, 1)
        with fails(errno.EOPNOTSUPP, "server's directory"):
            client.open("memmap").flush()


def test_a_read_only_buffer_is_never_written(writers):
    mapping = mmap.mmap(-1, 8, access=mmap.ACCESS_READ)
    array = read_only(np.zeros(8))
    for call in writers:
        for buffer in bytes(8), mapping, array, Tensor(array), yonder.register(bytes(8)):
            with pytest.raises((BufferError, TypeError), match="read-?only"):
                call(buffer)


@pytest.fixture(params=["share", "region", "read", "blocks", "send"])
def hold(request, peer):
    """A generator that has a buffer in use between its first and its second step."""

    def steps(buffer):
        if request.param == "share":
            server = request.getfixturevalue("server")
            server.share("held", buffer.pop())
            yield
            server.unshare("held")
        elif request.param == "region":
            with yonder.register(buffer.pop()):
                yield
        else:
            with yonder.connect(peer.address) as client:
                remote = client.open("memory")
                call = {
                    "read": lambda: remote.read_into(0, buffer.pop()),
                    "blocks": lambda: remote.write_blocks(buffer.pop(), [0], length=4096),
                    "send": lambda: client.send(buffer.pop()),
                }[request.param]
                with peer.stopped():
                    interrupt(client.list)  # what follows completes after it
                    interrupt_once_begun(client, call)
                    yield
                client.list()

    return lambda *buffers: steps(list(buffers))


def test_a_bytearray_in_use_cannot_be_resized(hold):
    buffer = bytearray(4096)
    assert [is_held(buffer) for _ in hold(buffer)] == [True]
    assert not is_held(buffer)


@pytest.mark.parametrize("make", [lambda n: mmap.mmap(-1, n), yonder.alloc], ids=["mmap", "alloc"])
def test_a_mapping_in_use_cannot_be_closed(hold, make):
    buffer = make(4096)
    for _ in hold(buffer):
        with pytest.raises(BufferError):
            buffer.close()
    buffer.close()


@pytest.mark.parametrize("view", [np.asarray, lambda a: memoryview(a[8:])], ids=["itself", "view"])
def test_an_array_in_use_cannot_be_resized(hold, view):
    owner = np.zeros(1024)
    for _ in hold(view(owner)):
        with pytest.raises(ValueError, match="resize"):
            owner.resize(1 << 20, refcheck=False)
    owner.resize(2048, refcheck=False)


def test_a_share_keeps_its_buffer_alive(server):
    array = np.arange(1000)
    alive = weakref.ref(array)
    server.share("kept", Tensor(array))
    del array
    with yonder.connect(server.address) as client:
        assert client.open("kept").read(0, 8000) == np.arange(1000).tobytes()
    server.close()
    assert alive() is None


def test_a_closed_region_is_no_buffer(remote):
    with yonder.alloc(100) as region:
        assert (len(region), bytes(region)) == (100, bytes(100))
    region.close()
    with pytest.raises(BufferError, match="closed"):
        remote.write(0, region)


def test_an_argument_that_closes_the_client(client, remote):
    class Offset:
        def __index__(self):
            client.close()
            return 0

    with fails(errno.EBADF):
        remote.write_blocks(b"x", [Offset()], length=1)
