"""A group of ranks."""

import sys
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from . import _native
from ._calls import Calls, Data, Received, Request
from ._errors import Error


class Checkpoint(NamedTuple):
    """What `Group.load_checkpoint` gives."""

    version: int
    model: bytes
    local: bytes


class Group(Calls[None, Received]):
    """Ranks that have joined each other, from `fishplate.join`.

    Any thread may use it. All ranks must make the same collectives in the same order. Its calls
    block, and those of `start` return a `Request`. It is left at the end of a `with` block, when
    it is no longer referenced, and when the interpreter exits.
    """

    def __init__(self, native: _native.Group) -> None:
        super().__init__(native, blocks=True)
        self.rank: int = native.rank
        self.size: int = native.size
        self.start: Calls[Request[None], Request[Received]] = Calls(native, blocks=False)
        weakref.finalize(self, _leave_unasked, native)

    def __repr__(self) -> str:
        return f"<fishplate.Group, rank {self.rank} of {self.size}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        is_success = error is None or (isinstance(error, SystemExit) and not error.code)
        self._native.leave(has_failed=not is_success)

    @property
    def hosts(self) -> list[int]:
        """Each rank's host, numbered as they first appear."""
        return self._native.hosts()

    @property
    def parent_ranks(self) -> list[int]:
        """Each rank's number in the group that this one was split or shrunk from."""
        return self._native.parent_ranks()

    def rail_to(self, rank: int) -> str | None:
        """What carries the data to `rank`, such as `shm`, while we are connected to it."""
        return self._native.rail_to(rank)

    def alloc(self, bytes: int) -> memoryview:
        """Zeroed memory that ranks on this host use in place, which saves a copy.

        Make an array of it with `numpy.frombuffer`. It lives as long as any view of it.
        """
        return memoryview(self._native.alloc(bytes))

    def split(self, colour: int | None, key: int = 0) -> "Group | None":
        """Makes a group of the ranks of each colour, ordered by `key`. It is a collective."""
        native = self._native.split(colour, key)
        return None if native is None else Group(native)

    def subgroup(self, ranks: Sequence[int]) -> "Group | None":
        """Makes a group of `ranks`, in that order. It is a collective, and others get `None`."""
        native = self._native.subgroup(ranks)
        return None if native is None else Group(native)

    def shrink(
        self,
        *,
        without: Sequence[int] = (),
        wait: float | None = None,
        allows_minority: bool = False,
    ) -> "Group":
        """After a failure, makes a group of the ranks that are left. Each of them calls it once.

        Ranks that live are waited for, for `wait` seconds, unless some caller has them in
        `without`. Only a majority goes on without them, unless all say `allows_minority`.
        """
        return Group(self._native.shrink(without, wait, allows_minority))

    def failure(self) -> Error | None:
        """Why the group is of no more use, if so."""
        try:
            self._native.check()
        except Error as error:
            return error
        return None

    def abort(self) -> None:
        """Cancels all that is under way and all that follows. Any thread may call it."""
        self._native.abort()

    def leave(self) -> None:
        """Ends the group on this rank within a second, and cancels what is under way.

        With recovery it is a collective, and waits until all ranks have come to it.
        """
        self._native.leave()

    @property
    def recovers(self) -> bool:
        """Whether a rank that dies is waited for, until it has been started again."""
        return _native.recovers(self._native)

    @property
    def version(self) -> int:
        """How many checkpoints the job has taken, once the last has been loaded."""
        return _native.checkpoint_version(self._native)

    def load_checkpoint(self) -> Checkpoint | None:
        """The last checkpoint, or `None` at a fresh start. All ranks call it at the same point."""
        loaded = _native.load_checkpoint(self._native)
        return None if loaded is None else Checkpoint(*loaded)

    def checkpoint(self, model: Data, local: Data = b"") -> None:
        """A collective that keeps copies of `model`, which all ranks have, and of each `local`."""
        _native.checkpoint(self._native, model, local)

    def lazy_checkpoint(self, save: Callable[[], Data]) -> None:
        """As `checkpoint`, but `save` gives the model only if a restarted rank needs it.

        It runs on another thread while a later call waits, and must not use the group. What it
        reads may change only between the last collective before the next checkpoint, and that.
        """
        _native.lazy_checkpoint(self._native, save)


def _leave_unasked(native: _native.Group) -> None:
    # The interpreter sets this when an exception ends the program, or a command at its prompt.
    native.leave(has_failed=hasattr(sys, "last_value") and not hasattr(sys, "ps1"))
