"""Runs a test on several ranks. They are forked, so that none has to import anything."""

import contextlib
import faulthandler
import functools
import multiprocessing
import multiprocessing.connection
import signal
import tempfile
import time
import traceback
import unittest
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import fishplate

FORKING = multiprocessing.get_context("fork")
# Only a test that has hung takes this long.
SECONDS_MAX = 120


def run_ranks(size: int, body: Callable[[int, Path], None], killed: int | None = None) -> None:
    """Calls `body` with each rank and a folder that they share. `killed` must die of SIGKILL."""

    def run(rank: int, folder: Path) -> None:
        with (folder / f"trace-{rank}").open("w") as trace:
            faulthandler.register(signal.SIGTERM, trace, chain=True)
            try:
                body(rank, folder)
            except BaseException:
                traceback.print_exc(file=trace)
                raise SystemExit(1) from None

    with tempfile.TemporaryDirectory() as name:
        ranks = [FORKING.Process(target=run, args=(rank, Path(name))) for rank in range(size)]
        expected = [-signal.SIGKILL if rank == killed else 0 for rank in range(size)]
        for rank in ranks:
            rank.start()
        end = time.monotonic() + SECONDS_MAX
        while (alive := [it.sentinel for it in ranks if it.is_alive()]) and time.monotonic() < end:
            if any(
                it.exitcode not in (None, code) for it, code in zip(ranks, expected, strict=True)
            ):
                end = min(end, time.monotonic() + 1)
            multiprocessing.connection.wait(alive, 1)
        for rank in ranks:
            rank.terminate()
            rank.join()
        codes = [rank.exitcode for rank in ranks]
        traces = "\n".join(path.read_text() for path in sorted(Path(name).glob("trace-*")))
        assert codes == expected, f"the ranks ended with {codes}\n{traces}"


class RankTest(unittest.TestCase):
    """Within a rank, it has that rank's number, and signs by which ranks wait for each other."""

    rank: int
    size: int
    folder: Path

    def signal(self, name: str) -> None:
        (self.folder / name).touch()

    def await_signal(self, *names: str) -> None:
        while not all((self.folder / name).exists() for name in names):
            time.sleep(0.005)

    def meet(self, name: str) -> None:
        """A barrier that does not use the library."""
        self.signal(f"{name}-{self.rank}")
        self.await_signal(*(f"{name}-{rank}" for rank in range(self.size)))


def on_ranks(
    size: int,
    within: Callable[[Any], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
    killed: int | None = None,
) -> Callable[[Callable[..., None]], Callable[[Any], None]]:
    """Runs a test on `size` ranks. It is passed what `within` yields, unless that is the test."""

    def decorate(test: Callable[..., None]) -> Callable[[Any], None]:
        @functools.wraps(test)
        def run(self: RankTest) -> None:
            def body(rank: int, folder: Path) -> None:
                self.rank, self.size, self.folder = rank, size, folder
                with within(self) as given:
                    test(self) if given is self else test(self, given)

            run_ranks(size, body, killed)

        return run

    return decorate


def joined(rails: str = "shm", timeout: float = SECONDS_MAX) -> Any:
    @contextlib.contextmanager
    def within(test: RankTest) -> Iterator[fishplate.Group]:
        root = str(test.folder)
        with fishplate.join(
            rank=test.rank,
            size=test.size,
            root=root,
            rails=rails,
            timeout=timeout,
            secret=root,
            job=root,
        ) as group:
            # Otherwise a failure that the test causes might end a slow rank's join.
            test.meet("joined")
            yield group

    return within
