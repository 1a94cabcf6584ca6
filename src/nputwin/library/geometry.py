"""Where the windows of a convolution or a pooling lie, from the attributes that those operators share."""

from collections.abc import Sequence
from typing import NamedTuple

from nputwin.graph.dims import Dim, ceil_div, is_literal, may_be_at_most
from nputwin.lang.checks import require, require_choice
from nputwin.lang.tensor import Tensor

Ints = list[int] | None

_SHORT_KERNEL = 16  # Trimming ties a plan to one extent, which costs more than this many taps do.


class Geometry(NamedTuple):
    """An entry for each spatial axis. The fields are in the order in which `pooling.pool` takes them."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    padding: list[tuple[Dim, Dim]]

    @property
    def reaches(self) -> list[int]:
        """How many elements a window spans."""
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    @property
    def is_padded(self) -> bool:
        return not all(is_literal(amount, 0) for pair in self.padding for amount in pair)


def per_axis(x: Tensor, name: str, given: Sequence[int] | None, least: int, each: int = 1) -> list[int]:
    """An attribute that has `each` entries for a spatial axis, and whose default is its least value."""
    count = each * (x.rank - 2)
    numbers = list(given or [least] * count)
    fits = len(numbers) == count and min(numbers) >= least
    require(fits, f"{name} must have {count} entries of at least {least}", x=x, **{name: given})
    return numbers


def require_image(x: Tensor) -> None:
    require(x.rank >= 3, "x must have a batch axis, a channel axis and at least one spatial axis", x=x)


def stated(x: Tensor, kernel: Sequence[int], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> Geometry:
    """The attributes, checked and with their defaults. Automatic padding is left to the caller."""
    require_image(x)
    auto_pad = auto_pad or "NOTSET"  # ONNX Runtime reads an empty string so
    require_choice(("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), auto_pad=auto_pad)
    amounts = per_axis(x, "pads", pads, 0, each=2)
    require(auto_pad == "NOTSET" or not any(amounts), "pads cannot go with auto_pad", pads=pads, auto_pad=auto_pad)
    return Geometry(
        per_axis(x, "kernel_shape", kernel, 1),
        per_axis(x, "strides", strides, 1),
        per_axis(x, "dilations", dilations, 1),
        list(zip(amounts[: x.rank - 2], amounts[x.rank - 2 :], strict=True)),
    )


def halves(total: Dim, auto_pad: str) -> tuple[Dim, Dim]:
    """The amounts before and after. The odd element goes after for SAME_UPPER, and else before."""
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def sliding(x: Tensor, kernel: Sequence[int], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> Geometry:
    """The windows over the channels-first `x`."""
    found = stated(x, kernel, auto_pad, pads, strides, dilations)
    if not auto_pad.startswith("SAME"):
        return found
    axes = zip(x.shape[2:], found.strides, found.reaches, strict=True)
    totals = [(ceil_div(extent, stride) - 1) * stride + reach - extent for extent, stride, reach in axes]
    return found._replace(padding=[halves(total if may_be_at_most(0, total) else 0, auto_pad) for total in totals])


def with_partial_windows(x: Tensor, found: Geometry) -> Geometry:
    """`ceil_mode`: padding that completes the last window, unless that would start past the end of x."""
    padding = []
    for extent, stride, reach, (before, after) in zip(
        x.shape[2:], found.strides, found.reaches, found.padding, strict=True
    ):
        last = ceil_div(before + extent + after - reach, stride) * stride
        last = last if may_be_at_most(last + 1, before + extent) else last - stride
        padding.append((before, last + reach - before - extent))
    return found._replace(padding=padding)


def with_one_window(x: Tensor, found: Geometry) -> Geometry:
    """Padding that completes a window which overhangs the padded x by less than a stride.

    ONNX Runtime and Paddle count windows with a division that rounds towards zero, so they find one there.
    """
    padding = []
    for extent, stride, reach, (before, after) in zip(
        x.shape[2:], found.strides, found.reaches, found.padding, strict=True
    ):
        overhang = reach - before - extent - after
        overhangs = stride > 1 and not may_be_at_most(overhang, 0) and may_be_at_most(overhang, stride - 1)
        padding.append((before, after + overhang if overhangs and may_be_at_most(1, extent) else after))
    return found._replace(padding=padding)


def without_idle_taps(extents: Sequence[Dim], found: Geometry) -> Geometry:
    """The same windows less the taps that only ever read padding, where a kernel is far longer than its axis.

    A pooling's cost then follows its input, however large the kernel is.
    """
    kernel, padding = list(found.kernel), list(found.padding)
    for axis, (extent, stride, dilation, reach, (before, after)) in enumerate(
        zip(extents, found.strides, found.dilations, found.reaches, found.padding, strict=False)
    ):
        if kernel[axis] <= _SHORT_KERNEL or min(stride, dilation) < 1 or may_be_at_most(reach, 2 * extent):
            continue
        extent, before, after = int(extent), int(before), int(after)
        last_start = (before + extent + after - reach) // stride * stride
        if last_start >= 0:
            first = min(max((before - last_start) // dilation, 0), kernel[axis] - 1)
            kernel[axis] = max(min(-(-(before + extent) // dilation), kernel[axis]) - first, 1)
            before -= first * dilation
            padding[axis] = (before, last_start + (kernel[axis] - 1) * dilation + 1 - before - extent)
    return found._replace(kernel=kernel, padding=padding)
