"""One run, from the command line to the verdict."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from driver import report
from driver.build import RELEASE, build, program
from driver.cases import FLOOR, OURS, PEERS, cases_of
from driver.comparison import Comparison, Field
from driver.options import Options, parse
from driver.results import Results
from driver.rounds import Rounds


def _describe_machine(options: Options) -> str:
    if options.hosts:
        return " and ".join(options.hosts.names)
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    system = os.uname()
    cpus = " and ".join(map(str, options.cpus))
    return f"{model[1] if model else system.machine}, CPUs {cpus}, Linux {system.release}"


def _build_programs(options: Options) -> None:
    if OURS in options.contenders and not (RELEASE / "libfishplate.so").exists():
        sys.exit("compare: fishplate is not built; run `make build`")
    wanted = {
        program(contender, cases[0].configuration.wire): (contender, cases[0].configuration.wire)
        for cases in options.cases
        for contender in options.contenders
        if not (options.hosts and contender == FLOOR)
    }
    for contender, wire in wanted.values():
        try:
            build(contender, wire)
        except subprocess.CalledProcessError:
            sys.exit(f"compare: cannot build for {contender}; --contenders can leave it out")


def _reuse_peers(path: Path, options: Options, results: Results) -> str:
    """Returns the label that marks every table as not coming from one run."""
    try:
        saved = Results.load(path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"compare: {path} is not a result saved by --json: {error}")
    if saved.machine != results.machine:
        print(f"compare: {path} comes from another machine: {saved.machine}", file=sys.stderr)
    ours = [case for cases in options.cases for case in cases]
    for contender in (*PEERS, FLOOR):
        results.adopt(saved, contender, cases_of(contender, ours))
    return f" [FOR TUNING ONLY: peers and floors are from {path}, {saved.started}]"


def main(arguments: Sequence[str]) -> int:
    options = parse(arguments)
    began = time.monotonic()
    results = Results(_describe_machine(options), time.strftime("%Y-%m-%d %H:%M"))
    label = _reuse_peers(options.peers_from, options, results) if options.peers_from else ""
    _build_programs(options)
    if not options.hosts:
        # The targets are for two cores, however many the machine has.
        os.sched_setaffinity(0, options.cpus)

    print(f"{results.machine}. Times are for one message, one way or one call.\n", flush=True)
    comparisons: list[Comparison] = []
    for cases in options.cases:
        try:
            Rounds(options, cases, results).run()
        finally:
            if options.json:
                results.save(options.json)
        field = Field(results.samples)
        compared = [field.compare(case) for case in cases]
        print(report.case_table(f"{cases[0].configuration}{label}", compared), flush=True)
        comparisons += compared
    print(report.summary(f"Targets{label}", comparisons, results))
    print(f"compare: took {time.monotonic() - began:.0f} s", file=sys.stderr)

    failed = any(failure.contender == OURS for failure in results.failures)
    return int(failed or any(s.contender == OURS and s.avoids_tcp for s in results.samples))
