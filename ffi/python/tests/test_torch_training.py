"""What is built on torch.distributed works, and gives what it gives with Gloo."""

import runpy
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from ranks import SECONDS_MAX, on_ranks
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import TorchTest, initialised

EXAMPLE = Path(__file__).parents[3] / "examples/train.py"
train = runpy.run_path(str(EXAMPLE))["train"]


def gradients(model: nn.Module, batch: Callable[[], torch.Tensor], steps: int = 4) -> list[Any]:
    torch.manual_seed(dist.get_rank())
    for _ in range(steps):
        model.zero_grad()
        model(batch()).square().sum().backward()
    return [it.grad.to_dense() for it in model.parameters() if it.grad is not None]


class Training(TorchTest):
    def same_as_with_gloo(self, work: Callable[[], Any]) -> Any:
        """The sum of two ranks' numbers has the same bits in either order."""
        results = []
        for backend in ("fishplate", "gloo"):
            self.init(backend)
            torch.manual_seed(0)
            results.append(work())
            dist.barrier()
            dist.destroy_process_group()
        self.same(*results)
        return results[0]

    @on_ranks(2)
    def test_the_example_has_gloos_losses(self) -> None:
        for losses in self.same_as_with_gloo(lambda: [train(False, 20), train(True, 20)]):
            self.assertLess(losses[-1], losses[0] / 4)

    def test_the_example_runs_under_torchrun(self) -> None:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
        command = [*torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2", EXAMPLE, "--fsdp"]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS_MAX)
        self.assertEqual((ended.returncode, ended.stdout.count("loss")), (0, 20), ended.stderr)

    @on_ranks(2)
    def test_ddp_with_its_options_and_hooks(self) -> None:
        def ddp(hook: Any = None, state: Any = None, **options: Any) -> list[Any]:
            layers = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.Linear(64, 64))
            if options.get("find_unused_parameters"):
                layers.register_parameter("unused", nn.Parameter(torch.ones(1)))
            model = DistributedDataParallel(layers, **options)
            hook is None or model.register_comm_hook(state, hook)
            with model.join(enable=hook is None and not options):
                return gradients(
                    model, lambda: torch.randn(8, 64), 4 + self.rank * (not hook and not options)
                )

        def work() -> list[Any]:
            power = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
            sparse = DistributedDataParallel(nn.EmbeddingBag(10, 4, mode="sum", sparse=True))
            return [
                ddp(),
                ddp(find_unused_parameters=True),
                ddp(static_graph=True),
                ddp(bucket_cap_mb=0.001, gradient_as_bucket_view=True),
                ddp(default_hooks.fp16_compress_hook),
                ddp(powerSGD_hook.powerSGD_hook, power),
                gradients(sparse, lambda: torch.randperm(10)[None, :3]),
            ]

        self.same_as_with_gloo(work)

    @on_ranks(2)
    def test_a_pipeline(self) -> None:
        def work() -> torch.Tensor:
            layer = nn.Linear(3, 3)
            stage = PipelineStage(layer, self.rank, 2, torch.device("cpu"))
            schedule, batch = Schedule1F1B(stage, 4, nn.MSELoss()), torch.randn(8, 3)
            schedule.step(target=batch) if self.rank else schedule.step(batch)
            return layer.weight.grad

        self.same_as_with_gloo(work)

    @on_ranks(4, initialised())
    def test_hybrid_sharding_with_a_custom_factor_and_a_checkpoint(self) -> None:
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
        torch.manual_seed(0)
        model = fully_shard(nn.Linear(3, 5, bias=False), mesh=mesh)
        model.set_gradient_divide_factor(8)
        model(torch.full([3], self.rank + 1.0)).sum().backward()
        self.same(model.weight.grad.full_tensor(), torch.full([5, 3], 10 / 8))

        saved = {"gradient": model.weight.grad}
        checkpoint.save(saved, checkpoint_id=self.folder / "checkpoint")
        loaded = {"gradient": torch.zeros(5, 3)}
        checkpoint.load(loaded, checkpoint_id=self.folder / "checkpoint")
        self.same(loaded["gradient"], torch.full([5, 3], 10 / 8))

    @on_ranks(2, initialised())
    def test_functional_collectives_and_dtensor(self) -> None:
        group, own = dist.group.WORLD, torch.arange(4.0) + 10 * self.rank
        both = torch.cat([torch.arange(4.0), torch.arange(4.0) + 10])
        total = both.view(2, 4).sum(0)
        self.same(functional.all_gather_tensor(own, 0, group).wait(), both)
        self.same(functional.broadcast(own, 1, group).wait(), both[4:])
        scattered = functional.reduce_scatter_tensor(own, "avg", 0, group).wait()
        self.same(scattered, total.chunk(2)[self.rank] / 2)
        swapped = functional.all_to_all_single(own, None, None, group).wait()
        self.same(swapped, both.view(2, 2, 2)[:, self.rank].flatten())
        # A result that has not been waited for is a wrapper with no memory of its own.
        dist.all_reduce(wrapper := functional.all_reduce(own, "sum", group))
        self.same(wrapper.wait(), total * 2)

        mesh, matrix = init_device_mesh("cpu", (2,)), torch.arange(15.0).view(5, 3)
        rows = distribute_tensor(matrix, mesh, [Shard(0)])
        self.same(rows.redistribute(mesh, [Shard(1)]).full_tensor(), matrix)
        product = rows.t() @ rows
        self.assertEqual(product.placements, (Partial(),))
        self.same(product.redistribute(mesh, [Replicate()]).to_local(), matrix.t() @ matrix)
