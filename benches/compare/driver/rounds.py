"""Runs the contenders in turn, round after round."""

import json
import os
import sys
import time
from collections.abc import Sequence

from driver import hosts, local
from driver.build import PROGRAMS
from driver.cases import FLOOR, OURS, Case, cases_of
from driver.comparison import SLOW_CALL_NS, Field
from driver.options import ROUNDS_DEFAULT, Options
from driver.processes import run_together
from driver.results import Batch, Failure, Results, Sample

# A contender that keeps failing would spend the whole run on timeouts.
FAILURES_MAX = 3
CATCH_UP_ROUNDS_MAX = 3
# Unless --rounds is given, no round after the second starts later, which bounds a default run.
OPTIONAL_ROUNDS_SECONDS = 55


class Rounds:
    """Measures the cases of one configuration into `results`."""

    def __init__(self, options: Options, cases: Sequence[Case], results: Results) -> None:
        self._options = options
        self._cases = cases
        self._configuration = cases[0].configuration
        self._results = results
        self._round = 0
        self._perftest_missing = False

    def run(self) -> None:
        deadline = time.monotonic() + OPTIONAL_ROUNDS_SECONDS
        planned = self._options.rounds or ROUNDS_DEFAULT
        for finished in range(planned):
            if not self._options.rounds and finished >= 2 and time.monotonic() > deadline:
                return
            self._run_round(self._cases)
        # The cores may have been near for one contender and far for another.
        for _ in range(min(CATCH_UP_ROUNDS_MAX, planned - 1)):
            field = Field(self._results.samples)
            mixed = [case for case in self._cases if not field.compare(case).alike]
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
            while remaining and len(self._failed_cases(contender)) < FAILURES_MAX:
                if contender == FLOOR and self._options.hosts:
                    self._run_perftest(self._options.hosts, remaining.pop(0))
                else:
                    remaining = self._launch(contender, remaining)
            seconds = time.monotonic() - began
            print(f" {contender} {seconds:.1f} s", end="", file=sys.stderr, flush=True)
        print(file=sys.stderr)

    def _failed_cases(self, contender: str) -> list[Case]:
        return [
            failure.case
            for failure in self._results.failures
            if failure.contender == contender and failure.case.configuration == self._configuration
        ]

    def _worth_running(self, contender: str, cases: Sequence[Case]) -> list[Case]:
        """Leaves out what cannot change the verdict, which is where most of the time would go."""
        field = Field(self._results.samples)
        own = [sample for sample in self._results.samples if sample.contender == contender]
        settled = {sample.case for sample in own if sample.avoids_tcp and contender != OURS}
        settled.update(self._failed_cases(contender))
        hopeless = [sample.case for sample in own if field.is_hopeless(contender, sample.case)]
        return [
            case
            for case in cases
            if case not in settled
            and not field.is_outclassed(contender, case)
            # Slow calls are repeated only for the leader; the others' earlier times still compete.
            and field.lag_when_slow(contender, case) == 1
            and not any(case.extends(smaller) for smaller in hopeless)
        ]

    def _launch(self, contender: str, cases: Sequence[Case]) -> list[Case]:
        """Returns the cases that were not reached because the launch was cut short."""
        options = self._options
        arguments = ["--batch-ms", str(options.batch_ms), "--batches", str(options.batches)]
        # Later than our own limit, so that a hang is reported as one.
        arguments += ["--timeout", str(options.timeout_seconds + 5)]
        stop_file = PROGRAMS / f"stop-{os.getpid()}"
        arguments += ["--stop-file", str(stop_file)]
        arguments += [case.argument for case in cases]
        if options.hosts:
            commands = options.hosts.commands(contender, arguments)
        else:
            cpus = ["--cpus", ",".join(map(str, options.cpus))]
            commands = local.commands(contender, self._configuration, cpus + arguments)
        unreported = {case.argument: case for case in cases}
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
            # Checked in this order because the ranks are running, on the cores that we use.
            if (
                batches[0].ns >= SLOW_CALL_NS
                and not stop_file.exists()
                and any(other.extends(case) for other in unreported.values())
                and Field(samples).is_hopeless(contender, case)
            ):
                stop_file.touch()
                reason = "far slower than another peer, so not run at larger sizes"
                self._results.failures.append(Failure(contender, case, reason))

        try:
            outcome = run_together(commands, options.timeout_seconds, handle_line)
            stopped = stop_file.exists()
        finally:
            stop_file.unlink(missing_ok=True)
        if not outcome.failure and (stopped or not unreported):
            return self._worth_running(contender, list(unreported.values()))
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
        elif outcome.failure == hosts.NOT_FOUND:
            self._perftest_missing = True
            self._fail(FLOOR, case, "perftest is not installed on both hosts")
        else:
            self._fail(FLOOR, case, "\n    ".join([outcome.failure or "no result", *outcome.lines]))

    def _fail(self, contender: str, case: Case, reason: str) -> None:
        if len(self._failed_cases(contender)) + 1 == FAILURES_MAX:
            reason += f"\n    not run again in this configuration after {FAILURES_MAX} failures"
        self._results.failures.append(Failure(contender, case, reason))
