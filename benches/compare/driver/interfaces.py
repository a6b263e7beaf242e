"""The part that times fishplate's other interfaces beside its C API."""

from dataclasses import replace

from driver import report, store, tables
from driver.cases import INTERFACES, MIB, NAMES, OURS, PAIRS, grid
from driver.comparison import Comparison, Field
from driver.options import Options
from driver.race import race
from driver.results import Results

CASES = [
    case
    for pair in PAIRS
    for case in (
        *grid([pair], "rate", (8,)),
        *grid([pair], "barrier", (0,)),
        *grid([pair], "pingpong allreduce broadcast allgather", (8, MIB)),
    )
]
# The differences are small, and each launch lays its memory out differently.
ROUNDS = 12


def beside_c(results: Results, interface: str) -> list[Comparison]:
    """The interface takes the peer's place, so a ratio is its time over C's."""
    field = Field(results.samples)
    return [each for case in CASES if (each := field.compare(case, [interface])).ratio]


def table(results: Results) -> tables.Table:
    columns = [{each.case: each for each in beside_c(results, name)} for name in INTERFACES]
    rows = [["Where", "Work", "C", *(NAMES[name] for name in INTERFACES)]]
    field = Field(results.samples)
    for case in CASES:
        if in_c := field.compare(case).ours:
            ratios = [tables.times(each[case].ratio) if case in each else "" for each in columns]
            rows.append([case.configuration.title, case.title, tables.duration(in_c.ns), *ratios])
    return rows


def run(options: Options) -> bool:
    options = replace(options.choosing([OURS, *INTERFACES]), rounds=options.rounds or ROUNDS)
    everything = Results.begin(options.machine)
    for together, results in race(options, options.filters.among(CASES)):
        store.keep("interfaces", together[0].configuration, options, results)
        everything.extend(results)
    print("The time through each interface, over that through C")
    print(tables.aligned(table(everything)), *report.setbacks(everything), sep="\n\n")
    return everything.is_sound
