"""Importing this gives PyTorch the backend "fishplate", for CPU and CUDA tensors:

import fishplate.torch

torch.distributed.init_process_group("fishplate")
"""

from typing import Any

import torch.distributed as dist

from ._backend import CAN_BE_BACKEND, DEVICES, NAME, Backend
from ._meeting import meet
from ._process_group import ProcessGroupFishplate
from ._session import Session

__all__ = ["ProcessGroupFishplate", "register"]


def _create(options: Any, _: object) -> ProcessGroupFishplate | Backend:
    timeout = options.timeout.total_seconds()
    domain, group = meet(options.store, options.group_rank, options.group_size, timeout)
    session = Session(domain, group, timeout, options.global_ranks_in_group)
    if CAN_BE_BACKEND and _has_other_backends(options.process_group):
        return Backend(session)
    return ProcessGroupFishplate(session, options.store)


def _has_other_backends(group: dist.ProcessGroup) -> bool:
    """As with `cpu:fishplate,cuda:nccl`: one has been added, or is to be the default."""
    return bool(group._device_types or group.name() != "custom")


def register() -> None:
    """Makes the backend known. The import has done that, and calling it again does no harm."""
    dist.Backend.register_backend(NAME, _create, extended_api=True, devices=list(DEVICES))


register()
