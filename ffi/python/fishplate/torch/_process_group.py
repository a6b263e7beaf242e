"""What PyTorch asks of a process group besides moving data."""

from collections.abc import Sequence
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from .._errors import Error, InvalidArgument
from ._collectives import Collectives
from ._session import Session

NAME = "fishplate"
DEVICES = ("cpu", "cuda")


class _Backend:
    """Answers what PyTorch's Python code asks the backend under a group. Ours has none."""

    supports_splitting = True
    supports_coalescing = supports_shrinking = False
    supports_time_estimate = _supports_time_estimate = False

    def __init__(self, timeout: timedelta) -> None:
        self.options = SimpleNamespace(backend=NAME, _timeout=timeout)

    def name(self) -> str:
        return NAME

    def supports_tensor_alloc(self, device: object) -> bool:
        return False

    def _needs_no_preparing(self, *_: object) -> None:
        pass

    eager_connect_single_device = perform_nocolor_split = _needs_no_preparing
    _set_sequence_number_for_group = _needs_no_preparing


class ProcessGroupFishplate(Collectives):
    """What `init_process_group("fishplate")` and `new_group` make.

    It is a whole group and no backend of one, since that is all that a class in Python can be
    in PyTorch 2.11.
    """

    def __init__(self, session: Session, store: dist.Store) -> None:
        super().__init__(session)
        self._store = store
        self._backend = _Backend(timedelta(seconds=session.timeout))
        self._name = self._description = ""

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> dist.Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(kind) for kind in DEVICES]

    def get_backend(self, device: object) -> Any:
        return self._backend

    _get_backend = get_backend

    def _has_hooks(self) -> bool:
        return False

    def set_timeout(self, timeout: timedelta) -> None:
        if timeout <= timedelta():
            raise InvalidArgument(f"the timeout must be more than 0, not {timeout}")
        self._session.timeout = timeout.total_seconds()
        self._backend.options._timeout = timeout

    def split_group(
        self,
        ranks: Sequence[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: object = None,
    ) -> "ProcessGroupFishplate | None":
        """It is a collective, and a rank that is not in its own list gets `None`."""
        session = self._session
        try:
            group = session.group.subgroup(ranks)
        except InvalidArgument:
            raise
        except Error as error:
            raise session.translate(error) from error
        if group is None or session.domain is None:
            return None
        seconds = timeout.total_seconds() if timeout else session.timeout
        global_ranks = [session.global_ranks[rank] for rank in ranks]
        name = group_name or f"{self._name}:split:{list(ranks)}"
        part = ProcessGroupFishplate(
            Session(session.domain, group, seconds, global_ranks),
            dist.PrefixStore(f"{name}/", self._store),
        )
        part.setGroupName(name)
        part.setGroupDesc(group_desc or f"{self._description}:split")
        return part

    def abort(self) -> None:
        """Ends all calls, from any thread. Ranks that wait for this one get an error."""
        self._session.group.abort()
        self._session.close()

    def shutdown(self) -> None:
        """Leaves, without waiting for the other ranks to."""
        self._session.close()
