"""Runs the contenders in turn, round after round."""

import json
import sys
import time
from collections.abc import Sequence

from driver import hosts, local
from driver.cases import FLOOR, OURS, Case, cases_of
from driver.comparison import Field
from driver.options import ROUNDS_DEFAULT, Options
from driver.processes import run_together
from driver.results import Batch, Failure, Results, Sample
from driver.setbacks import Setbacks

CATCH_UP_ROUNDS_MAX = 3
# Beside a busy process, a batch must span several of the scheduler's turns.
BUSY_BATCH_FACTOR = 10


class Rounds:
    """Measures the cases of one configuration into `results`."""

    def __init__(self, options: Options, cases: Sequence[Case], results: Results) -> None:
        self._options = options
        self._cases = cases
        self._configuration = cases[0].configuration
        self._results = results
        self._round = 0
        self._perftest_missing = False
        self._setbacks = {contender: Setbacks() for contender in options.contenders}

    def run(self, optional_seconds: float) -> None:
        """Unless --rounds is given, no round after the second starts later than that."""
        deadline = time.monotonic() + optional_seconds
        planned = self._options.rounds or ROUNDS_DEFAULT
        for finished in range(planned):
            if not self._options.rounds and finished >= 2 and time.monotonic() > deadline:
                return
            self._run_round(self._cases)
        # The cores may have been near for one contender and far for another.
        for _ in range(min(CATCH_UP_ROUNDS_MAX, planned - 1)):
            field = Field(self._results.samples)
            mixed = [case for case in self._cases if field.is_mixed(case)]
            if not mixed or (not self._options.rounds and time.monotonic() > deadline):
                return
            self._run_round(mixed)

    def _run_round(self, cases: Sequence[Case]) -> None:
        # Rotated, so that no contender always runs at the same point of a round.
        contenders = self._options.contenders
        first = self._round % len(contenders)
        self._round += 1
        print(f"{self._configuration}, round {self._round}:", end="", file=sys.stderr, flush=True)
        for contender in (*contenders[first:], *contenders[:first]):
            began = time.monotonic()
            remaining = self._worth_running(contender, cases_of(contender, cases))
            if not remaining:
                continue
            while remaining:
                if contender == FLOOR and self._options.hosts:
                    self._run_perftest(self._options.hosts, remaining.pop(0))
                else:
                    remaining = self._launch(contender, remaining)
                remaining = list(filter(self._setbacks[contender].allows, remaining))
            seconds = time.monotonic() - began
            print(f" {contender} {seconds:.1f} s", end="", file=sys.stderr, flush=True)
        print(file=sys.stderr)

    def _worth_running(self, contender: str, cases: Sequence[Case]) -> list[Case]:
        """Leaves out what cannot change the verdict, which is where most of the time would go."""
        field = Field(self._results.samples)
        own = [sample for sample in self._results.samples if sample.contender == contender]
        settled = {sample.case for sample in own if sample.avoids_tcp and contender != OURS}
        return [
            case
            for case in cases
            if case not in settled
            and self._setbacks[contender].allows(case)
            and not field.is_outclassed(contender, case)
            # Slow calls are repeated only for the leader; the others' earlier times still compete.
            and field.lag_when_slow(contender, case) == 1
        ]

    def _launch(self, contender: str, cases: Sequence[Case]) -> list[Case]:
        """Returns the cases that were not reached because the launch was cut short."""
        options = self._options
        batch_ms = options.batch_ms * (BUSY_BATCH_FACTOR if self._configuration.busy else 1)
        arguments = ["--batch-ms", str(batch_ms), "--batches", str(options.batches)]
        # Later than our own limit, so that a hang is reported as one.
        arguments += ["--timeout", str(options.timeout_seconds + 5)]
        field = Field(self._results.samples)
        unreported = {case.argument(field.hopeless_ns(contender, case)): case for case in cases}
        arguments += unreported
        if options.hosts:
            commands = options.hosts.commands(contender, arguments)
        else:
            cpus = ["--cpus", ",".join(map(str, options.cpus))]
            commands = local.commands(
                contender, self._configuration, cpus + arguments, options.built
            )
        setbacks = self._setbacks[contender]
        messages: list[str] = []

        def handle_line(line: str) -> None:
            if not (line.startswith('{"case"') and line.endswith("]}")):
                messages.append(line)
                return
            report = json.loads(line)
            case = unreported.pop(report["case"])
            batches = tuple(map(Batch.from_json, report["batches"]))
            samples = self._results.samples
            samples.append(Sample(contender, case, self._round, report["tcp_bytes"], batches))
            setbacks.note_result()
            if not report["hopeless"]:
                return
            skipped = [argument for argument, other in unreported.items() if other.extends(case)]
            for argument in skipped:
                del unreported[argument]
            if skipped:
                self._results.failures.append(
                    Failure(contender, case, setbacks.note_hopeless(case))
                )

        with local.competitor(self._configuration):
            outcome = run_together(commands, options.timeout_seconds, handle_line)
        if not outcome.failure and not unreported:
            return []
        failed, *unreached = unreported.values() or cases[-1:]
        reason = (outcome.failure or "no result") + ("" if unreported else ", while leaving")
        words = [line for line in messages if any(map(str.isalpha, line))]
        self._fail(contender, failed, "\n    ".join([reason, *words[:4]]))
        return unreached

    def _run_perftest(self, pair: hosts.Hosts, case: Case) -> None:
        if case.operation not in hosts.PERFTEST_TOOLS or self._perftest_missing:
            return
        timeout_seconds = self._options.timeout_seconds
        outcome = run_together(pair.perftest_commands(case, timeout_seconds), timeout_seconds)
        if ns := hosts.perftest_ns(case, outcome):
            self._results.samples.append(
                Sample(FLOOR, case, self._round, 0, (Batch(ns, 1, (0, 0)),))
            )
            self._setbacks[FLOOR].note_result()
        elif outcome.failure == hosts.NOT_FOUND:
            self._perftest_missing = True
            self._fail(FLOOR, case, "perftest is not installed on both hosts")
        else:
            self._fail(FLOOR, case, "\n    ".join([outcome.failure or "no result", *outcome.lines]))

    def _fail(self, contender: str, case: Case, reason: str) -> None:
        if consequence := self._setbacks[contender].note_failure(case):
            reason += f"\n    {consequence}"
        self._results.failures.append(Failure(contender, case, reason))
