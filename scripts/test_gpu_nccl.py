#!/usr/bin/env python3
"""Real NCCL under PyTorch, through the plugin: two ranks on one GPU, joined by loopback TCP.

    test_gpu_nccl.py check|time PLUGIN

Each rank claims a host of its own, so NCCL accepts the shared GPU and uses the network.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist

RANKS = 2
JOB_SECONDS = 150
CHECKED_COUNTS = [1, 7, 1025, 100_003, 5_000_001]
TIMED_BYTES = [8, 1 << 10, 64 << 10, 1 << 20, 16 << 20, 128 << 20]
ROUNDS = 2


def values(rank: int, count: int) -> torch.Tensor:
    """Small whole numbers, whose sums are exact in any order."""
    return ((torch.arange(count) * 7 + rank * 13 + count) % 251).float()


def expect(what: str, got: torch.Tensor, wanted: torch.Tensor) -> None:
    if not torch.equal(got.cpu(), wanted):
        sys.exit(f"{what} of {wanted.numel()} elements is wrong")


def check_collectives(rank: int, count: int) -> None:
    other = 1 - rank
    data = values(rank, count).cuda()
    dist.all_reduce(data)
    expect("allreduce", data, values(0, count) + values(1, count))

    data = values(rank, count).cuda()
    both = data.new_zeros(RANKS * count)
    dist.all_gather_into_tensor(both, data)
    expect("allgather", both, torch.cat([values(0, count), values(1, count)]))

    dist.broadcast(data, src=1)
    expect("broadcast", data, values(1, count))

    shares = [values(each, RANKS * count).chunk(RANKS)[rank] for each in range(RANKS)]
    dist.reduce_scatter_tensor(data, values(rank, RANKS * count).cuda())
    expect("reduce-scatter", data, shares[0] + shares[1])

    dist.all_to_all_single(both, values(rank, RANKS * count).cuda())
    expect("all-to-all", both, torch.cat(shares))

    sent = values(rank, count).cuda()
    pair = [dist.P2POp(dist.isend, sent, other), dist.P2POp(dist.irecv, data, other)]
    for request in dist.batch_isend_irecv(pair):
        request.wait()
    expect("a send", data, values(other, count))


def allreduce_seconds(rank: int, size: int) -> float:
    calls = 20 if size <= 1 << 20 else 3
    source = values(rank, size // 4).cuda()
    times = []
    for _ in range(4):
        batch = [source.clone() for _ in range(calls)]
        dist.barrier()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for data in batch:
            dist.all_reduce(data)
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls)
    expect("allreduce", batch[-1], values(0, size // 4) + values(1, size // 4))
    # The first batch may have made connections.
    return statistics.median(times[1:])


def be_rank(task: str, rank: int, folder: Path) -> None:
    torch.cuda.set_device(0)
    # NCCL unloads the plugin with its last communicator, and must find it again for the next.
    for turn in range(2 if task == "check" else 1):
        store = f"file://{folder}/store{turn}"
        dist.init_process_group("nccl", init_method=store, rank=rank, world_size=RANKS)
        if task == "check":
            for count in CHECKED_COUNTS:
                check_collectives(rank, count)
        else:
            times = [allreduce_seconds(rank, size) for size in TIMED_BYTES]
            (folder / f"times{rank}").write_text(json.dumps(times))
        dist.destroy_process_group()


def run_job(task: str, variables: dict[str, str]) -> list[float]:
    """Returns rank 0's times, if it took any."""
    common = {"NCCL_DEBUG": "WARN", **os.environ, **variables}
    common |= {"NCCL_SOCKET_IFNAME": "lo", "FISHPLATE_RAILS": "tcp:lo"}
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            subprocess.Popen(
                [sys.executable, __file__, "rank", task, str(rank), folder],
                env=common | {"NCCL_HOSTID": f"host{rank}"},
            )
            for rank in range(RANKS)
        ]
        deadline = time.monotonic() + JOB_SECONDS
        try:
            while (codes := [rank.poll() for rank in ranks]) != [0] * RANKS:
                if any(codes) or time.monotonic() > deadline:
                    sys.exit(f"with {variables}, the ranks failed or hung: statuses {codes}")
                time.sleep(0.1)
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()
        times = Path(folder) / "times0"
        return list(json.loads(times.read_text())) if times.exists() else []


def compare(ours: dict[str, str]) -> None:
    sockets = {"NCCL_NET": "Socket", "NCCL_NET_PLUGIN": "none"}
    rounds = [(run_job("time", sockets), run_job("time", ours)) for _ in range(ROUNDS)]
    print(f"{'allreduce bytes':>16} {'sockets, us':>14} {'fishplate, us':>14} {'ratio':>7}")
    ratios = []
    for index, size in enumerate(TIMED_BYTES):
        theirs, own = (min(times[side][index] for times in rounds) for side in range(2))
        ratios.append(theirs / own)
        print(f"{size:>16} {theirs * 1e6:>14.1f} {own * 1e6:>14.1f} {theirs / own:>7.2f}")
    print(f"geometric mean {math.prod(ratios) ** (1 / len(ratios)):.2f}")
    print("The ranks take turns on one GPU, which may hide the network's share of the time.")


def through(plugin: str) -> dict[str, str]:
    """With NCCL_NET set, NCCL fails and does not fall back to a transport of its own."""
    return {"NCCL_NET": "fishplate", "NCCL_NET_PLUGIN": str(Path(plugin).absolute())}


def main() -> None:
    match sys.argv[1:]:
        case ["rank", task, rank, folder]:
            be_rank(task, int(rank), Path(folder))
        case ["check", plugin]:
            for protocol in ["", "Simple", "LL", "LL128"]:
                run_job("check", through(plugin) | ({"NCCL_PROTO": protocol} if protocol else {}))
                print(f"right with the protocol {protocol or 'that NCCL chooses'}", flush=True)
        case ["time", plugin]:
            compare(through(plugin))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
