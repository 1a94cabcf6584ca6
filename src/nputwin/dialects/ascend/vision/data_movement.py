"""Slices, scatters, fills and sign bits."""

from nputwin.dialects.ascend.common import CANN_DTYPES, FLOATS, dialect
from nputwin.formats import dtypes
from nputwin.graph.dims import ceil_div, may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, may_match, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, as_tensor, cast, round_to
from nputwin.library import spatial

INDICES = (dtypes.int32, dtypes.int64)

_BLOCK_CHANNELS = 16


@dialect.operator("NPUOneHot")
def one_hot(
    x: Tensor, *, num_classes: int = -1, depth: int = 1, on_value: int | float = 1, off_value: int | float = 0
) -> Tensor:
    """A float32 one-hot code of extent `depth`, on a new axis whose position is `num_classes`, despite that name.
    A class outside `0..depth-1` gives `off_value` throughout.

    Source: Ascend/op-plugin: op_plugin/ops/aclops/OnehotNpu.cpp
    Inferred: the shape for an axis other than the last, since torch_npu always puts `depth` last in its result.
    """
    require(depth >= 0, "depth cannot be negative", depth=depth)
    axis = checked_axis(num_classes, x.rank + 1, "num_classes", x=x)
    is_on = fn.equal(cast(x, dtypes.int64, saturate=True)[..., None], fn.arange(depth))
    return fn.move_axis(fn.where(is_on, as_tensor(on_value, dtypes.float32), off_value), -1, axis)


@dialect.operator("NPUSlice")
def slice_(x: Tensor, *, offsetss: list[int], sizes: list[int]) -> Tensor:
    """`x[offset : offset + size]` on every axis.

    Source: Ascend/pytorch: test/custom_ops/test_npu_slice.py
    Refused: a negative offset or size.
    """
    given = {"x": x, "offsetss": offsetss, "sizes": sizes}
    require(len(offsetss) == len(sizes) == x.rank, "offsetss and sizes must have an entry for each axis", **given)
    for offset, size, extent in zip(offsetss, sizes, x.shape, strict=True):
        require(min(offset, size) >= 0 and may_be_at_most(offset + size, extent), "the slice must lie in x", **given)
    return x.window(*((offset, 1, size) for offset, size in zip(offsetss, sizes, strict=True)))


@dialect.operator("NPUIndexing")
def indexing(
    x: Tensor,
    *,
    begins: list[int],
    ends: list[int],
    strides: list[int],
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """A strided slice. Bit i of a mask makes entry i an open start, an open end, `...`, a new axis or a single index.

    Source: Ascend/op-plugin: op_plugin/ops/aclops/IndexingKernelNpu.cpp
    Inferred: the masks and negative bounds act as in TensorFlow's StridedSlice, which CANN's operator is named after.
    """
    given = {"begins": begins, "ends": ends, "strides": strides}
    require(len(begins) == len(ends) == len(strides), "begins, ends and strides must have one length", **given)
    ellipses = (ellipsis_mask % (1 << len(begins))).bit_count()
    require(ellipses <= 1, "ellipsis_mask may mark only one entry", ellipsis_mask=ellipsis_mask)
    keys = [
        ... if ellipsis_mask >> i & 1
        else None if new_axis_mask >> i & 1
        else begin if shrink_axis_mask >> i & 1
        else slice(None if begin_mask >> i & 1 else begin, None if end_mask >> i & 1 else end, stride)
        for i, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True))
    ]  # fmt: skip
    return x[tuple(keys)]


@dialect.operator("NPUScatter")
def scatter(x: Tensor, indices: Tensor, updates: Tensor, *, dim: int) -> Tensor:
    """Replace one element of each line of x along `dim`. Unlike `torch.scatter`'s, indices and updates have x's shape
    without that axis.

    Source: hicann/ops-nn: index/scatter/framework/npu_scatter_onnx_plugin.cpp
    Refused: a negative index, or one past the axis.
    """
    require_dtype(INDICES, indices=indices)
    require_dtype([x.dtype], updates=updates)
    axis = checked_axis(dim, x.rank, "dim", x=x)
    lines = x.shape[:axis] + x.shape[axis + 1 :]
    fits = may_match(indices.shape, lines) and may_match(updates.shape, lines)
    require(fits, "indices and updates must have x's shape without dim", x=x, indices=indices, updates=updates, dim=dim)
    places = cast(indices, dtypes.int64)
    places = fn.checked(places, (places >= 0) & (places < x.shape[axis]), "an index must lie inside the axis dim")
    return fn.where(fn.equal(fn.unsqueeze(places, axis), fn.coordinates(x.shape, axis)), fn.unsqueeze(updates, axis), x)


@dialect.operator("NPUScatterNdUpdate")
def scatter_nd_update(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """x with `x[tuple(index)]` replaced for each index along the last axis of `indices`, as ONNX's ScatterND does.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_scatter_nd_update.md
    Inferred: of equal indices the last one wins.
    """
    require_dtype(INDICES, indices=indices)
    require_dtype([x.dtype], updates=updates)
    depth = int(indices.shape[-1]) if indices.rank else 0
    require(1 <= depth <= x.rank, "an index must name between one and all axes", x=x, indices=indices)
    rule = "updates must have the leading extents of indices, then the extents of x that an index leaves"
    require(may_match(updates.shape, indices.shape[:-1] + x.shape[depth:]), rule, x=x, indices=indices, updates=updates)
    return fn.scatter(x, updates, *(indices[..., axis] for axis in range(depth)))


@dialect.operator("NPUMaskedFillRange")
def masked_fill_range(x: Tensor, start: Tensor, end: Tensor, value: Tensor, *, axis: int = -1) -> Tensor:
    """For each i in turn and every j, fill `start[i, j] : end[i, j]` along `axis` with `value[i]`. Along the last axis
    of an x of rank 2 or 3, range j applies to `x[j]` only; otherwise it applies to all of x.

    Source: Ascend/op-plugin: test/test_base_ops/test_masked_fill_range.py
    Inferred: a range is cut to the axis.
    Refused: an x of more than three axes.
    """
    require_dtype(INDICES, start=start, end=end)
    require_dtype([x.dtype], value=value)
    require(1 <= x.rank <= 3, "x must have from 1 to 3 axes", x=x)
    axis = checked_axis(axis, x.rank, x=x)
    fits = start.rank == 2 and may_match(start.shape, end.shape) and may_match(value.shape, start.shape[:1])
    rule = "start and end must have the shape [num, N] and value [num], with num at least 1"
    require(fits and may_be_at_most(1, value.shape[0]), rule, start=start, end=end, value=value)
    place = fn.arange(x.shape[axis])
    covers = (cast(start, dtypes.int64)[..., None] <= place) & (place < cast(end, dtypes.int64)[..., None])
    turns = fn.where(covers, fn.coordinates(covers.shape, 0), -1)
    if axis == x.rank - 1 > 0:
        require(may_equal(start.shape[1], x.shape[0]), "start must have a column for each x[j]", x=x, start=start)
        last = fn.unsqueeze(fn.reduce_max(turns, 0), *range(1, axis))
    else:
        last = fn.unsqueeze(fn.reduce_max(turns, (0, 1)), *range(1, x.rank - axis))
    return fn.where(last >= 0, fn.gather(value, fn.maximum(last, 0)), x)


@dialect.operator("NPUFormatCast")
def format_cast(x: Tensor, *, acl_format: int, customize_dtype: int | None = None) -> Tensor:
    """x unchanged: the operator only chooses how the device stores it, and `customize_dtype` the size of its blocks.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/（beta）torch_npu-npu_format_cast.md
    """
    return x


@dialect.operator("NPUStrideAdd")
def stride_add(x1: Tensor, x2: Tensor, *, offset1: float, offset2: float, c1_len: int) -> Tensor:
    """The sum of the first `16 * c1_len` channels (axis 1) of x1 and x2. Channels that an input lacks are zeros.

    Source: Ascend/pytorch: test/custom_ops/test_npu_stride_add.py
    Refused: an offset other than 0, which the manual counts in blocks and the test in channels.
    """
    require_dtype(FLOATS, x1=x1)
    require_dtype([x1.dtype], x2=x2)
    rule = "offset1 and offset2 must be 0, since upstream's sources disagree on their unit"
    require(offset1 == offset2 == 0, rule, offset1=offset1, offset2=offset2)
    require(c1_len >= 1, "c1_len must be at least 1", c1_len=c1_len)
    fits = x1.rank == x2.rank >= 2 and may_match(x1.shape[:1] + x1.shape[2:], x2.shape[:1] + x2.shape[2:])
    require(fits, "x1 and x2 must have channels on axis 1, and may differ only there", x1=x1, x2=x2)
    first, second = (
        spatial.pad(x, [(0, _BLOCK_CHANNELS * c1_len - x.shape[1] if axis == 1 else 0) for axis in range(x.rank)])
        for x in (x1, x2)
    )
    return first + second


@dialect.operator("NPUSignBitsPack")
def sign_bits_pack(x: Tensor, *, size: int) -> Tensor:
    """One bit for each element of a vector, 0 where it is negative, as `size` rows of uint8. The lowest bit is first,
    and the last byte is padded with zeros.

    Source: Ascend/op-plugin: test/test_base_ops/test_sign_bits_pack.py
    """
    require_dtype(FLOATS, x=x)
    require(x.rank == 1, "x must be a vector", x=x)
    count = ceil_div(x.size, 8)
    require(size >= 1 and may_equal(count % size, 0), "size must divide the number of bytes", x=x, size=size)
    bits = spatial.pad(cast(~(x < 0), dtypes.int32), [(0, count * 8 - x.size)]).reshape(size, count // size, 8)
    return cast(fn.reduce_sum(bits << cast(fn.arange(8), dtypes.int32), -1), dtypes.uint8)


@dialect.operator("NPUSignBitsUnpack")
def sign_bits_unpack(x: Tensor, *, size: int, dtype: int) -> Tensor:
    """Each bit of a uint8 vector, lowest first, as 1 or -1, in `size` rows. `dtype` is 0 for float32 or 1 for float16.

    Source: Ascend/op-plugin: test/test_base_ops/test_sign_bits_unpack.py
    """
    require_dtype([dtypes.uint8], x=x)
    require_choice((0, 1), dtype=dtype)
    require(x.rank == 1, "x must be a vector", x=x)
    require(size >= 1 and may_equal(x.size * 8 % size, 0), "size must divide the number of bits", x=x, size=size)
    bits = (x[:, None] >> cast(fn.arange(8), dtypes.uint8)) & 1
    return round_to(cast(bits, dtypes.float32) * 2 - 1, CANN_DTYPES[dtype]).reshape(size, x.size * 8 // size)
