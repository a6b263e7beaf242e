"""GPU memory reaches the library's calls for devices, on the stand-in for the CUDA driver."""

import contextlib
import ctypes
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fishplate
import numpy as np
from numpy.testing import assert_array_equal
from ranks import RankTest, joined, on_ranks

SOURCES = Path(__file__).parents[3] / "tests/cuda"


class Gpu:
    """Once a process has loaded the stand-in, the library finds it under the driver's name."""

    def __init__(self, library: str) -> None:
        self.driver = ctypes.CDLL(library)
        context, self.stream = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.call("cuStreamCreate", ctypes.byref(self.stream), 1)

    def call(self, name: str, *given: Any) -> None:
        assert getattr(self.driver, name)(*given) == 0, name


class GpuArray:
    """Its values arrive late, by a copy on the stream."""

    def __init__(self, gpu: Gpu, values: np.ndarray) -> None:
        self.gpu, self.values, self.at = gpu, values, ctypes.c_uint64()
        self.bytes = ctypes.c_size_t(values.nbytes)
        gpu.call("cuMemAlloc_v2", ctypes.byref(self.at), self.bytes)
        gpu.call("cuMemcpyHtoDAsync_v2", self.at, values.ctypes, self.bytes, gpu.stream)
        self.__cuda_array_interface__ = {
            **values.__array_interface__,
            "data": (self.at.value, False),
            "stream": gpu.stream.value,
        }

    def read(self) -> np.ndarray:
        values = np.empty_like(self.values)
        self.gpu.call("cuMemcpyDtoHAsync_v2", values.ctypes, self.at, self.bytes, self.gpu.stream)
        self.gpu.call("cuStreamSynchronize", self.gpu.stream)
        return values


@contextlib.contextmanager
def with_gpu(test: "StandIn") -> Iterator[fishplate.Group]:
    test.gpu = Gpu(test.library)
    with joined()(test) as group:
        yield group


class StandIn(RankTest):
    gpu: Gpu

    @classmethod
    def setUpClass(cls) -> None:
        cls.library = cls.enterClassContext(tempfile.TemporaryDirectory()) + "/libcuda.so.1"
        flags = ["-shared", "-fPIC", "-pthread", "-Wl,-soname,libcuda.so.1", "-o", cls.library]
        subprocess.run(["cc", *flags, *SOURCES.glob("*.c"), "-lm"], check=True)

    @on_ranks(2, with_gpu)
    def test_collectives_and_messages(self, group: fishplate.Group) -> None:
        own = GpuArray(self.gpu, np.full(100, group.rank + 1, "f4"))
        everyones = GpuArray(self.gpu, np.zeros(200, "f4"))
        group.start.allgather(own, out=everyones).wait()
        assert_array_equal(everyones.read(), np.repeat([1, 2], 100))
        group.allreduce(own)
        assert_array_equal(own.read(), 3)

        receiving = group.start.recv(everyones, 1 - group.rank)
        group.send(own, 1 - group.rank)
        self.assertEqual(receiving.wait().bytes, 400)
        assert_array_equal(everyones.read(), np.repeat([3, 2], 100))

    @on_ranks(1, with_gpu)
    def test_what_is_not_on_the_gpu_is_refused(self, group: fishplate.Group) -> None:
        array, host = GpuArray(self.gpu, np.ones(4)), np.ones(4)
        with self.assertRaisesRegex(fishplate.InvalidArgument, "both be host memory"):
            group.allreduce(array, out=host)
        array.__cuda_array_interface__["data"] = host.ctypes.data, False
        with self.assertRaisesRegex(fishplate.InvalidArgument, "no GPU memory"):
            group.allreduce(array)
        array.__cuda_array_interface__["strides"] = (16,)
        with self.assertRaisesRegex(fishplate.InvalidArgument, "not C-contiguous"):
            group.allreduce(array)
