"""Tables of saved results, for the docs between `<!-- compare NAME -->` and `<!-- end -->`."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from driver import cliffs, floors, interfaces, store, untuned
from driver.cases import (
    COLLECTIVES,
    MIB,
    NAMES,
    PAIRS,
    RUST,
    Case,
    Configuration,
    format_size,
    grid,
)
from driver.comparison import Comparison, compare_all
from driver.others import OTHERS, Other
from driver.tables import Table, duration, markdown, number, times
from driver.targets import MET, MISSED, TARGETS, Means
from figures import Figure

NOT_MEASURED = "not measured"
_PLACE = re.compile(r"<!-- compare (\S+) -->.*?<!-- end -->", re.DOTALL)
_SHM = PAIRS[0]
_CROWDS = [Configuration(pair.wire, 8) for pair in PAIRS]
SOME_CASES = [
    *grid(PAIRS, "rate pingpong allreduce broadcast", (8,)),
    *grid([*PAIRS, *_CROWDS], "barrier", (0,)),
    *grid(PAIRS, "pingpong allreduce", (MIB, 128 * MIB)),
    *grid([_SHM], "pingpong allreduce", (MIB,), "alloc"),
    *grid([_SHM], "broadcast alltoall", (MIB,)),
    *grid(_CROWDS, "allreduce", (8, MIB, 128 * MIB)),
]


def _result(verdict: str) -> str:
    return "**missed**" if verdict == MISSED else verdict


def _rows_of_others(other: Other) -> Iterator[list[str]]:
    rows: dict[str, list[Figure]] = defaultdict(list)
    for figure in other.saved():
        if figure.row:
            rows[figure.row].append(figure)
    for work, figures in rows.items():
        worst = min(figures, key=lambda figure: figure.ratio)
        ratio = ("at least " if len(figures) > 1 else "") + times(worst.ratio)
        yield [other.title, work, ratio, f"{worst.target:g}×", "", "", _result(worst.verdict)]
    if not rows:
        yield [other.title, "", "", "", "", "", NOT_MEASURED]


def _row_of_rust() -> list[str]:
    results = store.load("interfaces")
    if not results or not (compared := interfaces.beside_c(results, RUST)):
        return ["Rust", "beside the C API", "", "1×", "", "", NOT_MEASURED]
    ratio = 1 / Means.of(compared).ratio
    noise = statistics.median(each.noise for each in compared)
    verdict = MET if ratio >= 1 else "met within the noise" if ratio * (1 + noise) >= 1 else MISSED
    return ["Rust", "beside the C API", times(ratio), "1×", "", "", _result(verdict)]


def targets_table(tuned: Sequence[Comparison]) -> Table:
    rows = [
        ["Where", "Work", "Ratio", "Target", "Bare loop's ratio", "Our time over its", "Result"]
    ]
    for target in TARGETS:
        work = re.sub(r"\bm?alloc\b", r"`\g<0>`", target.work)
        cells = ["", f"{target.ratio:g}×", "", "", NOT_MEASURED]
        if covered := target.covered(tuned):
            means = Means.of(covered)
            cells[0] = times(means.ratio)
            cells[2:] = (
                times(means.floor_ratio),
                times(means.over_floor),
                _result(target.verdict(means)),
            )
        rows.append([target.configuration.title, work, *cells])
    behind = sum(each.behind for each in tuned)
    share = f"{behind} of {len(tuned)}"
    if mixed := sum(each.behind and not each.alike for each in tuned):
        share += f", {mixed} of them in unlike states of the cores"
    rows.append(
        ["all of those", "cases behind", share, "none", "", "", _result(MISSED if behind else MET)]
    )
    rows += [row for other in OTHERS if other.title for row in _rows_of_others(other)]
    rows.append(["GPU", "NCCL through our plugin, on TCP", "", "1.5×", "", "", NOT_MEASURED])
    return [*rows, _row_of_rust()]


def collectives_table(tuned: Sequence[Comparison]) -> Table:
    columns = [target for target in TARGETS if target.column]
    rows = [["", *(target.column for target in columns)]]
    for name in COLLECTIVES:
        own = [each for each in tuned if each.case.operation == name]
        covered = [target.covered(own) for target in columns]
        rows.append(
            [NAMES.get(name, name), *(number(Means.of(c).ratio) if c else "" for c in covered)]
        )
    return rows


def _worst(comparisons: Sequence[Comparison]) -> Comparison:
    return min(comparisons, key=lambda each: each.ratio or 0)


def _against(comparison: Comparison) -> str:
    return f"{times(comparison.ratio)} {NAMES[comparison.peer_name]}"


def behind_table(comparisons: Sequence[Comparison]) -> Table:
    groups: dict[Case, list[Comparison]] = defaultdict(list)
    for each in comparisons:
        if each.behind:
            case = each.case
            groups[Case(case.configuration, case.operation, 0, "malloc", case.variant)].append(each)
    rows = [["Where", "Work", "Sizes", "Worst ratio"]]
    for work, group in groups.items():
        sizes = ", ".join(map(format_size, sorted({each.case.size for each in group} - {0})))
        rows.append([work.configuration.title, work.title, sizes, _against(_worst(group))])
    return rows


def cases_table(tuned: Sequence[Comparison]) -> Table:
    rows = [["Where", "Work", "fishplate", "Fastest peer", "Ratio", "Bare loop", "Line crossing"]]
    for each in tuned:
        if each.case in SOME_CASES and each.ours and each.peer:
            rows.append(
                [
                    each.case.configuration.title,
                    each.case.title,
                    duration(each.ours.ns),
                    f"{duration(each.peer.ns)}, {NAMES[each.peer_name]}",
                    times(each.ratio),
                    duration(each.floor.ns) if each.floor else "",
                    duration(each.probe_ns) if each.alike else "mixed",
                ]
            )
    return rows


def untuned_table(comparisons: Sequence[Comparison]) -> Table:
    rows = [["Kind", "Wire", "Mean ratio", "Behind", "Worst ratio", "Worst case"]]
    for kind, cases in untuned.SAMPLE.items():
        for wire in (pair.wire for pair in PAIRS):
            wanted = {case for case in cases if case.configuration.wire == wire}
            if own := [each for each in comparisons if each.case in wanted and each.ratio]:
                worst, behind = _worst(own), sum(each.behind for each in own)
                ranks = f", {worst.case.ranks} ranks" if worst.case.ranks > 2 else ""
                cells = [f"{behind} of {len(own)}", _against(worst), worst.case.title + ranks]
                rows.append([kind, NAMES.get(wire, wire), times(Means.of(own).ratio), *cells])
    return rows


def _amount(value: float, unit: str) -> str:
    return duration(value) if unit == "ns" else f"{number(value)} {unit}".rstrip()


def figures_table(other: Other) -> Table:
    figures = other.saved()
    has_targets = any(figure.target for figure in figures)
    rows = [["Where", "Work", "fishplate", other.reference, "Ratio", "Target"]]
    for each in figures:
        amounts = [_amount(value, each.unit) for value in (each.ours, each.reference)]
        target = f"{each.target:g}×, {_result(each.verdict)}" if each.target else ""
        rows.append([each.where, each.work, *amounts, times(each.ratio), target])
    return rows if has_targets else [row[:-2] for row in rows]


def saved_tables(tuned: Sequence[Comparison]) -> dict[str, Table]:
    """By the name of their place in the docs. A part with nothing saved has none."""
    tables = {
        "targets": targets_table(tuned),
        "collectives": collectives_table(tuned),
        "behind": behind_table(tuned),
        "cases": cases_table(tuned),
    }
    if results := store.load("untuned"):
        tables["untuned"] = untuned_table(compare_all(results))
    for name, part in (("interfaces", interfaces), ("floors", floors), ("cliffs", cliffs)):
        if results := store.load(name):
            tables[name] = part.table(results)
    return tables | {other.name: figures_table(other) for other in OTHERS if other.saved()}


def as_text(table: Table) -> str:
    return markdown(table) if len(table) > 1 else "None was found."


def rewrite(page: Path, texts: dict[str, str]) -> list[str]:
    """Returns the names of the places that `texts` has nothing for, which stay as they are."""

    def place(match: re.Match[str]) -> str:
        name = match[1]
        return (
            f"<!-- compare {name} -->\n\n{texts[name]}\n\n<!-- end -->"
            if name in texts
            else match[0]
        )

    page.write_text(_PLACE.sub(place, page.read_text()))
    return [name for name in _PLACE.findall(page.read_text()) if name not in texts]
