"""The module `fishplate` in its process: threads, signals, failures, forks and exits."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import fishplate
import numpy as np
from fishplate import Group
from ranks import SECONDS_MAX, RankTest, joined, on_ranks


def interrupt_soon() -> None:
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()


class Waiting(RankTest):
    @on_ranks(1, joined())
    def test_other_threads_run_meanwhile(self, group: Group) -> None:
        threading.Timer(0.05, group.send, (b"x", 0)).start()
        self.assertEqual(group.recv(bytearray(1)).bytes, 1)

    @on_ranks(2, joined())
    def test_threads_may_wait_for_one_request(self, group: Group) -> None:
        with ThreadPoolExecutor(3) as pool:
            for _ in range(50):
                request = group.start.barrier()
                self.assertEqual(list(pool.map(request.wait, [None] * 3)), [None] * 3)

    @on_ranks(2, joined())
    def test_ctrl_c_ends_any_wait(self, group: Group) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        other = group.split(0)
        self.meet("split")
        if group.rank == 1:
            return self.await_signal("interrupted")
        nobody = self.folder / "nobody"
        nobody.mkdir()
        for call in (
            lambda: group.recv(bytearray(1), 1),
            group.start.recv(bytearray(1), 1).wait,
            group.barrier,
            lambda: other.split(0),
            lambda: fishplate.join(
                rank=1, size=2, root=str(nobody), rails="shm", secret="s", job="j"
            ),
        ):
            with self.assertRaises(KeyboardInterrupt):
                interrupt_soon()
                call()
        return self.signal("interrupted")

    @on_ranks(2, joined())
    def test_another_thread_can_abort_or_leave(self, group: Group) -> None:
        other = group.split(0)
        self.meet("split")
        if group.rank == 1:
            return self.await_signal("ended")
        for request, end in (
            (group.start.barrier(), group.abort),
            (other.start.barrier(), other.leave),
        ):
            threading.Timer(0.05, end).start()
            with self.assertRaises(fishplate.Cancelled):
                request.wait()
        return self.signal("ended")


class Failures(RankTest):
    @on_ranks(3, joined(), killed=1)
    def test_survivors_name_the_dead_and_shrink(self, group: Group) -> None:
        self.assertIsNone(group.failure())
        self.meet("healthy")
        if group.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        with self.assertRaisesRegex(fishplate.PeerFailed, "rank 1"):
            group.barrier()
        self.assertIsInstance(group.failure(), fishplate.PeerFailed)
        with group.shrink() as rest:
            self.assertEqual(rest.parent_ranks, [0, 2])
            rest.barrier()

    @on_ranks(2, joined())
    def test_a_mismatch_shows_both_sides(self, group: Group) -> None:
        with self.assertRaisesRegex(fishplate.Mismatch, "(?s)(?=.*1000)(?=.*998)"):
            group.allreduce(np.ones([1000, 998][group.rank]))
        self.meet("told")

    def test_bad_ways_to_join_are_refused(self) -> None:
        for cause, options in {
            "either root or id": {"rank": 0, "size": 2},
            "no rank 2": {"rank": 2, "size": 2, "root": "127.0.0.1:1"},
            "udp": {"rails": "udp"},
            "more than 0": {"timeout": 0},
        }.items():
            with self.assertRaisesRegex(ValueError, cause):
                fishplate.join(**options)


class Lifetime(RankTest):
    @on_ranks(2)
    def test_ranks_meet_by_a_unique_id(self) -> None:
        if self.rank == 0:
            (self.folder / "id").write_bytes(fishplate.unique_id(rails="shm"))
            self.signal("made")
        self.await_signal("made")
        id = (self.folder / "id").read_bytes()
        with fishplate.join(rank=self.rank, size=2, id=id, rails="shm") as group:
            self.assertEqual((group.rank, group.size), (self.rank, 2))
            group.barrier()

    @on_ranks(2, joined())
    def test_a_forked_child_leaves_the_group_alone(self, group: Group) -> None:
        if (child := os.fork()) == 0:
            try:
                group.barrier()
            except fishplate.Error:
                group.leave()
                os._exit(0)
            os._exit(1)
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        group.barrier()

    def test_the_command_starts_ranks_that_leave_as_they_exit(self) -> None:
        program = """
import array, fishplate
group, data = fishplate.join(), array.array("i", [21])
group.allreduce(data)
if group.rank == 0:
    try:
        group.recv(data, 1)
    except fishplate.Closed:
        print(data[0])
"""
        command = [sys.executable, "-m", "fishplate", "run", "-n", "2", "--", sys.executable]
        output = subprocess.check_output([*command, "-c", program], timeout=SECONDS_MAX)
        self.assertEqual(output, b"42\n")
