"""Writers of casts. ONNX's `Cast` has one rounding, and leaves an integer's overflow open, so the rest is spelt out."""

import math

import numpy as np

from nputwin.export.arithmetic import truncate
from nputwin.export.builder import Builder, Wire, element_type
from nputwin.export.writers import carried, carrier, select, writes
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.formats.floats import FloatFormat, Rounding
from nputwin.graph.core import Node

_EIGHT_BITS = (dtypes.float8_e4m3fn, dtypes.float8_e4m3fnuz)


@writes("cast")
def _cast(
    op: Builder, node: Node, x: Wire, *, source: DType, target: DType, rounding: Rounding | None, saturate: bool,
    quantises: bool,
) -> Wire:  # fmt: skip
    if target.format is not None:
        return _to_narrow_float(op, x, target, target.format, rounding or target.format.nearest, saturate)
    if target.is_integer and source.is_float:
        return _to_integer(op, _round(op, x, rounding), target)
    if target.is_integer and source.is_integer:
        (least, greatest), (lowest, highest) = target.limits, source.limits
        if saturate and lowest < least:
            x = select(op, op("Less", x, least), least, x)
        if saturate and greatest < highest:
            x = select(op, op("Less", greatest, x), greatest, x)
        if target.is_narrow and not saturate:
            return _wrapped(op, x, target)
    return op.cast(x, carrier(target))


def _wrapped(op: Builder, x: Wire, target: DType) -> Wire:
    """The low bits of x, as a sub-byte integer."""
    least = target.limits[0]
    return op("Add", op("Mod", op("Sub", op.cast(x, dtypes.int8), least), 1 << target.bits), least)


def _round(op: Builder, x: Wire, rounding: Rounding | None) -> Wire:
    if rounding in (None, "trunc"):
        return x  # as `Cast` does
    if rounding == "round":
        whole = truncate(op, x)
        return op("Where", op("Less", op("Abs", op("Sub", x, whole)), 0.5), whole, op("Add", whole, op("Sign", x)))
    return op("Round" if rounding == "rint" else str(rounding).title(), x)


def _to_integer(op: Builder, x: Wire, target: DType) -> Wire:
    least, greatest = target.limits
    x = op("Max", op("Where", op("IsNaN", x), 0, x), float(least))
    if target.bits < x.dtype.bits:
        return op.cast(op("Min", x, float(greatest)), carrier(target))
    fits = op("Less", x, float(greatest + 1))  # the float cannot hold the greatest integer, but holds this
    return select(op, fits, op.cast(op("Where", fits, x, 0), target), greatest)


def _to_narrow_float(
    op: Builder, x: Wire, target: DType, layout: FloatFormat, rounding: Rounding, saturate: bool
) -> Wire:
    # A runtime goes through float32, which would round a wider number twice.
    x = op.cast(x, dtypes.float32 if x.dtype is dtypes.float32 or x.dtype.bits <= 16 else dtypes.float64)
    if x.dtype is dtypes.float32 and rounding == "rint":
        if target.bits == 16:
            x = op("Min", op("Max", x, -layout.largest), layout.largest) if saturate else x
            return carried(op, op.cast(x, target))
        if saturate and target in _EIGHT_BITS:
            return carried(op, op.cast(op("Min", op("Max", x, -layout.largest), layout.largest), target))
    return _decode(op, _encode(op, x, layout, rounding, saturate), layout)


def _decode(op: Builder, codes: Wire, layout: FloatFormat) -> Wire:
    return op("Gather", op.constant(layout.values, dtypes.float32), codes)


def _encode(op: Builder, x: Wire, layout: FloatFormat, rounding: Rounding, saturate: bool) -> Wire:
    """The int64 codes of `formats.casts`, by a binary search among the format's magnitudes."""
    steps = np.append(layout.values[layout.ladder], layout.beyond)
    x = op.cast(x, dtypes.float64) if layout.beyond > float(np.finfo(x.dtype.numpy).max) else x
    magnitude, negative = op("Abs", x), op("Less", op("Add", x, op("Div", 1, x)), 0)  # the reciprocal shows -0

    def lookup(table: object, index: Wire, dtype: DType = x.dtype) -> Wire:
        return op("Gather", op.constant(table, dtype), index)

    def reaches(table: object, index: Wire) -> Wire:
        return op("LessOrEqual", lookup(table, index), magnitude)

    depth = math.ceil(math.log2(steps.size - 1))
    finite = np.pad(steps[:-1], (0, (1 << depth) - steps.size + 1), constant_values=np.nan)
    below = op.constant(0)
    for level in reversed(range(depth)):
        higher = op("Add", below, 1 << level)
        below = op("Where", reaches(finite, higher), higher, below)

    if rounding in ("rint", "round"):
        middles = ((steps[:-1] + steps[1:]) / 2).astype(x.dtype.numpy)
        if rounding == "rint":
            middles[::2] = np.nextafter(middles[::2], np.inf)
        up = reaches(middles, below)
    else:
        up = op("LessOrEqual", layout.beyond, magnitude)
        if rounding != "trunc":
            away = negative if rounding == "floor" else op("Not", negative)
            up = op("Or", up, op("And", away, op("Less", lookup(finite, below), magnitude)))
    ladder = np.append(layout.ladder, layout.overflow_code(saturate))
    signed = np.where(layout.has_negative_zero | (ladder != 0), ladder | layout.sign_bit, ladder)
    step = op("Add", below, op.cast(up, dtypes.int64))
    codes = op("Where", negative, lookup(signed, step, dtypes.int64), lookup(ladder, step, dtypes.int64))
    return op("Where", op("IsNaN", x), layout.nan_code or 0, codes)


@writes("bitcast")
def _bitcast(op: Builder, node: Node, x: Wire, *, target: DType) -> Wire:
    """`BitCast` came with opset 26, so only float32 and float64 use it."""
    source = node.inputs[0].dtype
    if any(dtype.is_float and not dtype.is_narrow for dtype in (source, target)):
        return op("BitCast", x, dtype=target, to=element_type(target))
    if source.format is not None:
        x = _encode(op, x, source.format, "trunc", saturate=False)
    elif source.is_narrow:
        x = op("Mod", x, 1 << source.bits)
    if target.format is not None:
        return _decode(op, op("Mod", op.cast(x, dtypes.int64), 1 << target.bits), target.format)
    return _wrapped(op, x, target) if target.is_narrow else op.cast(x, target)
