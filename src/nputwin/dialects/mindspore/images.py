"""Pooling, resizing, and moving blocks of an image between axes. Images are NHWC, whatever a `format` field says."""

from collections.abc import Callable, Sequence
from functools import partial

from nputwin.dialects.mindspore.primitives import primitive
from nputwin.dialects.nnrt import images as nnrt
from nputwin.formats import dtypes
from nputwin.graph import dims
from nputwin.graph.dims import Dim
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice
from nputwin.lang.static import array_of, dims_of, ints_of
from nputwin.lang.tensor import Tensor, as_tensor, cast, round_to, widen
from nputwin.library import pooling, resample, spatial


def nnrt_padding(pad_mode: str, pad: Sequence[int]) -> tuple[int | None, Sequence[int]]:
    """NNRt's mode and amounts. The amounts count in the mode VALID too."""
    require_choice(("PAD", "SAME", "VALID"), pad_mode=pad_mode)
    return nnrt.SAME if pad_mode == "SAME" else None, pad or (0, 0, 0, 0)


def _pool(name: str, combine: str) -> None:
    @primitive(name, "floats")
    def pool(
        x: Tensor,
        *,
        kernel_size: Sequence[int] = (),
        strides: Sequence[int] = (),
        pad: Sequence[int] = (),
        pad_mode: str = "PAD",
        round_mode: str = "FLOOR",
        global_: bool = False,
    ) -> Tensor:
        """Padding never counts. There is always one window, even if the kernel is larger than the padded image."""
        require_choice(("FLOOR", "CEIL"), round_mode=round_mode)
        nnrt.require_image(x, **{} if global_ else {"kernel_size": kernel_size, "strides": strides})
        if global_:
            return (fn.mean if combine == "add" else fn.reduce_max)(x, (1, 2), keepdims=True)
        amounts, padding = nnrt.padding_for(x, kernel_size, strides, *nnrt_padding(pad_mode, pad)), []
        for extent, size, stride, (before, after) in zip(x.shape[1:3], kernel_size, strides, amounts, strict=True):
            slack = extent + before + after - size
            if round_mode == "CEIL" and pad_mode != "SAME":
                after += dims.ceil_div(dims.maximum(slack, 0), stride) * stride - slack
            padding.append((before, after if dims.may_be_at_most(0, slack) else size - extent - before))
        reduce = partial(pooling.pool, combine, kernel=kernel_size, strides=strides, dilations=(1, 1), padding=padding)
        if combine == "maximum":
            return reduce(x)
        is_padded = not all(dims.is_literal(amount, 0) for pair in padding for amount in pair)
        return reduce(x) / (
            reduce(fn.full((1, *x.shape[1:3], 1), 1, x.dtype)) if is_padded else dims.product(kernel_size)
        )


_pool("AvgPoolFusion", "add")
_pool("MaxPoolFusion", "maximum")


def _new_size(x: Tensor, size: Tensor) -> list[Dim]:
    """Integers are extents and floats are factors. One integer is Caffe's zoom, which keeps the corners."""
    count, extents = int(size.size), x.shape[1:3]
    fits = count in (2, 4) or (count == 1 and size.dtype.is_integer)
    require(fits, "the size must have entries for height and width or for all four axes, or one zoom", size=size)
    if count == 1:
        return [(extent - 1) * dims_of(size)[0] + 1 for extent in extents]
    size = size.reshape(-1)[1:3] if count == 4 else size.reshape(-1)
    if size.dtype.is_integer:
        return dims_of(size)
    factors = array_of(size).tolist()
    require(all(0 < factor < 2**31 for factor in factors), "each factor must be positive and finite", factors=factors)
    ratios = (factor.as_integer_ratio() for factor in factors)
    return [(2 * above * n + below) // (2 * below) for n, (above, below) in zip(extents, ratios, strict=True)]


def _positions(mode: str, extent: Dim, length: Dim) -> Tensor:
    """In float32 and through a rounded scale, as the kernel has them: that decides which element is nearest."""
    steps = cast(fn.arange(length), dtypes.float32)
    if mode == "ALIGN_CORNERS":
        extent, length = extent - 1, dims.maximum(length - 1, 1)
    scale = as_tensor(length, dtypes.float32) / as_tensor(extent, dtypes.float32)
    return fn.maximum((steps + 0.5) / scale - 0.5, 0) if mode == "HALF_PIXEL" else steps / scale


@primitive("Resize")
def resize(
    x: Tensor,
    size: Tensor | None = None,
    *,
    method: str = "LINEAR",
    new_height: int = 0,
    new_width: int = 0,
    coordinate_transform_mode: str = "ASYMMETRIC",
    cubic_coeff: float = 0.0,
) -> Tensor:
    """NEAREST rounds a position down, unless the corners are aligned. The kernel does not read `nearest_mode`."""
    require_choice(("LINEAR", "NEAREST", "CUBIC"), method=method)
    require_choice(("ASYMMETRIC", "ALIGN_CORNERS", "HALF_PIXEL"), coordinate_transform_mode=coordinate_transform_mode)
    nnrt.require_image(x)
    lengths = [new_height, new_width] if size is None else _new_size(x, size)
    require(all(dims.may_be_at_most(1, n) for n in lengths), "the new size must be positive", x=x, size=lengths)
    dtype, x = x.dtype, widen(x)
    for axis, length in enumerate(lengths, 1):
        positions = _positions(coordinate_transform_mode, x.shape[axis], length)
        if method == "NEAREST":
            x = resample.pick(x, axis, positions + 0.5 if coordinate_transform_mode == "ALIGN_CORNERS" else positions)
        else:
            kernel = resample.LINEAR if method == "LINEAR" else resample.cubic(cubic_coeff)
            x = resample.interpolate(x, axis, positions, kernel)
    return round_to(x, dtype)


def _in_nchw(formula: Callable[..., Tensor], x: Tensor, **attributes: object) -> Tensor:
    nnrt.require_image(x)
    return spatial.channels_last(formula(spatial.channels_first(x), **attributes))


@primitive("DepthToSpace")
def depth_to_space(x: Tensor, *, block_size: int = 0, mode: str = "") -> Tensor:
    require_choice(("", "DCR", "CRD"), mode=mode)
    return _in_nchw(nnrt.depth_to_space, x, block_size=block_size, mode=int(mode == "CRD"))


@primitive("SpaceToDepth")
def space_to_depth(x: Tensor, *, block_size: int = 0) -> Tensor:
    return _in_nchw(nnrt.space_to_depth, x, block_size=block_size)


def _listed(tensor: Tensor | None, attribute: Sequence[int]) -> Sequence[int]:
    return attribute if tensor is None else ints_of(tensor)


@primitive("SpaceToBatch SpaceToBatchND")
def space_to_batch(
    x: Tensor,
    block: Tensor | None = None,
    amounts: Tensor | None = None,
    *,
    block_shape: Sequence[int] = (),
    paddings: Sequence[int] = (0, 0, 0, 0),
) -> Tensor:
    block_shape, paddings = _listed(block, block_shape), _listed(amounts, paddings)
    return _in_nchw(nnrt.space_to_batch_nd, x, block_shape=block_shape, paddings=paddings)


@primitive("BatchToSpace BatchToSpaceND")
def batch_to_space(
    x: Tensor,
    block: Tensor | None = None,
    amounts: Tensor | None = None,
    *,
    block_shape: Sequence[int] = (),
    crops: Sequence[int] = (0, 0, 0, 0),
) -> Tensor:
    return nnrt.batch_to_space_nd(x, blocksize=_listed(block, block_shape), crops=_listed(amounts, crops))
