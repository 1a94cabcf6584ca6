"""The operators on shapes of TOSA 1.1. They are worked out while a graph is lowered, so extents stay symbolic."""

import operator as python
from collections.abc import Callable

from nputwin.dialects.tosa.rules import check_axis, check_least, current_node, expect, operator
from nputwin.graph import dims
from nputwin.graph.dims import Dim, may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang import static
from nputwin.lang.checks import require
from nputwin.lang.tensor import Tensor

_BINARY: dict[str, Callable[[Dim, Dim], Dim]] = {
    "ADD_SHAPE": python.add,
    "SUB_SHAPE": python.sub,
    "MUL_SHAPE": python.mul,
    "MAX_SHAPE": dims.maximum,
    "MIN_SHAPE": dims.minimum,
}
_DIVISIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "MOD_SHAPE": python.mod,
    "DIV_FLOOR_SHAPE": python.floordiv,
    "DIV_CEIL_SHAPE": dims.ceil_div,
}


def _paired(input1: Tensor, input2: Tensor) -> list[tuple[Dim, Dim]]:
    first, second = static.dims_of(input1), static.dims_of(input2)
    require(len(first) == len(second), "both shapes must have one length", input1=first, input2=second)
    return list(zip(first, second, strict=True))


def _shape(entries: list[Dim]) -> Tensor:
    expect(all(not isinstance(x, int) or abs(x) < 1 << 63 for x in entries), "a shape must fit int64", shape=entries)
    return fn.from_dims(entries)


@operator("DIM")
def dim(input1: Tensor, *, axis: int) -> Tensor:
    check_axis(axis, input1)
    return _shape([input1.shape[axis]])


@operator(*_BINARY)
def binary(input1: Tensor, input2: Tensor) -> Tensor:
    return _shape([_BINARY[current_node().op_type](a, b) for a, b in _paired(input1, input2)])


@operator(*_DIVISIONS)
def divide(input1: Tensor, input2: Tensor) -> Tensor:
    pairs = _paired(input1, input2)
    holds = all(may_be_at_most(0, a) and may_be_at_most(1, b) for a, b in pairs)
    expect(holds, "a dividend must be at least 0, and a divisor at least 1", pairs=pairs)
    return _shape([_DIVISIONS[current_node().op_type](a, b) for a, b in pairs])


@operator("EXP2_SHAPE")
def exp2(input: Tensor) -> Tensor:
    exponents, limit = static.ints_of(input), current_node().mode.level.log2_size
    expect(all(0 <= x < limit for x in exponents), f"an exponent must be from 0 to {limit - 1}", input=exponents)
    return _shape([1 << x for x in exponents])


@operator("LOG2_CEIL_SHAPE", "LOG2_FLOOR_SHAPE")
def log2(input: Tensor) -> Tensor:
    numbers, rounds_up = static.ints_of(input), current_node().op_type == "LOG2_CEIL_SHAPE"
    expect(min(numbers, default=1) >= 1, "an extent must be at least 1", input=numbers)
    return _shape([(x - 1).bit_length() if rounds_up else x.bit_length() - 1 for x in numbers])


@operator("CONCAT_SHAPE")
def concat(*input: Tensor) -> Tensor:
    parts = list(map(static.dims_of, input))
    require(all(parts), "no shape may be empty")
    return _shape([x for part in parts for x in part])


@operator("SLICE_SHAPE")
def slice_(input: Tensor, start: Tensor, size: Tensor) -> Tensor:
    entries, (first,), (count,) = static.dims_of(input), static.ints_of(start), static.ints_of(size)
    check_least(0, start=[first])
    check_least(1, size=[count])
    require(
        first + count <= len(entries), "the slice must lie inside the shape", input=entries, start=first, size=count
    )
    return _shape(entries[first : first + count])


@operator("ASSERT_EQUAL_SHAPE")
def assert_equal(input1: Tensor, input2: Tensor, *, allow_broadcast: bool) -> Tensor:
    pairs = _paired(input1, input2)
    holds = all(may_equal(a, b) or (allow_broadcast and (may_equal(a, 1) or may_equal(b, 1))) for a, b in pairs)
    require(holds, "the shapes must be equal" + " or broadcast" * allow_broadcast, pairs=pairs)
    return input1
