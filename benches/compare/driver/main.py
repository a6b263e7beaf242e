"""One run, from the command line to the exit status."""

import os
import sys
import time
from collections.abc import Callable, Sequence

from driver import beside_peers
from driver.options import Options, parse

# Each says whether fishplate ran without a failure.
PARTS: dict[str, Callable[[Options], bool]] = {
    "tuned": beside_peers.run_tuned,
    "untuned": beside_peers.run_untuned,
}


def main(arguments: Sequence[str]) -> int:
    parts, options = parse(arguments, list(PARTS))
    if not options.hosts:
        # The targets are for two cores, however many the machine has.
        os.sched_setaffinity(0, options.cpus)
    print(f"{options.machine}. Times are for one message, one way or one call.", flush=True)
    failed = []
    for part in parts:
        print(f"\n== {part}\n", flush=True)
        began = time.monotonic()
        if not PARTS[part](options):
            failed.append(part)
        sys.stdout.flush()
        print(f"compare: {part} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    if failed:
        print(f"compare: failed in {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))
