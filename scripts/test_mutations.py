#!/usr/bin/env python3
"""Plants one bug at a time in a scratch copy, and requires the simulator or loom to find each.

test_mutations.py [WORD...]    only the bugs whose names have one of the words
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SCRATCH = ROOT / "target" / "mutations"


class Suite(NamedTuple):
    """The tests that must find a bug, and the folder in which its file lies."""

    folder: str
    target: str
    filter: str = ""


SIMULATOR = Suite(
    "transport/src",
    "-p fishplate-transport --no-default-features --features simulation --lib",
    "every_byte_arrives_once",
)


class Bug(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str
    suite: Suite = SIMULATOR


def under_loom(crate: str, models: str, file: str, *changes: tuple[str, str]) -> list[Bug]:
    target = f"--manifest-path loom/Cargo.toml --test {crate.replace('-', '_')}"
    suite = Suite(f"{crate}/src", target, models)
    return [Bug(f"loom: {file}: {old.strip()}", file, old, new, suite) for old, new in changes]


def relaxed(*accesses: str) -> list[tuple[str, str]]:
    ordering = "std::sync::atomic::Ordering::Relaxed"
    return [(it, re.sub("Acquire|Release|AcqRel", ordering, it)) for it in accesses]


def skipped(*statements: str) -> list[tuple[str, str]]:
    return [(it, f"// {it}") for it in statements]


BUGS = [
    Bug(
        "replayed bytes are not skipped",
        "bond/instream.rs",
        "self.instream.held_bytes as u64 - position) as usize",
        "self.instream.held_bytes as u64 - position) as usize * 0",
    ),
    Bug(
        "bulk is resent before the peer's final count",
        "bond/retire.rs",
        "path.their_final_count\n",
        "path.their_final_count.or(Some(path.confirmed))\n",
    ),
    Bug(
        "the stream is accepted from a stale path",
        "bond/arrivals.rs",
        "_ if !has_stream => {}",
        "_ if false => {}",
    ),
    Bug(
        "a borrowed payload is not copied",
        "bond/outstream.rs",
        "if position > self.acknowledged {",
        "if false {",
    ),
    Bug(
        "an acknowledgement frees one frame too many",
        "bond/outstream.rs",
        "if frames == self.frames {",
        "if frames == self.frames || frames.wrapping_add(1) == self.frames {",
    ),
    Bug(
        "acknowledgements do not wrap",
        "bond/outstream.rs",
        "frames.wrapping_sub(self.frames_acknowledged);",
        "frames.saturating_sub(self.frames_acknowledged);",
    ),
    Bug(
        "a link is closed without counting what its device took",
        "bond/retire.rs",
        "network.stop(link, &mut Arrivals { bonds: self, client });",
        "",
    ),
    Bug(
        "a path is used before the peer has attached it",
        "bond/path.rs",
        "self.is_proven && self.failure.is_none()",
        "self.failure.is_none()",
    ),
    Bug(
        "a write's source goes back before its completion",
        "bond/stripes.rs",
        "frees_writes || !piece.is_written",
        "true",
    ),
    Bug(
        "an old acknowledgement is an offence",
        "bond/outstream.rs",
        "return count.cast_signed() < 0;",
        "return false;",
    ),
    Bug(
        "silence needs no witness",
        "bond/health.rs",
        "const WITNESSES: u32 = 4;",
        "const WITNESSES: u32 = 0;",
    ),
    Bug(
        "a peer's warning is ignored",
        "bond/arrivals.rs",
        "self.health.is_warned |= header.note == 1;",
        "",
    ),
    Bug(
        "cuts fall on 64 bytes",
        "bond/stripes.rs",
        "const BOUNDARY: usize = 128;",
        "const BOUNDARY: usize = 64;",
    ),
    *under_loom(
        "transport",
        "rings",
        "rail/shm/layout.rs",
        *relaxed(
            "first_word().load(Acquire)",
            "store(first, Release)",
            "store(self.slots as u64, Release)",
            "store(self.bytes as u64, Release)",
        ),
    ),
    *under_loom(
        "transport",
        "rings",
        "rail/shm/ring.rs",
        *relaxed("read.slots.load(Acquire)", "read.bytes.load(Acquire)"),
        ("self.may_mail && self.parcel_rest.len == 0", "self.may_mail"),
        ("self.has_mail() && !self.has_slot();", "self.has_mail();"),
        ("0 => header.sequence != self.expected,", "0 => false,"),
    ),
    *under_loom(
        "transport",
        "doorbell",
        "rail/shm/ring.rs",
        *skipped("compiler_fence(SeqCst)", " fence(SeqCst)\n", "fence(SeqCst);"),
    ),
    *under_loom(
        "transport", "gate", "rail/shm/ring.rs", *skipped("fence(Acquire);", "fence(Release);")
    ),
    *under_loom(
        "transport",
        "gate",
        "rail/shm/gate.rs",
        *relaxed("word.load(Acquire)", "fetch_sub(1, AcqRel)", "swap(0, AcqRel)"),
    ),
    *under_loom(
        "transport",
        "biased_lock",
        "engine/lock.rs",
        *relaxed("inside.load(Acquire)", "=> seat.inside.store(false, Release)"),
        *skipped("compiler_fence(SeqCst);", "fence::all_threads();"),
    ),
    *under_loom(
        "collectives",
        "rounds",
        "host/board.rs",
        *relaxed(
            "store(stamp, Release)",
            "= stamp.load(Acquire)",
            "round.store(self.round, Release)",
            "round.load(Acquire)",
            "ring_start.store(self.ring.start, Release)",
            "ring_start.load(Acquire)",
        ),
        *skipped("fence(Acquire);", "fence(Release);"),
        ("self.round + HEADS - 2", "self.round + HEADS"),
        ("self.trade_turn + ahead", "self.trade_turn"),
    ),
    *under_loom(
        "mr-cache",
        "overrun",
        "watch/log.rs",
        *relaxed(
            "position.load(Acquire)",
            "fetch_add(2, Release)",
            "store(gone.start, Release)",
            "end.load(Acquire)",
        ),
        ("event >= CAPACITY", "event > CAPACITY"),
    ),
    *under_loom(
        "mr-cache",
        "hits",
        "watch/source.rs",
        *skipped("self.log.begin();"),
        ("is_quiet && end.is_complete()", "end.is_complete()"),
    ),
    *under_loom("mr-cache", "hits", "slot/mod.rs", *relaxed("state.load(Acquire)")),
    *under_loom("mr-cache", "hits", "slot/handle.rs", *relaxed("fetch_sub(1, AcqRel)")),
    *under_loom("mr-cache", "hits", "slot/entry.rs", *relaxed("fetch_and(!CACHED, AcqRel)")),
]


def cargo(suite: Suite, *arguments: str) -> subprocess.CompletedProcess[str]:
    # Debug assertions would catch some bugs before the simulator's own checks could.
    settings = {"CARGO_PROFILE_DEV_DEBUG_ASSERTIONS": "false", "RUST_BACKTRACE": "0"}
    inherited = {key: value for key, value in os.environ.items() if "FISHPLATE_TEST" not in key}
    return subprocess.run(
        [os.environ.get("CARGO", "cargo"), "test", "-q", *suite.target.split(), *arguments],
        cwd=SCRATCH,
        env=inherited | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


def first_failure(suite: Suite) -> str | None:
    """How the suite fails, and for the simulator at which seed."""
    if (build := cargo(suite, "--no-run")).returncode != 0:
        sys.exit(build.stdout)
    run = cargo(suite, suite.filter, "--", "--nocapture")
    if run.returncode == 0:
        return None
    panic = re.search(r"panicked at .*\n+(.*)", run.stdout)
    seed = re.search(r"FISHPLATE_TEST_SEED=(\d+)", run.stdout)
    if not panic or (suite == SIMULATOR and not seed):
        sys.exit(run.stdout)
    return (f"seed {seed[1]}: " if seed else "") + panic[1][:100]


def is_caught(bug: Bug) -> bool:
    path = SCRATCH / bug.suite.folder / bug.file
    source = path.read_text()
    if source.count(bug.right) != 1:
        sys.exit(f"{bug.name}: {bug.file} must have {bug.right!r} exactly once")
    path.write_text(source.replace(bug.right, bug.wrong))
    failure = first_failure(bug.suite)
    path.write_text(source)
    print(f"{bug.name}: {failure or 'NOT CAUGHT'}", flush=True)
    return failure is not None


def main() -> None:
    words = sys.argv[1:] or [""]
    chosen = [bug for bug in BUGS if any(word in bug.name for word in words)]
    if not chosen:
        sys.exit(f"no bug has any of {words} in its name")
    # A plain copy has a new time, so cargo forgets a bug that an interrupted run has left.
    ignored = shutil.ignore_patterns("target", ".*")
    shutil.copytree(ROOT, SCRATCH, ignore=ignored, copy_function=shutil.copy, dirs_exist_ok=True)
    for suite in {bug.suite for bug in chosen}:
        if failure := first_failure(suite):
            sys.exit(f"{suite.filter} fails with no bug planted: {failure}")
    if missed := [bug.name for bug in chosen if not is_caught(bug)]:
        sys.exit(f"the tests have missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
