"""Operators that read, make or change shapes."""

import math

import numpy as np

from nputwin.dialects.onnx.schema import dialect
from nputwin.errors import Unsupported
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph import dims
from nputwin.graph.dims import Dim, is_literal, may_be_at_most, may_differ
from nputwin.lang import functions as fn
from nputwin.lang.checks import require
from nputwin.lang.static import dims_of, ints_of, scalar_of
from nputwin.lang.tensor import Tensor, broadcast_shape, cast, constant, round_to, widen


def extents_of(shape: Tensor) -> tuple[Dim, ...]:
    extents = tuple(dims_of(shape))
    require(shape.rank == 1, "a shape must be a vector", shape=shape)
    require(all(may_be_at_most(0, dim) for dim in extents), "an extent cannot be negative", shape=list(extents))
    return extents


@dialect.operator("Constant")
def constant_(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> Tensor:
    forms = [(value, None), (value_float, "f4"), (value_floats, "f4"), (value_int, "i8"), (value_ints, "i8")]
    given = [np.asarray(x, t) for x, t in [*forms, (value_string, "O"), (value_strings, "O")] if x is not None]
    require(len(given) == 1, "exactly one value attribute must be given", given=len(given))
    return constant(given[0])


@dialect.operator("Shape")
def shape_(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return fn.from_dims(x.shape[start:end])


@dialect.operator("Size")
def size(x: Tensor) -> Tensor:
    return fn.from_dims([x.size]).reshape()


@dialect.operator("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    filler = constant(np.zeros((), np.float32) if value is None else value)
    require(filler.size == 1, "value must have one element", value=filler)
    return filler.reshape().broadcast_to(extents_of(shape))


@dialect.operator("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, last, step = map(scalar_of, (start, limit, delta))
    require(may_differ(step, 0) if delta.dtype.is_integer else step != 0, "delta cannot be 0", delta=step)
    if start.dtype.is_float:
        length = (float(last) - float(first)) / float(step)
        require(math.isfinite(length), "the number of steps must be finite", start=first, limit=last, delta=step)
        count: Dim = math.ceil(length)
    else:
        count = dims.ceil_div(last - first, step) if step > 0 else dims.ceil_div(first - last, -step)
    steps = cast(fn.arange(count if may_be_at_most(0, count) else 0), widen(start).dtype)
    return round_to(widen(start).reshape() + steps * widen(delta).reshape(), start.dtype)


@dialect.operator("Reshape", since=5)
def reshape(x: Tensor, shape: Tensor, *, allowzero: bool = False) -> Tensor:
    require(shape.rank == 1, "a shape must be a vector", shape=shape)
    extents = dims_of(shape)
    for axis, dim in enumerate(extents):
        is_own = axis < x.rank and is_literal(dim - x.shape[axis], 0)
        if not allowzero and not is_own and not may_differ(dim, 0):
            require(axis < x.rank, "a 0 copies an extent that x does not have", x=x, shape=extents)
            extents[axis] = x.shape[axis]
        elif not may_differ(dim, -1):
            extents[axis] = -1
    return x.reshape(*extents)


@dialect.operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    require(-x.rank <= axis <= x.rank, f"axis must be in [{-x.rank}, {x.rank}]", x=x, axis=axis)
    return x.reshape(dims.product(x.shape[:axis]), dims.product(x.shape[axis:]))


@dialect.operator("Squeeze")
def squeeze_by_attribute(x: Tensor, *, axes: list[int] | None = None) -> Tensor:
    return fn.squeeze(x, *(axes or [axis for axis, dim in enumerate(x.shape) if dim == 1]))


@dialect.operator("Squeeze", since=13)
def squeeze(x: Tensor, axes: Tensor | None = None) -> Tensor:
    return squeeze_by_attribute(x, axes=None if axes is None else ints_of(axes))


@dialect.operator("Unsqueeze")
def unsqueeze_by_attribute(x: Tensor, *, axes: list[int]) -> Tensor:
    return fn.unsqueeze(x, *axes)


@dialect.operator("Unsqueeze", since=13)
def unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    return fn.unsqueeze(x, *ints_of(axes))


@dialect.operator("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.transpose(*(reversed(range(x.rank)) if perm is None else perm))


@dialect.operator("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    extents = extents_of(shape)
    return x.broadcast_to(broadcast_shape(x.shape, extents, x=x, shape=list(extents)))


@dialect.operator("Tile", since=6)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = extents_of(repeats)
    require(len(counts) == x.rank, "repeats must have an entry for each axis", x=x, repeats=list(counts))
    pairs = list(zip(counts, x.shape, strict=True))
    spread = fn.unsqueeze(x, *range(0, 2 * x.rank, 2)).broadcast_to([dim for pair in pairs for dim in pair])
    return spread.reshape(*map(dims.product, pairs))


@dialect.operator("Concat", since=4)
def concat(*parts: Tensor, axis: int) -> Tensor:
    return fn.concat(parts, axis)


@dialect.operator("Dropout", since=7, outputs=("y", "mask"))
def dropout_before_10(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return x, fn.full(x.shape, 1, x.dtype)


@dialect.operator("Dropout", since=10, outputs=("y", "mask"))
def dropout(
    x: Tensor, rate: Tensor | None = None, training_mode: Tensor | None = None, *, ratio: float = 0.5, seed: int = 0
) -> tuple[Tensor, Tensor]:
    drops = training_mode is not None and scalar_of(training_mode) and (rate is None or scalar_of(rate) != 0)
    if drops:
        raise Unsupported("dropping at random is for training, which is out of scope")
    return x, fn.full(x.shape, True, dtypes.bool_)
