"""Operators that move blocks of an image between its channels and its spatial axes."""

import math

from nputwin.dialects.onnx.schema import dialect
from nputwin.graph import dims
from nputwin.graph.dims import may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice
from nputwin.lang.static import dims_of, ints_of
from nputwin.lang.tensor import Tensor, round_to, widen
from nputwin.library import spatial


def _check_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    require_choice(("DCR", "CRD"), mode=mode)
    require(x.rank == 4, "x must be [batch, channels, height, width]", x=x)
    require(blocksize >= 1, "blocksize must be positive", blocksize=blocksize)


@dialect.operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    batch, depth, height, width = x.shape
    require(may_equal(depth % blocksize**2, 0), "blocksize squared must divide the channels", x=x, blocksize=blocksize)
    channels = depth // blocksize**2
    if mode == "DCR":
        blocks = x.reshape(batch, blocksize, blocksize, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, channels, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels, height * blocksize, width * blocksize)


@dialect.operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    divides = may_equal(height % blocksize, 0) and may_equal(width % blocksize, 0)
    require(divides, "blocksize must divide the height and the width", x=x, blocksize=blocksize)
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(*order).reshape(batch, channels * blocksize**2, rows, columns)


@dialect.operator("Col2Im")
def columns_to_image(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    image, block = dims_of(image_shape), ints_of(block_shape)
    count = len(image)
    dilations, strides, pads = dilations or [1] * count, strides or [1] * count, pads or [0] * (2 * count)
    options = {"image_shape": image, "block_shape": block, "dilations": dilations, "strides": strides, "pads": pads}
    fits = 0 < count == len(block) == len(dilations) == len(strides) == len(pads) / 2
    fits = fits and min(*block, *dilations, *strides) >= 1 and min(pads) >= 0
    require(fits, "each spatial axis must have a positive block, dilation and stride, and two pads", **options)
    padded = [extent + pads[axis] + pads[count + axis] for axis, extent in enumerate(image)]
    spare = [extent - (size - 1) * step - 1 for extent, size, step in zip(padded, block, dilations, strict=True)]
    require(all(may_be_at_most(0, dim) for dim in (*image, *spare)), "a block must fit in the padded image", **options)
    positions = [room // stride + 1 for room, stride in zip(spare, strides, strict=True)]
    fits = (
        x.rank == 3 and may_equal(x.shape[1] % math.prod(block), 0) and may_equal(x.shape[2], dims.product(positions))
    )
    require(fits, "x must be [batch, channels * elements of a block, blocks]", x=x, **options)

    planes, taps = (x.shape[0], x.shape[1] // math.prod(block)), (*block, *positions)
    updates = widen(x).reshape(*planes, *taps).transpose(*range(2, 2 + 2 * count), 0, 1)
    places = [
        fn.coordinates(taps, axis) * dilations[axis] + fn.coordinates(taps, count + axis) * strides[axis]
        for axis in range(count)
    ]
    sums = fn.scatter(fn.full((*padded, *planes), 0, updates.dtype), updates, *places, combine="add", wrap=False)
    cropping = [(0, 0), (0, 0), *((-pads[axis], -pads[count + axis]) for axis in range(count))]
    return round_to(spatial.pad(sums.transpose(count, count + 1, *range(count)), cropping), x.dtype)
