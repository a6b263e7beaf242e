"""Arrays on a GPU, as CuPy and Numba describe them in `__cuda_array_interface__`."""

import math
from typing import Any

from ._errors import InvalidArgument
from ._native import Memory

_FORMATS = {"i": b"i", "u": b"I", "f": b"f", "c": b"Zf", "b": b"?"}


def memory_of(array: Any) -> Memory:
    """Called by the extension for whatever has no buffer."""
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        raise TypeError(f"a buffer, such as a NumPy array, is needed, not {type(array).__name__!r}")
    shape, typestr = interface["shape"], interface["typestr"]
    order, kind, item_bytes = typestr[0], typestr[1], int(typestr[2:].partition("[")[0])
    count = math.prod(shape)
    for axis, stride in enumerate(interface.get("strides") or ()):
        if count and shape[axis] > 1 and stride != item_bytes * math.prod(shape[axis + 1 :]):
            raise InvalidArgument("the GPU array is not C-contiguous; pass a copy")
    address, is_read_only = interface["data"]
    format = b"x" if order == ">" else _FORMATS.get(kind, b"x")
    stream = interface.get("stream") or 0
    return Memory(array, address, count * item_bytes, format, item_bytes, stream, not is_read_only)
