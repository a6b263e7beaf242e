"""A process group's use of the library: it starts calls, keeps track of them, and ends."""

import atexit
import contextlib
import os
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _native
from .._errors import Error, InvalidArgument, TimedOut
from ._completer import Completer
from ._tensors import Packed, check_alike, is_share, memory_of, overlap, reduced_as
from ._work import Step

Counts = tuple[Sequence[int], Sequence[int]]

# How long `close` lets sends and collectives go on that nobody has waited for.
_GRACE_SECONDS = 5.0
_STEPS_UNSWEPT = 8
_TAG_MASK = (1 << 64) - 1
_HERE = contextlib.nullcontext()


class Session:
    def __init__(
        self,
        domain: _native.Domain,
        group: _native.Group,
        timeout: float,
        global_ranks: Sequence[int],
    ) -> None:
        self._domain: _native.Domain | None = domain
        self.group = group
        self.timeout = timeout
        self._global_ranks = list(global_ranks) or list(range(group.size))
        self.completer = Completer(domain)
        # Those that have not been concluded, oldest first.
        self._steps: dict[Step, None] = {}
        self._sweep_at = _STEPS_UNSWEPT
        self._process = os.getpid()
        atexit.register(self.close)

    def collective(
        self,
        operation: int,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        blocks: bool,
        limit: float,
        reduction: tuple[int | None, Any] = (None, None),
        root: int = 0,
        counts: Counts | None = None,
    ) -> Step | None:
        """It is in place if the two lists are the same one, or if either is empty."""
        (op, factor), source, target = reduction, None, None
        tensors = [*inputs, *outputs]
        if tensors:
            check_alike(tensors)
            dtype = tensors[0].dtype if op is None else reduced_as(tensors[0].dtype)
            if factor is not None and not (dtype.is_floating_point or dtype.is_complex):
                raise InvalidArgument(f"PREMUL_SUM takes floating-point tensors, not {dtype}")
            source = Packed(inputs, dtype, factor is not None) if inputs else None
            target = source if inputs is outputs else Packed(outputs, dtype) if outputs else None
        if source and target and source is not target and self._clash(source, target, counts):
            source = Packed(inputs, dtype, must_copy=True)
        if source:
            source.fill(factor)
        first = source or target
        second = None if target is first else target
        try:
            with _device_of(first):
                started = self.group.collective(
                    operation,
                    first and memory_of(first.flat),
                    second and memory_of(second.flat),
                    op,
                    root,
                    blocks,
                    limit,
                    counts,
                )
        except Error as error:
            self.fail(error)
        if not blocks:
            return self.track(Step(started, "collective", target))
        if target and target.is_copy:
            target.put_back()
        return None

    def _clash(self, source: Packed, target: Packed, counts: Counts | None) -> bool:
        """Whether they overlap in another way than the library takes as in place."""
        first, second, rank = source.flat, target.flat, self.group.rank
        return overlap(first, second) and not (
            counts is None and (is_share(first, second, rank) or is_share(second, first, rank))
        )

    def send(self, tensor: Tensor, to: int, tag: int) -> Step:
        packed = _packed(tensor)
        with _device_of(packed):
            request = self.group.send(memory_of(packed.flat), to, tag & _TAG_MASK, False)
        return self.track(Step(request, "send", None))

    def recv(self, tensor: Tensor, source: int | None, tag: int) -> Step:
        # It is filled too, since a shorter message leaves the rest as it was.
        packed = _packed(tensor)
        with _device_of(packed):
            request = self.group.recv(memory_of(packed.flat), source, tag & _TAG_MASK, False)
        return self.track(Step(request, "receive", packed))

    def split(self, ranks: Sequence[int], timeout: timedelta | None) -> "Session | None":
        """It is a collective, and a rank that is not in its own list gets `None`."""
        domain = self._domain
        try:
            group = self.group.subgroup(ranks)
        except Error as error:
            self.fail(error)
        if group is None or domain is None:
            return None
        seconds = timeout.total_seconds() if timeout else self.timeout
        return Session(domain, group, seconds, [self._global_ranks[rank] for rank in ranks])

    def track(self, step: Step) -> Step:
        if len(self._steps) >= self._sweep_at:
            self.sweep()
        self._steps[step] = None
        return step

    def sweep(self) -> None:
        """Concludes the steps that have ended, whose `Work` may have been dropped."""
        for step in list(self._steps):
            if step.request.test():
                # Its `Work` gets the error again.
                with contextlib.suppress(RuntimeError):
                    self.conclude(step)
        self._sweep_at = 2 * len(self._steps) + _STEPS_UNSWEPT

    def conclude(self, step: Step) -> int:
        self._steps.pop(step, None)
        try:
            return step.conclude()
        except Error as error:
            self.fail(error)

    def limit_messages(self, steps: Sequence[Step]) -> None:
        """A message's timeout runs from when somebody waits for it, as in Gloo."""
        for step in steps:
            if step.kind != "collective":
                step.request.limit(self.timeout)

    def await_steps(self, steps: Sequence[Step], seconds: float | None) -> None:
        if seconds is None:
            self.limit_messages(steps)
        late = _first_late(steps, seconds)
        if late is not None:
            awaited = self.group.awaited_ranks() if late.kind == "collective" else []
            whom = ", waiting for " * bool(awaited) + ", ".join(f"rank {it}" for it in awaited)
            message = f"wait timed out after {seconds:g} s; the {late.kind} goes on{whom}"
            self.fail(TimedOut(message))

    def fail(self, error: Error) -> NoReturn:
        """Raises a failure as PyTorch's programs catch it."""
        if isinstance(error, InvalidArgument):
            raise error
        message = f"fishplate: {error}"
        if self._global_ranks != list(range(self.group.size)):
            message += f" (these are ranks of the group of the global ranks {self._global_ranks})"
        raise dist.DistBackendError(message) from error

    def close(self) -> None:
        atexit.unregister(self.close)
        if os.getpid() != self._process:
            return
        _first_late([it for it in list(self._steps) if it.kind != "receive"], _GRACE_SECONDS)
        self.group.leave()
        self.sweep()
        self.completer.close(_GRACE_SECONDS)
        self._domain = None


def _first_late(steps: Sequence[Step], seconds: float | None) -> Step | None:
    """Waits for all, or for `seconds`."""
    end = None if seconds is None else time.monotonic() + seconds
    for step in steps:
        if not step.request.wait(end and max(0, end - time.monotonic())):
            return step
    return None


def _packed(tensor: Tensor) -> Packed:
    check_alike([tensor])
    packed = Packed([tensor], tensor.dtype)
    packed.fill()
    return packed


def _device_of(packed: Packed | None) -> Any:
    """The handle of a default stream means that of the current device."""
    return torch.cuda.device(packed.flat.device) if packed and packed.flat.is_cuda else _HERE
