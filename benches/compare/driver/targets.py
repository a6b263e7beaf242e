"""The speed targets: each is the geometric mean of the fastest peer's time over ours."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from driver.cases import KIB, OPERATIONS, Case, Configuration
from driver.comparison import Comparison

# A target that the bare loop misses too is out of reach, if we take at most this much of its time.
OVER_FLOOR_MAX = 1.1
# With like probes for fewer of the cases, the bare loop says nothing about their mean.
FLOOR_SHARE_MIN = 0.8
MET, OUT_OF_REACH, MISSED = "met", "out of reach", "MISSED"


@dataclass(frozen=True)
class Means:
    """Geometric ones. Those with the bare loop are over the cases that it has."""

    ratio: float
    floor_ratio: float | None
    over_floor: float | None

    @classmethod
    def of(cls, comparisons: Sequence[Comparison]) -> "Means":
        mean = statistics.geometric_mean
        ratio = mean(each.ratio for each in comparisons if each.ratio)
        times = [
            (c.ours.ns, c.peer.ns, c.floor.ns) for c in comparisons if c.ours and c.peer and c.floor
        ]
        if len(times) < FLOOR_SHARE_MIN * len(comparisons):
            return cls(ratio, None, None)
        ours, peer, floor = map(mean, zip(*times, strict=True))
        return cls(ratio, peer / floor, ours / floor)


@dataclass(frozen=True)
class Target:
    configuration: Configuration
    work: str
    ratio: float
    covers_operation: Callable[[str], bool]
    size_min: int = 0
    size_max: float = math.inf
    buffers: str | None = None
    # Its head in the docs' table of collectives.
    column: str = ""

    def covers(self, case: Case) -> bool:
        return (
            case.configuration == self.configuration
            and not case.variant
            and self.covers_operation(case.operation)
            and self.size_min <= case.size <= self.size_max
            and self.buffers in (None, case.buffers)
        )

    def covered(self, comparisons: Sequence[Comparison]) -> list[Comparison]:
        return [each for each in comparisons if each.ratio and self.covers(each.case)]

    def verdict(self, means: Means) -> str:
        if means.ratio >= self.ratio:
            return MET
        floor_misses = means.floor_ratio is not None and means.floor_ratio < self.ratio
        is_near_floor = means.over_floor is not None and means.over_floor <= OVER_FLOOR_MAX
        return OUT_OF_REACH if floor_misses and is_near_floor else MISSED


def _rate(operation: str) -> bool:
    return operation == "rate"


def _pingpong(operation: str) -> bool:
    return operation == "pingpong"


def _collective(operation: str) -> bool:
    return OPERATIONS[operation].collective


def _pingpong_or_collective(operation: str) -> bool:
    return _pingpong(operation) or _collective(operation)


_SHM_PAIR = Configuration("shm", 2)
_TCP_PAIR = Configuration("tcp", 2)

TARGETS = (
    Target(_SHM_PAIR, "message rate, 8 B", 3, _rate),
    Target(_SHM_PAIR, "ping-pong up to 1 KiB", 1.4, _pingpong, size_max=KIB),
    Target(
        _SHM_PAIR,
        "barrier and collectives up to 1 KiB",
        2,
        _collective,
        size_max=KIB,
        column="shm, to 1 KiB",
    ),
    *(
        Target(
            _SHM_PAIR,
            f"ping-pong and collectives from 64 KiB, {buffers}",
            ratio,
            _pingpong_or_collective,
            size_min=64 * KIB,
            buffers=buffers,
            column=f"shm, from 64 KiB, `{buffers}`",
        )
        for buffers, ratio in (("malloc", 1.4), ("alloc", 2.2))
    ),
    Target(Configuration("shm", 8), "collectives", 2, _collective, column="shm, 8 ranks"),
    Target(_TCP_PAIR, "message rate, 8 B", 10, _rate),
    Target(_TCP_PAIR, "ping-pong and collectives", 1.3, _pingpong_or_collective, column="TCP"),
    Target(Configuration("tcp", 8), "collectives", 1.5, _collective, column="TCP, 8 ranks"),
)
