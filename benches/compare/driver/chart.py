"""Draws each case's ratio against its size."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from driver.cases import BUFFERS, FEWER_SIZES, KIB, MIB, RANKS, WIRES, Configuration, format_size
from driver.comparison import Comparison
from driver.targets import Means

SIZE_TICKS = (8, KIB, 64 * KIB, MIB, 128 * MIB)
RATIO_TICKS = (0.25, 0.5, 1, 2, 4, 8, 16, 32)
MEAN_STYLES = ({"color": "#0969da"}, {"color": "#1a7f37", "linestyle": "--"})
LOSS = "#cf222e"


def _draw_panel(axes: Axes, comparisons: Sequence[Comparison]) -> None:
    for is_behind, style in (
        (False, {"label": "a case", "color": "#8c959f", "marker": "o", "s": 9}),
        (True, {"label": "behind by more than the noise", "color": LOSS, "marker": "v", "s": 24}),
    ):
        shown = [each for each in comparisons if each.behind == is_behind]
        sizes, ratios = [each.case.size for each in shown], [each.ratio for each in shown]
        axes.scatter(sizes, ratios, linewidths=0, **style)
    for buffers, line in zip(BUFFERS, MEAN_STYLES, strict=True):
        # Only those sizes have every operation, so that the means are of the same work.
        groups = {
            size: group
            for size in FEWER_SIZES
            if (
                group := [
                    c for c in comparisons if (c.case.size, c.case.buffers) == (size, buffers)
                ]
            )
        }
        means = [Means.of(group).ratio for group in groups.values()]
        axes.plot(list(groups), means, label=f"mean, {buffers}", **line)


def draw(tuned: Sequence[Comparison], path: Path) -> None:
    shown = [
        each for each in tuned if each.ratio and each.case.size and each.case.operation != "rate"
    ]
    ratios = [each.ratio or 1 for each in shown]
    low, high = min(0.5, *ratios) / 1.15, max(4, *ratios) * 1.15
    # Its own white ground keeps it readable on a dark page.
    figure = Figure(figsize=(9, 6.5), layout="constrained", facecolor="white")
    panels = figure.subplots(len(WIRES), len(RANKS), sharex=True, sharey=True)
    configurations = [Configuration(wire, ranks) for wire in WIRES for ranks in RANKS]
    for axes, configuration in zip(panels.flat, configurations, strict=True):
        axes.set(title=configuration.title, xscale="log", yscale="log")
        axes.set_xticks(SIZE_TICKS, list(map(format_size, SIZE_TICKS)))
        axes.set_yticks(RATIO_TICKS, [f"{tick:g}×" for tick in RATIO_TICKS])
        axes.set_ylim(low, high)
        axes.minorticks_off()
        axes.grid(color="#eaeef2")
        axes.set_axisbelow(True)
        axes.axhspan(low, 1, color=LOSS, alpha=0.08, linewidth=0)
        axes.axhline(1, color="black", linewidth=0.8)
        _draw_panel(axes, [each for each in shown if each.case.configuration == configuration])
    figure.supxlabel("size of a call's larger buffer", fontsize="medium")
    figure.supylabel("the fastest peer's time over ours", fontsize="medium")
    legend = panels.flat[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=4, frameon=False)
    # The same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "compare"}):
        figure.savefig(path, metadata={"Date": None})
