"""Times a whole job that starts, meets at a barrier and exits, beside the same under Open MPI.

Each is started by its own launcher, in turns, inside a network namespace that has only loopback.
"""

import argparse
import statistics
import subprocess
import time
from pathlib import Path

import figures
from built import PROGRAMS, add_built_option, library_flags
from rails import enter_namespaces_of_our_own, shell

BENCHES = Path(__file__).resolve().parent
OURS, THEIRS = "fishplate", "Open MPI"
TARGET_RANKS, TARGET_RATIO = 64, 2.0
RUN_SECONDS_MAX = 120


def build(ranks: int, built: Path) -> dict[str, list[str | Path]]:
    """Compiles both programs, and returns the commands that launch them."""
    peers, source = BENCHES / "peers", BENCHES / "start_up.c"
    ours, theirs = PROGRAMS / "start-up-fishplate", PROGRAMS / "start-up-openmpi"
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    library = library_flags(built)
    subprocess.run(["cc", "-O2", "-DFISHPLATE", source, "-o", ours, *library], check=True)
    subprocess.run([peers, "install", "openmpi"], check=True)
    subprocess.run([peers, "cc", "openmpi", source, "-o", theirs], check=True)
    return {
        OURS: [built / "fishplate", "run", "-n", str(ranks), "--", ours],
        THEIRS: [peers, "run", "openmpi", "shm", str(ranks), theirs],
    }


def seconds_of(command: list[str | Path]) -> float:
    start = time.perf_counter()
    # Reading a pipe ends with the job. A wait with a timeout would only poll for that.
    subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=RUN_SECONDS_MAX)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=TARGET_RANKS)
    parser.add_argument("--rounds", type=int, default=5, help="after one that warms the caches")
    add_built_option(parser)
    figures.add_json_option(parser)
    options = parser.parse_args()
    if options.ranks < 1 or options.rounds < 1:
        parser.error("there must be at least one rank and one round")
    commands = build(options.ranks, options.built)
    enter_namespaces_of_our_own()
    shell("ip link set lo up")

    rounds = [
        {name: seconds_of(command) for name, command in commands.items()}
        for _ in range(1 + options.rounds)
    ][1:]
    print(f"{options.ranks} ranks start, meet at a barrier and exit (median, least, most)")
    medians = {}
    for name in commands:
        times = [seconds[name] for seconds in rounds]
        medians[name] = statistics.median(times)
        print(f"  {name:<10} {medians[name]:6.3f} s {min(times):6.3f} s {max(times):6.3f} s")
    figure = figures.Figure(
        where=f"{options.ranks} ranks",
        work="start, meet at a barrier and exit",
        ours=1e9 * medians[OURS],
        reference=1e9 * medians[THEIRS],
        unit="ns",
        target=TARGET_RATIO if options.ranks == TARGET_RANKS else None,
        row=f"{options.ranks} ranks, beside {THEIRS}" if options.ranks == TARGET_RANKS else "",
    )
    print(f"  ratio      {figure.ratio:6.2f}  {figure.verdict}".rstrip())
    figures.save(options.json, [figure])


if __name__ == "__main__":
    main()
