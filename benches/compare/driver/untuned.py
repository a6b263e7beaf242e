"""A sample of the cases that the targets leave out, by what is unusual in them."""

from collections.abc import Sequence

from driver.cases import COLLECTIVES, KIB, MIB, TYPE_BYTES, WIRES, Case, Configuration

_SHM_PAIR = [Configuration("shm", 2)]
_PAIRS = [Configuration(wire, 2) for wire in WIRES]
_ODD_GROUPS = [Configuration(wire, ranks) for wire in WIRES for ranks in (3, 5, 7)]
_CROWD = [Configuration("shm", 16)]
_BUSY_PAIRS = [Configuration(wire, 2, busy=True) for wire in WIRES]
_BUSY = [*_BUSY_PAIRS, Configuration("shm", 4, busy=True)]
_SIZED_COLLECTIVES = " ".join(name for name in COLLECTIVES if name != "barrier")
_OTHER_TYPES = " ".join(f"malloc+{name}" for name in TYPE_BYTES if name != "f32")


def _grid(
    where: Sequence[Configuration], operations: str, sizes: Sequence[int], manners: str = "malloc"
) -> list[Case]:
    return [
        Case(configuration, operation, size, buffers, tuple(variant))
        for configuration in where
        for operation in operations.split()
        for buffers, *variant in (manner.split("+") for manner in manners.split())
        for size in sizes
    ]


SAMPLE = {
    "odd sizes": [
        *_grid(_PAIRS, "pingpong", (1, 57, 4097, 65_537, 1_000_003), "malloc+u8"),
        *_grid(_PAIRS, "broadcast allgather", (8198, 1_000_006), "malloc+u8"),
        *_grid(_PAIRS, "allreduce", (12, 4100, 1_000_004)),
    ],
    "unaligned": [
        *_grid(_PAIRS, "pingpong", (200, 64 * KIB, 4 * MIB), "malloc+unaligned+u8"),
        *_grid(_PAIRS, "allreduce", (200, 64 * KIB, 4 * MIB), "malloc+unaligned"),
        *_grid(_SHM_PAIR, "pingpong allreduce", (MIB,), "alloc+unaligned"),
    ],
    "in place": [
        *_grid(_PAIRS, "allreduce reduce allgather alltoall", (8, 20_000, MIB), "malloc+inplace"),
        *_grid(_SHM_PAIR, "allreduce", (16 * MIB,), "malloc+inplace alloc+inplace"),
    ],
    "other types": [
        *_grid(_SHM_PAIR, "allreduce", (200,), _OTHER_TYPES),
        *_grid(_PAIRS, "allreduce", (MIB,), _OTHER_TYPES),
    ],
    "non-blocking": [
        *_grid(_PAIRS, "barrier", (0,), "malloc+nonblocking"),
        *_grid(_PAIRS, _SIZED_COLLECTIVES, (8, MIB), "malloc+nonblocking"),
    ],
    "many in flight": [
        *_grid(_PAIRS, "allreduce broadcast alltoall", (8, 20_000, MIB), "malloc+inflight"),
        *_grid(_PAIRS, "rate", (KIB, 20_000, 300_000)),
    ],
    "new buffers": [
        *_grid(_PAIRS, "pingpong allreduce broadcast", (64 * KIB, 4 * MIB), "malloc+fresh"),
        *_grid(_SHM_PAIR, "pingpong allreduce", (MIB,), "alloc+fresh"),
    ],
    "3, 5 and 7 ranks": [
        *_grid(_ODD_GROUPS, "barrier", (0,)),
        *_grid(_ODD_GROUPS, "allreduce", (8, 20_000, MIB)),
        *_grid(_ODD_GROUPS, "broadcast allgather reduce_scatter alltoall", (200, MIB)),
    ],
    "16 ranks": [
        *_grid(_CROWD, "barrier", (0,)),
        *_grid(_CROWD, "allreduce broadcast alltoall", (200, MIB)),
    ],
    "beside a busy process": [
        *_grid(_BUSY_PAIRS, "pingpong", (8, MIB)),
        *_grid(_BUSY, "allreduce", (8, MIB)),
    ],
}
CASES = [case for cases in SAMPLE.values() for case in cases]
