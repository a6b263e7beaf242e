"""link.h on fishplate's Python API: `python.py LIBRARY ARGUMENT...`.

The library is the C program with python.c, which calls the functions here.
"""

import ctypes
import os
import sys
from typing import Any, TypeAlias

import fishplate
import numpy

Array: TypeAlias = numpy.ndarray
PROGRESS_TAG = 1

group = fishplate.join()
pending: list[fishplate.Request[Any]] = []


def array_at(address: int, bytes: int) -> Array:
    return numpy.frombuffer((ctypes.c_char * bytes).from_address(address), numpy.float32)


def link_progress() -> None:
    """Python has no such call, but testing a request that is not done makes progress."""
    request = group.start.recv(bytearray(), group.rank, PROGRESS_TAG)
    request.test()
    group.send(b"", group.rank, PROGRESS_TAG)
    request.wait()


def link_send(data: Array, to: int) -> None:
    group.send(data, to)


def link_recv(buffer: Array, source: int) -> None:
    group.recv(buffer, source)


def link_start_send(data: Array, to: int) -> None:
    pending.append(group.start.send(data, to))


def link_start_recv(buffer: Array, source: int) -> None:
    pending.append(group.start.recv(buffer, source))


def link_wait_all() -> None:
    for request in pending:
        request.wait()
    pending.clear()


def link_barrier() -> None:
    group.barrier()


def link_allreduce(data: Array, out: Array) -> None:
    group.allreduce(data, out=out)


def link_allgather(data: Array, out: Array) -> None:
    group.allgather(data, out=out)


def link_broadcast(data: Array) -> None:
    group.broadcast(data, 0)


with group:
    words = [*map(os.fsencode, sys.argv[1:]), None]
    # A PyDLL keeps the interpreter's lock, which python.c needs.
    ctypes.PyDLL(sys.argv[1]).main(len(words) - 1, (ctypes.c_char_p * len(words))(*words))
