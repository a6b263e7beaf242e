"""Counts the instructions that short messages cost through the C API, and fails above a budget.

Counts repeat exactly, so they show a regression that timing would hide in its noise. The kernel's
instructions are not counted. On verbs, which runs on Soft-RoCE, those of libibverbs are.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import figures
from built import PROGRAMS, ROOT, add_built_option, library_flags

PROGRAM = PROGRAMS / "instructions"
WINDOW = 64
RAILS = ["shm", "tcp:lo", "verbs:rxe0"]
# For each rail, on x86-64: about a tenth above the counts in docs/performance.md.
BUDGETS = {
    "message in a burst": [930, 2050, 3000],
    "blocking message": [760, 3550, 4200],
    "allreduce": [2850, 13200, 14600],
}
DUMP = re.compile(r"Client Request: ([^\n]+)\n.*?\ntotals: (\d+)", re.DOTALL)


def count(rail: str) -> dict[str, int]:
    """The cheapest window of each phase: others include a tick of the control thread."""
    with tempfile.NamedTemporaryFile("r") as output:
        options = ["--combine-dumps=yes", "--fair-sched=yes"]
        valgrind = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={output.name}"]
        environment = {**os.environ, "FISHPLATE_RAILS": rail}
        subprocess.run([*valgrind, *options, PROGRAM], env=environment, check=True)
        dumps = DUMP.findall(output.read())
    return {
        phase: min(int(total) for name, total in dumps if name == phase) // WINDOW
        for phase in BUDGETS
    }


def count_in_guest(rail: str, built: Path) -> dict[str, int]:
    command = [ROOT / "tests/soft-roce", sys.executable, __file__, "--rail", rail, "--built", built]
    output = subprocess.check_output(list(map(str, command)), text=True)
    return dict(json.loads(next(line for line in output.splitlines() if line.startswith("{"))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rail", choices=RAILS, help="print its counts, with the program as built")
    add_built_option(parser)
    figures.add_json_option(parser)
    options = parser.parse_args()
    if options.rail:
        print(json.dumps(count(options.rail)))
        return
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-O2", source, "-o", PROGRAM, *library_flags(options.built)], check=True)
    found = []
    for column, rail in enumerate(RAILS):
        counts = count_in_guest(rail, options.built) if rail.startswith("verbs") else count(rail)
        print(f"Instructions of both ranks for 8 B on {rail}")
        for phase, budgets in BUDGETS.items():
            spent, budget = counts[phase], budgets[column]
            found.append(figures.Figure(rail.partition(":")[0], phase, spent, budget))
            verdict = " OVER" if spent > budget else ""
            print(f"  {phase:<26} {spent:6} of {budget:6}{verdict}", flush=True)
        figures.save(options.json, found)
    if any(figure.ours > figure.reference for figure in found):
        sys.exit("instructions: a count is over its budget")


if __name__ == "__main__":
    main()
