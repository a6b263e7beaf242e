"""One run, from the command line to the exit status."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence

from driver import beside_peers, cliffs, floors, interfaces, store
from driver.build import build
from driver.cases import WIRES
from driver.filters import Filters
from driver.options import Options, parse
from driver.others import OTHERS

# Each says whether fishplate ran without a failure.
PARTS: dict[str, Callable[[Options], bool]] = {
    "tuned": beside_peers.run_tuned,
    "untuned": beside_peers.run_untuned,
    "interfaces": interfaces.run,
    "floors": floors.run,
    "cliffs": cliffs.run,
    **{other.name: other.run for other in OTHERS},
}


def _succeeds(part: str, options: Options) -> bool:
    """A part that breaks must not cost a long run the others."""
    print(f"\n== {part}\n", flush=True)
    began = time.monotonic()
    # Results of an earlier build must not pass for those of a run that fails.
    if options.is_whole and options.filters == Filters():
        store.forget(part)
    try:
        return PARTS[part](options)
    except SystemExit as reason:
        print(reason, file=sys.stderr)
    except Exception:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        print(f"compare: {part} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return False


def main(arguments: Sequence[str]) -> int:
    parts, options = parse(arguments, list(PARTS))
    if options.only_builds:
        for contender in options.contenders:
            for wire in WIRES:
                build(contender, wire, options.built)
        return 0
    if not options.hosts:
        # The targets are for two cores, however many the machine has.
        os.sched_setaffinity(0, options.cpus)
    print(f"{options.machine}. Times are for one message, one way or one call.", flush=True)
    failed = [part for part in parts if not _succeeds(part, options)]
    if failed:
        print(f"compare: failed in {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))
