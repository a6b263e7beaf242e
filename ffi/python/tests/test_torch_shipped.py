"""PyTorch's own distributed tests, which its package ships without their driver."""

import inspect
import os
import re
import time
import types
import warnings
from typing import Any
from unittest import mock

import torch._inductor.config  # noqa: F401 The profiler imports it, which takes long in each rank.
import torch_ranks  # noqa: F401
from ranks import FORKING, SECONDS_MAX
from torch.testing._internal import common_distributed

common_distributed.logger.setLevel("WARNING")
# The tests read all of these as they are imported.
for feature in ("plugin", "ddp", "subgroup", "gpu", "cuda"):
    common_distributed.DistTestCases.backend_feature[feature].add("fishplate")
with mock.patch.dict(os.environ, BACKEND="fishplate", WORLD_SIZE="4"):
    from torch.testing._internal.distributed import distributed_test

# These skip unless the backend's name is "gloo" or "mpi", but ask for nothing that is theirs alone.
ALSO_OURS = re.compile(
    r"test_(all_to_all|all_reduce_coalesced|sparse_all_reduce|batch_isend_irecv_gloo|"
    r"scatter_object_list|grads_same_across_ranks)(?!.*cuda)"
)

# Their barrier looks at its files ten times a second, and would take most of the time.
distributed_test.time = types.SimpleNamespace(
    time=time.time, sleep=lambda seconds: time.sleep(0.005 if seconds == 0.1 else seconds)
)


def decorators(test: Any) -> str:
    return inspect.getsource(test).partition("def ")[0]


class Shipped(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self) -> None:
        needs = decorators(getattr(type(self), self._testMethodName))
        size = 8 if "small_worldsize" in needs else 4 if "world_size" in needs else 3
        self.enterContext(mock.patch.dict(os.environ, BACKEND="fishplate", WORLD_SIZE=str(size)))
        super().setUp()
        self._start_processes(FORKING.Process)

    def _check_return_codes(self, *given: Any) -> None:
        """Theirs would miss a crash in any rank but the first."""
        super()._check_return_codes(*given)
        self.assertEqual({process.exitcode for process in self.processes}, {0})

    def _barrier(self, wait_for: int | None = None, timeout: float = 0) -> None:
        distributed_test.Barrier.sync(wait_for, SECONDS_MAX)

    @classmethod
    def _run(cls, *given: Any, **named: Any) -> None:
        warnings.simplefilter("ignore")
        super()._run(*given, **named)


for name, test in inspect.getmembers(Shipped, inspect.isfunction):
    if "small world size" in getattr(test, "_skipped_reason", ""):
        del test._skipped_reason
    if ALSO_OURS.match(name):
        test.__unittest_skip__ = False
    elif name.startswith("test_") and re.search("(no|lt_x)_gpu(?!.*allow_cpu)", decorators(test)):
        # They would find that out only in the ranks.
        test.__unittest_skip__, test.__unittest_skip_why__ = True, "needs a GPU"
    elif getattr(test, "__unittest_skip__", False) and re.search(
        "(?i)gloo|nccl|mpi", test.__unittest_skip_why__
    ):
        test.__unittest_skip_why__ = "tied by name to Gloo, NCCL or MPI"
