"""What is timed: contenders, configurations, operations and sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

KIB = 1 << 10
MIB = 1 << 20

OURS = "fishplate"
FLOOR = "floor"
PEERS = ("openmpi", "ucx", "ucc", "mpich", "intel")
# OURS is the C API.
INTERFACES = RUST, CPP, PYTHON = ("rust", "cpp", "python")
CONTENDERS = (OURS, *PEERS, FLOOR, *INTERFACES)
# For the docs, where they differ from those on the command line.
NAMES = {
    **{"openmpi": "Open MPI", "ucx": "UCX", "ucc": "UCC", "mpich": "MPICH", "intel": "Intel MPI"},
    **{RUST: "Rust", CPP: "C++", PYTHON: "Python", "tcp": "TCP", "alloc": "`alloc`"},
    **{"rate": "message rate", "pingpong": "ping-pong", "memcpy": "copy"},
    **{"reduce_scatter": "reduce-scatter", "alltoall": "all-to-all"},
    **{"inplace": "in place", "nonblocking": "non-blocking", "inflight": "in flight"},
}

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

TYPE_BYTES = {
    **{f"{sign}{bits}": bits // 8 for bits in (8, 16, 32, 64) for sign in "iu"},
    **{"f16": 2, "bf16": 2, "f32": 4, "f64": 8},
}
# The words of variants.c. A case with none blocks, on the same two aligned buffers of f32.
VARIANTS = ("unaligned", "inplace", "fresh", "nonblocking", "inflight", "alone", *TYPE_BYTES)
# MPI has no 16-bit floats. Its integers move as many bytes, and are cheaper to add.
PEER_TYPES = {"f16": "i16", "bf16": "i16"}


@dataclass(frozen=True)
class Operation:
    """The driver's side of an entry in operations.c."""

    collective: bool
    # The fewest bytes that all ranks together must receive in a timed unit.
    least_wire_bytes: Callable[["Case"], float]
    sizes: tuple[int, ...] = FEWER_SIZES
    has_in_place: bool = False
    # Whether its size is split among the ranks.
    has_shares: bool = False


def _all_but_one_buffer(case: "Case") -> int:
    return (case.ranks - 1) * case.size


def _all_but_one_share(case: "Case") -> int:
    share = max(case.size // case.element_bytes // case.ranks, 1)
    return (case.ranks - 1) * share * case.element_bytes


def _a_share_for_each_pair(case: "Case") -> int:
    return case.ranks * _all_but_one_share(case)


OPERATIONS = {
    "rate": Operation(False, lambda case: case.size, sizes=(8,)),
    "pingpong": Operation(False, lambda case: case.size, SIZES),
    "barrier": Operation(True, lambda case: 2 * (case.ranks - 1), sizes=(0,)),
    "allreduce": Operation(True, lambda case: 2 * _all_but_one_buffer(case), SIZES, True),
    "broadcast": Operation(True, _all_but_one_buffer),
    "reduce": Operation(True, _all_but_one_buffer, has_in_place=True),
    "allgather": Operation(True, _a_share_for_each_pair, has_in_place=True, has_shares=True),
    "reduce_scatter": Operation(True, _a_share_for_each_pair, has_shares=True),
    "alltoall": Operation(True, _a_share_for_each_pair, has_in_place=True, has_shares=True),
    "gather": Operation(True, _all_but_one_share, has_shares=True),
    "scatter": Operation(True, _all_but_one_share, has_shares=True),
    "permute": Operation(True, lambda case: case.ranks * case.size),
    "memcpy": Operation(False, lambda _: 0, sizes=()),
}
COLLECTIVES = tuple(name for name, operation in OPERATIONS.items() if operation.collective)


@dataclass(frozen=True)
class SizeChoice:
    """Sizes that are named outright, and ranges of each operation's standard ones."""

    named: tuple[int, ...] = ()
    ranges: tuple[tuple[int, int], ...] = ((0, SIZES[-1]),)

    def among(self, standard: Sequence[int]) -> list[int]:
        return sorted({*self.named, *filter(self.has, standard)})

    def has(self, size: int) -> bool:
        return size in self.named or any(low <= size <= high for low, high in self.ranges)


@dataclass(frozen=True, order=True)
class Configuration:
    """What one launch fixes."""

    wire: str
    ranks: int
    # Whether another process spins on the same two cores.
    busy: bool = False

    def __str__(self) -> str:
        return f"{self.wire}, {self.ranks} ranks{', busy' if self.busy else ''}"

    @property
    def title(self) -> str:
        return str(self).replace("tcp", NAMES["tcp"])


PAIRS = [Configuration(wire, 2) for wire in WIRES]


@dataclass(frozen=True)
class Case:
    configuration: Configuration
    operation: str
    size: int
    buffers: str
    variant: tuple[str, ...] = ()

    @property
    def ranks(self) -> int:
        return self.configuration.ranks

    @property
    def element_bytes(self) -> int:
        return next((TYPE_BYTES[word] for word in self.variant if word in TYPE_BYTES), 4)

    @property
    def manner(self) -> str:
        return "+".join((self.buffers, *self.variant))

    @property
    def title(self) -> str:
        """For the docs, where `malloc` goes without saying."""
        words = [self.operation, format_size(self.size), self.buffers, *self.variant]
        return ", ".join(NAMES.get(word, word) for word in words if word not in ("malloc", "0 B"))

    @property
    def is_possible(self) -> bool:
        """As variants.c judges it."""
        operation = OPERATIONS[self.operation]
        return (
            (operation.collective or self.ranks == 2)
            and (operation.collective or not {"nonblocking", "inflight"} & set(self.variant))
            and (operation.has_in_place or "inplace" not in self.variant)
            and (self.element_bytes > 2 or self.ranks <= 8)
            and self.size % self.element_bytes == 0
        )

    def argument(self, hopeless_ns: float) -> str:
        """The case as the C program takes and reports it."""
        return f"{self.operation}:{self.size}:{self.manner}:{hopeless_ns:.0f}"

    def extends(self, other: "Case") -> bool:
        """Whether this is the same work as `other` at a larger size."""
        return self.size > other.size and replace(self, size=other.size) == other

    def __str__(self) -> str:
        if not self.size:
            return " ".join((self.operation, *self.variant))
        return f"{self.operation} {format_size(self.size)} {self.manner}"


def format_size(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def grid(
    where: Sequence[Configuration], operations: str, sizes: Sequence[int], manners: str = "malloc"
) -> list[Case]:
    """Every combination. Spaces separate operations, and manners such as `alloc+inplace`."""
    return [
        Case(configuration, operation, size, buffers, tuple(variant))
        for configuration in where
        for operation in operations.split()
        for buffers, *variant in (manner.split("+") for manner in manners.split())
        for size in sizes
    ]


def select_cases(
    configuration: Configuration,
    operations: Sequence[str],
    sizes: SizeChoice,
    buffers: Sequence[str],
    variant: tuple[str, ...] = (),
) -> list[Case]:
    """The cases of one configuration. A barrier goes with the smallest sizes."""
    cases = []
    for name in operations:
        operation = OPERATIONS[name]
        if len(operation.sizes) > 1:
            chosen = sizes.among(operation.sizes)
        elif len(operations) == 1 or sizes.among(SIZES)[0] <= SIZES[0]:
            chosen = list(operation.sizes)
        else:
            continue
        cases += [
            Case(configuration, name, size, kind, variant)
            for size in chosen
            for kind in (buffers if size else BUFFERS[:1])
        ]
    return [case for case in cases if case.is_possible]


def _buffers_of(contender: str, case: Case) -> Sequence[str]:
    if contender == OURS or contender in INTERFACES:
        return [case.buffers]
    if contender == FLOOR:
        # In shared memory the floor works in place, which only alloc buffers allow.
        return ["alloc"] if case.ranks == 2 and not case.variant else []
    # MPI_Alloc_mem can gain only where it registers memory, or takes it from a shared heap.
    wire = case.configuration.wire
    alloc_can_matter = wire == "verbs" or (contender, wire) == ("intel", "shm")
    # It also hands out pages that have been touched before, which a new mapping's have not.
    if case.buffers == "malloc" and "fresh" in case.variant:
        alloc_can_matter = False
    return BUFFERS if case.size and alloc_can_matter else BUFFERS[:1]


def cases_of(contender: str, ours: Sequence[Case]) -> list[Case]:
    """What a contender has to run in order to be compared with our cases."""
    stand_ins = PEER_TYPES if contender in PEERS else {}
    wanted = [
        replace(case, buffers=kind, variant=tuple(stand_ins.get(w, w) for w in case.variant))
        for case in ours
        for kind in _buffers_of(contender, case)
    ]
    return list(dict.fromkeys(wanted))
