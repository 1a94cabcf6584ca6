"""The elementwise core operators as vector code."""

import operator
from collections.abc import Callable, Collection
from functools import partial

from nputwin.formats import dtypes
from nputwin.graph.core import Node
from nputwin.jit import maths
from nputwin.jit.dot_products import sums_of_pairs
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, call, join, select, unify


def _safe_divisor(y: Vector) -> Vector:
    """The processor traps on a divisor of 0, and of -1 under the least integer."""
    return select(y.equals(0) | (y.equals(-1) if y.dtype.kind == "int" else 0), 1, y)


def _divide(x: Vector, y: Vector) -> Vector:
    if x.dtype.is_float:
        return x / y
    divisor = _safe_divisor(y)
    return select(divisor.equals(y), x // divisor, x * y)


def _shift(x: Vector, count: Vector, left: bool) -> Vector:
    inside = count.to(dtypes.unsigned_like(count.dtype)) < x.dtype.bits
    if not left and x.dtype.kind == "int":
        return x >> select(inside, count, x.dtype.bits - 1)
    held = count & (x.dtype.bits - 1)  # without the mask, LLVM's PTX looks only at the low half of a 64-bit count
    return select(inside, x << held if left else x >> held, 0)


def _multiply_high(x: Vector, y: Vector) -> Vector:
    """The even lanes and the odd ones are multiplied where they lie, as halves of 64-bit lanes."""
    x, y = unify(x, y)
    if x.lanes == 1:
        return ((x.to(dtypes.int64) * y.to(dtypes.int64) + (1 << 30)) >> 31).to(dtypes.int32)
    lanes, halves = range(x.lanes), []
    for a, b in ((x, y), (z.shuffle([n | 1 for n in lanes]) for z in (x, y))):
        a, b = (z.reinterpreted(dtypes.int64) << 32 >> 32 for z in (a, b))
        halves.append(((a * b + (1 << 30)) << 1).reinterpreted(dtypes.int32))
    return halves[0].shuffle([(n | 1) + n % 2 * x.lanes for n in lanes], halves[1])


def _multiply_short(x: Vector, y: Vector, target: Target) -> Vector:
    """With y's upper half cleared, a product of pairs of int16 is x * y, at twice the speed of one of int32."""
    x, y = unify(x, y)
    lanes = min(x.lanes, target.vector_bytes // 4)
    if not target.is_x86 or lanes < 4:
        return x * y
    parts = ([z.shuffle(range(at, at + lanes)) for z in (x, y & 0xFFFF)] for at in range(0, x.lanes, lanes))
    return join([sums_of_pairs(a, b) for a, b in parts])


def _complex_add(x: Vector, y: Vector) -> Vector:
    left, right = (z.reinterpreted(dtypes.float32) for z in unify(x, y))
    return (left + right).reinterpreted(x.dtype)


def _complex_multiply(x: Vector, y: Vector) -> Vector:
    left, right = (z.reinterpreted(dtypes.float32) for z in unify(x, y))
    lanes = range(left.lanes)
    by_real = left * right.shuffle([n & -2 for n in lanes])
    by_imaginary = left.shuffle([n ^ 1 for n in lanes]) * right.shuffle([n | 1 for n in lanes])
    alternately = [n + n % 2 * left.lanes for n in lanes]
    return (by_real - by_imaginary).shuffle(alternately, by_real + by_imaginary).reinterpreted(x.dtype)


OPERATIONS: dict[str, tuple[Callable[..., Vector], int]] = {
    "add": (operator.add, 1),
    "subtract": (operator.sub, 1),
    "multiply": (operator.mul, 1),
    "multiply_high": (_multiply_high, 8),
    "multiply_short": (_multiply_short, 1),
    "divide": (_divide, 8),
    "remainder": (lambda x, y: x % _safe_divisor(y), 100),
    "power": (maths.power, 200),
    "maximum": (maths.maximum, 4),
    "minimum": (maths.minimum, 4),
    "negative": (operator.neg, 1),
    "absolute": (abs, 1),
    **{name: (partial(call, name), 1) for name in ("floor", "ceil", "trunc", "rint")},
    "sqrt": (partial(call, "sqrt"), 10),
    "exp": (maths.exp, 20),
    "log": (maths.log, 35),
    "tanh": (maths.tanh, 35),
    "erf": (maths.erf, 35),
    "sin": (maths.sin, 150),
    "cos": (maths.cos, 150),
    "and": (operator.and_, 1),
    "or": (operator.or_, 1),
    "xor": (operator.xor, 1),
    "not": (operator.invert, 1),
    "shift_left": (partial(_shift, left=True), 3),
    "shift_right": (partial(_shift, left=False), 3),
    "equal": (Vector.equals, 1),
    "less": (operator.lt, 1),
    "less_equal": (operator.le, 1),
    "complex_add": (_complex_add, 2),
    "complex_multiply": (_complex_multiply, 10),
    "where": (select, 1),
    "copy": (lambda x: x, 0),
}
"""Each operator's code, and its rough cost in vector instructions."""


def why_not_compiled(node: Node, anchors: Collection[str]) -> str | None:
    """None if the node can be a term of a fused expression, or an anchor."""
    for value in (*node.inputs, *node.outputs):
        if value.dtype.kind in ("complex", "string"):
            return f"no kernel takes {value.dtype}"
    dtype = node.outputs[0].dtype
    if node.op == "remainder" and dtype.is_float:
        return "no kernel takes the remainder of floats"
    if node.op in maths.ULP_BOUNDS and node.op not in maths.IN_FLOAT64 and dtype is dtypes.float64:
        return f"no kernel computes {node.op} in float64"
    if node.op in OPERATIONS or node.op in ("cast", "bitcast", "check", "literal", "iota", "extents"):
        return None
    return None if node.op in ("gather", "reduce", "concat", "pad", *anchors) else f"no kernel computes {node.op}"
