"""The backend under a process group, which a class in Python can be from PyTorch 2.14 on."""

from collections.abc import Sequence
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

from torch._C import _distributed_c10d as c10d

from ._collectives import Collectives
from ._session import Session

NAME = "fishplate"
DEVICES = ("cpu", "cuda")
# Both came with the same release.
CAN_BE_BACKEND = hasattr(c10d._DistributedBackendOptions, "process_group")


class Traits:
    """What PyTorch's Python code asks of a backend. In older releases this stands in for one."""

    supports_splitting = True
    supports_coalescing = supports_shrinking = False
    supports_time_estimate = _supports_time_estimate = False

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def options(self) -> Any:
        timeout = timedelta(seconds=self._session.timeout)
        if CAN_BE_BACKEND:
            return c10d.Backend.Options(NAME, timeout)
        return SimpleNamespace(backend=NAME, _timeout=timeout)

    def name(self) -> str:
        return NAME

    def supports_tensor_alloc(self, device: object) -> bool:
        return False

    def _needs_no_preparing(self, *_: object) -> None:
        pass

    getBackendName = name
    eager_connect_single_device = perform_nocolor_split = _needs_no_preparing
    _set_sequence_number_for_group = _needs_no_preparing


class Backend(Collectives, Traits, c10d.Backend):
    """Serves the operators `torch.ops.c10d`, and groups that have other backends too."""

    def __init__(self, session: Session) -> None:
        c10d.Backend.__init__(self, session.group.rank, session.group.size)
        Collectives.__init__(self, session)

    def split(self, store: object, ranks: Sequence[int], opts: Any) -> "Backend | None":
        session = self._session.split(ranks, opts._timeout)
        return None if session is None else Backend(session)
