"""Pooling, resizing, and moving blocks of an image between axes."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Final

from nputwin.dialects.nnrt.operations import Parameter, flag, fuse_type, integer, integers, operation
from nputwin.formats import dtypes
from nputwin.graph import dims
from nputwin.graph.dims import Dim, is_literal, may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice
from nputwin.lang.tensor import Tensor
from nputwin.library import pooling, resample, spatial

SAME = 0
"""A `pad_mode`. The builder lets 1 and 2 pass, and makes both "valid"."""

_ALIGNMENTS: Final = ("asymmetric", "align_corners", "half_pixel")


def padding_parameters(mode: int, amounts: int) -> dict[str, Any]:
    """Either tensor type serves for either: the builder goes by the number of elements."""
    return {"pad_mode": Parameter(mode, dtypes.int8, choices=range(3)), "pad": integers(amounts, 4)}


def require_image(x: Tensor, **pairs: Sequence[int]) -> None:
    require(x.rank == 4, "x must have four axes", x=x)
    for name, pair in pairs.items():
        require(len(pair) == 2 and min(pair) >= 1, f"{name} must be two positive numbers", **{name: pair})


def _margins(name: str, amounts: Sequence[int]) -> list[tuple[Dim, Dim]]:
    """`[top, bottom, left, right]` as two pairs."""
    require(len(amounts) == 4 and min(amounts) >= 0, f"{name} must be four numbers, none negative", **{name: amounts})
    return [(amounts[0], amounts[1]), (amounts[2], amounts[3])]


def padding_for(
    x: Tensor, reaches: Sequence[int], strides: Sequence[int], pad_mode: int | None, pad: Sequence[int]
) -> spatial.Padding:
    if pad_mode != SAME:
        return _margins("pad", pad if pad_mode is None else (0, 0, 0, 0))
    sizes = zip(x.shape[1:3], reaches, strides, strict=True)
    totals = [dims.maximum((dims.ceil_div(n, stride) - 1) * stride + reach - n, 0) for n, reach, stride in sizes]
    return [(total // 2, total - total // 2) for total in totals]


def continued(x: Tensor, padding: spatial.Padding, extension: resample.Extension) -> Tensor:
    """x with its leading axes padded by its own elements."""
    for axis, (before, after) in enumerate(padding):
        if not is_literal(before + after, 0):
            extent = x.shape[axis]
            x = fn.take(x, resample.extended(fn.arange(before + extent + after) - before, extent, extension), axis)
    return x


def _overhang(extent: Dim, size: int, stride: int) -> Dim:
    """How far the window that rounding up adds goes past the end. There is none if it would start there."""
    last = dims.minimum(dims.ceil_div(dims.maximum(extent - size, 0), stride), (extent - 1) // stride)
    return dims.maximum(last * stride + size - extent, 0)


def _pool_parameters(first: int, round_mode: int) -> dict[str, Parameter]:
    return {
        "kernel_size": integers(first),
        "stride": integers(first + 1),
        **padding_parameters(mode=first + 2, amounts=first + 3),
        "activation": fuse_type(first + 4),
        "round_mode": Parameter(round_mode, dtypes.int32, choices=range(2)),
        "global_": flag(round_mode + 1),
    }


def _pool(name: str, number: int, is_mean: bool, own: dict[str, Parameter], other: dict[str, Parameter]) -> None:
    """The two pools share a builder, so each takes the other's tensor types."""
    parameters: dict[str, Any] = {key: p._replace(alias=other[key].tensor_type) for key, p in own.items()}

    @operation(name, number, "floats" if is_mean else "numbers", **parameters)
    def pool(
        x: Tensor,
        *,
        kernel_size: Sequence[int] = (),
        stride: Sequence[int] = (1, 1),
        pad_mode: int | None = None,
        pad: Sequence[int] = (0, 0, 0, 0),
        round_mode: int = 0,
        global_: bool = False,
    ) -> Tensor:
        require_image(x, **{} if global_ else {"kernel_size": kernel_size, "stride": stride})
        if global_:
            return fn.mean(x, (1, 2), keepdims=True) if is_mean else fn.reduce_max(x, (1, 2), keepdims=True)
        padding = padding_for(x, kernel_size, stride, pad_mode, pad)
        rounds_up = round_mode == 1 and pad_mode != SAME
        if not is_mean and not rounds_up and max(pad) < min(kernel_size):  # the nearest value is in the window already
            return pooling.pool("maximum", x, kernel_size, stride, (1, 1), padding)
        x = continued(x, [(0, 0), *padding], "edge")
        beyond = [
            (0, _overhang(*sizes) if rounds_up else 0) for sizes in zip(x.shape[1:3], kernel_size, stride, strict=True)
        ]
        y = pooling.pool("add" if is_mean else "maximum", x, kernel_size, stride, (1, 1), beyond)
        if is_mean and rounds_up:
            return y / pooling.pool(
                "add", fn.full((1, *x.shape[1:3], 1), 1, x.dtype), kernel_size, stride, (1, 1), beyond
            )
        return y / dims.product(kernel_size) if is_mean else y


_AVERAGE, _MAXIMUM = _pool_parameters(2, 109), _pool_parameters(36, 114)
_pool("AVG_POOL", 2, True, _AVERAGE, _MAXIMUM)
_pool("MAX_POOL", 21, False, _MAXIMUM, _AVERAGE)


@operation(
    "RESIZE_BILINEAR",
    43,
    "floats",
    new_height=integer(61),
    new_width=integer(62),
    preserve_aspect_ratio=flag(63),
    coordinate_transform_mode=Parameter(64, dtypes.int8),
    exclude_outside=integer(65),
)
def resize_bilinear(
    x: Tensor,
    *,
    new_height: int = 0,
    new_width: int = 0,
    preserve_aspect_ratio: bool = False,
    coordinate_transform_mode: int = 0,
    exclude_outside: int = 0,
) -> Tensor:
    """With two samples, leaving out the one outside is the same as repeating the edge."""
    require_image(x, new_size=(new_height, new_width))
    require_choice(range(3), coordinate_transform_mode=coordinate_transform_mode)
    if preserve_aspect_ratio:
        height, width = map(int, x.shape[1:3])
        factor = min(Fraction(new_height, height), Fraction(new_width, width))
        new_height, new_width = (max(round(extent * factor), 1) for extent in (height, width))
    for axis, length in ((1, new_height), (2, new_width)):
        positions = resample.resized_positions(_ALIGNMENTS[coordinate_transform_mode], x.shape[axis], length)
        x = resample.interpolate(x, axis, positions, resample.LINEAR)
    return x


def _quotient(x: Tensor, axis: int, divisor: int) -> Dim:
    rule = "the block must be of positive size and divide the axis"
    require(divisor >= 1 and may_equal(x.shape[axis] % divisor, 0), rule, x=x, axis=axis, block=divisor)
    return x.shape[axis] // divisor


@operation("BATCH_TO_SPACE_ND", 4, blocksize=integers(8), crops=integers(9))
def batch_to_space_nd(x: Tensor, *, blocksize: Sequence[int], crops: Sequence[int] = (0, 0, 0, 0)) -> Tensor:
    """NHWC."""
    require_image(x, blocksize=blocksize)
    (rows, columns), (_, height, width, channels) = blocksize, x.shape
    batch, cuts = _quotient(x, 0, rows * columns), _margins("crops", crops)
    blocks = x.reshape(rows, columns, batch, height, width, channels).transpose(2, 3, 0, 4, 1, 5)
    y = blocks.reshape(batch, height * rows, width * columns, channels)
    fits = all(may_be_at_most(sum(cut) + 1, extent) for cut, extent in zip(cuts, y.shape[1:3], strict=True))
    require(fits, "crops must leave a row and a column", uncropped=y, crops=crops)
    return spatial.pad(y, [(0, 0), *((-before, -after) for before, after in cuts), (0, 0)])


@operation("SPACE_TO_BATCH_ND", 31, block_shape=integers(47, 2, rank=1), paddings=integers(48, 4, rank=2))
def space_to_batch_nd(x: Tensor, *, block_shape: Sequence[int], paddings: Sequence[int] = (0, 0, 0, 0)) -> Tensor:
    """NCHW, as the header has it, unlike its inverse."""
    require_image(x, block_shape=block_shape)
    x = spatial.pad(x, [(0, 0), (0, 0), *_margins("paddings", paddings)])
    (rows, columns), (batch, channels, *_) = block_shape, x.shape
    height, width = _quotient(x, 2, rows), _quotient(x, 3, columns)
    blocks = x.reshape(batch, channels, height, rows, width, columns).transpose(3, 5, 0, 1, 2, 4)
    return blocks.reshape(rows * columns * batch, channels, height, width)


@operation("DEPTH_TO_SPACE", 65, block_size=integer(80), mode=Parameter(81, dtypes.int32, None, choices=range(2)))
def depth_to_space(x: Tensor, *, block_size: int = 0, mode: int = 0) -> Tensor:
    """NCHW. Mode 0 (DCR) has the block's position outermost in the channels, and 1 (CRD) innermost."""
    require_image(x, block=(block_size, block_size))
    (batch, _, height, width), size, channels = x.shape, block_size, _quotient(x, 1, block_size**2)
    if mode == 0:
        blocks = x.reshape(batch, size, size, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, channels, size, size, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels, height * size, width * size)


@operation("SPACE_TO_DEPTH", 104, block_size=integer(150))
def space_to_depth(x: Tensor, *, block_size: int = 0) -> Tensor:
    """NCHW; the inverse of DEPTH_TO_SPACE's mode 0."""
    require_image(x)
    require(block_size >= 2, "block_size must be 2 or more", block_size=block_size)
    (batch, channels, *_), height, width = x.shape, _quotient(x, 2, block_size), _quotient(x, 3, block_size)
    blocks = x.reshape(batch, channels, height, block_size, width, block_size).transpose(0, 3, 5, 1, 2, 4)
    return blocks.reshape(batch, channels * block_size**2, height, width)
