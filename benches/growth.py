"""Checks that ten times the work costs at most ten times as much, and that memory keeps its budget.

It compares processor time, with all ranks on one core, so that none spins and other load matters
little.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import figures
from built import PROGRAMS, add_built_option, library_flags

PROGRAM = PROGRAMS / "growth"
SHM, TCP, TWO_RAILS = "shm", "tcp:lo", "tcp:lo,tcp:lo"
OWN_MEBIBYTES, WAITING_PERCENT_MAX = 32, 2


class Case(NamedTuple):
    title: str
    work: str
    amount: int
    rails: str = SHM
    # Ten times as many fit the caches less well. A search through them all would show as ten.
    ratio_max: float = 3.0


class Result(NamedTuple):
    nanoseconds: float
    mebibytes: float
    peers: float


CASES = [
    Case("a byte of long messages and collectives", "bytes", 10_000_000),
    Case("a byte of long messages and collectives", "bytes", 10_000_000, TCP),
    Case("a rank's start", "joining", 8, TCP),
    # The steps grow with the logarithm, and all ranks get a turn on the core in each.
    Case("a rank's share of an allreduce", "ranks", 8, TCP, ratio_max=5),
    Case("a posted receive", "posted", 20_000),
    Case("a posted receive, distinct tags", "posted_tags", 20_000),
    Case("a posted receive, distinct tags", "posted_tags", 20_000, TCP),
    Case("a posted receive, any source", "posted_any", 20_000),
    Case("an unexpected message", "unexpected", 20_000),
    Case("an unexpected message, distinct tags", "unexpected_tags", 20_000),
    Case("an unexpected message, any source", "unexpected_any", 20_000),
    Case("a queued collective", "collectives", 5_000),
    Case("a buffer among live ones", "buffers", 2_000, ratio_max=1.5),
    Case("a group among idle ones", "groups", 300, ratio_max=1.5),
    Case("a busy group among idle ones", "busy_among_groups", 300, ratio_max=1.5),
    Case("a busy group among posted receives", "busy_among_receives", 20_000, ratio_max=1.5),
]
COUNTS_RANKS = ("joining", "ranks")
FLOODS = [(SHM, 48), (TWO_RAILS, 48)]


def measure(command: Path, work: str, amount: int, rails: str) -> Result:
    ranks = amount if work in (*COUNTS_RANKS, "flood") else 2
    words = [str(word) for word in (command, "run", "-n", ranks, "--", PROGRAM, work, amount)]
    output = subprocess.check_output(words, env={**os.environ, "FISHPLATE_RAILS": rails})
    return Result(*map(float, output.split()))


def show(row: str, holds: bool) -> bool:
    print(f"  {row}{'' if holds else '  OVER'}", flush=True)
    return holds


def check_memory(title: str, rails: str, result: Result) -> bool:
    budget = OWN_MEBIBYTES + result.peers
    row = f"{title:<40} {rails:<14} {result.mebibytes:6.1f} of {budget:3.0f} MiB"
    return show(row, result.mebibytes <= budget)


def check_all(command: Path, found: list[figures.Figure]) -> bool:
    passes, memories = [], []
    print(f"{'Processor time for':<42} {'rails':<7} {'n':>9} {'at n':>12} {'at 10 n':>12}  ratio")
    for title, work, amount, rails, ratio_max in CASES:
        few, many = (measure(command, work, n, rails) for n in (amount, 10 * amount))
        ratio = many.nanoseconds / few.nanoseconds
        times = " ".join(
            f"{it.nanoseconds:9.{2 * (it.nanoseconds < 10)}f} ns" for it in (few, many)
        )
        row = f"{title:<40} {rails:<7} {amount:9} {times} {ratio:6.2f}"
        passes.append(show(row, ratio <= ratio_max))
        found.append(figures.Figure(rails, title, many.nanoseconds, few.nanoseconds, "ns"))
        if work in ("bytes", "ranks"):
            memories.append((f"{10 * amount} {work}", rails, many))

    print("Memory of the fullest rank")
    passes += [check_memory(*memory) for memory in memories]
    for rails, ranks in FLOODS:
        result = measure(command, "flood", ranks, rails)
        passes.append(check_memory(f"{ranks} ranks flood each other", rails, result))

    print("A waiting rank, with 1,000 groups and 100,000 posted receives")
    for rails in (SHM, TCP):
        percent = measure(command, "waiting", 100_000, rails).nanoseconds / 1e7
        passes.append(show(f"{rails:<7} {percent:.2f}% of a core", percent < WAITING_PERCENT_MAX))
    return all(passes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_built_option(parser)
    figures.add_json_option(parser)
    options = parser.parse_args()
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-O2", source, "-o", PROGRAM, *library_flags(options.built)], check=True)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    found: list[figures.Figure] = []
    holds = check_all(options.built / "fishplate", found)
    figures.save(options.json, found)
    if not holds:
        sys.exit("growth: something costs more than it may")


if __name__ == "__main__":
    main()
