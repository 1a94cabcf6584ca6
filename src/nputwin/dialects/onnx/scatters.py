"""Operators that write elements by position."""

from collections.abc import Sequence

from nputwin.dialects.onnx.schema import dialect
from nputwin.formats import dtypes
from nputwin.graph.dims import may_be_at_most, may_equal
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, may_match, require, require_choice
from nputwin.lang.tensor import Tensor, cast, round_to
from nputwin.library import resample

_COMBINES = {"none": None, "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}
_FIRST_OPSETS = {"none": 1, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}


def _scattered(x: Tensor, updates: Tensor, places: Sequence[Tensor], reduction: str, version: int) -> Tensor:
    require_choice([name for name, since in _FIRST_OPSETS.items() if since <= version], reduction=reduction)
    is_number = x.dtype.is_float or x.dtype.is_integer
    is_defined = is_number or reduction == "none" or (x.dtype is dtypes.bool_ and reduction != "mean")
    require(is_defined, f"reduction {reduction!r} is not defined for {x.dtype}", x=x)
    if reduction == "mean":
        return _mean(x, updates, places)
    if x.dtype is dtypes.bool_ and reduction != "none":
        combine = "maximum" if reduction in ("add", "max") else "minimum"
        return cast(fn.scatter(cast(x, dtypes.uint8), cast(updates, dtypes.uint8), *places, combine=combine), x.dtype)
    return fn.scatter(x, updates, *places, combine=_COMBINES[reduction])


def _mean(x: Tensor, updates: Tensor, places: Sequence[Tensor]) -> Tensor:
    """Sums are held in 64 bits, so that they do not overflow where the mean would not."""
    wide = {"float": dtypes.float64, "int": dtypes.int64, "uint": dtypes.uint64}[x.dtype.kind]
    sums = fn.scatter(cast(x, wide), cast(updates, wide), *places, combine="add")
    counts = fn.scatter(fn.full(x.shape, 1, wide), fn.full((), 1, wide), *places, combine="add")
    return round_to((sums if wide.is_float else sums - fn.floor_remainder(sums, counts)) / counts, x.dtype)


@dialect.operator("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none", node: SourceNode
) -> Tensor:
    axis = checked_axis(axis, x.rank, x=x)
    fits = indices.rank == x.rank and may_match(indices.shape, updates.shape)
    require(fits, "indices and updates must have one shape, of x's rank", x=x, indices=indices, updates=updates)
    return _scattered(x, updates, fn.indices_along(indices, axis), reduction, node.version)


@dialect.operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none", node: SourceNode) -> Tensor:
    require(indices.rank >= 1, "indices must have at least one axis", indices=indices)
    depth = int(indices.shape[-1])
    fits = depth <= x.rank and may_match(updates.shape, indices.shape[:-1] + x.shape[depth:])
    rule = "updates must have a slice of x for each tuple of indices"
    require(fits, rule, x=x, indices=indices, updates=updates)
    if depth == 0:  # each tuple addresses the whole of x
        whole = fn.full(indices.shape[:-1], 0, dtypes.int64)
        return _scattered(x[None], updates, [whole], reduction, node.version)[0]
    return _scattered(x, updates, [indices[..., axis] for axis in range(depth)], reduction, node.version)


@dialect.operator("TensorScatter")
def tensor_scatter(
    past_cache: Tensor, update: Tensor, write_indices: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    require_choice(("linear", "circular"), mode=mode)
    axis = checked_axis(axis, past_cache.rank, past_cache=past_cache)
    require(axis != 0, "axis cannot be the batch's", past_cache=past_cache, axis=axis)
    fits = update.rank == past_cache.rank and all(
        (may_be_at_most if each == axis else may_equal)(*pair)
        for each, pair in enumerate(zip(update.shape, past_cache.shape, strict=True))
    )
    rule = "update must have the cache's shape, and be no longer along the axis"
    require(fits, rule, past_cache=past_cache, update=update, axis=axis)
    leading = update.shape[: axis + 1]
    rows = fn.arange(leading[-1])
    if write_indices is not None:
        rule = "write_indices must have an entry for each batch"
        require(may_match(write_indices.shape, leading[:1]), rule, update=update, write_indices=write_indices)
        rows = rows + write_indices.reshape(leading[0], *[1] * axis)
    if mode == "circular":
        rows = resample.extended(rows, past_cache.shape[axis], "wrap")
    return fn.scatter(past_cache, update, *fn.indices_along(rows.broadcast_to(leading), axis), wrap=False)
