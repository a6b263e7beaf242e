"""Every call of torch.distributed gives the right result, whatever its tensors are like."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from ranks import on_ranks
from torch import Tensor
from torch.distributed import ReduceOp
from torch_ranks import TorchTest, initialised, needs_2_14

INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.bool]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
SUM = {ReduceOp.SUM: operator.add}
ARITHMETIC = SUM | {
    ReduceOp.PRODUCT: operator.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
}
BITWISE = {ReduceOp.BAND: operator.and_, ReduceOp.BOR: operator.or_, ReduceOp.BXOR: operator.xor}


def values(rank: int, dtype: torch.dtype = torch.float32, rows: int = 6) -> Tensor:
    real = ((torch.arange(rows * 2) * (rank + 2) + rank) % 5).view(rows, 2)
    return (real + 1j * real.flip(0) if dtype.is_complex else real).to(dtype)


def strided(tensor: Tensor) -> Tensor:
    return torch.stack([tensor, tensor], -1)[..., 0]


def transposed(tensor: Tensor) -> Tensor:
    return tensor.t().clone(memory_format=torch.contiguous_format).t()


def blocking(call: Callable[..., Any], *given: Any, **named: Any) -> None:
    call(*given, **named)


def waiting(call: Callable[..., Any], *given: Any, **named: Any) -> None:
    assert call(*given, **named, async_op=True).wait()


def by_future(call: Callable[..., Any], *given: Any, **named: Any) -> None:
    call(*given, **named, async_op=True).get_future().wait()


class Collectives(TorchTest):
    def check_every_collective(self, dtype: torch.dtype, laid_out: Any, run: Any) -> None:
        rank, note = self.rank, (dtype, laid_out.__name__, run.__name__)
        everyones = [values(rank, dtype) for rank in range(3)]
        own, whole, total = everyones[rank], torch.cat(everyones), sum(everyones[1:], everyones[0])

        def blank(rows: int) -> Tensor:
            return laid_out(torch.zeros(rows, 2, dtype=dtype))

        def each(tensors: Any) -> list[Tensor]:
            return [laid_out(tensor) for tensor in tensors]

        run(dist.all_reduce, got := laid_out(own))
        self.same(got, total, note)
        run(dist.reduce, got := laid_out(own), 1)
        self.same(got, total if rank == 1 else own, note)
        run(dist.broadcast, got := laid_out(own), 2)
        self.same(got, everyones[2], note)
        run(dist.all_gather, got := [blank(6) for _ in range(3)], laid_out(own))
        self.same(got, everyones, note)
        run(dist.all_gather_into_tensor, got := blank(18), laid_out(own))
        self.same(got, whole, note)
        got = [blank(6) for _ in range(3)] if rank == 1 else None
        run(dist.gather, laid_out(own), got, 1)
        self.same(got, everyones if rank == 1 else None, note)
        run(dist.scatter, got := blank(6), each(everyones) if rank == 2 else None, 2)
        self.same(got, own, note)
        run(dist.reduce_scatter, got := blank(2), each(own.chunk(3)))
        self.same(got, total.chunk(3)[rank], note)
        run(dist.reduce_scatter_tensor, got := blank(2), laid_out(own))
        self.same(got, total.chunk(3)[rank], note)
        run(dist.all_to_all_single, got := blank(6), laid_out(own))
        self.same(got, torch.cat([it.chunk(3)[rank] for it in everyones]), note)
        run(dist.barrier)

        uneven = [0, 2, 4]
        for_us = [it.split(uneven)[rank] for it in everyones]
        run(
            dist.all_gather,
            got := [blank(rows) for rows in uneven],
            laid_out(whole[:6].split(uneven)[rank]),
        )
        self.same(torch.cat(got), whole[:6], note)
        run(dist.reduce_scatter, got := blank(uneven[rank]), each(own.split(uneven)))
        self.same(got, total.split(uneven)[rank], note)
        run(dist.all_to_all, got := [blank(uneven[rank]) for _ in uneven], each(own.split(uneven)))
        self.same(got, for_us, note)
        run(dist.all_to_all_single, got := blank(3 * uneven[rank]), laid_out(own), None, uneven)
        self.same(got, torch.cat(for_us), note)

    def check_all_kinds(self) -> None:
        for dtype in (torch.float32, torch.bfloat16, torch.bool, torch.complex64):
            for laid_out in (torch.clone, strided, transposed):
                for run in (blocking, waiting, by_future):
                    self.check_every_collective(dtype, laid_out, run)

    @on_ranks(3, initialised())
    def test_every_collective_in_shared_memory(self) -> None:
        self.check_all_kinds()

    @on_ranks(3, initialised("tcp"))
    def test_every_collective_over_tcp(self) -> None:
        self.check_all_kinds()

    @needs_2_14
    @on_ranks(3, initialised(backend="cpu:fishplate,cuda:gloo"))
    def test_every_collective_beside_another_backend(self) -> None:
        self.assertEqual(dist.group.WORLD._get_backend(torch.device("cuda")).name(), "gloo")
        self.assertEqual(dist.group.WORLD._get_backend(torch.device("cpu")).name(), "fishplate")
        self.check_all_kinds()
        dist.monitored_barrier()
        if self.rank == 0:
            # Earlier releases do not ask a backend in Python who has sent.
            self.assertEqual(
                dist.recv(torch.empty(1), None if torch.__version__ >= "2.16" else 2), 2
            )
        if self.rank == 2:
            dist.send(torch.ones(1), 0)
        dist.barrier()

    @needs_2_14
    @on_ranks(3, initialised())
    def test_calls_of_newer_releases(self) -> None:
        dist.monitored_barrier()
        if torch.__version__ >= "2.15":
            part = dist.split_group(split_ranks=[[0, 2], [1]])
            dist.all_reduce(got := values(self.rank), group=part)
            self.same(got, values(1) if self.rank == 1 else values(0) + values(2))
        boxed = dist.group.WORLD.boxed(), ReduceOp(ReduceOp.MAX).boxed()
        torch.ops.c10d.allreduce_([got := torch.tensor(self.rank)], *boxed, None, False, -1)
        self.assertEqual(got.item(), 2)
        if hasattr(dist, "gather_single"):
            dist.gather_single(values(self.rank), got := torch.zeros(18, 2), 1)
            self.same(got, torch.cat([values(rank) for rank in range(3)]) * (self.rank == 1))

    @on_ranks(3, initialised())
    def test_every_type_and_reduction(self) -> None:
        cases = [(dtype, ARITHMETIC | BITWISE) for dtype in INTEGERS]
        cases += [(dtype, ARITHMETIC) for dtype in FLOATS]
        cases += [(torch.complex64, SUM), (torch.complex128, SUM)]
        for dtype, ops in cases:
            for op, function in ops.items():
                dist.all_reduce(got := values(self.rank, dtype), op)
                expected = functools.reduce(function, [values(rank, dtype) for rank in range(3)])
                self.same(got, expected, (dtype, op))
        for dtype in (*FLOATS, torch.complex64, torch.int32, torch.float8_e4m3fn, torch.uint32):
            dist.all_reduce(got := torch.tensor(2 * self.rank).to(dtype), ReduceOp.AVG)
            self.assertEqual(got.item(), 2, dtype)

    @on_ranks(2, initialised())
    def test_premul_sum_scales_every_input_but_changes_none(self) -> None:
        total = values(0) + values(1)
        for factor in (0.25, torch.tensor([0.25])):
            op, own = dist._make_nccl_premul_sum(factor), values(self.rank)
            dist.reduce_scatter_tensor(got := torch.empty(3, 2), own, op)
            self.same(got, total.chunk(2)[self.rank] / 4)
            dist.reduce(got := own.clone(), 1, op)
            self.same(got, total / 4 if self.rank == 1 else values(0))
            dist.all_reduce(own, op)
            self.same(own, total / 4)

    @on_ranks(3, initialised())
    def test_a_matrix_column_is_right_and_the_others_stay_untouched(self) -> None:
        columns = [values(rank)[:, 1] for rank in range(3)]
        for call, expected in (
            (lambda it: dist.broadcast(it, 1), columns[1]),
            (lambda it: dist.reduce(it, 1), sum(columns) if self.rank == 1 else columns[self.rank]),
            (
                lambda it: dist.scatter(it, None if self.rank else columns[::-1]),
                columns[2 - self.rank],
            ),
        ):
            matrix = values(self.rank)
            call(matrix[:, 1])
            self.same(matrix, torch.stack([values(self.rank)[:, 0], expected], 1))

    @on_ranks(2, initialised())
    def test_an_input_may_overlap_its_output(self) -> None:
        rank, halves = self.rank, [values(rank).chunk(2) for rank in range(2)]
        for place in (rank, 1 - rank):
            whole = values(rank)
            dist.all_gather_into_tensor(whole, whole.chunk(2)[place])
            self.same(whole.chunk(2)[1 - rank], halves[1 - rank][1 - place])
            whole = values(rank)
            dist.reduce_scatter_tensor(whole.chunk(2)[place], whole)
            self.same(whole.chunk(2)[place], halves[0][rank] + halves[1][rank])
        dist.all_to_all_single(whole := values(rank), whole)
        self.same(whole, torch.cat([halves[0][rank], halves[1][rank]]))

    @on_ranks(2, initialised())
    def test_unusual_tensors(self) -> None:
        total = values(0) + values(1)
        with torch.inference_mode():
            inferred = strided(values(self.rank))
        for tensor in (torch.nn.Parameter(transposed(values(self.rank))), inferred):
            by_future(dist.all_reduce, tensor)
            self.same(tensor.detach(), total)
        dist.all_reduce(torch.empty(0, 3))
        dist.reduce(
            conjugate := torch.tensor([1 + 1j]).conj() if self.rank else torch.tensor([3j]), 1
        )
        self.assertEqual(conjugate.item(), 1 + 2j if self.rank else 3j)
        dist.all_gather_into_tensor(got := torch.empty(4), torch.tensor(1.0 * self.rank).expand(2))
        self.assertEqual(got.tolist(), [0, 0, 1, 1])
        for dense in (values(self.rank) * self.rank, values(self.rank)):
            dist.all_reduce(sparse := dense.to_sparse(1))
            dist.all_reduce(dense)
            self.same(sparse.to_dense(), dense)
        dist.all_reduce(long := torch.full([5_000_001], self.rank + 1.0))
        self.assertTrue((long == 3).all())

    @on_ranks(2, initialised())
    def test_coalesced_calls(self) -> None:
        own = [values(self.rank, rows=rows) for rows in (2, 4)]
        totals = [values(0, rows=rows) + values(1, rows=rows) for rows in (2, 4)]
        for device in (None, torch.device("cpu")):
            summed, halves = [it.clone() for it in own], [torch.empty(1, 2), torch.empty(2, 2)]
            wholes = [torch.empty_like(it) for it in own]
            with dist._coalescing_manager(device=device, async_ops=True) as works:
                for tensor in summed:
                    dist.all_reduce(tensor)
            with dist._coalescing_manager(device=device):
                for half, tensor in zip(halves, own, strict=True):
                    dist.reduce_scatter_tensor(half, tensor)
            with dist._coalescing_manager(device=device):
                for whole, half in zip(wholes, halves, strict=True):
                    dist.all_gather_into_tensor(whole, half)
            works.wait()
            self.same(summed, totals)
            self.same(wholes, totals)

    @on_ranks(2, initialised())
    def test_the_short_forms_of_a_groups_methods(self) -> None:
        group, own = dist.group.WORLD, torch.tensor([self.rank + 1])
        self.same(group.allreduce(own.clone()).get_future().wait(), [torch.tensor([3])])
        self.same(group.allreduce([own.clone()], op=ReduceOp.MAX).result(), [torch.tensor([2])])
        self.same(group.broadcast(own.clone(), 1).result(), [torch.tensor([2])])
        group.allgather(got := [own * 0, own * 0], own).wait()
        self.assertEqual(torch.cat(got).tolist(), [1, 2])
        group.reduce(own, 0, ReduceOp.PRODUCT).wait()
        self.assertEqual(own.item(), 2)
        group.barrier().wait()

    @on_ranks(2, initialised())
    def test_bad_arguments_are_named_and_do_no_harm(self) -> None:
        one, two = torch.ones(1), torch.ones(2)
        for cause, call in {
            "bit-and is not defined for f32": lambda: dist.all_reduce(one, ReduceOp.BAND),
            "avg is not defined for bool": lambda: dist.all_reduce(one.bool(), ReduceOp.AVG),
            "not one on meta": lambda: dist.all_reduce(one.to("meta")),
            "dense tensors": lambda: dist.broadcast(one.to_sparse(), 0),
            "no rank 2": lambda: dist.broadcast(one, 2),
            "no rank 5": lambda: dist.send(one, 5),
            "3 entries for 2 ranks": lambda: dist.all_gather([one, one, one], one),
            "has 2 elements.* needs 4": lambda: dist.all_gather_into_tensor(two * 0, two),
            "another torch.int32": lambda: dist.all_gather_into_tensor(two.int(), one),
            "for rank 1 has 2": lambda: dist.gather(one, [one, two], self.rank),
            "do not split": lambda: dist.all_to_all_single(two * 0, two, [1, 2], [1, 1]),
        }.items():
            with self.assertRaisesRegex(RuntimeError, cause):
                call()
        dist.all_reduce(one)
        self.assertEqual(one.item(), 2)


class Messages(TorchTest):
    @on_ranks(3, initialised())
    def test_a_batch_goes_round_a_ring(self) -> None:
        after, before = (self.rank + 1) % 3, (self.rank - 1) % 3
        for rows, laid_out in ((1, torch.clone), (200_000, strided)):
            got = laid_out(torch.empty(rows, 2))
            sent = dist.P2POp(dist.isend, laid_out(values(self.rank, rows=rows)), after, tag=-1)
            for work in dist.batch_isend_irecv([sent, dist.P2POp(dist.irecv, got, before, tag=-1)]):
                work.wait()
            self.same(got, values(before, rows=rows))

    @on_ranks(3, initialised())
    def test_objects_travel_in_a_subgroup(self) -> None:
        group = dist.new_group([1, 2])
        if self.rank == 0:
            return
        dist.all_gather_object(got := [None, None], "x" * self.rank, group)
        self.assertEqual(got, ["x", "xx"])
        dist.gather_object({self.rank}, got if self.rank == 2 else None, 2, group)
        dist.broadcast_object_list(got, 2, group)
        dist.scatter_object_list(own := [None], got, 1, group)
        self.assertEqual(own, [{self.rank}])
        if self.rank == 2:
            dist.send_object_list(["hello"], 1, group)
            dist.send(torch.ones(1), 1, group)
        else:
            dist.recv_object_list(own, 2, group)
            self.assertEqual(own, ["hello"])
            self.assertEqual(dist.recv(torch.empty(1), group=group), 2)
