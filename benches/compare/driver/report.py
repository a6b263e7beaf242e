"""The printed tables."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from driver.cases import BUFFERS, OPERATIONS, Case, SizeChoice, format_size, select_cases
from driver.comparison import Comparison, Estimate
from driver.results import Results
from driver.targets import TARGETS, Target


def _time(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    unit, name = next(
        ((unit, name) for unit, name in ((1e6, "ms"), (1e3, "µs")) if estimate.ns >= unit),
        (1, "ns"),
    )
    value = estimate.ns / unit
    return f"{value:.{(value < 100) + (value < 10)}f} {name}"


def _table(rows: Sequence[Sequence[str]], left_columns: int) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if column < left_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def _case_row(comparison: Comparison) -> list[str]:
    case, ratio = comparison.case, comparison.ratio
    probe = f"{comparison.probe_ns:.0f} ns" if comparison.probe_ns else "-"
    return [
        case.operation,
        case.manner if case.size else "+".join(case.variant),
        format_size(case.size) if case.size else "",
        _time(comparison.ours),
        _time(comparison.peer),
        comparison.peer_name,
        f"{ratio:.2f}×" if ratio else "-",
        f"±{comparison.noise:.0%}",
        _time(comparison.floor),
        probe if comparison.alike else "mixed",
        "BEHIND" if comparison.behind else "",
    ]


def case_table(title: str, comparisons: Sequence[Comparison]) -> str:
    head = ["operation", "buffers", "size", "fishplate", "best peer", "", "ratio", "noise"]
    rows = [[*head, "floor", "probe", ""], *map(_case_row, comparisons)]
    return f"{title}\n{_table(rows, left_columns=2)}\n"


def _mean_ratio(comparisons: Sequence[Comparison]) -> float:
    return statistics.geometric_mean(each.ratio for each in comparisons if each.ratio)


def _mean_cells(comparisons: Sequence[Comparison], standard: Sequence[Case]) -> list[str]:
    over_floor = [each.ours.ns / each.floor.ns for each in comparisons if each.ours and each.floor]
    return [
        f"{len(comparisons)}/{len(standard)}",
        f"{statistics.geometric_mean(over_floor):.2f}×" if over_floor else "-",
        f"{_mean_ratio(comparisons):.2f}×",
    ]


def _target_rows(target: Target, comparisons: Sequence[Comparison]) -> list[list[str]]:
    """The target's own row, and one for each operation if it has several."""
    covered = [each for each in comparisons if each.ratio and target.covers(each.case)]
    if not covered:
        return []
    every_case = select_cases(target.configuration, list(OPERATIONS), SizeChoice(), BUFFERS)
    standard = list(filter(target.covers, every_case))
    verdict = [f"{target.ratio:g}×", "met" if _mean_ratio(covered) >= target.ratio else "MISSED"]
    rows = [[str(target.configuration), target.work, *_mean_cells(covered, standard), *verdict]]
    if len({case.operation for case in standard}) > 1:
        for name in dict.fromkeys(each.case.operation for each in covered):
            own = [each for each in covered if each.case.operation == name]
            own_standard = [case for case in standard if case.operation == name]
            rows.append(["", f"  {name}", *_mean_cells(own, own_standard), "", ""])
    return rows


def _uncounted(results: Results) -> list[str]:
    sizes: dict[str, set[int]] = defaultdict(set)
    for sample in results.samples:
        if sample.avoids_tcp:
            case = sample.case
            sizes[f"{sample.contender}, {case.configuration}, {case.operation}"].add(case.size)
    return [
        " ".join([name, ", ".join(format_size(size) for size in sorted(each) if size)]).rstrip()
        for name, each in sizes.items()
    ]


def summary(
    title: str, comparisons: Sequence[Comparison], results: Results, has_targets: bool = True
) -> str:
    sections = []
    rows = [row for target in TARGETS for row in _target_rows(target, comparisons)]
    if rows and has_targets:
        head = ["where", "work", "cases", "ours/floor", "mean ratio", "target", ""]
        sections.append(f"{title}\n{_table([head, *rows], left_columns=2)}")

    behind = [
        f"{each.case.configuration}, {each.case}: {each.ratio:.2f}× ±{each.noise:.0%}"
        f" against {each.peer_name}"
        for each in comparisons
        if each.behind
    ]
    if not behind and any(each.ratio for each in comparisons):
        sections.append("No case is behind by more than its noise.")
    failures = [
        f"{each.contender}, {each.case.configuration}, {each.case}: {each.reason}"
        for each in results.failures
    ]
    for heading, lines in (
        ("Behind by more than the noise:", behind),
        ("Not counted, because the bytes did not cross TCP:", _uncounted(results)),
        ("Failed or cut off:", failures),
    ):
        if lines:
            sections.append("\n  ".join([heading, *lines]))
    if not all(each.alike for each in comparisons):
        sections.append("mixed: the contenders shared no state of the probe; run more --rounds.")
    return "\n\n".join(sections)
