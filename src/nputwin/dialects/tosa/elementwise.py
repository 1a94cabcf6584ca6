"""TOSA's elementwise operators."""

from collections.abc import Callable
from functools import partial

from nputwin.dialects.tosa.rules import (
    current_node,
    expect,
    expect_each,
    expect_no_wrap,
    expect_none,
    expect_to_fit,
    ignores_nan,
    long,
    operator,
    zero_point,
)
from nputwin.formats import dtypes
from nputwin.lang import functions as fn
from nputwin.lang import static
from nputwin.lang.checks import require
from nputwin.lang.tensor import Tensor, apply, cast, widen
from nputwin.library import activations

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: partial(apply, name.lower()) for name in ("ERF", "TANH", "CEIL", "COS", "EXP", "FLOOR", "LOG", "SIN")},
    **dict.fromkeys(("BITWISE_NOT", "LOGICAL_NOT"), partial(apply, "not")),
    "SIGMOID": activations.sigmoid,
    "RECIPROCAL": lambda x: 1 / x,
    "RSQRT": lambda x: 1 / fn.sqrt(x),
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **{f"{kind}_{op}": partial(apply, op.lower()) for kind in ("BITWISE", "LOGICAL") for op in ("AND", "OR", "XOR")},
    "EQUAL": fn.equal,
    "GREATER": lambda x, y: x > y,
    "GREATER_EQUAL": lambda x, y: x >= y,
}


def _check_ranks(**tensors: Tensor) -> None:
    """Unlike NumPy, TOSA adds no axes to broadcast."""
    require(len({x.rank for x in tensors.values()}) == 1, "the inputs must have one rank", **tensors)


@operator(*_UNARY)
def unary(input1: Tensor) -> Tensor:
    return _UNARY[current_node().op_type](widen(input1))


@operator(*_BINARY)
def binary(input1: Tensor, input2: Tensor) -> Tensor:
    _check_ranks(input1=input1, input2=input2)
    return _BINARY[current_node().op_type](input1, input2)


@operator("SELECT")
def select(input1: Tensor, input2: Tensor, input3: Tensor) -> Tensor:
    _check_ranks(input1=input1, input2=input2, input3=input3)
    return fn.where(input1, input2, input3)


@operator("ADD", "SUB")
def add_or_subtract(input1: Tensor, input2: Tensor) -> Tensor:
    _check_ranks(input1=input1, input2=input2)
    op, role = ("add", "the sum") if current_node().op_type == "ADD" else ("subtract", "the difference")
    if input1.dtype.is_float:
        return apply(op, input1, input2)
    if input1.dtype is dtypes.int64:
        result = apply(op, input1, input2)
        return expect_no_wrap(result, (input1 ^ result) & (input2 ^ (result if op == "add" else input1)), role)
    return expect_to_fit(apply(op, long(input1), long(input2)), 32, role)


@operator("MUL")
def multiply(input1: Tensor, input2: Tensor, shift: Tensor) -> Tensor:
    _check_ranks(input1=input1, input2=input2)
    (count,) = static.ints_of(shift)
    expect(0 <= count <= 63, "shift must be from 0 to 63", shift=count)
    expect(count == 0 or input1.dtype is dtypes.int32, "shift must be 0 unless the inputs are INT32", shift=count)
    if input1.dtype.is_float or input1.dtype is dtypes.int64:
        return input1 * input2
    if count == 0:
        return cast(input1, dtypes.int32) * cast(input2, dtypes.int32)
    # Rounding after all but the last step of the shift keeps the greatest product inside int64.
    return expect_to_fit((((long(input1) * long(input2)) >> (count - 1)) + 1) >> 1, 32, "the shifted product")


@operator("INTDIV")
def divide(input1: Tensor, input2: Tensor) -> Tensor:
    _check_ranks(input1=input1, input2=input2)
    divisor = expect_each(input2, ~fn.equal(input2, 0), "the divisor must not be 0")
    if input1.dtype is dtypes.int64:
        quotient = input1 / divisor
        return expect_no_wrap(quotient, input1 & divisor & quotient, "the quotient")
    return expect_to_fit(long(input1) / long(divisor), 32, "the quotient")


@operator("POW")
def power(input1: Tensor, input2: Tensor) -> Tensor:
    _check_ranks(input1=input1, input2=input2)
    x, y, infinity = widen(input1), widen(input2), float("inf")
    is_defined = (x >= 0) & ((x > 0) | (y > 0)) & (x < infinity) & (abs(y) < infinity)
    rule = "no pair may have a negative base, a value that is not finite, or a base of 0 without a positive exponent"
    return expect_none(fn.power(x, y), ~is_defined, rule)


def _extreme(op: str, x: Tensor, y: Tensor, nan_mode: str) -> Tensor:
    result = apply(op, x, y)
    return fn.where(fn.is_nan(x), y, fn.where(fn.is_nan(y), x, result)) if ignores_nan(nan_mode, x) else result


@operator("MAXIMUM", "MINIMUM")
def maximum_or_minimum(input1: Tensor, input2: Tensor, *, nan_mode: str) -> Tensor:
    _check_ranks(input1=input1, input2=input2)
    return _extreme(current_node().op_type.lower(), widen(input1), widen(input2), nan_mode)


@operator("CLAMP")
def clamp(input: Tensor, *, min_val: int | float, max_val: int | float, nan_mode: str) -> Tensor:
    require(min_val <= max_val, "min_val must not exceed max_val, nor either be NaN", min_val=min_val, max_val=max_val)
    x = widen(input)
    return fn.clip(fn.where(fn.is_nan(x), min_val, x) if ignores_nan(nan_mode, x) else x, min_val, max_val)


def _shift_count(x: Tensor, count: Tensor) -> Tensor:
    _check_ranks(input1=x, input2=count)
    return expect_each(count, (count >= 0) & (count < x.dtype.bits), f"a shift must be from 0 to {x.dtype.bits - 1}")


@operator("ARITHMETIC_RIGHT_SHIFT")
def arithmetic_right_shift(input1: Tensor, input2: Tensor, *, round: bool) -> Tensor:
    count = _shift_count(input1, input2)
    shifted = input1 >> count
    return shifted + fn.where(count > 0, (input1 >> (count - 1)) & 1, 0) if round else shifted


@operator("LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT")
def logical_shift(input1: Tensor, input2: Tensor) -> Tensor:
    x, count = (cast(each, dtypes.unsigned_like(each.dtype)) for each in (input1, _shift_count(input1, input2)))
    return x << count if current_node().op_type == "LOGICAL_LEFT_SHIFT" else x >> count


@operator("ABS")
def absolute(input1: Tensor) -> Tensor:
    if input1.dtype is dtypes.int64:
        return expect_no_wrap(abs(input1), abs(input1), "the magnitude")
    return abs(input1) if input1.dtype.is_float else expect_to_fit(abs(long(input1)), 32, "the magnitude")


@operator("NEGATE")
def negate(input1: Tensor, input1_zp: Tensor, output_zp: Tensor) -> Tensor:
    offset = zero_point(input1_zp, "input1_zp", 1) + zero_point(output_zp, "output_zp", 2)
    if input1.dtype.is_float:
        return -input1
    if input1.dtype is dtypes.int64:
        return expect_no_wrap(-input1, input1 & -input1, "the negated value")
    if input1.dtype is dtypes.int32:
        return expect_to_fit(-long(input1), 32, "the negated value")
    return fn.clip(offset - cast(input1, dtypes.int32), *input1.dtype.limits)


@operator("CLZ")
def count_leading_zeros(input1: Tensor) -> Tensor:
    rest = cast(input1, dtypes.unsigned_like(input1.dtype))
    count = fn.full((), rest.dtype.bits, rest.dtype)
    for step in (32, 16, 8, 4, 2, 1)[rest.dtype.bits == 32 :]:
        is_long = rest >= (1 << step)
        rest, count = fn.where(is_long, rest >> step, rest), fn.where(is_long, count - step, count)
    return count - rest


@operator("TABLE")
def table_lookup(input1: Tensor, table: Tensor) -> Tensor:
    length = 256 if input1.dtype is dtypes.int8 else 513
    expect(int(table.shape[0]) == length, f"the table must have {length} entries", table=table)
    x = cast(input1, dtypes.int32)
    if length == 256:
        return fn.gather(table, x + 128, wrap=False)
    entries, place = cast(table, dtypes.int32), (x >> 7) + 256
    base = fn.gather(entries, place, wrap=False)
    slope = expect_to_fit(fn.gather(entries[1:], place, wrap=False) - base, 16, "the step between two entries")
    return (base << 7) + slope * (x & 127)
