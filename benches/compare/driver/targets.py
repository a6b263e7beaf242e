"""The speed targets: each is the geometric mean of the fastest peer's time over ours."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from driver.cases import KIB, OPERATIONS, Case, Configuration


@dataclass(frozen=True)
class Target:
    configuration: Configuration
    work: str
    ratio: float
    covers_operation: Callable[[str], bool]
    size_min: int = 0
    size_max: float = math.inf
    buffers: str | None = None

    def covers(self, case: Case) -> bool:
        return (
            case.configuration == self.configuration
            and not case.variant
            and self.covers_operation(case.operation)
            and self.size_min <= case.size <= self.size_max
            and self.buffers in (None, case.buffers)
        )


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
    Target(_SHM_PAIR, "barrier and collectives up to 1 KiB", 2, _collective, size_max=KIB),
    *(
        Target(
            _SHM_PAIR,
            f"ping-pong and collectives from 64 KiB, {buffers}",
            ratio,
            _pingpong_or_collective,
            size_min=64 * KIB,
            buffers=buffers,
        )
        for buffers, ratio in (("malloc", 1.4), ("alloc", 2.2))
    ),
    Target(Configuration("shm", 8), "collectives", 2, _collective),
    Target(_TCP_PAIR, "message rate, 8 B", 10, _rate),
    Target(_TCP_PAIR, "ping-pong and collectives", 1.3, _pingpong_or_collective),
    Target(Configuration("tcp", 8), "collectives", 1.5, _collective),
)
