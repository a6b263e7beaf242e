"""Ranks that have PyTorch's default group."""

import contextlib
import os
import unittest
import warnings
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import fishplate.torch  # noqa: F401
import torch
import torch._dynamo  # Optimizers and DDP import it, which takes seconds in each rank.
import torch.distributed as dist
from ranks import SECONDS_MAX, RankTest

needs_2_14 = unittest.skipIf(torch.__version__ < "2.14", "needs PyTorch 2.14")


class TorchTest(RankTest):
    def init(self, backend: str = "fishplate", seconds: float = SECONDS_MAX) -> None:
        dist.init_process_group(
            backend,
            f"file://{self.folder}/store-{backend}",
            timedelta(seconds=seconds),
            self.size,
            self.rank,
        )

    def same(self, actual: Any, expected: Any, note: object = "") -> None:
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, msg=lambda it: f"{note}: {it}")


def initialised(rails: str = "", backend: str = "fishplate") -> Any:
    @contextlib.contextmanager
    def within(test: TorchTest) -> Iterator[TorchTest]:
        # Which calls are deprecated changes with every release.
        warnings.simplefilter("ignore")
        os.environ["FISHPLATE_RAILS"] = rails
        test.init(backend)
        test.meet("initialised")
        yield test
        if dist.is_initialized():
            dist.destroy_process_group()

    return within
