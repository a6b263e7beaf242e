"""Checkpoints, in jobs whose ranks die and are started again."""

import subprocess
import sys
import unittest

from ranks import SECONDS_MAX

# Rank 1 fails in the middle of its third round, in the way that an argument gives.
PROGRAM = """
import array, os, signal, sys
import fishplate

failure, is_lazy = sys.argv[1], sys.argv[2] == "lazy"
group = fishplate.join()
model, own, part, prepared = array.array("q", [0]), bytes(1), array.array("q", [0]), 0
if saved := group.load_checkpoint():
    model, own = array.array("q", saved.model), saved.local or bytes([saved.version])

def prepare():
    global prepared
    part[0], prepared = model[0] + group.rank + 1, prepared + 1

while group.version < 4:
    group.allreduce(part, prepare=prepare)
    if (group.rank, group.version, os.environ.get("FISHPLATE_ATTEMPT", "0")) == (1, 2, "0"):
        exec(failure)
    group.barrier()
    model[0], own = part[0], bytes([own[0] + 1])
    group.lazy_checkpoint(lambda: model) if is_lazy else group.checkpoint(model, own)
if group.rank == 1:
    print(group.recovers, model[0], own[0], prepared)
"""


def run(restarts: int, *arguments: str) -> str:
    launch = [sys.executable, "-m", "fishplate", "run", "-n", "2"]
    launch += ["--restarts", str(restarts)] if restarts else []
    command = [*launch, "--", sys.executable, "-c", PROGRAM, *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS_MAX)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


class Recovery(unittest.TestCase):
    def test_the_same_program_runs_without_recovery(self) -> None:
        self.assertEqual(run(0, "pass", "eager"), "False 45 4 4\n")

    def test_a_restarted_rank_catches_up_and_skips_what_is_in_the_log(self) -> None:
        for failure, kind in (
            ("os.kill(os.getpid(), signal.SIGKILL)", "eager"),
            ("1 / 0", "lazy"),
            ("with group: sys.exit(3)", "eager"),
        ):
            # Rank 0 may not have had the result yet, and then both reduce again.
            self.assertRegex(run(1, failure, kind), "True 45 4 [12]\n", failure)
