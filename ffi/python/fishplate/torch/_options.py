"""What the `opts` of a call say, and the short forms in which PyTorch's methods take none."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from torch import Tensor
from torch.distributed import ReduceOp

from .._errors import InvalidArgument
from .._numbers import REDUCTIONS

Method = TypeVar("Method", bound=Callable[..., Any])

# By the values of PyTorch's, whose own hash is slow.
OPS: dict[int, int] = {
    getattr(ReduceOp, theirs).value: REDUCTIONS[ours]
    for theirs, ours in {
        "SUM": "sum",
        "AVG": "avg",
        "PRODUCT": "prod",
        "MIN": "min",
        "MAX": "max",
        "BAND": "bit-and",
        "BOR": "bit-or",
        "BXOR": "bit-xor",
    }.items()
}
_FIELDS = {"op": "reduceOp", "root": "rootRank", "timeout": "timeout"}


def reduction_of(opts: Any) -> tuple[int, Any]:
    """The library's reduction, and what to multiply the inputs by first."""
    op = opts.reduceOp
    number = OPS.get(op.op.value)
    if number is not None:
        return number, None
    if op.op.name != "PREMUL_SUM":
        raise InvalidArgument(f"{op.op} is no reduction")
    # Older releases give the factor away only to pickle.
    factor = op.factor if hasattr(op, "factor") else op.__getstate__()[1]
    return REDUCTIONS["sum"], factor.reshape(()) if isinstance(factor, Tensor) else factor


def takes(options_type: Any, *short: str) -> Callable[[Method], Method]:
    """Lets a method whose last parameter is `opts` be called without, or with `short` instead."""

    def decorate(method: Method) -> Method:
        code = method.__code__
        names = code.co_varnames[1 : code.co_argcount - 1] + (short or ("opts",))

        @functools.wraps(method)
        def call(self: object, *given: Any, **named: Any) -> Any:
            if given and type(given[-1]) is options_type and not named:
                return method(self, *given)
            if len(given) > len(names):
                raise TypeError(f"{method.__name__} takes {', '.join(names)}, and no more")
            named.update(zip(names, given, strict=False))
            opts = named.pop("opts", None) or options_type()
            for name in short:
                if (value := named.pop(name, None)) is not None:
                    setattr(opts, _FIELDS[name], value)
            return method(self, **named, opts=opts)

        return cast(Method, call)

    return decorate


def the_tensor(tensors: Any) -> Tensor:
    """From a list of one, or from a short form."""
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise InvalidArgument(f"the call takes one tensor of each rank, not {len(tensors)}")
    return tensors[0]


def the_list(lists: Any, size: int) -> list[Tensor]:
    """One tensor for each rank, from a list of one such list, or from a short form."""
    tensors = lists[0] if len(lists) == 1 and not isinstance(lists[0], Tensor) else lists
    if len(tensors) != size or not isinstance(tensors[0], Tensor):
        raise InvalidArgument(f"the list has {len(tensors)} entries for {size} ranks")
    return list(tensors)
