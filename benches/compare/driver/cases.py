"""What is timed: contenders, configurations, operations and sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

KIB = 1 << 10
MIB = 1 << 20

OURS = "fishplate"
FLOOR = "floor"
PEERS = ("openmpi", "ucx", "ucc", "mpich", "intel")
CONTENDERS = (OURS, *PEERS, FLOOR)

WIRES = ("shm", "tcp")
RANKS = (2, 8)
BUFFERS = ("malloc", "alloc")
SIZES = (
    *(8, 64, 200, KIB),
    *(4 * KIB, 20_000),
    *(64 * KIB, 300_000, MIB, 5_000_000, 16 * MIB, 128 * MIB),
)
# For most collectives, which keeps a whole run to some minutes.
FEWER_SIZES = tuple(size for size in SIZES if size not in (64, 4 * KIB, 16 * MIB))
ELEMENT_BYTES = 4


@dataclass(frozen=True)
class Operation:
    """The driver's side of an entry in operations.c."""

    collective: bool
    # Given ranks and size, the fewest bytes that all ranks together must receive in a timed unit.
    least_wire_bytes: Callable[[int, int], float]
    sizes: tuple[int, ...] = FEWER_SIZES


def _all_but_one_buffer(ranks: int, size: int) -> int:
    return (ranks - 1) * size


def _all_but_one_share(ranks: int, size: int) -> int:
    return (ranks - 1) * max(size // ELEMENT_BYTES // ranks, 1) * ELEMENT_BYTES


def _a_share_for_each_pair(ranks: int, size: int) -> int:
    return ranks * _all_but_one_share(ranks, size)


OPERATIONS = {
    "rate": Operation(False, lambda _, size: size, sizes=(8,)),
    "pingpong": Operation(False, lambda _, size: size, SIZES),
    "barrier": Operation(True, lambda ranks, _: 2 * (ranks - 1), sizes=(0,)),
    "allreduce": Operation(True, lambda ranks, size: 2 * (ranks - 1) * size, SIZES),
    "broadcast": Operation(True, _all_but_one_buffer),
    "reduce": Operation(True, _all_but_one_buffer),
    "allgather": Operation(True, _a_share_for_each_pair),
    "reduce_scatter": Operation(True, _a_share_for_each_pair),
    "alltoall": Operation(True, _a_share_for_each_pair),
    "gather": Operation(True, _all_but_one_share),
    "scatter": Operation(True, _all_but_one_share),
    "permute": Operation(True, lambda ranks, size: ranks * size),
}


@dataclass(frozen=True)
class SizeChoice:
    """Sizes that are named outright, and ranges of each operation's standard ones."""

    named: tuple[int, ...] = ()
    ranges: tuple[tuple[int, int], ...] = ((0, SIZES[-1]),)

    def among(self, standard: Sequence[int]) -> list[int]:
        in_range = [size for size in standard for low, high in self.ranges if low <= size <= high]
        return sorted({*self.named, *in_range})


@dataclass(frozen=True)
class Configuration:
    """What one launch fixes."""

    wire: str
    ranks: int

    def __str__(self) -> str:
        return f"{self.wire}, {self.ranks} ranks"


@dataclass(frozen=True)
class Case:
    configuration: Configuration
    operation: str
    size: int
    buffers: str

    def argument(self, hopeless_ns: float) -> str:
        """The case as the C program takes and reports it."""
        return f"{self.operation}:{self.size}:{self.buffers}:{hopeless_ns:.0f}"

    def extends(self, other: "Case") -> bool:
        """Whether this is the same work as `other` at a larger size."""
        same_work = (self.configuration, self.operation) == (other.configuration, other.operation)
        return same_work and self.size > other.size

    def __str__(self) -> str:
        if not self.size:
            return self.operation
        return f"{self.operation} {format_size(self.size)} {self.buffers}"


def format_size(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def select_cases(
    configuration: Configuration,
    operations: Sequence[str],
    sizes: SizeChoice,
    buffers: Sequence[str],
) -> list[Case]:
    """The cases of one configuration. A barrier goes with the smallest sizes."""
    cases = []
    for name in operations:
        operation = OPERATIONS[name]
        if configuration.ranks > 2 and not operation.collective:
            continue
        if len(operation.sizes) > 1:
            chosen = sizes.among(operation.sizes)
        elif len(operations) == 1 or sizes.among(SIZES)[0] <= SIZES[0]:
            chosen = list(operation.sizes)
        else:
            continue
        cases += [
            Case(configuration, name, size, kind)
            for size in chosen
            for kind in (buffers if size else BUFFERS[:1])
        ]
    return cases


def _buffers_of(contender: str, case: Case) -> Sequence[str]:
    if contender == OURS:
        return [case.buffers]
    if contender == FLOOR:
        # In shared memory the floor works in place, which only alloc buffers allow.
        return ["alloc"] if case.configuration.ranks == 2 else []
    # MPI_Alloc_mem can gain only where it registers memory, or takes it from a shared heap.
    wire = case.configuration.wire
    alloc_can_matter = wire == "verbs" or (contender, wire) == ("intel", "shm")
    return BUFFERS if case.size and alloc_can_matter else BUFFERS[:1]


def cases_of(contender: str, ours: Sequence[Case]) -> list[Case]:
    """What a contender has to run in order to be compared with our cases."""
    wanted = [
        Case(case.configuration, case.operation, case.size, kind)
        for case in ours
        for kind in _buffers_of(contender, case)
    ]
    return list(dict.fromkeys(wanted))
