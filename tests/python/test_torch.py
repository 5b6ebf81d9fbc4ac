"""Tensors of PyTorch, which have DLPack and not the buffer protocol."""

import pytest
import torch
import yonder
import yonder.aio
from support import begun, cancel, in_loop


@pytest.mark.parametrize(
    "dtype",
    [torch.bfloat16, torch.float32, torch.bool, torch.complex64, torch.float8_e4m3fn],
    ids=str,
)
def test_a_tensor_is_used_in_place(remote, dtype):
    source = torch.arange(600.0).reshape(3, 200).remainder(7).to(dtype)
    target = torch.zeros(4, 200, dtype=dtype)
    remote.write(0, source)
    remote.read_into(0, target[1:])
    assert torch.equal(target[1:].view(torch.uint8), source.view(torch.uint8))
    assert not target[0].view(torch.uint8).any()


def test_parameters_scalars_and_empty_tensors(remote):
    parameter = torch.nn.Parameter(torch.zeros(1))
    remote.write(0, torch.tensor(2.5))
    remote.write(0, torch.empty(0, 3))
    remote.read_into(0, parameter)
    assert parameter.item() == 2.5
    with torch.inference_mode():
        inferred = torch.zeros(1)
    remote.read_into(0, inferred)
    assert inferred.item() == 2.5


def test_tensors_as_offsets(remote):
    remote.write_blocks(b"abc", torch.tensor([2, 0]), length=torch.tensor([1, 2]))
    remote.write_blocks(b"d", torch.tensor([3], dtype=torch.int32), length=torch.tensor(1))
    assert remote.read(0, 4) == b"bcad"


def freed():
    tensor = torch.zeros(8)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: torch.zeros(2, 3).T, "contiguous"),
        (lambda: torch.zeros(1).expand(8), "contiguous"),
        (lambda: torch.zeros(8, device="meta"), "CPU"),
        (lambda: torch.zeros(8).to_sparse(), "sparse"),
        (lambda: torch.zeros(8, dtype=torch.complex64).conj(), "resolve_conj"),
        (freed, "freed"),
    ],
)
def test_an_unfit_tensor(remote, make, cause):
    with pytest.raises(BufferError, match=cause):
        remote.write(0, make())


def test_a_shared_tensor_cannot_be_resized(server):
    tensor = torch.zeros(1024, dtype=torch.bfloat16)
    server.share("tensor", tensor[512:], writable=True)
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.untyped_storage().resize_(0)
    with yonder.connect(server.address) as client:
        client.open("tensor").write(0, torch.ones(512, dtype=torch.bfloat16))
    assert tensor.tolist() == [0] * 512 + [1] * 512


@in_loop
async def test_a_tensor_in_a_cancelled_read_cannot_be_resized(peer):
    tensor = torch.zeros(1024)
    view = tensor[:]
    async with yonder.aio.connect(peer.address) as client:
        remote = await client.open("memory")
        await remote.write(0, torch.ones(1024))
        with peer.stopped():
            await cancel(await begun(client.list()))  # what follows completes after it
            await cancel(await begun(remote.read_into(0, tensor)))
            with pytest.raises(RuntimeError, match="not resizable"):
                tensor.resize_(1 << 20)
        await client.list()
    assert view.sum() == 1024


def test_autograd_notices_a_read_into_a_parameter(remote):
    weight = torch.nn.Parameter(torch.ones(4))
    loss = (weight * weight).sum()
    remote.read_into(0, weight)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    with torch.inference_mode():
        remote.read_into(0, torch.ones(4))
