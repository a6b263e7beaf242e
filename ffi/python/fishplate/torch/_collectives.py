"""The collectives and messages of a process group, as the library's."""

import itertools
import math
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .._errors import Error, InvalidArgument
from .._numbers import (
    ALLGATHER,
    ALLREDUCE,
    ALLTOALL,
    BARRIER,
    BROADCAST,
    GATHER,
    REDUCE,
    REDUCE_SCATTER,
    SCATTER,
)
from ._options import OPS, reduction_of, takes, the_list, the_tensor
from ._session import Counts, Session
from ._tensors import is_flat, memory_of
from ._work import Finished, Step, Work

Tensors = Sequence[Tensor]

_FINISHED = Finished()
_NO_TIME = timedelta()


class Collectives:
    """The methods that a process group and a backend have alike.

    A call that is told to block runs on its caller's thread. Any other only starts.
    """

    def __init__(self, session: Session) -> None:
        self._rank, self._size = session.group.rank, session.group.size
        self._session = session
        # What has started since `_start_coalescing`.
        self._batch: list[Step] | None = None

    def _run(
        self,
        operation: int,
        calls: Sequence[tuple[Tensors, Tensors]],
        opts: Any,
        result: list[Any],
        counts: Counts | None = None,
    ) -> dist.Work:
        """Each of the `calls` has its inputs and its outputs. `result` is for the future."""
        session, blocks = self._session, not opts.asyncOp
        reduces = operation in (ALLREDUCE, REDUCE, REDUCE_SCATTER)
        reduction = reduction_of(opts) if reduces else (None, None)
        root = opts.rootRank if operation in (BROADCAST, REDUCE, GATHER, SCATTER) else 0
        limit = self._limit(opts)
        steps = [
            session.collective(operation, inputs, outputs, blocks, limit, reduction, root, counts)
            for inputs, outputs in calls
        ]
        if blocks:
            return _FINISHED
        tensors = [*calls[0][0], *calls[0][1]] if calls else []
        return self._work([step for step in steps if step], result, tensors)

    def _limit(self, opts: Any) -> float:
        timeout: timedelta = opts.timeout
        return timeout.total_seconds() if timeout > _NO_TIME else self._session.timeout

    def _work(self, steps: list[Step], result: list[Any], tensors: Tensors) -> Work:
        if self._batch is not None:
            self._batch += steps
        device = tensors[0].device if tensors and tensors[0].is_cuda else None
        return Work(self._session, steps, result, device)

    @takes(c10d.AllreduceOptions, "op", "timeout")
    def allreduce(self, tensors: Any, opts: Any) -> dist.Work:
        tensor = the_tensor(tensors)
        op = OPS.get(opts.reduceOp.op.value)
        # The commonest call has nothing to pack, which saves it half of its time in Python.
        if op is not None and tensor.is_cpu and is_flat(tensor) and tensor.itemsize > 1:
            session, blocks = self._session, not opts.asyncOp
            try:
                started = session.group.collective(
                    ALLREDUCE, memory_of(tensor), None, op, 0, blocks, self._limit(opts)
                )
            except Error as error:
                session.fail(error)
            if blocks:
                return _FINISHED
            return self._work([session.track(Step(started, "collective", None))], [tensor], ())
        if tensor.is_sparse:
            return self._allreduce_sparse(tensor, opts)
        both = [tensor]
        return self._run(ALLREDUCE, [(both, both)], opts, both)

    def _allreduce_sparse(self, tensor: Tensor, opts: Any) -> dist.Work:
        """Every rank's entries, summed as they are coalesced. It always blocks."""
        if opts.reduceOp != dist.ReduceOp.SUM:
            raise InvalidArgument(f"sparse tensors take only SUM, not {opts.reduceOp.op.name}")

        def gathered(own: Tensor, lengths: list[int]) -> Tensor:
            whole = own.new_empty(sum(lengths), *own.shape[1:])
            counts = [length * math.prod(own.shape[1:]) for length in lengths]
            self._session.collective(
                ALLGATHER, [own], [whole], True, self._limit(opts), counts=(counts, counts)
            )
            return whole

        with torch.no_grad():
            own = tensor.coalesce()
            lengths = gathered(torch.tensor([own._nnz()], device="cpu"), [1] * self._size).tolist()
            indices = gathered(own._indices().t(), lengths).t()
            values = gathered(own._values(), lengths)
            whole = torch.sparse_coo_tensor(indices, values, tensor.shape, check_invariants=True)
            tensor.copy_(whole.coalesce())
        return self._work([], [tensor], [tensor])

    @takes(c10d.AllreduceCoalescedOptions)
    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> dist.Work:
        runs = itertools.groupby(tensors, lambda tensor: (tensor.dtype, tensor.device))
        lists = [list(run) for _, run in runs]
        return self._run(ALLREDUCE, [(both, both) for both in lists], opts, list(tensors))

    @takes(c10d.ReduceOptions, "root", "op", "timeout")
    def reduce(self, tensors: Any, opts: Any) -> dist.Work:
        own = [the_tensor(tensors)]
        return self._run(REDUCE, [(own, own if opts.rootRank == self._rank else ())], opts, own)

    @takes(c10d.BroadcastOptions, "root", "timeout")
    def broadcast(self, tensors: Any, opts: Any) -> dist.Work:
        own = [the_tensor(tensors)]
        call: tuple[Tensors, Tensors] = (own, ()) if opts.rootRank == self._rank else ((), own)
        return self._run(BROADCAST, [call], opts, own)

    @takes(c10d.AllgatherOptions, "timeout")
    def allgather(self, output_tensors: Any, input_tensors: Any, opts: Any) -> dist.Work:
        shares = the_list(output_tensors, self._size)
        call = [the_tensor(input_tensors)], shares
        return self._run(ALLGATHER, [call], opts, shares, _counts_if_uneven(shares))

    @takes(c10d.AllgatherOptions)
    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> dist.Work:
        return self._run(ALLGATHER, [([input], [output])], opts, [output])

    @takes(c10d.AllgatherOptions)
    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> dist.Work:
        return self._run(ALLGATHER, _one_each(inputs, outputs), opts, list(outputs))

    @takes(c10d.AllgatherOptions)
    def allgather_coalesced(
        self, output_lists: Sequence[Tensors], input_list: Tensors, opts: Any
    ) -> dist.Work:
        counts = [tensor.numel() for tensor in input_list]
        if [[it.numel() for it in outputs] for outputs in output_lists] != [counts] * self._size:
            raise InvalidArgument(
                f"each of the {self._size} ranks needs a list of outputs of {counts} elements"
            )
        call = input_list, list(itertools.chain(*output_lists))
        return self._run(ALLGATHER, [call], opts, list(output_lists))

    @takes(c10d.GatherOptions, "root", "timeout")
    def gather(self, output_tensors: Any, input_tensors: Any, opts: Any) -> dist.Work:
        own = the_tensor(input_tensors)
        shares = self._shares_of_root(output_tensors, own, opts)
        return self._run(GATHER, [([own], shares)], opts, shares)

    @takes(c10d.GatherOptions)
    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> dist.Work:
        outputs = [output] if opts.rootRank == self._rank else []
        return self._run(GATHER, [([input], outputs)], opts, [output])

    @takes(c10d.ScatterOptions, "root", "timeout")
    def scatter(self, output_tensors: Any, input_tensors: Any, opts: Any) -> dist.Work:
        own = the_tensor(output_tensors)
        shares = self._shares_of_root(input_tensors, own, opts)
        return self._run(SCATTER, [(shares, [own])], opts, [own])

    def _shares_of_root(self, lists: Any, own: Tensor, opts: Any) -> list[Tensor]:
        shares = the_list(lists, self._size) if opts.rootRank == self._rank else []
        for rank, share in enumerate(shares):
            if share.numel() != own.numel():
                raise InvalidArgument(
                    f"the list's tensor for rank {rank} has {share.numel()} elements, "
                    f"and the call needs {own.numel()}"
                )
        return shares

    @takes(c10d.ReduceScatterOptions, "op", "timeout")
    def reduce_scatter(self, output_tensors: Any, input_tensors: Any, opts: Any) -> dist.Work:
        shares, own = the_list(input_tensors, self._size), [the_tensor(output_tensors)]
        return self._run(REDUCE_SCATTER, [(shares, own)], opts, own, _counts_if_uneven(shares))

    @takes(c10d.ReduceScatterOptions)
    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> dist.Work:
        return self._run(REDUCE_SCATTER, [([input], [output])], opts, [output])

    @takes(c10d.ReduceScatterOptions)
    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> dist.Work:
        return self._run(REDUCE_SCATTER, _one_each(inputs, outputs), opts, list(outputs))

    @takes(c10d.AllToAllOptions, "timeout")
    def alltoall(self, output_tensors: Any, input_tensors: Any, opts: Any) -> dist.Work:
        inputs, outputs = the_list(input_tensors, self._size), the_list(output_tensors, self._size)
        counts = [it.numel() for it in inputs], [it.numel() for it in outputs]
        return self._run(ALLTOALL, [(inputs, outputs)], opts, outputs, counts)

    @takes(c10d.AllToAllOptions, "timeout")
    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any,
    ) -> dist.Work:
        # Always with counts, since one rank may give sizes where another leaves them out.
        counts = self._split(input, input_split_sizes), self._split(output, output_split_sizes)
        return self._run(ALLTOALL, [([input], [output])], opts, [output], counts)

    def _split(self, tensor: Tensor, sizes: Sequence[int]) -> list[int]:
        rows = len(tensor) if tensor.dim() else 1
        sizes = [int(size) for size in sizes] or [rows // self._size] * self._size
        if sum(sizes) != rows or min(sizes) < 0:
            raise InvalidArgument(f"{rows} rows do not split into {sizes}")
        row = math.prod(tensor.shape[1:])
        return [size * row for size in sizes]

    @takes(c10d.BarrierOptions, "timeout")
    def barrier(self, opts: Any) -> dist.Work:
        work = self._run(BARRIER, [((), ())], opts, [])
        if work is _FINISHED:
            # As in Gloo, the results of earlier calls are now in their tensors.
            self._session.sweep()
        return work

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        """Any collective that times out names the absent ranks. A backend is given options."""
        self.barrier(timeout).wait()

    def send(self, tensors: Any, dstRank: int, tag: int = 0) -> dist.Work:
        own = [the_tensor(tensors)]
        return self._work([self._session.send(own[0], dstRank, tag)], own, own)

    def recv(self, tensors: Any, srcRank: int | None, tag: int = 0) -> dist.Work:
        own = [the_tensor(tensors)]
        return self._work([self._session.recv(own[0], srcRank, tag)], own, own)

    def recv_anysource(self, tensors: Any, tag: int = 0) -> dist.Work:
        return self.recv(tensors, None, tag)

    def start_coalescing(self, device: object = None) -> None:
        self._batch = []

    def end_coalescing(self, device: object = None) -> dist.Work:
        steps, self._batch = self._batch or [], None
        return self._work(steps, [], ())

    def set_timeout(self, timeout: timedelta) -> None:
        if timeout <= _NO_TIME:
            raise InvalidArgument(f"the timeout must be more than 0, not {timeout}")
        self._session.timeout = timeout.total_seconds()

    def abort(self) -> None:
        """Ends all calls, from any thread. Ranks that wait for this one get an error."""
        self._session.group.abort()
        self._session.close()

    def shutdown(self) -> None:
        """Leaves, without waiting for the other ranks to."""
        self._session.close()

    # What other releases, and callers in Python or C++, know these as.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    gather_into_tensor = gather_single
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single
    recvAnysource = recv_anysource
    _start_coalescing = start_coalescing
    _end_coalescing = end_coalescing


def _counts_if_uneven(shares: Tensors) -> Counts | None:
    counts = [share.numel() for share in shares]
    return None if len(set(counts)) == 1 else (counts, counts)


def _one_each(inputs: Tensors, outputs: Tensors) -> list[tuple[Tensors, Tensors]]:
    if len(inputs) != len(outputs):
        raise InvalidArgument(f"there are {len(inputs)} inputs for {len(outputs)} outputs")
    return [([input], [output]) for input, output in zip(inputs, outputs, strict=True)]
