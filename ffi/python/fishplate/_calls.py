"""Collectives and messages, once for calls that block and for calls that only start."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from . import _native, _numbers
from ._errors import InvalidArgument, TimedOut

if TYPE_CHECKING:
    from typing_extensions import Buffer

    class GpuArray(Protocol):
        @property
        def __cuda_array_interface__(self) -> dict[str, Any]: ...

    class NumpyArray(Protocol):
        """Before Python 3.12, NumPy's types do not say that it is a buffer."""

        @property
        def __array_interface__(self) -> dict[str, Any]: ...


Data: TypeAlias = "Buffer | NumpyArray | GpuArray"
Op: TypeAlias = Literal["sum", "prod", "min", "max", "avg", "bit-and", "bit-or", "bit-xor"]
Counts: TypeAlias = Sequence[int]

Result = TypeVar("Result")
Done = TypeVar("Done")
Got = TypeVar("Got")


class Received(NamedTuple):
    """How many bytes a receive wrote, and which rank sent them."""

    bytes: int
    source: int


class Request(Generic[Result]):
    """An operation under way. It keeps its buffers alive, and goes on even if it is dropped."""

    __slots__ = ("_is_receive", "_native")

    def __init__(self, native: _native.Request, is_receive: bool) -> None:
        self._native = native
        self._is_receive = is_receive

    def test(self) -> bool:
        """Whether it has ended, so that `wait` returns or raises at once."""
        return self._native.test()

    def wait(self, timeout: float | None = None) -> Result:
        """Blocks until it ends. `TimedOut` after `timeout` seconds leaves it running."""
        if not self._native.wait(timeout):
            raise TimedOut(f"the request has not ended within {timeout} s, and goes on")
        received = self._native.result()
        result: Any = Received(*received) if self._is_receive else None
        return result  # type: ignore[no-any-return]

    def cancel(self) -> None:
        """Makes it end as `Cancelled` unless it is done first. A collective's group then fails."""
        self._native.cancel()


class Calls(Generic[Done, Got]):
    """A collective works in place on `data`, or with `out` reads `data` and writes `out`.

    A split buffer has one share for each rank, in their order. The shares are equal, unless
    `counts` gives their lengths in elements.
    """

    def __init__(self, native: _native.Group, blocks: bool) -> None:
        self._native = native
        self._blocks = blocks

    def _collective(
        self,
        operation: int,
        data: "Data | None",
        out: "Data | None" = None,
        op: Op | None = None,
        root: int = 0,
        counts: tuple[Counts, Counts] | None = None,
        targets: Sequence[int | None] | None = None,
    ) -> Done:
        number = None if op is None else _numbers.REDUCTIONS.get(op)
        if number is None and op is not None:
            raise InvalidArgument(f"{op!r} is no reduction; use {', '.join(_numbers.REDUCTIONS)}")
        started = self._native.collective(
            operation, data, out, number, root, self._blocks, None, counts, targets
        )
        return None if self._blocks else Request(started, False)  # type: ignore[return-value]

    def barrier(self) -> Done:
        """Ends once every rank has entered it."""
        return self._collective(_numbers.BARRIER, None)

    def allreduce(
        self,
        data: Data,
        op: Op = "sum",
        *,
        out: "Data | None" = None,
        prepare: Callable[[], object] | None = None,
    ) -> Done:
        """Gives every rank `op` over all ranks' `data`, element by element, with the same bits.

        `prepare` fills `data` first. A restarted rank skips it when the result is in the log.
        """
        if prepare is not None and not _native.is_replaying(self._native):
            prepare()
        return self._collective(_numbers.ALLREDUCE, data, out, op)

    def reduce(self, data: Data, op: Op = "sum", *, root: int, out: "Data | None" = None) -> Done:
        """As `allreduce`, but only `root` gets the result."""
        return self._collective(_numbers.REDUCE, data, out, op, root)

    def broadcast(self, data: Data, root: int) -> Done:
        """Replaces `data` on every rank with that of `root`."""
        return self._collective(_numbers.BROADCAST, data, root=root)

    def allgather(
        self, data: Data, *, out: "Data | None" = None, counts: Counts | None = None
    ) -> Done:
        """Fills the split `out` with every rank's `data`. In place, a rank gives its own share."""
        return self._collective(_numbers.ALLGATHER, data, out, counts=_both(counts))

    def reduce_scatter(
        self, data: Data, op: Op = "sum", *, out: "Data | None" = None, counts: Counts | None = None
    ) -> Done:
        """Gives each rank `op` over its share of all ranks' split `data`."""
        return self._collective(_numbers.REDUCE_SCATTER, data, out, op, counts=_both(counts))

    def alltoall(
        self, data: Data, *, out: "Data | None" = None, counts: tuple[Counts, Counts] | None = None
    ) -> Done:
        """Sends each rank its share, and receives one from each.

        `counts` holds those of `data` and those of `out`, and does not work in place.
        """
        return self._collective(_numbers.ALLTOALL, data, out, counts=counts)

    def gather(
        self, data: Data, root: int, *, out: "Data | None" = None, counts: Counts | None = None
    ) -> Done:
        """As `allgather`, but only `root` gets the shares. The others pass just their own.

        If `root` passes `counts`, so must the others. Theirs are not read, and may be empty.
        """
        return self._collective(_numbers.GATHER, data, out, root=root, counts=_both(counts))

    def scatter(
        self,
        data: "Data | None",
        root: int,
        *,
        out: "Data | None" = None,
        counts: Counts | None = None,
    ) -> Done:
        """Gives each rank its share of the split `data` of `root`: the reverse of `gather`."""
        return self._collective(_numbers.SCATTER, data, out, root=root, counts=_both(counts))

    def permute(
        self, data: Data, targets: Sequence[int | None], *, out: "Data | None" = None
    ) -> Done:
        """Moves the `data` of each rank `r` to `targets[r]`. Nobody's target gets zeros."""
        return self._collective(_numbers.PERMUTE, data, out, targets=targets)

    def send(self, data: Data, to: int, tag: int = 0) -> Done:
        """Ends once `data` may be changed, which may mean waiting for the receive."""
        started = self._native.send(data, to, tag, self._blocks)
        return None if self._blocks else Request(started, False)  # type: ignore[return-value]

    def recv(self, buffer: Data, source: int | None = None, tag: int = 0) -> Got:
        """Receives the next message with `tag` from `source`, or from any rank."""
        started = self._native.recv(buffer, source, tag, self._blocks)
        return Received(*started) if self._blocks else Request(started, True)  # type: ignore[return-value]


def _both(counts: Counts | None) -> tuple[Counts, Counts] | None:
    return None if counts is None else (counts, counts)
