"""Messages and collectives between processes, over shared memory, TCP and RDMA.

Start this with `fishplate run -n 4 -- python program.py`:

    import fishplate, numpy

    with fishplate.join() as group:
        gradient = numpy.full(1000, group.rank, numpy.float32)
        group.allreduce(gradient, "avg")

`import fishplate.torch` gives PyTorch the backend "fishplate".
"""

from ._calls import Op, Received, Request
from ._errors import (
    Cancelled,
    Closed,
    Error,
    InvalidArgument,
    Mismatch,
    PeerFailed,
    Refused,
    TimedOut,
    Truncated,
    Unreachable,
)
from ._group import Checkpoint, Group
from ._join import join, unique_id
from ._native import VERSION

__version__ = VERSION
__all__ = [
    "Cancelled",
    "Checkpoint",
    "Closed",
    "Error",
    "Group",
    "InvalidArgument",
    "Mismatch",
    "Op",
    "PeerFailed",
    "Received",
    "Refused",
    "Request",
    "TimedOut",
    "Truncated",
    "Unreachable",
    "join",
    "unique_id",
]
