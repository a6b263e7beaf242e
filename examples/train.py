"""Trains a small model on the CPU, with DDP or FSDP2. Its losses are the same with Gloo.

torchrun --standalone --nproc-per-node 2 examples/train.py
torchrun --standalone --nproc-per-node 2 examples/train.py --fsdp
torchrun --standalone --nproc-per-node 2 examples/train.py --fsdp --backend gloo
"""

import argparse

import fishplate.torch  # noqa: F401
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

FEATURES = 32


def train(shards: bool, steps: int) -> list[float]:
    """Returns each step's loss, averaged over the ranks."""
    torch.manual_seed(0)
    truth = torch.randn(FEATURES, 1)
    layers = [nn.Linear(FEATURES, 128), nn.Tanh(), nn.Linear(128, 1)]
    model: nn.Module = nn.Sequential(*layers)
    if shards:
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for part in (layers[0], layers[2], model):
            fully_shard(part, mesh=mesh)
    else:
        model = DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)

    torch.manual_seed(1 + dist.get_rank())
    losses = []
    for _ in range(steps):
        batch = torch.randn(64, FEATURES)
        loss = nn.functional.mse_loss(model(batch), batch @ truth)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total = loss.detach()
        dist.all_reduce(total)
        losses.append(total.item() / dist.get_world_size())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", default="fishplate")
    parser.add_argument("--fsdp", action="store_true", help="shard the model, in place of DDP")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()

    dist.init_process_group(options.backend)
    losses = train(options.fsdp, options.steps)
    if dist.get_rank() == 0:
        for step, loss in enumerate(losses):
            print(f"step {step}: loss {loss:.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
