"""Operations under way, as PyTorch's `Work` and futures."""

import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from .. import _native
from ._tensors import Packed

if TYPE_CHECKING:
    from ._session import Session


class Step:
    """One request, and the copy of its output that has to be put back."""

    __slots__ = ("_copy", "_lock", "kind", "request")

    def __init__(self, request: _native.Request, kind: str, output: Packed | None) -> None:
        self.request = request
        self.kind = kind
        self._copy = output if output is not None and output.is_copy else None
        self._lock = threading.Lock()

    def conclude(self) -> int:
        """Waits, and raises its error. Returns the sender, if it is a receive."""
        _, sender = self.request.result()
        if self._copy is not None:
            with self._lock:
                if self._copy is not None:
                    self._copy.put_back()
                    self._copy = None
        return sender


class Finished(dist.Work):
    """What a call returns that has been told to block, and so has nothing left to do."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def get_future(self) -> Any:
        raise RuntimeError("only a call with async_op=True has a future")


class Work(dist.Work):
    """Its steps advance by themselves. A thread looks after them only if there is a future."""

    def __init__(
        self, session: "Session", steps: Sequence[Step], result: list[Any], device: Any = None
    ) -> None:
        super().__init__()
        self.steps = steps
        self._session = session
        self._result = result
        self._device = device
        self._lock = threading.Lock()
        self._has_ended = False
        self._error: Exception | None = None
        self._sender = -1
        self._future: Any = None
        self._trigger: Any = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Raises once `timeout` has passed, and leaves the operation running."""
        seconds = timeout.total_seconds() if timeout and timeout > timedelta() else None
        self._await(seconds)
        if self._error is not None:
            raise self._error
        if self._future is not None:
            # Another thread may be about to complete it.
            self._future.wait()
        return True

    def _await(self, seconds: float | None) -> None:
        if not self._has_ended:
            self._session.await_steps(self.steps, seconds)
            self._end()

    def is_completed(self) -> bool:
        if not self._has_ended and all(step.request.test() for step in self.steps):
            self._end()
        return self._has_ended

    def _end(self) -> None:
        with self._lock:
            if self._has_ended:
                return
            for step in self.steps:
                try:
                    self._sender = self._session.conclude(step)
                except Exception as error:
                    self._error = self._error or error
            self._has_ended = True
            trigger, self._trigger = self._trigger, None
        # Callbacks run here, and may call anything.
        if trigger is not None:
            trigger.set_result(self._error or self._result)

    def get_future(self) -> Any:
        self.is_completed()
        with self._lock:
            if self._future is not None:
                return self._future
            trigger = torch.futures.Future(devices=self._device and [self._device])
            self._future = trigger.then(_unwrap)
            if self._has_ended:
                trigger.set_result(self._error or self._result)
                return self._future
            self._trigger = trigger
        if self._session.completer.is_this_thread():
            # A callback may wait for this future, as PowerSGD's do, and nobody else completes it.
            self._await(None)
        else:
            self._session.limit_messages(self.steps)
            self.watch()
        return self._future

    def watch(self) -> None:
        """Has the session's thread end it."""
        for step in self.steps:
            if not step.request.test():
                return self._session.completer.add(step.request, self.watch)
        return self._end()

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        self.is_completed()
        return self._error

    def result(self) -> list[Any]:
        self.wait()
        return self._result

    def source_rank(self) -> int:
        self.wait()
        return self._sender

    _source_rank = source_rank


def _unwrap(trigger: Any) -> Any:
    """C++ sees a future as failed only if a callback has raised, and not after `set_exception`."""
    outcome = trigger.value()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
