"""The extension's way to an object that has DLPack and not the buffer protocol."""

import sys
from typing import Any

_CPU_DEVICES = {1, 3, 11}  # the CPU, and host memory that CUDA or ROCm has pinned


def export(tensor: Any, writable: bool) -> object:
    """Return a DLPack capsule of the tensor's own memory."""
    if not hasattr(tensor, "__dlpack__"):
        raise TypeError(
            f"expected bytes, an array, a tensor or another buffer, not {type(tensor).__name__}"
        )
    torch: Any = sys.modules.get("torch")
    is_torch = torch is not None and isinstance(tensor, torch.Tensor)
    if not (tensor.is_cpu if is_torch else tensor.__dlpack_device__()[0] in _CPU_DEVICES):
        raise BufferError("the tensor is not in the CPU's memory; copy it there first")
    if is_torch:
        tensor = _prepare_torch(torch, tensor)
        if writable and not tensor.is_inference():  # or autograd would miss the change
            torch.autograd.graph.increment_version(tensor)
    try:
        return tensor.__dlpack__(max_version=(1, 0), copy=False)
    except TypeError:  # a producer from before DLPack 1
        return tensor.__dlpack__()


def _prepare_torch(torch: Any, tensor: Any) -> Any:
    """Refuse what DLPack would describe wrongly, and keep the memory from being freed.

    A capsule keeps a tensor's storage, but resize_() may still replace that storage's memory. Only
    numpy() marks a storage as not resizable.
    """
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise BufferError("the tensor is sparse, quantized or nested, and so is no plain buffer")
    if tensor.is_conj() or tensor.is_neg():
        raise BufferError("the tensor is a lazy view; call resolve_conj() and resolve_neg() first")
    storage = tensor.untyped_storage()
    end = (tensor.storage_offset() + tensor.numel()) * tensor.element_size()
    if tensor.numel() and tensor.is_contiguous() and storage.nbytes() < end:
        raise BufferError("the tensor's storage has been freed or shrunk")
    if storage.resizable() and tensor.numel():
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    return tensor.detach() if tensor.requires_grad else tensor
