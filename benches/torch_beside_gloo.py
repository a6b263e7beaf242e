"""Times PyTorch's all_reduce and a DDP step with the backends fishplate and Gloo, in turns.

Each call's input is written anew, and its result is checked. A figure is the median, over the
rounds, of the slowest rank's mean.
"""

import argparse
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import fishplate.torch  # noqa: F401
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import figures

BACKENDS = ("fishplate", "gloo")
SIZES = [8, 1 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20]
WIDTHS = [64, 1024]
SHORT_TARGET, LONG_TARGET = 10, 3
ROWS: dict[int | None, str] = {
    SHORT_TARGET: "`all_reduce` up to 64 KiB, beside Gloo",
    LONG_TARGET: "`all_reduce` from 1 MiB, beside Gloo",
}

# Does the work once, and returns the seconds that count.
Trial = Callable[[], float]


def all_reduce(group: dist.ProcessGroup, bytes: int) -> Trial:
    tensor, rank, size = torch.empty(bytes // 4), group.rank(), group.size()
    view = memoryview(tensor.numpy())

    def trial() -> float:
        tensor.fill_(rank)
        start = time.perf_counter()
        dist.all_reduce(tensor, group=group)
        seconds = time.perf_counter() - start
        assert view[0] == view[len(view) // 2] == view[-1] == size * (size - 1) / 2
        return seconds

    return trial


def ddp_step(group: dist.ProcessGroup, width: int) -> Trial:
    layers = nn.Sequential(*(nn.Linear(width, width) for _ in range(4)))
    model, batch = DistributedDataParallel(layers, process_group=group), torch.randn(16, width)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def trial() -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        seconds = time.perf_counter() - start
        assert loss.isfinite()
        return seconds

    return trial


def cases() -> Iterator[tuple[str, Callable[[dist.ProcessGroup, int], Trial], int, int | None]]:
    """A name, the work, its size, and how many times as fast as Gloo it should be."""
    for bytes in SIZES:
        target = SHORT_TARGET if bytes <= 64 << 10 else LONG_TARGET if bytes >= 1 << 20 else None
        yield f"all_reduce, {in_units(bytes)}", all_reduce, bytes, target
    for width in WIDTHS:
        yield f"DDP step, {in_units(16 * width * width)} of weights", ddp_step, width, None


def in_units(bytes: int) -> str:
    power = (bytes.bit_length() - 1) // 10
    return f"{bytes >> 10 * power} {('B', 'KiB', 'MiB')[power]}"


def slowest_mean(trial: Trial, count: int) -> float:
    dist.barrier()
    # The other backend's turn may have left two ranks on one core.
    for _ in range(count // 2 + 1):
        trial()
    mean = torch.tensor(statistics.fmean(trial() for _ in range(count)), dtype=torch.float64)
    dist.all_reduce(mean, dist.ReduceOp.MAX)
    return float(mean)


def count_for(trial: Trial, seconds: float) -> int:
    rough = math.ceil(seconds / slowest_mean(trial, 2))
    return math.ceil(seconds / slowest_mean(trial, rough))


def run_rank(rank: int, size: int, folder: Path, options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    groups = [dist.new_group(backend=backend) for backend in BACKENDS]
    found = []
    for name, work, amount, target in cases():
        trials = [work(group, amount) for group in groups]
        counts = [count_for(trial, options.seconds) for trial in trials]
        rounds = [list(map(slowest_mean, trials, counts)) for _ in range(options.rounds)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        row = ROWS.get(target, "")
        figure = figures.Figure(f"{size} ranks", name, 1e9 * ours, 1e9 * theirs, "ns", target, row)
        found.append(figure)
        if rank == 0:
            verdict = f"{target:>5}x {figure.verdict}" if target else ""
            times = f"{ours * 1e6:>12.1f}{theirs * 1e6:>12.1f}{figure.ratio:>8.1f}"
            print(f"{size:>5}  {name:<28}{times}  {verdict}", flush=True)
    if rank == 0:
        figures.save(folder / "figures", found)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each backend in a round")
    figures.add_json_option(parser)
    options = parser.parse_args()

    print(f"PyTorch {torch.__version__}")
    heads = f"{'fishplate us':>12}{'Gloo us':>12}{'ratio':>8}"
    print(f"ranks  {'work':<28}{heads}  target", flush=True)
    found = []
    for size in options.ranks:
        with tempfile.TemporaryDirectory() as folder:
            arguments = (size, Path(folder), options)
            torch.multiprocessing.start_processes(run_rank, arguments, size, start_method="fork")
            found += figures.load(Path(folder, "figures"))
    figures.save(options.json, found)


if __name__ == "__main__":
    main()
