"""Padding, and the windows that slide over an image. Images are channels-last: `[batch, *spatial, channels]`."""

import functools
import itertools
import math
from collections.abc import Sequence

from nputwin.graph.dims import Dim, Shape, is_literal, may_be_at_most
from nputwin.lang import functions as fn
from nputwin.lang.checks import require
from nputwin.lang.tensor import Operand, Tensor, apply, as_tensor, emit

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


def window_positions(x: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Shape:
    """How many whole windows lie along each spatial axis."""
    options = {"kernel": list(kernel), "strides": list(strides), "dilations": list(dilations)}
    fits = all(len(numbers) == x.rank - 2 and min(numbers, default=1) >= 1 for numbers in options.values())
    require(fits, "kernel, strides and dilations must each have a positive entry for each spatial axis", x=x, **options)
    positions = []
    for extent, size, stride, dilation in zip(x.shape[1:-1], kernel, strides, dilations, strict=True):
        reach = (size - 1) * dilation + 1
        require(may_be_at_most(reach, extent), "the kernel must fit in the padded input", padded=x, **options)
        positions.append((extent - reach) // stride + 1)
    return tuple(positions)


def windows(x: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Tensor:
    """A view of every whole window: `[batch, *positions, *kernel, channels]`."""
    shape = (x.shape[0], *window_positions(x, kernel, strides, dilations), *kernel, x.shape[-1])
    return emit("windows", x, strides=tuple(strides), dilations=tuple(dilations), shape=shape)


def fold_taps(combine: str, taps: Tensor, kernel: Sequence[int]) -> Tensor:
    """Reduce the kernel's axes. A small kernel is written out, so that it fuses as elementwise work."""
    if math.prod(kernel) > _MOST_UNROLLED_TAPS:
        return fn.reduce(combine, taps, range(-1 - len(kernel), -1))
    parts = (taps[(..., *place, slice(None))] for place in itertools.product(*map(range, kernel)))
    return functools.reduce(functools.partial(apply, combine), parts)
