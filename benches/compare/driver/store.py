"""The saved results: a file for each part and configuration, so that each can be run again."""

import re
from pathlib import Path

from built import PROGRAMS
from driver.cases import Configuration
from driver.options import Options
from driver.results import Results

FOLDER = PROGRAMS / "results"


def path_of(name: str) -> Path:
    FOLDER.mkdir(parents=True, exist_ok=True)
    return FOLDER / (re.sub(r"\W+", "-", name) + ".json")


def _paths(part: str) -> list[Path]:
    return sorted([*FOLDER.glob(f"{part}.json"), *FOLDER.glob(f"{part}-*.json")])


def forget(part: str) -> None:
    for path in _paths(part):
        path.unlink()


def keep(part: str, configuration: Configuration, options: Options, results: Results) -> None:
    """Saves the results, unless the options left some of them out."""
    if options.is_whole:
        results.save(path_of(f"{part} {configuration}"))


def load(part: str) -> Results | None:
    """All that is saved of a part, in one."""
    saved = list(map(Results.load, _paths(part)))
    for other in saved[1:]:
        saved[0].extend(other)
    return saved[0] if saved else None
