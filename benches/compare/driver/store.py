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


def keep(part: str, configuration: Configuration, options: Options, results: Results) -> None:
    """Saves the results, unless the options left some of them out."""
    if options.is_whole:
        results.save(path_of(f"{part} {configuration}"))


def load(part: str) -> Results | None:
    """All that is saved of a part, in one."""
    saved = [Results.load(path) for path in FOLDER.glob(f"{part}-*.json")]
    for other in saved[1:]:
        saved[0].extend(other)
    return saved[0] if saved else None
