"""TOSA's operators that move elements, and RESIZE."""

import numpy as np

from nputwin.dialects.tosa.rules import (
    check_axis,
    check_least,
    check_lengths,
    current_node,
    expect_each,
    expect_in_level,
    expect_none,
    operator,
    output_dtype,
    pairs,
)
from nputwin.dialects.tosa.tensors import UNKNOWN
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.dims import is_literal, may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang import static
from nputwin.lang.checks import may_match, require, require_choice
from nputwin.lang.tensor import Tensor, cast, constant, wide_dtype
from nputwin.library import spatial


@operator("IDENTITY", "VARIABLE_READ", "VARIABLE_WRITE")
def identity(input1: Tensor) -> Tensor:
    """The reader has given each value of a variable a name of its own."""
    return input1


@operator("CONCAT")
def concat(*input1: Tensor, axis: int) -> Tensor:
    check_axis(axis, input1[0])
    return fn.concat(input1, axis)


@operator("PAD")
def pad(input1: Tensor, padding: Tensor, pad_const: Tensor) -> Tensor:
    amounts = static.dims_of(padding)
    check_lengths(2 * input1.rank, padding=amounts)
    check_least(0, padding=amounts)
    return spatial.pad(input1, pairs(amounts), pad_const)


@operator("RESHAPE")
def reshape(input1: Tensor, shape: Tensor) -> Tensor:
    """Arm's converter for TFLite leaves an unknown batch to be inferred."""
    extents = static.dims_of(shape)
    check_least(1, shape=[x for x in extents if not (is_literal(x, UNKNOWN) and current_node().is_dynamic)])
    return input1.reshape(*extents)


@operator("REVERSE")
def reverse(input1: Tensor, *, axis: int) -> Tensor:
    check_axis(axis, input1)
    return fn.flip(input1, axis)


@operator("SLICE")
def slice_(input1: Tensor, start: Tensor, size: Tensor) -> Tensor:
    starts, sizes = static.dims_of(start), static.dims_of(size)
    check_lengths(input1.rank, start=starts, size=sizes)
    if current_node().is_dynamic:  # as in RESHAPE
        sizes = [n - a if is_literal(x, UNKNOWN) else x for a, x, n in zip(starts, sizes, input1.shape, strict=True)]
    check_least(0, start=starts)
    check_least(1, size=sizes)
    is_inside = all(may_be_at_most(a + n, extent) for a, n, extent in zip(starts, sizes, input1.shape, strict=True))
    require(is_inside, "the slice must lie inside the input", input1=input1, start=starts, size=sizes)
    return input1.window(*((a, 1, n) for a, n in zip(starts, sizes, strict=True)))


@operator("TILE")
def tile(input1: Tensor, multiples: Tensor) -> Tensor:
    counts = static.dims_of(multiples)
    check_lengths(input1.rank, multiples=counts)
    check_least(1, multiples=counts)
    axes = list(zip(counts, input1.shape, strict=True))
    repeated = fn.unsqueeze(input1, *range(0, 2 * input1.rank, 2)).broadcast_to([n for pair in axes for n in pair])
    return repeated.reshape(*(count * extent for count, extent in axes))


@operator("TRANSPOSE")
def transpose(input1: Tensor, *, perms: list[int]) -> Tensor:
    require(sorted(perms) == list(range(input1.rank)), "perms must name each axis once", input1=input1, perms=perms)
    return input1.transpose(*perms)


def _places(values: Tensor, indices: Tensor, rows: int = 1) -> list[Tensor]:
    rule = "values and indices must have one batch size"
    require(may_equal(values.shape[0], indices.shape[0]), rule, values=values, indices=indices)
    count = int(values.shape[1]) - rows + 1
    inside = expect_each(indices, (indices >= 0) & (indices < count), f"an index must be from 0 to {count - 1}")
    return fn.indices_along(inside, 1)


@operator("GATHER")
def gather(values: Tensor, indices: Tensor) -> Tensor:
    return fn.gather(values, *_places(values, indices), wrap=False)


@operator("ROW_GATHER")
def row_gather(values: Tensor, indices: Tensor, row_count: Tensor) -> Tensor:
    (rows,) = static.ints_of(row_count)
    check_least(1, row_count=[rows])
    batch, first = _places(values, indices, rows)
    taken = fn.gather(values, batch[..., None], cast(first, dtypes.int64)[..., None] + fn.arange(rows), wrap=False)
    return taken.reshape(values.shape[0], indices.shape[1] * rows, values.shape[2])


@operator("SCATTER")
def scatter(values_in: Tensor, indices: Tensor, input: Tensor) -> Tensor:
    rule = "input must have the shape of indices, and then the channels of values_in"
    require(may_match(input.shape, indices.shape + values_in.shape[2:]), rule)
    places = _places(values_in, indices)
    none, one = fn.full(values_in.shape[:2], 0, dtypes.int32), fn.full((), 1, dtypes.int32)
    writes = fn.scatter(none, one, *places, combine="add", wrap=False)
    return expect_none(fn.scatter(values_in, input, *places, wrap=False), writes > 1, "no index may be repeated")


def _samples(extent: int, numerator: int, denominator: int, offset: int, border: int) -> tuple[Array, Array, Array]:
    """Along one axis: each output's two neighbours, and its distance from the first in steps of 1 / numerator."""
    values = {"extent": extent, "scale": [numerator, denominator], "offset": offset, "border": border}
    require(numerator <= 2048, "the scale's numerator must be at most 2048", **values)
    require(denominator < 16 * numerator, "the scale must be above 1/16", **values)
    require(-numerator <= offset < 16 * numerator, "offset / numerator must be at least -1 and below 16", **values)
    require(-16 * numerator <= border < numerator, "border / numerator must be at least -16 and below 1", **values)
    steps, rest = divmod((extent - 1) * numerator - offset + border, denominator)
    require(steps >= 0 and rest == 0, "the scale's denominator must divide the span that is sampled", **values)
    require(max(extent, steps + 1) < 16384, "heights and widths must be below 16384", **values)
    expect_in_level("scale", scale=[numerator // denominator])
    below, distance = np.divmod(np.arange(steps + 1) * denominator + offset, numerator)
    return np.maximum(below, 0), np.minimum(below + 1, extent - 1), distance


@operator("RESIZE")
def resize(input: Tensor, scale: Tensor, offset: Tensor, border: Tensor, *, mode: str) -> Tensor:
    """Integers are interpolated without dividing by the scales' numerators."""
    require_choice(("NEAREST", "BILINEAR"), mode=mode)
    fits = input.dtype.is_float or (output_dtype() is input.dtype) == (mode == "NEAREST")
    rule = "NEAREST keeps an integer type, and BILINEAR widens it"
    require(fits, rule, input=input, output=current_node().output_types[0].element, mode=mode)
    scales, offsets, borders = map(static.ints_of, (scale, offset, border))
    check_lengths(4, scale=scales)
    check_lengths(2, offset=offsets, border=borders)
    check_least(1, scale=scales)
    wide, x, neighbours = wide_dtype(output_dtype()), input, []
    for axis, (numerator, denominator) in enumerate(pairs(scales)):
        first, second, distance = _samples(int(x.shape[axis + 1]), numerator, denominator, offsets[axis], borders[axis])
        if mode == "NEAREST":
            x = fn.take(x, constant(np.where(2 * distance >= numerator, second, first)), axis + 1, wrap=False)
            continue
        shares = [cast(constant(n.reshape(-1, *[1] * (2 - axis))), wide) for n in (numerator - distance, distance)]
        shares = [share / numerator if wide.is_float else share for share in shares]
        neighbours.append(list(zip((first, second), shares, strict=True)))
    if mode == "NEAREST":
        return x
    image = x.transpose(1, 2, 0, 3)
    first_term, *terms = (
        cast(fn.gather(image, constant(rows[:, None]), constant(columns), wrap=False).transpose(2, 0, 1, 3), wide)
        * row_share
        * column_share
        for rows, row_share in neighbours[0]
        for columns, column_share in neighbours[1]
    )
    return sum(terms, first_term)
