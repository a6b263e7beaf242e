"""Counts the instructions that short messages cost through the C API, and fails above a budget.

Counts repeat exactly, so they show a regression that timing would hide in its noise. The kernel's
instructions are not counted. On verbs, which runs on Soft-RoCE, those of libibverbs are.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RELEASE = ROOT / "target/release"
PROGRAM = ROOT / "target/compare/instructions"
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


def is_within_budget(rail: str) -> bool:
    counts = count(rail)
    budgets = {phase: each[RAILS.index(rail)] for phase, each in BUDGETS.items()}
    print(f"Instructions of both ranks for 8 B on {rail}")
    for phase, budget in budgets.items():
        verdict = "OVER" if counts[phase] > budget else ""
        print(f"  {phase:<26} {counts[phase]:6} of {budget:6} {verdict}".rstrip(), flush=True)
    return all(counts[phase] <= budget for phase, budget in budgets.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rail", choices=RAILS, help="only this one, with the program as built")
    if rail := parser.parse_args().rail:
        sys.exit(0 if is_within_budget(rail) else 1)
    PROGRAM.parent.mkdir(parents=True, exist_ok=True)
    library = [f"-I{ROOT}/ffi/c/include", f"-L{RELEASE}", f"-Wl,-rpath,{RELEASE}", "-lfishplate"]
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-O2", source, "-o", PROGRAM, *library], check=True)
    passes = [is_within_budget(rail) for rail in RAILS[:-1]]
    in_guest = [f"{ROOT}/tests/soft-roce", sys.executable, __file__, "--rail", RAILS[-1]]
    if subprocess.run(in_guest, check=False).returncode != 0 or not all(passes):
        sys.exit("instructions: a count is over its budget, or could not be taken")


if __name__ == "__main__":
    main()
