"""Padding, pooling and convolution, for lowerings. Images are channels-last: `[batch, *spatial, channels]`."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, is_literal, may_be_at_most, may_equal
from nputwin.ops import functions as fn
from nputwin.ops import trace
from nputwin.ops.checks import require
from nputwin.ops.geometry import Geometry, without_idle_taps
from nputwin.ops.reductions import identity
from nputwin.ops.tensor import Operand, Tensor, apply, as_tensor, cast, emit, widen

Padding = Sequence[tuple[Dim, Dim]]
"""How many elements go before and after, for each axis."""

_MOST_UNROLLED_TAPS = 27


def channels_last(x: Tensor) -> Tensor:
    return fn.move_axis(x, 1, -1)


def channels_first(x: Tensor) -> Tensor:
    return fn.move_axis(x, -1, 1)


def pad(x: Tensor, padding: Padding, value: Operand = 0) -> Tensor:
    """Surround x with one value. A negative amount cuts instead."""
    require(len(padding) == x.rank, "the padding must have a pair for each axis", x=x, padding=list(padding))
    amounts = [tuple(amount if may_be_at_most(0, amount) else 0 for amount in pair) for pair in padding]
    if not all(is_literal(amount, 0) for pair in amounts for amount in pair):
        x = emit("pad", x, as_tensor(value, x.dtype).reshape(), amounts=tuple(amounts))
    for axis, ((before, after), (added_before, added_after)) in enumerate(zip(padding, amounts, strict=True)):
        length = x.shape[axis] + (before - added_before) + (after - added_after)
        require(may_be_at_most(0, length), "the padding cuts more than the axis has", x=x, padding=list(padding))
        x = fn.narrow(x, axis, added_before - before, length)
    return x


def windows(x: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Tensor:
    """A view of every whole window: `[batch, *positions, *kernel, channels]`."""
    options = {"kernel": list(kernel), "strides": list(strides), "dilations": list(dilations)}
    fits = all(len(numbers) == x.rank - 2 and min(numbers, default=1) >= 1 for numbers in options.values())
    require(fits, "kernel, strides and dilations must each have a positive entry for each spatial axis", x=x, **options)
    positions = []
    for extent, size, stride, dilation in zip(x.shape[1:-1], kernel, strides, dilations, strict=True):
        reach = (size - 1) * dilation + 1
        require(may_be_at_most(reach, extent), "the kernel must fit in the padded input", padded=x, **options)
        positions.append((extent - reach) // stride + 1)
    shape = (x.shape[0], *positions, *kernel, x.shape[-1])
    return emit("windows", x, strides=tuple(strides), dilations=tuple(dilations), shape=shape)


def _fold_taps(combine: str, taps: Tensor, kernel: Sequence[int]) -> Tensor:
    """Reduce the kernel's axes. A small kernel is written out, so that it fuses as elementwise work."""
    if math.prod(kernel) > _MOST_UNROLLED_TAPS:
        return fn.reduce(combine, taps, range(-1 - len(kernel), -1))
    parts = (taps[(..., *place, slice(None))] for place in itertools.product(*map(range, kernel)))
    return functools.reduce(functools.partial(apply, combine), parts)


def pool(
    combine: str, x: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], padding: Padding
) -> Tensor:
    """The "add", "maximum" or "minimum" of each window, in the wide type. Padding never counts."""
    x = widen(x)
    stated = Geometry(list(kernel), list(strides), list(dilations), list(padding))
    kernel, _, _, padding = without_idle_taps(x.shape[1:-1], stated)
    padded = pad(x, [(0, 0), *padding, (0, 0)], identity(combine, x.dtype))
    return _fold_taps(combine, windows(padded, kernel, strides, dilations), kernel)


def convolve(
    x: Tensor, weights: Tensor, strides: Sequence[int], dilations: Sequence[int], padding: Padding, groups: int = 1
) -> Tensor:
    """Correlate with weights `[*kernel, channels / groups, outputs]`, padding with zeros.

    Floats give the wide type. Integers are as `functions.integer_matmul` takes them, and give int32.
    """
    require(weights.rank == x.rank >= 2, "the input and the weights must have one rank", x=x, weights=weights)
    *kernel, depth, outputs = map(int, weights.shape)
    fits = groups >= 1 and outputs % groups == 0 and may_equal(x.shape[-1], depth * groups)
    rule = "the groups must divide the outputs, and each must have as many input channels as the weights"
    require(fits, rule, x=x, weights=weights, groups=groups)
    is_exact = x.dtype.is_integer
    x, weights = (cast(x, dtypes.int16), fn.small_integers(weights)) if is_exact else (widen(x), weights)
    taps = windows(pad(x, [(0, 0), *padding, (0, 0)]), kernel, strides, dilations)
    positions, count, width = taps.shape[: -1 - len(kernel)], len(kernel), outputs // groups
    own: Callable[..., Tensor | None] | None = trace.current().convolve
    if own and (whole := own(x, weights, strides, dilations, padding, groups, (*positions, outputs))) is not None:
        return whole
    if depth == 1 and groups > 1:
        wide = dtypes.int32 if is_exact else x.dtype
        terms = cast(taps, wide)[..., None] * cast(weights, wide).reshape(*kernel, groups, width)
        sums = _fold_taps("add", fn.move_axis(terms, -1, 0), kernel)
        return fn.move_axis(sums, 0, -1).reshape(*positions, outputs)
    a = fn.move_axis(taps.reshape(*taps.shape[:-1], groups, depth), -2, 0)
    b = fn.move_axis(weights.reshape(math.prod(kernel) * depth, groups, width), 1, 0)
    b = fn.unsqueeze(b, *range(1, len(positions)))
    sums = (fn.integer_matmul if is_exact else fn.matmul)(a.reshape(*a.shape[: -1 - count], b.shape[-2]), b)
    return fn.move_axis(sums, 0, -2).reshape(*positions, outputs)


def convolve_transposed(
    x: Tensor, weights: Tensor, strides: Sequence[int], dilations: Sequence[int], cropping: Padding, groups: int = 1
) -> Tensor:
    """Add each input position times the kernel into the output, and crop that; a negative amount adds zeros.

    Weights are `[*kernel, channels / groups, outputs]`, as for `convolve`.
    """
    fits = weights.rank == x.rank == len(strides) + 2 == len(dilations) + 2 and min(strides, default=1) >= 1
    require(fits, "the input, weights and positive strides must agree in rank", x=x, weights=weights, strides=strides)
    padding = []
    for axis, (stride, dilation, (before, after)) in enumerate(zip(strides, dilations, cropping, strict=True)):
        if stride > 1:  # put stride - 1 zeros after each element
            spread = pad(fn.unsqueeze(x, axis + 2), [(0, (stride - 1) * (a == axis + 2)) for a in range(x.rank + 1)])
            x = spread.reshape(*x.shape[: axis + 1], x.shape[axis + 1] * stride, *x.shape[axis + 2 :])
        reach = (weights.shape[axis] - 1) * dilation
        padding.append((reach - before, reach - after - (stride - 1)))
        weights = fn.flip(weights, axis)
    return convolve(x, weights, [1] * len(strides), dilations, padding, groups)
