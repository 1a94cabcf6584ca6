"""Pooling, resizing, and moving between the axes of NHWC images."""

import functools
import itertools
import math
import operator as python
from collections.abc import Callable

import numpy as np

from nputwin.dialects.tflite.conv_matmul import window_padding
from nputwin.dialects.tflite.operators import (
    Input,
    operator,
    output,
    rounded,
)
from nputwin.formats import dtypes
from nputwin.graph import limits
from nputwin.graph.dims import may_be_at_most
from nputwin.lang import functions as fn
from nputwin.lang import static
from nputwin.lang.checks import require
from nputwin.lang.tensor import Tensor, cast, constant, widen
from nputwin.library import pooling, spatial
from nputwin.library.fixed_point import long, shift_right


def _pool(name: str, reduce: Callable[[Input, Callable[[str, Tensor], Tensor]], Tensor]) -> None:
    @operator(name, fuses=True)
    def lowering(
        x: Input, *, padding: str, stride_h: int, stride_w: int, filter_height: int, filter_width: int
    ) -> Tensor:
        kernel, strides = [filter_height, filter_width], [stride_h, stride_w]
        amounts = window_padding(x, kernel, strides, [1, 1], padding)
        return reduce(x, lambda combine, image: pooling.pool(combine, image, kernel, strides, [1, 1], amounts))


def _average(x: Tensor, pool: Callable[[str, Tensor], Tensor]) -> Tensor:
    """Padding does not count. A float holds a quotient of integers closely enough to show a tie."""
    exact = widen(x).dtype if x.dtype.is_float else dtypes.float64
    sums = pool("add", x if x.dtype.is_float else cast(x, dtypes.int32))
    means = cast(sums, exact) / pool("add", fn.full((1, *x.shape[1:3], 1), 1, exact))
    return means if x.dtype.is_float else cast(means, dtypes.int32, rounding="round", quantises=True)


_pool("AVERAGE_POOL_2D", _average)
_pool("MAX_POOL_2D", lambda x, pool: pool("maximum", x))
_pool("L2_POOL_2D", lambda x, pool: fn.sqrt(_average(x * x, pool)))


def _sizes(x: Tensor, size: Tensor) -> list[tuple[int, int, int]]:
    """Each spatial axis with its old extent and its new one."""
    wanted = static.ints_of(size)
    require(
        x.rank == 4 and len(wanted) == 2 and min(wanted) >= 1,
        "the input must have rank 4, and there must be two positive sizes",
        input=x,
        size=wanted,
    )
    limits.check_shape(wanted)
    limits.SHAPE_WORK.check(max(wanted), "computing its coordinates takes")
    require(all(may_be_at_most(1, n) for n in x.shape[1:3]), "the input must have a pixel", input=x)
    return [(axis, int(x.shape[axis]), wanted[axis - 1]) for axis in (1, 2)]


def _ratio(old: int, new: int, align_corners: bool) -> np.float32:
    return np.float32(old - 1) / np.float32(new - 1) if align_corners and new > 1 else np.float32(old) / np.float32(new)


@operator("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(
    x: Input, size: Input, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    y: Tensor = x
    for axis, old, new in _sizes(x, size):
        places = (np.arange(new, dtype=np.float32) + np.float32(half_pixel_centers / 2)) * _ratio(
            old, new, align_corners
        )
        y = fn.take(
            y, constant(np.clip(rounded(places) if align_corners else places, 0, old - 1).astype(np.int64)), axis
        )
    return y


@operator("RESIZE_BILINEAR")
def resize_bilinear(x: Input, size: Input, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    """int8 and int16 have coordinates with ten fractional bits. uint8 is interpolated as floats."""
    is_fixed = x.dtype.kind == "int"
    y = long(x) if is_fixed else widen(x) if x.dtype.is_float else cast(x, dtypes.float32)
    corners: list[tuple[Tensor, list[Tensor]]] = [(y, [])]
    for axis, old, new in _sizes(x, size):
        places: np.ndarray
        if is_fixed:
            ends = int(align_corners and new > 1)
            step, one = (((old - ends) << 10) + (new - ends) // 2) // (new - ends), 1024
            places = np.arange(new) * step + half_pixel_centers * (step // 2 - 512)
        else:
            half, one = np.float32(half_pixel_centers / 2), 1
            places = (np.arange(new, dtype=np.float32) + half) * _ratio(old, new, align_corners) - half
        low, high = (np.clip(side(places / one), 0, old - 1).astype(np.int64) for side in (np.floor, np.ceil))
        share = constant((places - low * one).astype(y.dtype.numpy).reshape(-1, *[1] * (3 - axis)))
        sides = [(low, one - share), (high, share)]
        corners = [(fn.take(z, constant(at), axis), [*by, weight]) for at, weight in sides for z, by in corners]
    y = functools.reduce(python.add, (z * down * across for z, (down, across) in corners))
    return shift_right(y, 20) if is_fixed else y if x.dtype.is_float else cast(y + 0.5, dtypes.int32)


@operator("SPACE_TO_DEPTH")
def space_to_depth(x: Input, *, block_size: int) -> Tensor:
    require(x.rank == 4 and block_size >= 1, "the input must have rank 4, and block_size must be positive", input=x)
    batch, height, width, channels = x.shape[0], x.shape[1] // block_size, x.shape[2] // block_size, x.shape[3]
    blocks = x.reshape(batch, height, block_size, width, block_size, channels).transpose(0, 1, 3, 2, 4, 5)
    return blocks.reshape(batch, height, width, block_size * block_size * channels)


@operator("DEPTH_TO_SPACE")
def depth_to_space(x: Input, *, block_size: int) -> Tensor:
    require(x.rank == 4 and block_size >= 1, "the input must have rank 4, and block_size must be positive", input=x)
    (batch, height, width, _), channels = x.shape, x.shape[3] // block_size**2
    blocks = x.reshape(batch, height, width, block_size, block_size, channels).transpose(0, 1, 3, 2, 4, 5)
    return blocks.reshape(batch, height * block_size, width * block_size, channels)


def _blocks(x: Tensor, block_shape: Tensor, amounts: Tensor) -> tuple[list[int], list[tuple[int, int]]]:
    blocks, pairs = static.ints_of(block_shape), static.ints_of(amounts)
    fits = len(blocks) == x.rank - 2 >= 1 and len(pairs) == 2 * len(blocks) and min(blocks) >= 1 and min(pairs) >= 0
    require(
        fits, "each spatial axis must have a positive block, and two amounts", input=x, blocks=blocks, amounts=pairs
    )
    return blocks, list(zip(pairs[::2], pairs[1::2], strict=True))


@operator("SPACE_TO_BATCH_ND")
def space_to_batch_nd(x: Input, block_shape: Input, paddings: Input) -> Tensor:
    blocks, amounts = _blocks(x, block_shape, paddings)
    y, last = spatial.pad(x, [(0, 0), *amounts, (0, 0)], output().zero_point), 2 * len(blocks) + 1
    counts = [extent // block for extent, block in zip(y.shape[1:], blocks, strict=False)]
    y = y.reshape(x.shape[0], *itertools.chain(*zip(counts, blocks, strict=True)), x.shape[-1])
    return y.transpose(*range(2, last, 2), 0, *range(1, last, 2), last).reshape(
        x.shape[0] * math.prod(blocks), *counts, x.shape[-1]
    )


@operator("BATCH_TO_SPACE_ND")
def batch_to_space_nd(x: Input, block_shape: Input, crops: Input) -> Tensor:
    blocks, amounts = _blocks(x, block_shape, crops)
    count, batch = len(blocks), x.shape[0] // math.prod(blocks)
    order = itertools.chain(*((count + 1 + axis, axis) for axis in range(count)))
    y = x.reshape(*blocks, batch, *x.shape[1:]).transpose(count, *order, 2 * count + 1)
    y = y.reshape(batch, *(extent * block for extent, block in zip(x.shape[1:], blocks, strict=False)), x.shape[-1])
    return spatial.pad(y, [(0, 0), *((-before, -after) for before, after in amounts), (0, 0)])
