"""The extension's check of a NumPy array whose buffer format does not tell what it holds."""

import sys
from typing import Any


def check(array: Any) -> None:
    """Refuse an array whose memory holds Python objects, or fields that it does not show."""
    while isinstance(array, memoryview):
        array = array.obj
    numpy: Any = sys.modules.get("numpy")
    if numpy is None or not isinstance(array, numpy.ndarray | numpy.generic):
        return
    if array.dtype.hasobject:
        raise BufferError("the buffer holds references to Python objects, and not plain data")
    if array.dtype.names is not None and _may_hide_fields(numpy, array):
        raise BufferError(
            "the array's records have gaps, which may hold other fields, as in array[['a']]; pass "
            "the whole array, a copy from numpy.lib.recfunctions.repack_fields(), or "
            "array.view(numpy.uint8) to include the gaps"
        )


def _may_hide_fields(numpy: Any, array: Any) -> bool:
    """The only gaps that are known to be unused are the padding of align=True."""
    dtype = array.dtype
    if sum(dtype[name].itemsize for name in dtype.names) >= dtype.itemsize:
        return False
    if not dtype.isalignedstruct:
        return True
    padded = numpy.dtype([(name, dtype[name]) for name in dtype.names], align=True)
    # A field that was left out may lie just where padding would.
    base_names = isinstance(array.base, numpy.ndarray) and array.base.dtype.names
    return padded.itemsize != dtype.itemsize or set(dtype.names) < set(base_names or ())
