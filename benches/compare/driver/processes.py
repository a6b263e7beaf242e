"""Runs the processes of one launch, and cuts them off if they hang."""

import contextlib
import os
import queue
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

GRACE_SECONDS = 3


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    input: str = ""


@dataclass(frozen=True)
class Outcome:
    # Standard output and error of all the processes.
    lines: list[str]
    # None if all of them succeeded.
    failure: str | None


def _forward(stream: IO[str], lines: "queue.Queue[str | None]") -> None:
    with stream:
        for line in stream:
            lines.put(line.rstrip())
    lines.put(None)


def _start(command: Command, lines: "queue.Queue[str | None]") -> "subprocess.Popen[str]":
    process = subprocess.Popen(
        command.arguments,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    with contextlib.suppress(BrokenPipeError), process.stdin:
        process.stdin.write(command.input)
    threading.Thread(target=_forward, args=(process.stdout, lines), daemon=True).start()
    return process


def _end(process: "subprocess.Popen[str]") -> None:
    # A launcher is asked first, since only it knows the ranks that left its process group.
    for request in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, request)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)


@contextlib.contextmanager
def in_background(command: Command) -> Iterator[None]:
    process = _start(command, queue.Queue())
    try:
        yield
    finally:
        _end(process)


def run_together(
    commands: Sequence[Command],
    silence_seconds: float,
    handle_line: Callable[[str], None] = lambda _: None,
) -> Outcome:
    """Runs the commands side by side until they end, or print nothing for that long."""
    incoming: queue.Queue[str | None] = queue.Queue()
    lines: list[str] = []
    with contextlib.ExitStack() as running:
        processes = []
        for command in commands:
            processes.append(_start(command, incoming))
            running.callback(_end, processes[-1])
        try:
            for _ in processes:
                while (line := incoming.get(timeout=silence_seconds)) is not None:
                    lines.append(line)
                    handle_line(line)
            statuses = [process.wait(silence_seconds) for process in processes]
        except (queue.Empty, subprocess.TimeoutExpired):
            return Outcome(lines, f"cut off after {silence_seconds:g} s without a result")
    status = next(filter(None, statuses), None)
    return Outcome(lines, f"exit status {status}" if status else None)
