"""The numbers by which the extension knows operations and reductions."""

from ._native import OPERATIONS, OPS

BARRIER = OPERATIONS.index("barrier")
ALLREDUCE = OPERATIONS.index("allreduce")
REDUCE = OPERATIONS.index("reduce")
BROADCAST = OPERATIONS.index("broadcast")
ALLGATHER = OPERATIONS.index("allgather")
REDUCE_SCATTER = OPERATIONS.index("reduce-scatter")
ALLTOALL = OPERATIONS.index("alltoall")
GATHER = OPERATIONS.index("gather")
SCATTER = OPERATIONS.index("scatter")
PERMUTE = OPERATIONS.index("permute")

REDUCTIONS = {name: number for number, name in enumerate(OPS)}
