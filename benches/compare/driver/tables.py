"""Numbers and tables as text."""

from collections.abc import Sequence

# The first row is the head.
Table = Sequence[Sequence[str]]


def number(value: float) -> str:
    """With three digits, or all of those before the point."""
    return f"{value:,.{(value < 100) + (value < 10)}f}"


def duration(ns: float) -> str:
    units = ((1e9, "s"), (1e6, "ms"), (1e3, "µs"))
    unit, name = next((each for each in units if ns >= each[0]), (1, "ns"))
    return f"{number(ns / unit)} {name}"


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{number(ratio)}×"


def aligned(table: Table, left_columns: int = 2) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if column < left_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in table
    )


def markdown(table: Table) -> str:
    """A first cell that repeats the one above it is left empty."""
    head, *rows = table
    lines = [f"| {' | '.join(head)} |", "|---" * len(head) + "|"]
    for above, row in zip([[""], *rows], rows, strict=False):
        cells = ["" if row[0] == above[0] else row[0], *row[1:]]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
