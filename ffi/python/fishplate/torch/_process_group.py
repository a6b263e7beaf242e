"""What PyTorch asks of a process group besides moving data."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ._backend import CAN_BE_BACKEND, DEVICES, NAME, Backend, Traits
from ._collectives import Collectives
from ._session import Session


class ProcessGroupFishplate(Collectives, dist.ProcessGroup):
    """What `init_process_group("fishplate")` and `new_group` make.

    It is a whole group, which PyTorch 2.11 needs, and which spares each call the dispatcher.
    """

    def __init__(self, session: Session, store: dist.Store) -> None:
        dist.ProcessGroup.__init__(self, session.group.rank, session.group.size)
        Collectives.__init__(self, session)
        self._store = store
        self._name = self._description = ""
        self._backend = Backend(session) if CAN_BE_BACKEND else Traits(session)
        if CAN_BE_BACKEND:
            self._set_default_backend(self.BackendType.CUSTOM)
            for device in self._device_types:
                self._register_backend(device, self.BackendType.CUSTOM, self._backend)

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

    def split_group(
        self,
        ranks: Sequence[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: object = None,
    ) -> "ProcessGroupFishplate | None":
        session = self._session.split(ranks, timeout)
        if session is None:
            return None
        name = group_name or f"{self._name}:split:{list(ranks)}"
        part = ProcessGroupFishplate(session, dist.PrefixStore(f"{name}/", self._store))
        part.setGroupName(name)
        part.setGroupDesc(group_desc or f"{self._description}:split")
        return part
