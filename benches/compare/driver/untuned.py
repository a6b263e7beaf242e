"""A sample of the cases that the targets leave out, by what is unusual in them."""

from driver.cases import COLLECTIVES, KIB, MIB, PAIRS, TYPE_BYTES, WIRES, Configuration, grid

_SHM_PAIR = [Configuration("shm", 2)]
_ODD_GROUPS = [
    *(Configuration("shm", ranks) for ranks in (3, 5, 7)),
    *(Configuration("tcp", ranks) for ranks in (3, 7)),
]
_CROWD = [Configuration("shm", 16)]
_BUSY_PAIRS = [Configuration(wire, 2, busy=True) for wire in WIRES]
_BUSY = [*_BUSY_PAIRS, Configuration("shm", 4, busy=True)]
_SIZED_COLLECTIVES = " ".join(name for name in COLLECTIVES if name != "barrier")
_OTHER_TYPES = " ".join(f"malloc+{name}" for name in TYPE_BYTES if name != "f32")


SAMPLE = {
    "odd sizes": [
        *grid(PAIRS, "pingpong", (1, 57, 4097, 65_537, 1_000_003), "malloc+u8"),
        *grid(PAIRS, "broadcast allgather", (8198, 1_000_006), "malloc+u8"),
        *grid(PAIRS, "allreduce", (12, 4100, 1_000_004)),
    ],
    "unaligned": [
        *grid(PAIRS, "pingpong", (200, 64 * KIB, 4 * MIB), "malloc+unaligned+u8"),
        *grid(PAIRS, "allreduce", (200, 64 * KIB, 4 * MIB), "malloc+unaligned"),
        *grid(_SHM_PAIR, "pingpong allreduce", (MIB,), "alloc+unaligned"),
    ],
    "in place": [
        *grid(PAIRS, "allreduce reduce allgather alltoall", (8, 20_000, MIB), "malloc+inplace"),
        *grid(_SHM_PAIR, "allreduce", (16 * MIB,), "malloc+inplace alloc+inplace"),
    ],
    "other types": [
        *grid(_SHM_PAIR, "allreduce", (200,), _OTHER_TYPES),
        *grid(PAIRS, "allreduce", (MIB,), _OTHER_TYPES),
    ],
    "non-blocking": [
        *grid(PAIRS, "barrier", (0,), "malloc+nonblocking"),
        *grid(PAIRS, _SIZED_COLLECTIVES, (8, MIB), "malloc+nonblocking"),
    ],
    "many in flight": [
        *grid(PAIRS, "allreduce broadcast alltoall", (8, 20_000, MIB), "malloc+inflight"),
        *grid(PAIRS, "rate", (KIB, 20_000, 300_000)),
    ],
    "new buffers": [
        *grid(PAIRS, "pingpong allreduce broadcast", (64 * KIB, 4 * MIB), "malloc+fresh"),
        *grid(_SHM_PAIR, "pingpong allreduce", (MIB,), "alloc+fresh"),
    ],
    "3, 5 and 7 ranks": [
        *grid(_ODD_GROUPS, "barrier", (0,)),
        *grid(_ODD_GROUPS, "allreduce", (8, 20_000, MIB)),
        *grid(_ODD_GROUPS, "broadcast allgather reduce_scatter alltoall", (200, MIB)),
    ],
    "16 ranks": [
        *grid(_CROWD, "barrier", (0,)),
        *grid(_CROWD, "allreduce broadcast alltoall", (200, MIB)),
    ],
    "beside a busy process": [
        *grid(_BUSY_PAIRS, "pingpong", (8, MIB)),
        *grid(_BUSY, "allreduce", (8, MIB)),
    ],
}
CASES = [case for cases in SAMPLE.values() for case in cases]
