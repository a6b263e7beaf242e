"""The part that times what the hardware allows: a cache line's trip, memcpy and a bare socket."""

from dataclasses import replace

from driver import report, store, tables
from driver.cases import FLOOR, KIB, MIB, OURS, PAIRS, Case, grid
from driver.comparison import Estimate, Field
from driver.options import Options
from driver.race import race
from driver.results import Results

_SHM, _TCP = PAIRS
_SIZES = (64 * KIB, MIB, 128 * MIB)
FLOORS = {
    "a message in one flagged cache line": grid([_SHM], "pingpong", (8,)),
    "`memcpy` within a core": grid([_SHM], "memcpy", _SIZES, "alloc"),
    "`memcpy` of what the other core wrote": grid([_SHM], "pingpong", _SIZES, "malloc alloc"),
    "a bare socket": grid([_TCP], "pingpong", (8, *_SIZES)),
}
ROUNDS = 3


def _cost(case: Case, estimate: Estimate | None) -> str:
    if not estimate:
        return ""
    rate = f", {tables.number(case.size / estimate.ns)} GB/s" if case.size > KIB else ""
    return tables.duration(estimate.ns) + rate


def table(results: Results) -> tables.Table:
    field = Field(results.samples)
    rows = [["Floor", "Work", "Bare", "fishplate", "Line crossing"]]
    for name, cases in FLOORS.items():
        for each in map(field.compare, cases):
            # The bare memcpy is the same code in our program.
            ours = None if each.case.operation == "memcpy" else each.ours
            costs = [_cost(each.case, estimate) for estimate in (each.floor, ours)]
            if any(costs):
                rows.append([name, each.case.title, *costs, tables.duration(each.probe_ns)])
    return rows


def run(options: Options) -> bool:
    options = replace(options.choosing([OURS, FLOOR]), rounds=options.rounds or ROUNDS)
    cases = [case for cases in FLOORS.values() for case in cases]
    everything = Results.begin(options.machine)
    for together, results in race(options, options.filters.among(cases)):
        store.keep("floors", together[0].configuration, options, results)
        everything.extend(results)
    print(tables.aligned(table(everything)), *report.setbacks(everything), sep="\n\n")
    return everything.is_sound
