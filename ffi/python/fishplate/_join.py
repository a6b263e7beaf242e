"""Forming a group."""

from ._errors import InvalidArgument
from ._group import Group
from ._native import Domain


def join(
    *,
    rank: int | None = None,
    size: int | None = None,
    root: str | None = None,
    id: bytes | None = None,
    rails: str | None = None,
    timeout: float | None = None,
    secret: str | None = None,
    job: str | None = None,
    recover: bool | None = None,
) -> Group:
    """Returns once all ranks have come.

    With no `rank` and `size`, the launcher's environment says where: that of `fishplate run`,
    torchrun, mpirun, mpiexec or srun. With them, the ranks meet at `root`, which is `host:port` or
    a shared folder, or where `id` was made. The rest stand in for `FISHPLATE_RAILS` and the like.
    """
    domain = Domain(rails, timeout, secret, job)
    if rank is None and size is None and root is None and id is None:
        return Group(domain.join_from_env(recover))
    if rank is not None and size is not None:
        if min(rank, size) < 0:
            raise InvalidArgument(f"there is no rank {rank} in a group of {size}")
        if root is not None and id is None:
            return Group(domain.join_at_root(root, rank, size, recover))
        if id is not None and root is None:
            if recover:
                raise InvalidArgument("recovery needs a root, since an id serves only one join")
            return Group(domain.join_by_id(id, rank, size))
    raise InvalidArgument("give rank, size and either root or id, or else none of them")


def unique_id(*, rails: str | None = None, timeout: float | None = None) -> bytes:
    """Names one group that is about to form, and carries its secret: pass it by a way you trust.

    This process must live until the group has formed.
    """
    domain = Domain(rails, timeout)
    return domain.unique_id(domain.timeout, False)
