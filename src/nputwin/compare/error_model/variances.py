"""The variance of each core operator's result: what it carries over from its operands, and what it adds.

Errors are taken to be independent and small, so that variances add along the derivatives.
"""

import math

import numpy as np

from nputwin.compare.error_model.rounding import (
    SIGMAS,
    STEP,
    Arithmetic,
    Estimate,
    is_small_and_whole,
    limits_of,
    plus,
    wide,
)
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.core import Node
from nputwin.ops.core import CORE, evaluate
from nputwin.ops.data_movement import argsort

APPROXIMATED = {"exp", "log", "tanh", "erf", "sin", "cos", "power"}
_ROUNDED = {"add", "subtract", "multiply", "divide", "sqrt", "remainder", *APPROXIMATED}
STEPPED = {"rint", "floor", "ceil", "trunc"}
_MOVES = {"gather", "pad", "concat", "where", "copy"}
APPROXIMATION = 8
"""The error of a library's elementary function, in roundings of the accumulator."""
_SHARED = 1 / 16
"""The share of the variance that the terms of a reduction have in common, as from one rounded weight."""
_PARTS = 16
_EVEN = 0.999
"""The squared mean of terms that are taken to be the same, over their mean square."""
_WITHIN_FLOAT32 = (1e-10, 1e10)
"""The greatest sum of squares of a product whose factors' squares are taken to fit float32."""
_LOST_IN_FLOAT32 = 1e-24
"""What the squares that underflow there may add up to."""


def once(matrices: Array) -> Array:
    """With an extent of 1 where the batch was broadcast."""
    return matrices[tuple(slice(None) if stride else slice(1) for stride in matrices.strides[:-2])]


def _times(a: Array, b: Array) -> Array:
    """One large product where b is shared by the whole batch, which is several times faster than many small ones."""
    if a.ndim > 2 and math.prod(b.shape[:-2]) == 1 and a.size:
        return (a.reshape(-1, a.shape[-1]) @ b.reshape(b.shape[-2:])).reshape(*a.shape[:-1], b.shape[-1])
    return a @ b


def _squares_times(a: Array, b: Array) -> Array:
    """The product of the squares. A tolerance needs few digits, so float32 does wherever its range holds it."""
    quick = _times(*(np.square(x, dtype=np.float32, casting="same_kind") for x in (a, b)))
    if not _WITHIN_FLOAT32[0] < quick.max(initial=0) < _WITHIN_FLOAT32[1]:
        return _times(np.square(a), np.square(b))
    quick += _LOST_IN_FLOAT32
    return quick


def _drift(total: Array, squares: Array, count: int, arithmetic: Arithmetic) -> Array | None:
    """Where a sum's terms are all the same, its additions all round the same way, and so their errors add up."""
    if count < SIGMAS**2 or not (is_even := np.square(total) > _EVEN * count * squares).any():
        return None
    return np.where(is_even, np.square(total * (count * arithmetic.of_sums / SIGMAS)), 0)


def _partial_squares(left: Array, right: Array) -> Array:
    """The mean square of the partial sums. A filter whose taps cancel each other takes them far above its result."""
    total = squares = np.zeros(())
    for part in np.array_split(np.arange(left.shape[-1]), _PARTS):
        total = total + _times(left[..., part], right[..., part, :])
        squares = squares + np.square(total)
    return squares / _PARTS


def product(node: Node, a: Estimate, b: Estimate, arithmetic: Arithmetic | None) -> Estimate:
    is_float, terms = node.output.dtype.is_float, a.value.shape[-1]
    left, right = wide(a.value), wide(once(b.value))
    if is_float:
        result = _times(left, right)
    elif abs(left).max(initial=0) * abs(right).max(initial=0) * terms < 2**53:
        result = _times(left, right).astype(np.int64).astype(node.output.dtype.numpy)
    else:
        (result,) = evaluate(node, [a.value, b.value])
    if arithmetic is None or (not is_float and a.is_exact and b.is_exact):
        return Estimate(result)
    # Each partial sum is rounded. Added in order, they are about as large as the terms' norm and the result together.
    of_sum = terms * arithmetic.of_sums**2 if is_float else 0.0
    share = of_sum + sum(x.pending.relative**2 for x in (a, b) if x.pending is not None)
    variance = (squares := _squares_times(left, right)) * np.float64(share)
    if is_float and arithmetic.follows_sums:
        drift = _drift(result, squares, terms, arithmetic)
        variance += of_sum * _partial_squares(left, right) + (0 if drift is None else drift)
    if a.variance is not None:
        variance += _times(a.variance, np.square(right))
    if b.variance is not None:
        variance += _times(np.square(left), b.variance)
    if a.pending is not None:
        variance += a.pending.floor**2 * np.einsum("...kn,...kn->...n", right, right)[..., None, :]
    if b.pending is not None:
        variance += b.pending.floor**2 * np.vecdot(left, left)[..., None]
    if not is_float:
        return Estimate(result, variance)
    variance += arithmetic.noise._replace(relative=math.sqrt(of_sum + arithmetic.noise.relative**2)).variance(result)
    return Estimate(limited(result, arithmetic), variance)


def limited(x: Array, arithmetic: Arithmetic) -> Array:
    if arithmetic.overflow is None:
        return x
    return np.where(abs(x) > limits_of(dtypes.float16).largest, np.sign(x) * arithmetic.overflow, x)


def makes_steps(node: Node) -> bool:
    return node.op == "cast" and node.inputs[0].dtype.is_float and node.output.dtype is not dtypes.float64


def added(
    node: Node, operands: list[Estimate], result: Array, arithmetic: Arithmetic, wants_integers: bool
) -> Array | None:
    """The variance of the node's own roundings."""
    op, noise, combine = node.op, arithmetic.noise, node.attributes.get("combine")
    if op == "dot" or (op in ("reduce", "scan") and combine == "add"):
        terms = operands[0].value * (operands[1].value if op == "dot" else 1)
        count = terms.shape[node.attributes["axis"]] if op == "scan" else terms.size // max(result.size, 1)
        squares = np.square(terms).sum() if op == "dot" else evaluate(node, [np.square(terms)])[0]
        variance = noise.variance(result) + count * arithmetic.of_sums**2 * (squares + np.square(result))
        return plus(variance, _drift(result, squares, count, arithmetic))
    if combine in ("add", "multiply"):
        repeats = max(x.value.size for x in operands) / max(result.size, 1) if op != "scan" else result.size
        return noise.variance(result) * max(repeats, 4)
    if op in APPROXIMATED:
        noise = noise._replace(relative=math.hypot(noise.relative, APPROXIMATION / 2 * arithmetic.of_sums))
    elif op not in _ROUNDED and op != "literal" and not (op == "cast" and node.inputs[0].dtype.is_integer):
        return None
    if op != "divide" and is_small_and_whole(result, arithmetic.storage):
        return None
    variance = noise.variance(result)
    if op in ("literal", "cast") or (op != "divide" and wants_integers):
        is_held = (np.rint(result) == result) & (abs(result) <= 2 / limits_of(arithmetic.storage).spacing)
        is_held |= np.isinf(result)
        return None if is_held.all() else np.where(is_held, 0, variance)
    return variance


def carried(node: Node, operands: list[Estimate], result: Array) -> Array | None:
    """The variance that the result has from its operands'."""
    op, values = node.op, [x.value for x in operands]
    is_choice = op in ("equal", "less", "less_equal", "argsort", *STEPPED) or makes_steps(node)
    given = [x.for_choice() if is_choice else x.total() for x in operands]
    if all(x is None for x in given):
        return None
    if op in ("add", "subtract", "negative", "absolute", "copy", "check") or (op == "cast" and not is_choice):
        return plus(*given)
    if op in ("multiply", "dot"):
        pairs = zip(given, values[::-1], strict=True)
        variance = plus(*(None if x is None else x * np.square(other, dtype=np.float64) for x, other in pairs))
        return variance if op == "multiply" or variance is None else np.asarray(variance.sum())
    given = [None if x is None else np.where(np.isnan(x), np.inf, x) for x in given]  # as from 0 times no bound
    variances = [np.broadcast_to(0.0, x.shape) if v is None else v for x, v in zip(values, given, strict=True)]
    if op in _MOVES or op == "scatter":
        return _moved(node, values, variances)
    if op in ("reduce", "scan"):
        return _reduced(node, values[0], variances[0], result)
    if op == "argsort":
        order = argsort(values[0], descending=node.attributes["descending"], count=values[0].shape[-1])
        ordered, reach = (np.take_along_axis(wide(x), order, -1) for x in (values[0], _reach(variances[0])))
        is_near = (abs(np.diff(ordered)) < reach[..., 1:] + reach[..., :-1]).astype(np.float64)
        either = sum(np.pad(is_near, [(0, 0)] * (result.ndim - 1) + [ends]) for ends in ((0, 1), (1, 0)))
        return np.asarray(either * (STEP * order.shape[-1]) ** 2)[..., : result.shape[-1]]
    if op in ("equal", "less", "less_equal"):
        gap = abs(wide(values[0]) - wide(values[1]))
        # Equal to the last digit of float64, they are one value, as when a maximum is looked for.
        return STEP**2 * ((gap < _reach(variances[0] + variances[1])) & ((gap > 0) | (op != "equal")))
    if node.output.dtype is dtypes.bool_ and not is_choice:
        return np.asarray(np.maximum.reduce(variances))
    if is_choice:
        return _stepped(node, values[0], variances[0], result)
    is_smooth = node.output.dtype.is_float and op not in ("maximum", "minimum")
    sigmas = 1 if is_smooth else SIGMAS
    moves = (_move(node, values, at, sigmas * np.sqrt(x), result) for at, x in enumerate(given) if x is not None)
    return plus(*(np.square(move / sigmas) for move in moves))


def _reach(variance: Array) -> Array:
    return SIGMAS * np.sqrt(variance)


def _numbers(node: Node, result: Array) -> Array:
    dtype = node.output.dtype
    return dtype.format.values[result] if dtype.coded and dtype.format is not None else wide(result)


def _move(node: Node, values: list[Array], position: int, distance: Array, result: Array) -> Array:
    """How far the result goes when one operand goes so far either way."""
    x, farthest, numbers = values[position], np.zeros(()), _numbers(node, result)
    for shift in (distance, -distance):
        moved = np.asarray(x + (shift if x.dtype.kind == "f" else np.trunc(shift))).astype(x.dtype, copy=False)
        (other,) = evaluate(node, [*values[:position], moved, *values[position + 1 :]])
        farthest = np.fmax(farthest, abs(_numbers(node, other) - numbers))
    return np.where(np.isinf(distance) & np.isfinite(x), np.inf, farthest)


def _stepped(node: Node, x: Array, variance: Array, result: Array) -> Array:
    """A rounding is certain, unless its operand is within reach of a tie."""
    reach = _reach(variance)
    move = _move(node, [x], 0, reach, result)
    if node.output.dtype.is_narrow and node.output.dtype.is_float:
        return np.square(STEP * move)
    # Noise of many steps passes through, and so does the doubt of a value that is rounded already.
    return np.where(move > 0, np.maximum(np.where(reach >= 1, variance, 0), STEP**2), 0)


def _moved(node: Node, values: list[Array], variances: list[Array]) -> Array:
    op = node.op
    if op == "where":
        chosen = np.where(values[0], variances[1], variances[2])
        if not variances[0].any():
            return chosen
        return chosen + np.where(variances[0] > 0, np.square(STEP * (wide(values[1]) - wide(values[2]))), 0)
    count = {"gather": 1, "scatter": 2}.get(op, len(values))
    if op == "scatter" and node.attributes["combine"] is not None:
        variance = CORE[op].reference(*variances[:2], *values[2:], combine="add", wrap=node.attributes["wrap"])
    else:
        (variance,) = evaluate(node, [*variances[:count], *values[count:]])
    doubt = plus(*variances[count:])
    if doubt is None or not doubt.any():
        return variance
    # An index that may be another may bring any element.
    spread = sum((2 * STEP * float(abs(wide(x)).max(initial=0))) ** 2 for x in values[:count])
    places = (doubt > 0).reshape(doubt.shape + (1,) * (variance.ndim - doubt.ndim)) if op == "gather" else True
    return variance + np.where(places, spread, 0)


def _reduced(node: Node, x: Array, variance: Array, result: Array) -> Array:
    def combined(terms: Array, combine: str) -> Array:
        return np.asarray(CORE[node.op].reference(terms, **node.attributes | {"combine": combine}))

    combine = node.attributes["combine"]
    if combine == "add":
        return combined(variance, "add") + _SHARED * np.square(combined(np.sqrt(variance), "add"))
    if combine == "multiply":
        return np.square(wide(result)) * combined(variance / np.square(wide(x)), "add")
    may_win = abs(wide(x) - wide(result)) <= _reach(variance)
    return np.maximum(combined(np.where(may_win & np.isfinite(x), variance, 0), "maximum"), 0)
