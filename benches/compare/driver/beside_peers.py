"""The parts that time fishplate beside its peers."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from driver import hosts, report, store, untuned
from driver.cases import FLOOR, OURS, PEERS, Case, cases_of
from driver.comparison import Comparison, Field
from driver.options import Options
from driver.race import race
from driver.results import Results
from driver.targets import TARGETS


def _load_peers(path: Path, machine: str) -> Results:
    try:
        saved = Results.load(path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"compare: {path} is not a result saved by --json: {error}")
    if saved.machine != machine:
        print(f"compare: {path} comes from another machine: {saved.machine}", file=sys.stderr)
    return saved


def _run(
    part: str,
    options: Options,
    cases: Sequence[Case],
    contenders: Sequence[str],
    optional_seconds: float,
) -> bool:
    targets = TARGETS if part == "tuned" else ()
    saved, label = None, ""
    if options.peers_from:
        saved, contenders = _load_peers(options.peers_from, options.machine), [OURS]
        label = (
            f" [FOR TUNING ONLY: peers and floors are from {options.peers_from}, {saved.started}]"
        )
    everything = Results.begin(options.machine)
    comparisons: list[Comparison] = []
    for together, results in race(options.choosing(contenders), cases, optional_seconds):
        if saved:
            for contender in (*PEERS, FLOOR):
                results.adopt(saved, contender, cases_of(contender, together))
        store.keep(part, together[0].configuration, options, results)
        everything.extend(results)
        if options.json:
            everything.save(options.json)
        compared = list(map(Field(results.samples).compare, together))
        print(report.case_table(f"{together[0].configuration}{label}", compared), flush=True)
        comparisons += compared
    print(report.summary(f"Targets{label}", comparisons, everything, targets))
    return everything.is_sound


def run_tuned(options: Options) -> bool:
    if options.hosts:
        pair = replace(options.filters, wires=[hosts.CONFIGURATION.wire], ranks=[2])
        return _run("tuned", options, pair.grid(), hosts.CONTENDERS, 90)
    return _run("tuned", options, options.filters.grid(), (OURS, *PEERS, FLOOR), 90)


def run_untuned(options: Options) -> bool:
    return _run("untuned", options, options.filters.among(untuned.CASES), (OURS, *PEERS), 10)
