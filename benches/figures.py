"""What a benchmark of its own hands to `make compare` for the report."""

import argparse
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    where: str
    work: str
    ours: float
    reference: float
    # "ns", "Mbit/s", or none for a count.
    unit: str = ""
    # The least ratio.
    target: float | None = None
    # Its row in the table of targets, if any. A row shows the worst of its figures.
    row: str = ""

    @property
    def ratio(self) -> float:
        return self.ours / self.reference if self.unit == "Mbit/s" else self.reference / self.ours

    @property
    def verdict(self) -> str:
        return "" if self.target is None else "met" if self.ratio >= self.target else "MISSED"


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the figures")


def save(path: Path | None, figures: Iterable[Figure]) -> None:
    if path:
        path.write_text("".join(json.dumps(asdict(figure)) + "\n" for figure in figures))


def load(path: Path) -> list[Figure]:
    return [Figure(**json.loads(line)) for line in path.read_text().splitlines()]
