"""The part that climbs a dense ladder of sizes, and finds steps where the time jumps or drops."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from driver import report, store, tables
from driver.cases import (
    BUFFERS,
    COLLECTIVES,
    KIB,
    MIB,
    OPERATIONS,
    OURS,
    RANKS,
    Case,
    Configuration,
    format_size,
)
from driver.comparison import Field
from driver.options import Options
from driver.race import race
from driver.results import Results

SIZE_MAX = 32 * MIB
# A step is a cliff if the time grows this much more than the size, or falls by this much.
CLIFF_FACTOR = 1.5
# Launches in which a suspect's two sizes run again, next to each other, while it stays one.
RETRIALS = 4
BATCH_SHARE = 1 / 3


@dataclass(frozen=True)
class Step:
    lower: Case
    upper: Case

    def times_ns(self, field: Field) -> list[float]:
        return [each.ns for each in field.side_by_side([(OURS, self.lower), (OURS, self.upper)])]

    def is_cliff(self, field: Field) -> bool:
        if len(times := self.times_ns(field)) < 2:
            return False
        growth = times[1] / times[0]
        return not 1 / CLIFF_FACTOR < growth < CLIFF_FACTOR * self.upper.size / self.lower.size


def ladder(foot: Case) -> Iterator[Step]:
    """Over each power of two, one element more, and half as much again."""
    element = foot.element_bytes * (foot.ranks if OPERATIONS[foot.operation].has_shares else 1)
    powers = [1 << bits for bits in range(3, SIZE_MAX.bit_length())]
    sizes = {size for power in powers for size in (power, power + element, power * 3 // 2)}
    rungs = sorted(size for size in sizes if size <= SIZE_MAX + element and size % element == 0)
    for lower, upper in itertools.pairwise(rungs):
        # Calls above 1 KiB are timed alone, which is no cliff of the library's.
        variant = ("alone",) if lower <= KIB < upper else ()
        yield Step(replace(foot, size=lower, variant=variant), replace(foot, size=upper))


def _steps(configuration: Configuration) -> list[Step]:
    feet = [
        Case(configuration, operation, 0, buffers)
        for operation in ("pingpong", *COLLECTIVES)
        for buffers in (BUFFERS if configuration.wire == "shm" else BUFFERS[:1])
        if operation != "barrier"
    ]
    return [step for foot in feet if foot.is_possible for step in ladder(foot)]


def _rungs(steps: Sequence[Step]) -> list[Case]:
    return list(dict.fromkeys(case for step in steps for case in (step.lower, step.upper)))


def _cliffs(steps: Sequence[Step], results: Results) -> list[Step]:
    field = Field(results.samples)
    return [step for step in steps if step.is_cliff(field)]


def _confirmed(options: Options, steps: Sequence[Step]) -> Results:
    """The retrials of the steps that stayed suspect through all of them."""
    ((_, climb),) = race(options, _rungs(steps))
    suspects = _cliffs(steps, climb)
    # The climb made them suspects, so its times would be biased.
    retrials = replace(climb, samples=[])
    for _ in range(RETRIALS):
        if suspects:
            ((_, retrial),) = race(options, _rungs(suspects))
            retrials.extend(retrial)
            suspects = _cliffs(suspects, retrials)
    kept = set(_rungs(suspects))
    return replace(retrials, samples=[each for each in retrials.samples if each.case in kept])


def table(results: Results) -> tables.Table:
    field = Field(results.samples)
    rows = [["Where", "Work", "From", "Time", "To", "Time", "Change"]]
    for configuration in sorted({sample.case.configuration for sample in results.samples}):
        for step in _cliffs(_steps(configuration), results):
            lower_ns, upper_ns = step.times_ns(field)
            rows.append(
                [
                    configuration.title,
                    replace(step.upper, size=0).title,
                    *(format_size(step.lower.size), tables.duration(lower_ns)),
                    *(format_size(step.upper.size), tables.duration(upper_ns)),
                    tables.times(upper_ns / lower_ns),
                ]
            )
    return rows


def run(options: Options) -> bool:
    filters = options.filters
    options = replace(options.choosing([OURS]), rounds=1, batch_ms=options.batch_ms * BATCH_SHARE)
    everything, step_count = Results.begin(options.machine), 0
    for wire, ranks in itertools.product(filters.wires, filters.ranks or RANKS):
        configuration = Configuration(wire, ranks)
        if steps := [step for step in _steps(configuration) if filters.among([step.upper])]:
            results = _confirmed(options, steps)
            store.keep("cliffs", configuration, options, results)
            everything.extend(results)
            step_count += len(steps)
    rows = table(everything)
    print(f"{len(rows) - 1} of {step_count} steps are cliffs")
    print(tables.aligned(rows), *report.setbacks(everything), sep="\n\n")
    return everything.is_sound
