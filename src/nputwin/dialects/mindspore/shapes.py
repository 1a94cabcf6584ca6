"""Primitives that read, change or make a shape."""

import math
from collections.abc import Sequence

from nputwin.dialects.mindspore.primitives import element_type, primitive, share
from nputwin.dialects.nnrt import shapes as nnrt
from nputwin.formats import dtypes
from nputwin.graph import dims
from nputwin.graph.dims import Dim
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axes, require, require_dtype
from nputwin.lang.static import dims_of, ints_of, scalar_of
from nputwin.lang.tensor import Tensor, as_tensor, broadcast_shape, cast, common_dtype

share(Shape="SHAPE", Flatten="FLATTEN", ExpandDims="EXPAND_DIMS", Fill="FILL")
share(Stack="STACK", Unstack="UNSTACK")

primitive("FillV2")(lambda shape, value: nnrt.fill(value, shape))
primitive("ZerosLike")(lambda x: fn.full(x.shape, 0, x.dtype))
primitive("OnesLike")(lambda x: fn.full(x.shape, 1, x.dtype))
primitive("Rank", "stored")(lambda x: fn.full((1,), x.rank, dtypes.int32))
primitive("Size", "stored")(lambda x: as_tensor(x.size, dtypes.int32))


@primitive("Concat")
def concat(first: Tensor, *others: Tensor, axis: int = 0) -> Tensor:
    """A scalar counts as a vector of one element."""
    return fn.concat([part if part.rank else part[None] for part in (first, *others)], axis)


@primitive("Split")
def split(
    x: Tensor,
    sizes: Tensor | None = None,
    *,
    output_num: int = 0,
    size_splits: Sequence[int] = (),
    axis: int = 0,
    node: SourceNode,
) -> list[Tensor]:
    """The converter leaves ONNX's second input in place. Sizes that are all 0 mean equal parts."""
    size_splits = size_splits if any(size_splits) else () if sizes is None else ints_of(sizes)
    return nnrt.split(x, axis=axis, output_num=output_num, size_splits=size_splits, node=node)


@primitive("Reshape")
def reshape(x: Tensor, shape: Tensor) -> Tensor:
    """An extent of 0 keeps x's, unless x is empty."""
    extents = dims_of(shape)
    kept = {axis for axis, n in enumerate(extents[: x.rank]) if dims.is_literal(n, 0) and dims.may_differ(x.size, 0)}
    return x.reshape(*(x.shape[axis] if axis in kept else n for axis, n in enumerate(extents)))


@primitive("Transpose", "stored")
def transpose(x: Tensor, permutation: Tensor) -> Tensor:
    """The converter puts an image's permutation around tensors of other ranks too, where it has no effect."""
    order = ints_of(permutation) or list(reversed(range(x.rank)))
    if len(order) == 4 and x.rank == 3:
        order = [0, 2, 1]
    return x.transpose(*order) if len(order) == x.rank else x


@primitive("Squeeze")
def squeeze(x: Tensor, axes: Tensor | None = None, *, axis: Sequence[int] = ()) -> Tensor:
    return nnrt.squeeze(x, axis=axis if axes is None else ints_of(axes))


@primitive("Unsqueeze")
def unsqueeze(x: Tensor, *, axis: Sequence[int]) -> Tensor:
    return fn.unsqueeze(x, *axis)


@primitive("TileFusion")
def tile(x: Tensor, multiples: Tensor, *, dims: Sequence[int] = ()) -> Tensor:
    """`dims` names the axis of each multiple. Without it they are for the leading axes."""
    given = nnrt.extents_of(multiples)
    axes = checked_axes(dims or range(len(given)), x.rank, x=x)
    require(len(axes) == len(given), "dims must name an axis for each multiple", dims=dims, multiples=given)
    counts = dict(zip(axes, given, strict=True))
    return nnrt.tile(x, fn.from_dims([counts.get(axis, 1) for axis in range(x.rank)]))


@primitive("BroadcastTo")
def broadcast_to(x: Tensor, extents: Tensor | None = None, *, shape: Sequence[int] = ()) -> Tensor:
    """The shape is broadcast to x's too, as in ONNX's `Expand`. An extent of -1 keeps x's."""
    wanted: list[Dim] = [1 if dims.is_literal(n, -1) else n for n in (shape if extents is None else dims_of(extents))]
    require(all(dims.may_be_at_most(0, n) for n in wanted), "an extent cannot be below -1", shape=wanted)
    return x.broadcast_to(broadcast_shape(x.shape, tuple(wanted), x=x, shape=wanted))


@primitive("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, data_type: int, value: Sequence[float] = (0.0,)) -> Tensor:
    require(len(value) == 1, "value must have one element", value=value)
    return cast(as_tensor(value[0], dtypes.float32), element_type(data_type)).broadcast_to(nnrt.extents_of(shape))


@primitive("Range", "stored")
def range_(
    first: Tensor,
    end: Tensor | None = None,
    step: Tensor | None = None,
    *,
    start: int = 0,
    limit: int = 0,
    delta: int = 1,
) -> Tensor:
    """Three inputs replace the attributes. With fewer, the result is int32."""
    if end is None or step is None:
        first, end, step = (as_tensor(number, dtypes.int32) for number in (start, limit, delta))
    dtype = common_dtype(first, end, step)
    require_dtype((dtypes.int32, dtypes.int64, dtypes.float16, dtypes.float32), start=first)
    span, stride = scalar_of(end) - scalar_of(first), scalar_of(step)
    if dtype.is_float:
        require(stride and math.isfinite(span / stride), "the range must have a finite length", span=span, delta=stride)
        length = math.ceil(span / stride)
    else:
        require(stride := int(stride), "delta cannot be 0")
        length = dims.ceil_div(span if stride > 0 else -span, abs(stride))
    return cast(fn.arange(length if dims.may_be_at_most(0, length) else 0), dtype) * step.reshape() + first.reshape()
