"""Tensors as the library's memory: in place where they can be, and else through a flat copy."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgument
from .._native import Memory

_FORMATS = {
    **dict.fromkeys([torch.int8, torch.int16, torch.int32, torch.int64], b"i"),
    **dict.fromkeys([torch.uint8, torch.uint16, torch.uint32, torch.uint64], b"I"),
    **dict.fromkeys([torch.float16, torch.float32, torch.float64], b"f"),
    **dict.fromkeys([torch.complex32, torch.complex64, torch.complex128], b"Zf"),
    torch.bfloat16: b"bf16",
    torch.bool: b"?",
}


def is_flat(tensor: Tensor) -> bool:
    """Whether its elements are the bytes at its address. A wrapper of another tensor has none."""
    return bool(
        tensor.is_contiguous()
        and not (tensor.is_conj() or tensor.is_neg())
        and (tensor.data_ptr() or not tensor.numel())
    )


def memory_of(flat: Tensor) -> Memory:
    stream = None if flat.is_cpu else torch.cuda.current_stream(flat.device).cuda_stream
    format = _FORMATS.get(flat.dtype, b"x")
    return Memory(flat, flat.data_ptr(), flat.nbytes, format, flat.itemsize, stream)


def reduced_as(dtype: torch.dtype) -> torch.dtype:
    """The library has no arithmetic for floats of 8 bits."""
    return torch.float32 if dtype.is_floating_point and dtype.itemsize == 1 else dtype


def check_alike(tensors: Sequence[Tensor]) -> None:
    first = tensors[0]
    if not (first.is_cpu or first.is_cuda):
        raise InvalidArgument(f"fishplate takes CPU and CUDA tensors, not one on {first.device}")
    for tensor in tensors:
        if tensor.layout != torch.strided:
            raise InvalidArgument(f"this call takes dense tensors, not {tensor.layout}")
        if tensor.dtype != first.dtype or tensor.device != first.device:
            raise InvalidArgument(
                f"the call's tensors must be alike, but one is {first.dtype} on {first.device} "
                f"and another {tensor.dtype} on {tensor.device}"
            )


class Packed:
    """Tensors one after another in `flat`, which is the tensor itself if that will do."""

    __slots__ = ("_stream", "_tensors", "flat", "is_copy")

    def __init__(
        self, tensors: Sequence[Tensor], dtype: torch.dtype, must_copy: bool = False
    ) -> None:
        first = tensors[0]
        self._tensors = tensors
        self.is_copy = must_copy or len(tensors) > 1 or first.dtype != dtype or not is_flat(first)
        self.flat = first
        if self.is_copy:
            count = sum(tensor.numel() for tensor in tensors)
            self.flat = torch.empty(count, dtype=dtype, device=first.device)
            self._stream = torch.cuda.current_stream(first.device) if first.is_cuda else None

    def _pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        parts = self.flat.split_with_sizes([tensor.numel() for tensor in self._tensors])
        for tensor, part in zip(self._tensors, parts, strict=True):
            yield tensor, part.view(tensor.shape)

    def fill(self, factor: Any = None) -> None:
        """Takes the tensors' values. With a `factor`, this must be a copy."""
        if self.is_copy:
            with torch.inference_mode():
                for tensor, part in self._pairs():
                    part.copy_(tensor)
                if factor is not None:
                    self.flat.mul_(factor)

    def put_back(self) -> None:
        """Gives the tensors their parts of a copy. Any thread may, in whatever mode it is."""
        if self._stream is None:
            return self._copy_out()
        # The allocator gives `flat` out again in the order of this stream.
        with torch.cuda.stream(self._stream):
            self._copy_out()
        self._stream.synchronize()
        return None

    def _copy_out(self) -> None:
        with torch.inference_mode():
            for tensor, part in self._pairs():
                tensor.copy_(part)


def overlap(first: Tensor, second: Tensor) -> bool:
    start, other = first.data_ptr(), second.data_ptr()
    return bool(max(start, other) < min(start + first.nbytes, other + second.nbytes))


def is_share(part: Tensor, whole: Tensor, rank: int) -> bool:
    """Whether `part` lies where the equal share of `rank` does."""
    return bool(part.data_ptr() == whole.data_ptr() + rank * part.nbytes)
