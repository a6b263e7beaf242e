"""The saved results: a file for each part and configuration, so that each can be run again."""

import re

from built import PROGRAMS
from driver.options import Options
from driver.results import Results

FOLDER = PROGRAMS / "results"


def keep(part: str, options: Options, results: Results) -> None:
    """Saves the results of one configuration, unless the options left some of them out."""
    if options.is_whole and results.samples:
        name = re.sub(r"\W+", "-", f"{part} {results.samples[0].case.configuration}")
        FOLDER.mkdir(parents=True, exist_ok=True)
        results.save(FOLDER / f"{name}.json")
