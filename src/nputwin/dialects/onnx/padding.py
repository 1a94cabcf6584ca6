"""Pad."""

from collections.abc import Sequence

import numpy as np

from nputwin.dialects.onnx.schema import dialect
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph.dims import Dim, may_be_at_most, may_differ, may_equal
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axes, require, require_choice
from nputwin.lang.static import dims_of, ints_of
from nputwin.lang.tensor import Operand, Tensor, as_tensor, constant
from nputwin.library import resample, spatial

_EXTENSIONS: dict[str, resample.Extension] = {"reflect": "reflect", "edge": "edge", "wrap": "wrap"}


def zero_of(dtype: DType) -> Tensor:
    """What ONNX fills with: 0, false or the empty string."""
    return constant(np.array("", object)) if dtype is dtypes.string else as_tensor(0, dtype)


def _padded(x: Tensor, pads: Sequence[Dim], axes: Sequence[int], mode: str, value: Operand, version: int) -> Tensor:
    require_choice(("constant", "reflect", "edge", *["wrap"] * (version >= 19)), mode=mode)
    require(len(pads) == 2 * len(axes), "pads must have two entries for each padded axis", x=x, pads=list(pads))
    pairs = {axis: (pads[i], pads[len(axes) + i]) for i, axis in enumerate(checked_axes(axes, x.rank, x=x))}
    if mode == "constant":
        return spatial.pad(x, [pairs.get(axis, (0, 0)) for axis in range(x.rank)], value)
    for axis, pair in pairs.items():
        before, after = (amount if may_be_at_most(0, amount) else 0 for amount in pair)
        cuts = (pair[0] - before, pair[1] - after)  # what is cut is not there to be repeated
        x = spatial.pad(x, [cuts if each == axis else (0, 0) for each in range(x.rank)])
        if may_differ(before + after, 0):
            extent = x.shape[axis]
            require(may_differ(extent, 0), f"an empty axis cannot be padded in mode {mode!r}", x=x, axis=axis)
            places = fn.arange(before + extent + after) - before
            x = fn.take(x, resample.extended(places, extent, _EXTENSIONS[mode]), axis, wrap=False)
    return x


@dialect.operator("Pad", since=2)
def pad_by_attributes(x: Tensor, *, pads: list[int], mode: str = "constant", value: float = 0.0) -> Tensor:
    return _padded(x, pads, range(x.rank), mode, value, version=2)


@dialect.operator("Pad", since=11)
def pad(
    x: Tensor,
    pads: Tensor,
    constant_value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
    node: SourceNode,
) -> Tensor:
    value = zero_of(x.dtype) if constant_value is None or mode != "constant" else constant_value
    require(may_equal(value.size, 1), "constant_value must have one element", constant_value=value)
    return _padded(x, dims_of(pads), range(x.rank) if axes is None else ints_of(axes), mode, value, node.version)
