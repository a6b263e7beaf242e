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


@dataclass(frozen=True)
class Operation:
    """The driver's side of an entry in operations.c."""

    collective: bool
    has_floor: bool
    # Given ranks and size, the fewest bytes that all ranks together must receive in a timed unit.
    least_wire_bytes: Callable[[int, int], float]
    only_size: int | None = None


OPERATIONS = {
    "rate": Operation(False, True, lambda _, size: size, only_size=8),
    "pingpong": Operation(False, True, lambda _, size: size),
    "barrier": Operation(True, True, lambda ranks, _: 2 * (ranks - 1), only_size=0),
    "allreduce": Operation(True, True, lambda ranks, size: 2 * (ranks - 1) * size),
}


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

    @property
    def argument(self) -> str:
        """The case as the C program takes and reports it."""
        return f"{self.operation}:{self.size}:{self.buffers}"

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
    sizes: Sequence[int],
    buffers: Sequence[str],
) -> list[Case]:
    """The cases of one configuration. A barrier goes with the smallest sizes."""
    cases = []
    for name in operations:
        operation = OPERATIONS[name]
        if configuration.ranks > 2 and not operation.collective:
            continue
        if operation.only_size is None:
            cases += [Case(configuration, name, size, kind) for size in sizes for kind in buffers]
        elif len(operations) == 1 or min(sizes) <= SIZES[0]:
            kinds = buffers if operation.only_size else BUFFERS[:1]
            cases += [Case(configuration, name, operation.only_size, kind) for kind in kinds]
    return cases


def cases_of(contender: str, ours: Sequence[Case]) -> list[Case]:
    """What a contender has to run in order to be compared with our cases."""
    if contender == OURS:
        return list(ours)
    if contender == FLOOR:
        # In shared memory the floor works in place, which only alloc buffers allow.
        wanted = [
            Case(case.configuration, case.operation, case.size, "alloc")
            for case in ours
            if case.configuration.ranks == 2 and OPERATIONS[case.operation].has_floor
        ]
    else:
        wanted = [
            Case(case.configuration, case.operation, case.size, kind)
            for case in ours
            for kind in (BUFFERS if case.size else BUFFERS[:1])
        ]
    return list(dict.fromkeys(wanted))
