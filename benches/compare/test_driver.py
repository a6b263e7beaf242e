"""Checks the driver's judgement on made-up batches, and the commands that it would run."""

import math
import os
import shlex
import subprocess
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path

from driver import cliffs, document, hosts, report, untuned
from driver.cases import (
    BUFFERS,
    FLOOR,
    KIB,
    MIB,
    OPERATIONS,
    OURS,
    Case,
    Configuration,
    SizeChoice,
    cases_of,
    select_cases,
)
from driver.comparison import Field
from driver.processes import Command, Outcome, run_together
from driver.results import Batch, Failure, Results, Sample
from driver.setbacks import Setbacks
from driver.targets import MET, MISSED, OUT_OF_REACH, TARGETS, Means

NEAR, FAR = 60, 300
PINGPONG = Case(Configuration("shm", 2), "pingpong", 8, "malloc")


def sample(contender: str, case: Case, probe_ns: float, *ns: float, tcp: float = 0) -> Sample:
    return Sample(contender, case, 1, tcp, tuple(Batch(t, 1, (probe_ns, probe_ns)) for t in ns))


class Judgement(unittest.TestCase):
    def test_only_batches_of_like_probe_are_compared(self) -> None:
        samples = [
            sample(OURS, PINGPONG, NEAR, 80, 80, 80),
            sample(OURS, PINGPONG, FAR, 400),
            sample("ucx", PINGPONG, FAR, 600, 600),
        ]
        comparison = Field(samples).compare(PINGPONG)
        self.assertEqual((comparison.ratio, comparison.alike), (1.5, True))
        self.assertFalse(Field([samples[0], samples[2]]).compare(PINGPONG).alike)

    def test_a_peer_gets_its_better_kind_of_buffer(self) -> None:
        from_alloc = Case(PINGPONG.configuration, "pingpong", 8, "alloc")
        samples = [
            sample(OURS, PINGPONG, NEAR, 100),
            sample("ucx", PINGPONG, NEAR, 110),
            sample("intel", PINGPONG, NEAR, 120),
            sample("intel", from_alloc, NEAR, 90),
        ]
        comparison = Field(samples).compare(PINGPONG)
        self.assertEqual((comparison.peer_name, comparison.behind), ("intel", True))

    def test_a_peer_is_not_dropped_for_having_run_on_far_cores(self) -> None:
        near, far = sample("ucx", PINGPONG, NEAR, 100), sample("intel", PINGPONG, FAR, 400)
        field = Field([near, far, sample("mpich", PINGPONG, NEAR, 200)])
        self.assertFalse(field.is_outclassed("intel", PINGPONG))
        self.assertTrue(field.is_outclassed("mpich", PINGPONG))

    def test_a_loss_within_the_noise_is_not_behind(self) -> None:
        samples = [sample(OURS, PINGPONG, NEAR, 90, 102, 114), sample("ucx", PINGPONG, NEAR, 100)]
        self.assertFalse(Field(samples).compare(PINGPONG).behind)

    def test_a_peer_that_avoids_tcp_does_not_count(self) -> None:
        case = Case(Configuration("tcp", 8), "allreduce", 8, "malloc")
        samples = [
            sample(OURS, case, NEAR, 100, tcp=400),
            sample("intel", case, NEAR, 10),
            sample("ucx", case, NEAR, 200, tcp=500),
        ]
        text = report.summary("Targets", [Field(samples).compare(case)], Results("", "", samples))
        self.assertRegex(text, r"2\.00× +1\.5× +met")
        self.assertIn("intel, tcp, 8 ranks, allreduce 8 B", text)

    def test_each_operation_has_its_mean_under_the_target(self) -> None:
        cases = [Case(Configuration("shm", 8), name, 8, "malloc") for name in ("gather", "permute")]
        samples = [sample(OURS, case, NEAR, 100) for case in cases]
        samples += [sample("ucx", cases[0], NEAR, 900), sample("ucx", cases[1], NEAR, 100)]
        comparisons = list(map(Field(samples).compare, cases))
        text = report.summary("Targets", comparisons, Results("", "", samples))
        self.assertRegex(
            text, r"3\.00× +2× +met\n +gather +1/18 +- +- +9\.00×\n +permute .* 1\.00×"
        )

    def test_out_of_reach_needs_a_floor_that_misses_too_and_is_near(self) -> None:
        rate = replace(PINGPONG, operation="rate")
        for ours, floor, verdict in (
            (100, 90, MET),
            (120, 110, OUT_OF_REACH),
            (130, 110, MISSED),
            (105, 99, MISSED),
        ):
            samples = [
                sample(OURS, rate, NEAR, ours),
                sample("ucx", rate, NEAR, 301),
                sample(FLOOR, replace(rate, buffers="alloc"), NEAR, floor),
            ]
            self.assertEqual(TARGETS[0].verdict(Means.of([Field(samples).compare(rate)])), verdict)

    def test_a_floor_for_few_of_the_cases_gives_no_mean(self) -> None:
        cases = [PINGPONG, replace(PINGPONG, size=64)]
        samples = [sample(name, case, NEAR, 100) for name in (OURS, "ucx") for case in cases]
        for case, probe_ns in zip(cases, (NEAR, FAR), strict=True):
            samples.append(sample(FLOOR, replace(case, buffers="alloc"), probe_ns, 100))
        field = Field(samples)
        self.assertIsNone(Means.of(list(map(field.compare, cases))).over_floor)
        self.assertEqual(list(map(field.is_mixed, cases)), [False, True])

    def test_a_cliff_is_neither_growth_with_the_size_nor_drift_of_the_cores(self) -> None:
        def is_cliff(upper_size: int, upper_ns: float) -> bool:
            step = cliffs.Step(replace(PINGPONG, size=4096), replace(PINGPONG, size=upper_size))
            samples = [
                sample(OURS, step.lower, NEAR, 100),
                sample(OURS, step.upper, NEAR, upper_ns),
                sample(OURS, step.upper, FAR, 900),
            ]
            return step.is_cliff(Field(samples))

        steps = ((4100, 110), (6144, 160), (4100, 160), (4100, 60))
        self.assertEqual([is_cliff(*step) for step in steps], [False, False, True, True])

    def test_a_peer_is_hopeless_only_beside_another_peer(self) -> None:
        field = Field([sample(OURS, PINGPONG, NEAR, 1), sample("ucx", PINGPONG, NEAR, 1e7)])
        limits = [field.hopeless_ns(name, PINGPONG) for name in ("mpich", "ucx", OURS)]
        self.assertEqual(limits, [2e8, math.inf, math.inf])

    def test_saved_results_load_unchanged(self) -> None:
        failures = [Failure("mpich", PINGPONG, "hung")]
        results = Results("machine", "now", [sample("ucx", PINGPONG, NEAR, 1, 2)], failures)
        with tempfile.TemporaryDirectory() as folder:
            results.save(Path(folder, "saved.json"))
            self.assertEqual(Results.load(Path(folder, "saved.json")), results)


class Choosing(unittest.TestCase):
    def test_a_range_takes_standard_sizes_and_a_named_size_is_always_run(self) -> None:
        choice = SizeChoice(named=(48,), ranges=((0, 200),))
        cases = select_cases(Configuration("shm", 8), list(OPERATIONS), choice, BUFFERS[:1])
        for name, sizes in (
            ("allreduce", [8, 48, 64, 200]),
            ("gather", [8, 48, 200]),
            ("barrier", [0]),
        ):
            self.assertEqual([case.size for case in cases if case.operation == name], sizes)

    def test_the_ladder_steps_by_an_element_of_each_share(self) -> None:
        steps = list(cliffs.ladder(Case(Configuration("shm", 8), "gather", 0, "malloc")))
        (timed_alone,) = (step for step in steps if step.lower.variant)
        self.assertEqual((timed_alone.lower.size, timed_alone.upper.size), (KIB, KIB + 32))
        self.assertEqual((steps[0].lower.size, steps[-1].lower.size), (32, 32 * MIB))

    def test_the_program_takes_every_untuned_case(self) -> None:
        self.assertEqual([case for case in untuned.CASES if not case.is_possible], [])

    def test_a_peer_gets_neither_half_floats_nor_used_pages_for_new_ones(self) -> None:
        ours = replace(PINGPONG, variant=("fresh", "bf16"))
        self.assertEqual([case.manner for case in cases_of("intel", [ours])], ["malloc+fresh+i16"])

    def test_failures_of_one_operation_leave_the_others_alone(self) -> None:
        def allowed() -> list[tuple[str, int]]:
            return [(case.operation, case.size) for case in cases if setbacks.allows(case)]

        choice, setbacks = SizeChoice((8, 16, 24), ()), Setbacks()
        cases = select_cases(PINGPONG.configuration, ["gather", "scatter"], choice, BUFFERS[:1])
        setbacks.note_failure(cases[0])
        self.assertEqual(len(allowed()), 5)
        setbacks.note_failure(cases[1])
        self.assertEqual(allowed(), [("scatter", 8), ("scatter", 16), ("scatter", 24)])
        setbacks.note_hopeless(cases[4])
        self.assertEqual(allowed(), [("scatter", 8), ("scatter", 16)])

    def test_a_contender_that_only_fails_is_given_up(self) -> None:
        setbacks = Setbacks()
        for name in ("reduce", "gather", "scatter", "permute"):
            self.assertTrue(setbacks.allows(PINGPONG))
            setbacks.note_failure(Case(PINGPONG.configuration, name, 8, "malloc"))
        self.assertFalse(setbacks.allows(PINGPONG))


class Documenting(unittest.TestCase):
    def test_only_marked_places_with_results_are_rewritten(self) -> None:
        kept = "<!-- compare b -->\nold\n<!-- end -->\n"
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, "page.md")
            page.write_text(f"<!-- compare a -->\nold\n<!-- end -->\nprose\n{kept}")
            self.assertEqual(document.rewrite(page, {"a": "new"}), ["b"])
            self.assertEqual(
                page.read_text(), f"<!-- compare a -->\n\nnew\n\n<!-- end -->\nprose\n{kept}"
            )


class Launching(unittest.TestCase):
    def test_a_silent_process_is_cut_off(self) -> None:
        outcome = run_together([Command(["sh", "-c", "echo first; sleep 30"])], 0.5)
        self.assertEqual(outcome.lines, ["first"])
        self.assertIn("cut off", outcome.failure or "")

    def test_a_crash_is_reported(self) -> None:
        outcome = run_together([Command(["true"]), Command(["sh", "-c", "exit 3"])], 30)
        self.assertEqual(outcome.failure, "exit status 3")


class TwoHosts(unittest.TestCase):
    """Nothing here runs ssh or a real mpirun."""

    pair = hosts.Hosts(("a.invalid", "b.invalid"), 18600)

    def test_ranks_share_a_secret_that_is_on_no_command_line(self) -> None:
        commands = self.pair.commands(OURS, ["pingpong:8:malloc"])
        self.assertEqual(commands[0].input, commands[1].input)
        for rank, command in enumerate(commands):
            program, *_, host, remote = command.arguments
            self.assertEqual((program, host), ("ssh", self.pair.names[rank]))
            self.assertNotIn(command.input.strip(), remote)
            expected = {
                f"FISHPLATE_RANK={rank}",
                "FISHPLATE_SIZE=2",
                "FISHPLATE_ROOT=a.invalid:18600",
                "FISHPLATE_RAILS=verbs",
                "--across-hosts",
            }
            self.assertLessEqual(expected, set(shlex.split(shlex.split(remote)[2])))

    def test_open_mpi_places_one_rank_on_each_host(self) -> None:
        (command,) = self.pair.commands("ucx", ["pingpong:8:malloc"])
        with tempfile.TemporaryDirectory() as prefix:
            Path(prefix, "bin").mkdir()
            Path(prefix, "bin", "mpirun").write_text('#!/bin/sh\necho "$@"\n')
            Path(prefix, "bin", "mpirun").chmod(0o755)
            environment = {**os.environ, "PEERS_OPENMPI": prefix}
            echoed = subprocess.check_output(command.arguments, env=environment, text=True)
        self.assertIn("--host a.invalid,b.invalid -n 2 --map-by node --mca pml ucx", echoed)

    def test_perftest_is_started_and_read(self) -> None:
        case = Case(hosts.CONFIGURATION, "pingpong", MIB, "alloc")
        _, client = self.pair.perftest_commands(case, 30)
        self.assertIn("ib_send_lat -F -p 18600 -s 1048576 -n 1024 a.invalid", client.arguments[-1])
        lines = [
            " #bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec]",
            " 1048576 1024 88.1 97.0 90.5 90.7",
        ]
        self.assertEqual(hosts.perftest_ns(case, Outcome(lines, None)), 90_500)
