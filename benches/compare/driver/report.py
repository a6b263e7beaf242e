"""The printed tables."""

from collections import defaultdict
from collections.abc import Sequence

from driver.cases import BUFFERS, OPERATIONS, Case, SizeChoice, format_size, select_cases
from driver.comparison import Comparison, Estimate
from driver.results import Results
from driver.tables import aligned, duration, times
from driver.targets import TARGETS, Means, Target


def _time(estimate: Estimate | None) -> str:
    return duration(estimate.ns) if estimate else "-"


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
    return f"{title}\n{aligned(rows)}\n"


def _mean_cells(comparisons: Sequence[Comparison], standard: Sequence[Case]) -> list[str]:
    means = Means.of(comparisons)
    ratios = (means.floor_ratio, means.over_floor, means.ratio)
    return [f"{len(comparisons)}/{len(standard)}", *(times(each) or "-" for each in ratios)]


def _target_rows(target: Target, comparisons: Sequence[Comparison]) -> list[list[str]]:
    """The target's own row, and one for each operation if it has several."""
    covered = target.covered(comparisons)
    if not covered:
        return []
    every_case = select_cases(target.configuration, list(OPERATIONS), SizeChoice(), BUFFERS)
    standard = list(filter(target.covers, every_case))
    verdict = [f"{target.ratio:g}×", target.verdict(Means.of(covered))]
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


def _sections(headed: dict[str, list[str]]) -> list[str]:
    return ["\n  ".join([heading, *lines]) for heading, lines in headed.items() if lines]


def setbacks(results: Results) -> list[str]:
    failures = [
        f"{each.contender}, {each.case.configuration}, {each.case}: {each.reason}"
        for each in results.failures
    ]
    return _sections(
        {
            "Not counted, because the bytes did not cross TCP:": _uncounted(results),
            "Failed or cut off:": failures,
        }
    )


def summary(
    title: str,
    comparisons: Sequence[Comparison],
    results: Results,
    targets: Sequence[Target] = TARGETS,
) -> str:
    sections = []
    rows = [row for target in targets for row in _target_rows(target, comparisons)]
    if rows:
        head = ["where", "work", "cases", "floor's ratio", "ours/floor", "mean ratio", "target", ""]
        sections.append(f"{title}\n{aligned([head, *rows])}")

    behind = [
        f"{each.case.configuration}, {each.case}: {each.ratio:.2f}× ±{each.noise:.0%}"
        f" against {each.peer_name}"
        for each in comparisons
        if each.behind
    ]
    if not behind and any(each.ratio for each in comparisons):
        sections.append("No case is behind by more than its noise.")
    sections += _sections({"Behind by more than the noise:": behind}) + setbacks(results)
    if not all(each.alike for each in comparisons):
        sections.append("mixed: the contenders shared no state of the probe; run more --rounds.")
    return "\n\n".join(sections)
