"""Work that is under way, groups that come and go, and what happens when a rank fails."""

import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from ranks import FORKING, SECONDS_MAX, on_ranks
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import TorchTest, initialised

SOON = timedelta(seconds=0.3)


class Asynchronous(TorchTest):
    @on_ranks(2, initialised())
    def test_work_advances_while_python_computes(self) -> None:
        tensor = torch.ones(4 << 20)
        work = dist.all_reduce(tensor, async_op=True)
        if self.rank == 0:
            # No call of the library, and the interpreter's lock is always wanted.
            while not (self.folder / "reduced").exists():
                sum(range(10_000))
        work.wait()
        self.signal("reduced")
        self.assertTrue(work.is_completed() and (tensor == 2).all())

    @on_ranks(2, initialised())
    def test_a_future_completes_by_itself_and_its_callback_may_wait(self) -> None:
        def again(future: torch.Future) -> torch.Tensor:
            return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

        if self.rank == 1:
            self.await_signal("chained")
        future = dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again)
        self.signal("chained")
        while not future.done():
            time.sleep(0.001)
        self.assertEqual(future.value().item(), 4)

    @on_ranks(2, initialised())
    def test_dropped_work_ends_and_frees_its_tensors(self) -> None:
        columns = torch.ones(4, 50)
        for column in columns.t():
            dist.all_reduce(column, async_op=True)
        dist.all_reduce(tensor := torch.ones(3), async_op=True)
        tensor = weakref.ref(tensor)
        dist.barrier()
        self.assertTrue((columns == 2).all())
        self.assertIsNone(tensor())

    @on_ranks(2, initialised())
    def test_threads_use_groups_of_their_own(self) -> None:
        def count(group: dist.ProcessGroup, tensor: torch.Tensor) -> None:
            for _ in range(20):
                dist.all_reduce(tensor, group=group)

        tensors = torch.ones(3, 1)
        threads = [threading.Thread(target=count, args=(dist.new_group(), it)) for it in tensors]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        self.assertTrue((tensors == 2**20).all())


class Failures(TorchTest):
    @on_ranks(2, initialised())
    def test_timeouts_name_the_absent_rank(self) -> None:
        groups, tensor = [dist.new_group() for _ in range(3)], torch.ones(1)
        for group in groups[:2]:
            group.set_timeout(SOON)
        calls = [
            lambda: dist.recv(tensor, 1, groups[0]),
            lambda: dist.all_reduce(tensor, group=groups[0]),
            lambda: dist.all_reduce(tensor, group=groups[1], async_op=True).get_future().wait(),
            lambda: groups[2].monitored_barrier(SOON),
        ]
        self.meet("grouped")
        for call in calls if self.rank == 0 else []:
            with self.assertRaisesRegex(RuntimeError, "rank 1"):
                call()
        self.meet("timed out")

    @on_ranks(2, initialised())
    def test_a_wait_that_times_out_leaves_the_work_running(self) -> None:
        if self.rank == 1:
            self.await_signal("waited")
        work = dist.all_reduce(tensor := torch.ones(1), async_op=True)
        if self.rank == 0:
            with self.assertRaisesRegex(dist.DistBackendError, "timed out.*rank 1"):
                work.wait(timedelta(seconds=0.01))
            self.signal("waited")
        work.wait()
        self.assertEqual(tensor.item(), 2)

    @on_ranks(2, initialised(), killed=1)
    def test_ddp_names_a_rank_that_has_died(self) -> None:
        model = DistributedDataParallel(torch.nn.Linear(2, 2))
        loss = model(torch.ones(2)).sum()
        self.meet("forward")
        if self.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        with self.assertRaisesRegex(RuntimeError, "rank 1"):
            loss.backward()

    @on_ranks(3, initialised())
    def test_a_subgroups_error_gives_its_global_ranks(self) -> None:
        group = dist.new_group([1, 2])
        self.meet("grouped")
        if self.rank > 0:
            with self.assertRaisesRegex(dist.DistBackendError, r"global ranks \[1, 2\]"):
                dist.all_reduce(torch.ones(self.rank), group=group)
        self.meet("told")

    @on_ranks(2, initialised())
    def test_abort_ends_a_wait(self) -> None:
        if self.rank == 0:
            work = dist.barrier(async_op=True)
            threading.Timer(0.05, dist.group.WORLD.abort).start()
            with self.assertRaisesRegex(dist.DistBackendError, "aborted"):
                work.wait()
        self.meet("aborted")

    @on_ranks(2)
    def test_a_rank_that_never_joins_is_named(self) -> None:
        if self.rank == 0:
            with self.assertRaisesRegex(dist.DistStoreError, "rank 1 did not join"):
                self.init(seconds=1)


class Groups(TorchTest):
    @on_ranks(2)
    def test_rank_0_alone_destroys_its_group_and_exits(self) -> None:
        if self.rank > 0:
            self.init()
            self.await_signal("exited")
            with self.assertRaisesRegex(dist.DistBackendError, "rank 0"):
                dist.barrier()
            return
        program = f"""
import fishplate.torch, torch, torch.distributed as dist
dist.init_process_group("fishplate", "file://{self.folder}/store-fishplate", rank=0, world_size=2)
dist.irecv(torch.empty(1), 1).get_future()
dist.destroy_process_group()
"""
        subprocess.run([sys.executable, "-c", program], check=True, timeout=SECONDS_MAX)
        self.signal("exited")

    @on_ranks(2)
    def test_a_store_serves_one_group_after_another_and_nothing_is_left(self) -> None:
        store = dist.FileStore(f"{self.folder}/store", 2)
        for _ in range(10):
            dist.init_process_group("fishplate", store=store, rank=self.rank, world_size=2)
            work = dist.all_reduce(torch.ones(1), group=dist.new_group(), async_op=True)
            self.same(work.get_future().wait(), [torch.tensor([2.0])])
            del work
            dist.destroy_process_group()
        while len(list(Path("/proc/self/task").iterdir())) > 1:
            time.sleep(0.01)

    @on_ranks(2, initialised("tcp"))
    def test_a_job_on_one_host_listens_only_on_loopback(self) -> None:
        links = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
        rows = [
            line.split()
            for table in Path("/proc/self/net").glob("tcp*")
            for line in table.read_text().splitlines()[1:]
        ]
        ours = [row for row in rows if any(link.endswith(f":[{row[9]}]") for link in links)]
        self.assertEqual({row[1].split(":")[0] for row in ours if row[3] == "0A"}, {"0100007F"})
        dist.barrier()

    @on_ranks(3, initialised())
    def test_groups_split_and_mix_with_gloo(self) -> None:
        self.assertEqual((dist.get_backend(), dist.group.WORLD.name()), ("fishplate",) * 2)
        parts = [dist.group.WORLD.split_group([2, 0]), dist.new_group([0, 2], backend="gloo")]
        alone, _ = dist.new_subgroups(1)
        self.assertEqual(parts[0] is None, self.rank == 1)
        for part in [] if self.rank == 1 else parts:
            dist.all_reduce(tensor := torch.tensor(self.rank + 1), group=part)
            self.assertEqual(tensor.item(), 4)
        dist.all_reduce(tensor := torch.tensor(7), group=alone)
        self.assertEqual(tensor.item(), 7)
        dist.barrier()

    @on_ranks(2, initialised())
    def test_a_forked_worker_does_no_harm(self) -> None:
        dist.all_reduce(tensor := torch.ones(1), async_op=True).get_future().wait()
        worker = FORKING.Process(target=dist.destroy_process_group)
        worker.start()
        worker.join()
        dist.all_reduce(tensor)
        self.assertEqual((worker.exitcode, tensor.item()), (0, 4))
