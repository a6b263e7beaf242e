"""Forms a group through PyTorch's store, which carries a unique id from rank 0 to the others."""

import contextlib
import weakref
from datetime import timedelta

import torch.distributed as dist

from .. import _native
from .._errors import Error, InvalidArgument

# For rank 0 to say who is missing, before a rank gives up by itself.
_EXPLAINING_SECONDS = 5

_domains: "weakref.WeakSet[_native.Domain]" = weakref.WeakSet()


def meet(
    store: dist.Store, rank: int, size: int, timeout: float
) -> tuple[_native.Domain, _native.Group]:
    domain = _domain_for(timeout)
    try:
        if size == 1:
            return domain, domain.join_at_root("", 0, 1, False)
        id = (
            _give_id(store, domain, size, timeout)
            if rank == 0
            else _get_id(store, domain, rank, timeout)
        )
        return domain, domain.join_by_id(id, rank, size, timeout + _EXPLAINING_SECONDS)
    except InvalidArgument:
        raise
    except Error as error:
        raise dist.DistNetworkError(f"fishplate: {error}") from error


def _domain_for(timeout: float) -> _native.Domain:
    """Groups share one, so that waiting in any advances all. Its timeout must be no shorter."""
    for domain in _domains:
        if domain.timeout >= timeout and not domain.is_inherited:
            return domain
    domain = _native.Domain()
    if domain.timeout < timeout:
        domain = _native.Domain(timeout=timeout)
    _domains.add(domain)
    return domain


def _give_id(store: dist.Store, domain: _native.Domain, size: int, timeout: float) -> bytes:
    others = range(1, size)
    try:
        hosts = _take(store, {other: f"host/{other}" for other in others}, timeout)
    except dist.DistStoreError as error:
        # Those that have come would blame rank 0.
        for other in others:
            if store.check([f"host/{other}"]):
                store.set(f"id/{other}", f"!{error}")
        raise
    id = domain.unique_id(timeout, set(hosts) == {domain.host.encode()})
    for other in others:
        store.set(f"id/{other}", id.hex())
    return id


def _get_id(store: dist.Store, domain: _native.Domain, rank: int, timeout: float) -> bytes:
    store.set(f"host/{rank}", domain.host)
    answer = _take(store, {0: f"id/{rank}"}, timeout + _EXPLAINING_SECONDS)[0].decode()
    if answer.startswith("!"):
        raise dist.DistStoreError(answer[1:])
    return bytes.fromhex(answer)


def _take(store: dist.Store, keys: dict[int, str], timeout: float) -> list[bytes]:
    """What each rank has set. It is removed, since a later group may get the same keys."""
    try:
        store.wait(list(keys.values()), timedelta(seconds=timeout))
    except RuntimeError as error:
        absent = [rank for rank, key in keys.items() if not store.check([key])]
        if absent:
            names = ", ".join(f"rank {rank}" for rank in absent[:16])
            raise dist.DistStoreError(f"fishplate: {names} did not join in time: {error}") from None
    values = [store.get(key) for key in keys.values()]
    with contextlib.suppress(RuntimeError):  # A store need not be able to.
        for key in keys.values():
            store.delete_key(key)
    return values
