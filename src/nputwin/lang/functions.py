"""NumPy-like functions on tensors, for lowerings. Reductions and products return the wide type."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from nputwin.errors import InvalidInput
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph import dims
from nputwin.graph.dims import Dim, may_equal
from nputwin.graph.types import TensorType
from nputwin.lang.checks import checked_axes, checked_axis, may_match, require
from nputwin.lang.tensor import (
    Operand,
    Tensor,
    apply,
    as_tensor,
    broadcast,
    broadcast_shape,
    cast,
    common_dtype,
    emit,
    emit_all,
    widen,
)

Axes = int | Iterable[int] | None

_NARROWER = {dtypes.float32: (dtypes.float16, dtypes.bfloat16), dtypes.int32: (dtypes.int8, dtypes.uint8, dtypes.int16)}

equal, maximum, minimum, power = (partial(apply, op) for op in ("equal", "maximum", "minimum", "power"))
sqrt, exp, log, tanh, erf = (partial(apply, op) for op in ("sqrt", "exp", "log", "tanh", "erf"))
sin, cos, floor, ceil, rint = (partial(apply, op) for op in ("sin", "cos", "floor", "ceil", "rint"))


def where(condition: Tensor, x: Operand, y: Operand) -> Tensor:
    require(condition.dtype is dtypes.bool_, "the condition must be bool", condition=condition)
    dtype = common_dtype(x, y)
    return emit("where", *broadcast(condition, as_tensor(x, dtype), as_tensor(y, dtype)))


def clip(x: Tensor, least: Operand, greatest: Operand) -> Tensor:
    return minimum(maximum(x, least), greatest)


def is_nan(x: Tensor) -> Tensor:
    return ~equal(x, x)


def floor_remainder(x: Tensor, y: Tensor) -> Tensor:
    """The remainder that has the sign of the divisor."""
    rest = apply("remainder", x, y)
    return where(~equal(rest, 0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


def bitcast(x: Tensor, dtype: DType) -> Tensor:
    require(x.dtype.itemsize == dtype.itemsize, "both types must have one size", tensor=x, to=dtype)
    return x if x.dtype is dtype else emit("bitcast", x, target=dtype)


def checked(x: Tensor, holds: Tensor, rule: str, error: type[InvalidInput] = InvalidInput) -> Tensor:
    """The integers `x`. A run that uses one for which `holds` is false ends in an error."""
    return emit("check", *broadcast(x, holds), rule=rule, error=error)


def full(shape: Sequence[Dim], number: Operand, dtype: DType) -> Tensor:
    return as_tensor(number, dtype).broadcast_to(shape)


def arange(length: Dim) -> Tensor:
    return emit("iota", length=length)


def from_dims(entries: Sequence[Dim]) -> Tensor:
    """Extents as an int64 vector."""
    return emit("extents", dims=tuple(entries))


def unsqueeze(x: Tensor, *axes: int) -> Tensor:
    rank, extents = x.rank + len(axes), iter(x.shape)
    new = checked_axes(axes, rank, tensor=x)
    return x.reshape(*(1 if axis in new else next(extents) for axis in range(rank)))


def squeeze(x: Tensor, *axes: int) -> Tensor:
    dropped = checked_axes(axes, x.rank, tensor=x)
    require(all(may_equal(x.shape[axis], 1) for axis in dropped), "a dropped axis must have extent 1", x=x, axes=axes)
    return x.reshape(*(dim for axis, dim in enumerate(x.shape) if axis not in dropped))


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    source, destination = checked_axis(source, x.rank, tensor=x), checked_axis(destination, x.rank, tensor=x)
    order = [axis for axis in range(x.rank) if axis != source]
    return x.transpose(*order[:destination], source, *order[destination:])


def narrow(x: Tensor, axis: int, start: Dim, length: Dim, step: int = 1) -> Tensor:
    """`length` elements along one axis, which the caller has shown to exist."""
    axis %= x.rank
    return x.window(*((start, step, length) if each == axis else (0, 1, dim) for each, dim in enumerate(x.shape)))


def flip(x: Tensor, axis: int) -> Tensor:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    common_dtype(*parts)
    first = parts[0]
    axis = checked_axis(axis, first.rank, tensor=first)
    for part in parts[1:]:
        others = [x.shape[:axis] + x.shape[axis + 1 :] for x in (first, part)]
        fits = part.rank == first.rank and may_match(*others)
        require(fits, "the parts may differ only along the axis", first=first, other=part, axis=axis)
    return first if len(parts) == 1 else emit("concat", *parts, axis=axis)


def gather(x: Tensor, *indices: Tensor, wrap: bool = True) -> Tensor:
    """`x[indices]`, as NumPy indexes leading axes. An index out of range ends the run in an error."""
    return emit("gather", x, *_as_indices(x, indices), wrap=wrap)


def scatter(x: Tensor, updates: Tensor, *indices: Tensor, combine: str | None = None, wrap: bool = True) -> Tensor:
    """x with `x[indices] = updates`; or with the updates combined in by "add", "multiply", "maximum" or "minimum"."""
    dtype, places = common_dtype(x, updates), _as_indices(x, indices)
    x, updates = (x, updates) if combine is None else (widen(x), widen(updates))
    updates = updates.broadcast_to(places[0].shape + x.shape[len(places) :])
    return cast(emit("scatter", x, updates, *places, combine=combine, wrap=wrap), dtype)


def _as_indices(x: Tensor, indices: Sequence[Tensor]) -> list[Tensor]:
    require(all(index.dtype.is_integer for index in indices), "indices must be integers", indices=indices[0])
    require(len(indices) <= x.rank, "there are more indices than axes", tensor=x)
    return broadcast(*(cast(index, dtypes.int64, saturate=index.dtype is dtypes.uint64) for index in indices))


def coordinates(shape: Sequence[Dim], axis: int) -> Tensor:
    """The position along `axis`, ready to broadcast to `shape`."""
    return arange(shape[axis]).reshape(shape[axis], *[1] * (len(shape) - axis % len(shape) - 1))


def indices_along(indices: Tensor, axis: int) -> list[Tensor]:
    """For `gather` or `scatter`: `indices` on one axis, and each element's own position on the others."""
    return [
        indices if each == axis % indices.rank else coordinates(indices.shape, each) for each in range(indices.rank)
    ]


def argsort(x: Tensor, axis: int = -1, descending: bool = False, count: "Dim | None" = None) -> Tensor:
    """A stable order along an axis, or its first `count` places, which must exist. NaN is the greatest."""
    lines = widen(move_axis(x, axis, -1))
    length = lines.shape[-1]
    if count is None or dims.may_be_at_most(length, 1 << 30):
        order = emit("argsort", lines, descending=descending, count=length if count is None else count)
    else:  # the kernels that find only a few places hold them as int32
        order = narrow(argsort(lines, -1, descending), -1, 0, count)
    return move_axis(order, -1, axis)


def take(x: Tensor, indices: Tensor, axis: int, wrap: bool = True) -> Tensor:
    axis = checked_axis(axis, x.rank, tensor=x)
    taken, count = gather(move_axis(x, axis, 0), indices, wrap=wrap), indices.rank
    return taken.transpose(*range(count, count + axis), *range(count), *range(count + axis, taken.rank))


def _axes_of(x: Tensor, axes: Axes) -> tuple[int, ...]:
    listed = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else list(axes)
    return tuple(sorted(checked_axes(listed, x.rank, tensor=x)))


def reduce(combine: str, x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    """Combine along `axes`, or along all of them for None."""
    found = _axes_of(x, axes)
    if x.dtype is dtypes.bool_:
        combine = {"maximum": "or", "minimum": "and"}.get(combine, combine)
    kinds = ("bool",) if combine in ("and", "or") else ("float", "int", "uint")
    require(x.dtype.kind in kinds, f"a reduction by {combine} is not defined for {x.dtype}", tensor=x)
    result = emit("reduce", widen(x), combine=combine, axes=found) if found else widen(x)
    return result if keepdims else squeeze(result, *found)


reduce_sum, reduce_max, reduce_min = (partial(reduce, combine) for combine in ("add", "maximum", "minimum"))


def mean(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    found = _axes_of(x, axes)
    return reduce_sum(x, found, keepdims) / dims.product(x.shape[axis] for axis in found)


def arg_extreme(combine: str, x: Tensor, axis: int, keepdims: bool = False, last: bool = False) -> Tensor:
    """Where the "maximum" or "minimum" is along an axis: the first of equals, or the last. NaN counts as extreme."""
    axis, x = checked_axis(axis, x.rank, tensor=x), widen(x)
    length = x.shape[axis]
    require(dims.may_differ(length, 0), "an empty axis has no extreme", tensor=x, axis=axis)
    found = equal(x, reduce(combine, x, axis, keepdims=True)) | is_nan(x)
    places = coordinates(x.shape, axis)
    return reduce("maximum" if last else "minimum", where(found, places, -1 if last else length), axis, keepdims)


def cumulative_sum(x: Tensor, axis: int) -> Tensor:
    return emit("scan", widen(x), combine="add", axis=checked_axis(axis, x.rank, tensor=x))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's `matmul`. b may be narrower where a is float32 or int32, so that weights stay small."""
    if b.dtype not in _NARROWER.get(a.dtype, ()):
        common_dtype(a, b)
    require(a.rank and b.rank, "a matrix product takes no scalars", a=a, b=b)
    require(a.dtype.is_float or a.dtype.is_integer, "a matrix product takes numbers", a=a)
    left = widen(a[None] if a.rank == 1 else a)
    right = b[:, None] if b.rank == 1 else b
    require(may_equal(left.shape[-1], right.shape[-2]), "a's columns must number the same as b's rows", a=a, b=b)
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2], a=a, b=b)
    right = right if right.dtype in dtypes.FLOATS else widen(right)
    result = emit("matmul", left.broadcast_to(batch + left.shape[-2:]), right.broadcast_to(batch + right.shape[-2:]))
    return squeeze(result, *[-2] * (a.rank == 1), *[-1] * (b.rank == 1))


def integer_matmul(a: Tensor, b: Tensor) -> Tensor:
    """`matmul` of integers that fit int16, such as 8-bit values less their zero points, summed in wrapping int32."""
    return matmul(cast(cast(a, dtypes.int16), dtypes.int32), small_integers(b))


def small_integers(x: Tensor) -> Tensor:
    """Integers that fit int16, in 8 bits if that is what they were widened from."""
    maker = x.value.producer
    source = Tensor(maker.inputs[0]) if maker is not None and maker.op == "cast" and x.dtype.bits >= 16 else x
    return source if source.dtype in (dtypes.int8, dtypes.uint8) else cast(x, dtypes.int16)


def call(function: Callable[..., Any], operands: Sequence[Tensor], results: Sequence[TensorType]) -> list[Tensor]:
    """An opaque step: `function` gets NumPy arrays and returns arrays of these types."""
    element_types, shapes = zip(*results, strict=True)
    return emit_all("call", *operands, function=function, dtypes=element_types, shapes=shapes)
