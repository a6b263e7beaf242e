"""The module `fishplate`: calls on arrays and other buffers."""

import array
import ctypes
import mmap
import weakref

import fishplate
import numpy as np
from fishplate import Group, InvalidArgument
from numpy.testing import assert_array_equal
from ranks import RankTest, joined, on_ranks

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
ARITHMETIC = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"bit-and": np.bitwise_and, "bit-or": np.bitwise_or, "bit-xor": np.bitwise_xor}


def values(rank: int, dtype: object = "f4", count: int = 6) -> np.ndarray:
    return ((np.arange(count) * (rank + 2) + rank) % 5).astype(dtype)


class Collectives(RankTest):
    @on_ranks(3, joined())
    def test_every_type_and_reduction_matches_numpy(self, group: Group) -> None:
        cases = [(dtype, ARITHMETIC | BITWISE) for dtype in [*INTEGERS, "?"]]
        cases += [(dtype, ARITHMETIC) for dtype in ("f2", "f4", "f8")]
        for dtype, ops in cases:
            for op, function in ops.items():
                data = values(group.rank, dtype)
                group.allreduce(data, op)
                everyones = [values(rank, dtype) for rank in range(3)]
                assert_array_equal(data, function.reduce(everyones, dtype=dtype), f"{dtype} {op}")
        for dtype in ("c8", "c16"):
            data = np.full(3, 3 * group.rank + 6j, dtype)
            group.allreduce(data, "avg")
            assert_array_equal(data, [3 + 6j] * 3)

    def check_every_collective(self, group: Group) -> None:
        rank, everyones = group.rank, np.stack([values(rank) for rank in range(3)])
        own, total = everyones[rank], everyones.sum(0)
        own.flags.writeable = False
        for calls in (group, group.start):

            def result(name: str, data: object, count: int, *more: object, **named: object):
                out = np.full(count, -1, "f4")
                request = getattr(calls, name)(data, *more, out=out, **named)  # noqa: B023
                request is None or request.wait()
                return out

            assert_array_equal(result("allreduce", own, 6), total)
            assert_array_equal(result("reduce", own, 6, root=1), total if rank == 1 else -1)
            assert_array_equal(result("allgather", own, 18), everyones.flat)
            assert_array_equal(result("reduce_scatter", own, 2), total.reshape(3, 2)[rank])
            assert_array_equal(result("alltoall", own, 6), everyones.reshape(3, 3, 2)[:, rank].flat)
            assert_array_equal(result("gather", own, 18, 2), everyones.flat if rank == 2 else -1)
            assert_array_equal(result("scatter", None if rank else everyones, 6, 0), own)
            moved = result("permute", own, 6, [1, 2, None])
            assert_array_equal(moved, everyones[rank - 1] if rank else 0)

            counts, part = [1, 2, 3], [slice(0, 1), slice(1, 3), slice(3, 6)][rank]
            assert_array_equal(result("allgather", total[part], 6, counts=counts), total)
            assert_array_equal(result("reduce_scatter", own, rank + 1, counts=counts), total[part])
            assert_array_equal(result("scatter", total, rank + 1, 1, counts=counts), total[part])
            swapped = result("alltoall", own, 3 * (rank + 1), counts=(counts, [rank + 1] * 3))
            assert_array_equal(swapped, everyones[:, part].flat)

        data = everyones * (np.arange(3) == rank)[:, None].astype("f4")
        group.allgather(data)
        assert_array_equal(data, everyones)
        data = own if rank == 1 else np.zeros_like(own)
        group.broadcast(data, 1)
        assert_array_equal(data, everyones[1])
        group.start.barrier().wait()

        for count in (3, 3 << 18):
            # Writing these pages would end the process.
            sealed = np.frombuffer(mmap.mmap(-1, 4 * count, prot=mmap.PROT_READ), "f4")
            group.broadcast(sealed if rank == 1 else np.ones(count, "f4"), 1)
            group.scatter(sealed if rank == 1 else np.ones(count // 3, "f4"), 1)
            group.reduce(np.ones(count, "f4") if rank == 1 else sealed, root=1)
            group.gather(np.ones(3 * count, "f4") if rank == 1 else sealed, 1)

    @on_ranks(3, joined())
    def test_every_collective_in_shared_memory(self, group: Group) -> None:
        self.check_every_collective(group)

    @on_ranks(3, joined("tcp:lo"))
    def test_every_collective_over_tcp(self, group: Group) -> None:
        self.check_every_collective(group)
        self.assertIn("tcp", group.rail_to((group.rank + 1) % 3))
        self.meet("asked")

    @on_ranks(2, joined())
    def test_any_buffer_will_do(self, group: Group) -> None:
        shared = np.frombuffer(group.alloc(1 << 20), "f4")
        shared[:] = 2
        for data in (array.array("d", [2]), (ctypes.c_int32 * 1)(2), bytearray([2]), shared):
            group.allreduce(data)
            self.assertEqual(data[-1], 4)
        scalar = np.array(2.5)
        group.allreduce(scalar)
        self.assertEqual(scalar, 5)
        group.allreduce(np.empty(0))

        record = np.dtype([("Odd", "i1"), ("name", "S4")])
        own, everyones = (
            np.array([(group.rank, b"rank")] * (group.rank + 1), record),
            np.zeros(3, record),
        )
        group.allgather(own, out=everyones, counts=[1, 2])
        self.assertEqual(everyones.tolist(), [(0, b"rank"), (1, b"rank"), (1, b"rank")])
        group.leave()
        self.assertEqual(shared[0], 4, "`alloc` memory outlives its group")

    @on_ranks(2, joined())
    def test_bad_arguments_are_named_and_do_no_harm(self, group: Group) -> None:
        data = np.ones(4, "f4")
        for cause, call in {
            "not C-contiguous": lambda: group.allreduce(data[::2]),
            "read-only": lambda: group.allreduce(b"1234"),
            "read-only, and": lambda: group.recv(b"1234", 0),
            "'mean' is no reduction": lambda: group.allreduce(data, "mean"),
            "bit-or is not defined for f32": lambda: group.allreduce(data, "bit-or"),
            "max is not defined for complex": lambda: group.allreduce(np.ones(1, "c8"), "max"),
            "no numbers of this machine": lambda: group.allreduce(np.ones(1, ">f4")),
            "Python objects": lambda: group.broadcast(np.array([None]), 0),
            "holds f32, and the output i32": lambda: group.allreduce(data, out=np.ones(4, "i4")),
            "has 7 elements.* needs 8": lambda: group.allgather(data, out=np.ones(7, "f4")),
            "has 4 elements.* needs 9": lambda: group.reduce_scatter(data, counts=[4, 5]),
            "overlap": lambda: group.allreduce(data[:3], out=data[1:]),
            "no rank 2": lambda: group.broadcast(data, 2),
            "no rank -1": lambda: group.send(data, -1),
            "0 or more seconds": lambda: group.start.barrier().wait(-1),
        }.items():
            with self.assertRaisesRegex(InvalidArgument, cause):
                call()
        with self.assertRaisesRegex(TypeError, "not 'list'"):
            group.allreduce([1.0])
        group.allreduce(data)
        assert_array_equal(data, 2)
        group.leave()
        with self.assertRaisesRegex(InvalidArgument, "has left"):
            group.barrier()

    @on_ranks(4, joined())
    def test_groups_split(self, group: Group) -> None:
        half = group.split(group.rank % 2, key=-group.rank)
        self.assertEqual(half.parent_ranks, [[2, 0], [3, 1]][group.rank % 2])
        data = np.array([group.rank])
        half.allreduce(data)
        self.assertEqual(data[0], [2, 4][group.rank % 2])
        self.assertEqual(group.subgroup([3, 0]) is None, group.rank in (1, 2))
        self.assertEqual(group.hosts, [0] * 4)


class Messages(RankTest):
    @on_ranks(2, joined())
    def test_a_receive_tells_its_length_and_sender(self, group: Group) -> None:
        if group.rank == 1:
            for tag in (7, 2**64 - 1, 7):
                group.send(b"hello", 0, tag)
            return
        buffer = bytearray(8)
        self.assertEqual(group.recv(buffer, tag=2**64 - 1), (5, 1))
        self.assertEqual(group.start.recv(buffer, 1, 7).wait(), fishplate.Received(5, 1))
        self.assertEqual(buffer, b"hello\0\0\0")
        with self.assertRaisesRegex(fishplate.Truncated, "5 bytes"):
            group.recv(bytearray(2), 1, 7)

    @on_ranks(2, joined())
    def test_a_dropped_request_goes_on_and_keeps_its_buffer_until_then(self, group: Group) -> None:
        data = np.arange(1 << 20)
        if group.rank == 0:
            group.start.send(data, 1)
            sent = weakref.ref(data)
            del data
            self.assertIsNotNone(sent())
            group.barrier()
            while sent() is not None:
                group.failure()
        else:
            group.barrier()
            got = np.empty_like(data)
            group.recv(got, 0)
            assert_array_equal(got, data)
        group.barrier()

    @on_ranks(1, joined())
    def test_a_request_outlasts_a_wait_and_can_be_cancelled(self, group: Group) -> None:
        buffer = bytearray(1)
        request = group.start.recv(buffer)
        with self.assertRaisesRegex(fishplate.TimedOut, "goes on"):
            request.wait(0.01)
        self.assertFalse(request.test())
        with self.assertRaises(BufferError):
            buffer.append(0)
        request.cancel()
        with self.assertRaises(fishplate.Cancelled):
            request.wait()
        buffer.append(0)
