"""Which cases the command line asks for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from driver.cases import (
    BUFFERS,
    OPERATIONS,
    RANKS,
    WIRES,
    Case,
    Configuration,
    SizeChoice,
    select_cases,
)


@dataclass(frozen=True)
class Filters:
    wires: Sequence[str] = WIRES
    # Empty for a part's own.
    ranks: Sequence[int] = ()
    busy: bool = False
    operations: Sequence[str] = tuple(OPERATIONS)
    sizes: SizeChoice = SizeChoice()
    buffers: Sequence[str] = BUFFERS
    variant: tuple[str, ...] = ()

    @property
    def keeps_configurations_whole(self) -> bool:
        return replace(self, wires=WIRES, ranks=()) == Filters()

    def grid(self) -> list[Case]:
        """Every combination. With no filter, those are the cases of the targets."""
        return [
            case
            for wire in self.wires
            for ranks in self.ranks or RANKS
            for case in select_cases(
                Configuration(wire, ranks, self.busy),
                self.operations,
                self.sizes,
                self.buffers,
                self.variant,
            )
        ]

    def among(self, cases: Iterable[Case]) -> list[Case]:
        return [
            case
            for case in cases
            if case.configuration.wire in self.wires
            and (case.ranks in self.ranks or not self.ranks)
            and (case.configuration.busy or not self.busy)
            and case.operation in self.operations
            and self.sizes.has(case.size)
            and case.buffers in self.buffers
            and set(self.variant) <= set(case.variant)
        ]
