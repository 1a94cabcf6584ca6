"""Convolutions. Each is written channels-last, and the transposes between neighbours cancel."""

import math

from nputwin.dialects.onnx.schema import dialect
from nputwin.graph.dims import may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import geometry, resample, spatial
from nputwin.library.conv import biased, convolve, convolve_transposed, convolved, kernel_of, require_groups
from nputwin.library.geometry import Ints


@dialect.operator("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    y = convolved(x, w, auto_pad, dilations, group, kernel_shape, pads, strides)
    return spatial.channels_first(round_to(biased(y, bias), x.dtype))


@dialect.operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    found = geometry.stated(x, kernel_of(x, w, kernel_shape), auto_pad, pads, strides, dilations)
    fits = group >= 1 and may_equal(x.shape[1], w.shape[0]) and may_equal(w.shape[0] % group, 0)
    require(fits, "x must have w.shape[0] channels, and the groups must divide them", x=x, w=w, group=group)
    if output_shape:  # some exporters give the batch and the channels too
        output_shape = geometry.per_axis(x, "output_shape", output_shape[2 * (len(output_shape) == x.rank) :], 1)
    cropping = []
    for axis, added in enumerate(geometry.per_axis(x, "output_padding", output_padding, 0)):
        extent, stride, (before, after) = x.shape[axis + 2], found.strides[axis], found.padding[axis]
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis] if output_shape else extent * stride
            total = (extent - 1) * stride + found.reaches[axis] + added - wanted
            before, after = geometry.halves(total, auto_pad) if total >= 0 else (0, total)
        cropping.append((before, after - added))
    depth, width = w.shape[0] // group, w.shape[1]
    weights = w.reshape(group, depth, width, *found.kernel).transpose(*range(3, w.rank + 1), 1, 0, 2)
    weights = weights.reshape(*found.kernel, depth, group * width)
    y = convolve_transposed(spatial.channels_last(x), weights, found.strides, found.dilations, cropping, group)
    return spatial.channels_first(round_to(biased(y, bias), x.dtype))


@dialect.operator("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    found = geometry.stated(x, kernel_of(x, w, kernel_shape), "NOTSET", pads, strides, dilations)
    require_groups(x, w, group)
    (batch, channels, *extents), count, taps = x.shape, x.rank - 2, math.prod(found.kernel)
    fits = offset_group >= 1 and may_equal(channels % offset_group, 0)
    require(fits, "offset_group must divide the channels", x=x, offset_group=offset_group)
    axes = zip(extents, found.padding, found.reaches, found.strides, strict=True)
    positions = [(extent + sum(pair) - reach) // stride + 1 for extent, pair, reach, stride in axes]
    grid = (batch, *positions, *found.kernel, offset_group)

    def on_grid(name: str, given: Tensor, each: int) -> Tensor:
        shape = (batch, offset_group * taps * each, *positions)
        require(may_match(given.shape, shape), f"{name} must have the shape {list(shape)}", **{name: given})
        values = widen(spatial.channels_last(given)).reshape(batch, *positions, offset_group, *found.kernel, each)
        return fn.move_axis(values, count + 1, -2)

    shifts, places = on_grid("offset", offset, count), []
    for axis, (stride, dilation, (before, _)) in enumerate(zip(*found[1:], strict=True)):
        regular = fn.coordinates(grid, 1 + axis) * stride + fn.coordinates(grid, 1 + count + axis) * dilation - before
        places.append(cast(regular, shifts.dtype) + shifts[..., axis])
    # Each offset group is sampled as an image of its own.
    parts = spatial.channels_last(widen(x).reshape(batch * offset_group, channels // offset_group, *extents))
    images = fn.coordinates(grid, 0) * offset_group + fn.coordinates(grid, -1)
    samples = resample.warp(parts, places, resample.LINEAR, None, images=images)
    samples = samples if mask is None else samples * on_grid("mask", mask, 1)
    rows, weights = samples.reshape(-1, taps, channels), w.reshape(*w.shape[:2], taps).transpose(2, 1, 0)
    y = convolve(rows, weights, [1], [1], [(0, 0)], group).reshape(batch, *positions, w.shape[0])
    return spatial.channels_first(round_to(biased(y, bias), x.dtype))
