"""The first few places of an order as rounds of taking the maximum, for a device that has no kernel to sort."""

from nputwin.formats import dtypes
from nputwin.graph.dims import Dim
from nputwin.lang import functions as fn
from nputwin.lang.tensor import Tensor, cast
from nputwin.passes.driver import rule
from nputwin.passes.patterns import Any, Op

_MOST_ROUNDS = 16


@rule(Op("argsort", Any("x", dtypes.float32)))
def topk_by_max(x: Tensor, descending: bool, count: Dim) -> Tensor | None:
    if not (isinstance(count, int) and 1 <= count <= _MOST_ROUNDS):
        return None
    (taken, beyond), size = dtypes.int32.limits, fn.bitcast(abs(x), dtypes.int32)
    keys = fn.where(fn.is_nan(x), beyond, fn.where(x < 0, -size, size))
    keys, places, found = keys if descending else -keys, cast(fn.arange(x.shape[-1]), dtypes.int32), []
    for _ in range(count):
        is_top = fn.equal(keys, fn.reduce_max(keys, -1, keepdims=True))
        found.append(fn.reduce_min(fn.where(is_top, places, beyond), -1, keepdims=True))
        keys = fn.where(fn.equal(places, found[-1]), taken, keys)
    return cast(fn.concat(found, -1), dtypes.int64)
