"""Convolutions. Images are channels-last, and weights `[*kernel, channels / groups, outputs]`."""

import itertools
import math
from collections.abc import Sequence

from nputwin.formats import dtypes
from nputwin.graph.dims import Shape, may_equal
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require
from nputwin.lang.composites import composite
from nputwin.lang.tensor import Tensor, cast, widen
from nputwin.library import geometry, spatial
from nputwin.library.geometry import Ints
from nputwin.library.spatial import Padding, pad

_MOST_PHASES = 256


def convolve(
    x: Tensor, weights: Tensor, strides: Sequence[int], dilations: Sequence[int], padding: Padding, groups: int = 1
) -> Tensor:
    """Correlate x with the weights, padding with zeros.

    Floats give the wide type. Integers are as `functions.integer_matmul` takes them, and give int32.
    """
    require(weights.rank == x.rank >= 2, "the input and the weights must have one rank", x=x, weights=weights)
    *kernel, depth, outputs = map(int, weights.shape)
    fits = groups >= 1 and outputs % groups == 0 and may_equal(x.shape[-1], depth * groups)
    rule = "the groups must divide the outputs, and each must have as many input channels as the weights"
    require(fits, rule, x=x, weights=weights, groups=groups)
    if x.dtype.is_integer:
        x, weights = cast(x, dtypes.int16), fn.small_integers(weights)
    else:
        x = widen(x)
        fits = weights.dtype is x.dtype or (x.dtype is dtypes.float32 and weights.dtype.is_narrow)
        require(fits and weights.dtype.is_float, "the operands must have one element type", x=x, weights=weights)
    weights = weights.reshape(*kernel, depth, outputs)  # its extents are numbers from here on
    weights, padding = _without_idle_taps(x, weights, strides, dilations, padding)
    kernel, padded = list(map(int, weights.shape[:-2])), pad(x, [(0, 0), *padding, (0, 0)])
    shape = (x.shape[0], *spatial.window_positions(padded, kernel, strides, dilations), outputs)
    return convolution(padded, weights, strides=tuple(strides), dilations=tuple(dilations), groups=groups, shape=shape)


def _without_idle_taps(
    x: Tensor, weights: Tensor, strides: Sequence[int], dilations: Sequence[int], padding: Padding
) -> tuple[Tensor, Padding]:
    """Leave out the taps of a dilated kernel that only ever read padding, as in a pyramid over a small image."""
    amounts = list(padding)
    for axis, (stride, dilation, (before, after)) in enumerate(zip(strides, dilations, padding, strict=False)):
        extent, size = x.shape[axis + 1], int(weights.shape[axis])
        if stride == 1 < dilation and isinstance(extent, int) and isinstance(before, int) and isinstance(after, int):
            last = before + extent + after - 1 - (size - 1) * dilation
            live = [tap for tap in range(size) if before - last <= tap * dilation < before + extent]
            if live and last >= 0:
                weights = fn.narrow(weights, axis, live[0], len(live))
                amounts[axis] = (before - live[0] * dilation, after - (size - 1 - live[-1]) * dilation)
    return weights, amounts


def _sums(x: TensorType, weights: TensorType, *, shape: Shape, **attributes: object) -> TensorType:
    return TensorType(dtypes.int32 if x.dtype.is_integer else x.dtype, shape)


@composite(_sums)
def convolution(
    x: Tensor, weights: Tensor, *, strides: tuple[int, ...], dilations: tuple[int, ...], groups: int, shape: Shape
) -> Tensor:
    """Every window lies inside x. Each result takes its terms in the order of the weights' elements."""
    *kernel, depth, outputs = map(int, weights.shape)
    taps, width, is_exact = spatial.windows(x, kernel, strides, dilations), outputs // groups, x.dtype.is_integer
    if depth == 1 and groups > 1:
        wide = dtypes.int32 if is_exact else x.dtype
        terms = cast(taps, wide)[..., None] * cast(weights, wide).reshape(*kernel, groups, width)
        return fn.move_axis(spatial.fold_taps("add", fn.move_axis(terms, -1, 0), kernel), 0, -1).reshape(*shape)
    a = fn.move_axis(taps.reshape(*taps.shape[:-1], groups, depth), -2, 0)
    b = fn.move_axis(weights.reshape(math.prod(kernel) * depth, groups, width), 1, 0)
    b = fn.unsqueeze(b, *range(1, len(shape) - 1))
    sums = (fn.integer_matmul if is_exact else fn.matmul)(a.reshape(*a.shape[: -1 - len(kernel)], b.shape[-2]), b)
    return fn.move_axis(sums, 0, -2).reshape(*shape)


def _by_phases(x: Tensor, weights: Tensor, strides: Sequence[int], groups: int) -> Tensor:
    """A whole transposed convolution. The outputs at one offset within a stride meet only every stride-th tap."""
    (*kernel, depth, outputs), rank = map(int, weights.shape), len(strides)
    require(groups >= 1 and outputs % groups == 0, "the groups must divide the outputs", weights=weights, groups=groups)
    counts, ones = [-(-size // stride) for size, stride in zip(kernel, strides, strict=True)], [1] * rank
    positions = [extent + count - 1 for extent, count in zip(x.shape[1:], counts, strict=False)]

    def convolved_with(taps: Tensor) -> Tensor:
        padding = [(size - 1, count - 1) for size, count in zip(taps.shape, counts, strict=False)]
        return convolve(x, taps[(slice(None, None, -1),) * rank], ones, ones, padding, groups)

    if all(size % stride == 0 for size, stride in zip(kernel, strides, strict=True)):  # then all are one convolution
        split = weights.reshape(*itertools.chain(*zip(counts, strides, strict=True)), depth, groups, outputs // groups)
        order = (*range(0, 2 * rank + 1, 2), 2 * rank + 1, *range(1, 2 * rank, 2), 2 * rank + 2)
        y = convolved_with(split.transpose(*order).reshape(*counts, depth, math.prod(strides) * outputs))
        y = fn.move_axis(y.reshape(x.shape[0], *positions, groups, *strides, outputs // groups), rank + 1, -2)
    else:
        phases = itertools.product(*map(range, strides))
        each = [weights[tuple(map(slice, phase, [None] * rank, strides))] for phase in phases]
        sums = [None if 0 in taps.shape[:rank] else convolved_with(taps) for taps in each]
        assert sums[0] is not None
        y = fn.concat([fn.full(sums[0].shape, 0, sums[0].dtype) if part is None else part for part in sums], -1)
        y = y.reshape(x.shape[0], *positions, *strides, groups, outputs // groups)
    y = y.transpose(0, *(1 + axis + side * rank for axis in range(rank) for side in (0, 1)), -2, -1)
    y = y.reshape(x.shape[0], *(extent * stride for extent, stride in zip(positions, strides, strict=True)), outputs)
    spare = (count * stride - size for count, stride, size in zip(counts, strides, kernel, strict=True))
    return pad(y, [(0, 0), *((0, -amount) for amount in spare), (0, 0)])


def convolve_transposed(
    x: Tensor, weights: Tensor, strides: Sequence[int], dilations: Sequence[int], cropping: Padding, groups: int = 1
) -> Tensor:
    """Add each input position times the kernel into the output, and crop that; a negative amount adds zeros."""
    fits = weights.rank == x.rank == len(strides) + 2 == len(dilations) + 2 and min(strides, default=1) >= 1
    require(fits, "the input, weights and positive strides must agree in rank", x=x, weights=weights, strides=strides)
    if set(dilations) == {1} and 1 < math.prod(strides) <= _MOST_PHASES:
        full = _by_phases(x, weights, strides, groups)
        return pad(full, [(0, 0), *((-before, -after) for before, after in cropping), (0, 0)])
    padding = []
    for axis, (stride, dilation, (before, after)) in enumerate(zip(strides, dilations, cropping, strict=True)):
        if stride > 1:  # put stride - 1 zeros after each element
            spread = pad(fn.unsqueeze(x, axis + 2), [(0, (stride - 1) * (a == axis + 2)) for a in range(x.rank + 1)])
            x = spread.reshape(*x.shape[: axis + 1], x.shape[axis + 1] * stride, *x.shape[axis + 2 :])
        reach = (weights.shape[axis] - 1) * dilation
        padding.append((reach - before, reach - after - (stride - 1)))
        weights = fn.flip(weights, axis)
    return convolve(x, weights, [1] * len(strides), dilations, padding, groups)


def kernel_of(x: Tensor, w: Tensor, kernel_shape: Ints) -> list[int]:
    geometry.require_image(x)
    require(w.rank == x.rank, "x and w must have one rank", x=x, w=w)
    kernel = [int(size) for size in w.shape[2:]]
    require(kernel_shape in (None, kernel), "kernel_shape must be that of w", w=w, kernel_shape=kernel_shape)
    return kernel


def require_groups(x: Tensor, w: Tensor, group: int) -> None:
    fits = group >= 1 and may_equal(x.shape[1], w.shape[1] * group) and may_equal(w.shape[0] % group, 0)
    rule = "x must have w.shape[1] channels for each group, and the groups must divide w.shape[0]"
    require(fits, rule, x=x, w=w, group=group)


def convolved(
    x: Tensor, w: Tensor, auto_pad: str, dilations: Ints, group: int, kernel_shape: Ints, pads: Ints, strides: Ints
) -> Tensor:
    """The sums of ONNX's Conv, whose x and w are channels-first. They are channels-last and in the wide type."""
    found = geometry.sliding(x, kernel_of(x, w, kernel_shape), auto_pad, pads, strides, dilations)
    require_groups(x, w, group)
    weights = w.transpose(*range(2, w.rank), 1, 0)
    return convolve(spatial.channels_last(x), weights, found.strides, found.dilations, found.padding, group)


def biased(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    fits = may_match(bias.shape, y.shape[-1:])
    require(fits, "the bias must have one element for each output channel", bias=bias, channels=y.shape[-1])
    return y + widen(bias)
