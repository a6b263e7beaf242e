"""Times cases over contenders, one configuration after another."""

import math
import sys
from collections.abc import Iterator, Sequence

from driver.build import build
from driver.cases import FLOOR, Case, cases_of
from driver.options import Options
from driver.results import Results
from driver.rounds import Rounds


def by_configuration(cases: Sequence[Case]) -> list[list[Case]]:
    configurations = dict.fromkeys(case.configuration for case in cases)
    return [[case for case in cases if case.configuration == each] for each in configurations]


def race(
    options: Options, cases: Sequence[Case], optional_seconds: float = math.inf
) -> Iterator[tuple[list[Case], Results]]:
    """Yields each configuration's cases and results. `optional_seconds` is as for `Rounds`."""
    if not cases or not options.contenders:
        sys.exit("compare: these filters leave nothing to time")
    for together in by_configuration(cases):
        for contender in options.contenders:
            if cases_of(contender, together) and not (options.hosts and contender == FLOOR):
                build(contender, together[0].configuration.wire, options.built)
        results = Results.begin(options.machine)
        Rounds(options, together, results).run(optional_seconds)
        yield together, results
