"""Keeping dequantised weights as their codes and scales, however a dialect spelt that. No bit changes."""

import math
from collections.abc import MutableMapping
from functools import partial

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.core import Graph, Node, Value, exact_key
from nputwin.graph.types import TensorType
from nputwin.lang.tensor import Tensor
from nputwin.ops.core import CORE, copy_graph, evaluate, interpret
from nputwin.ops.scaled import Coding, Parts, ScaledWeights
from nputwin.passes.bounds import largest_magnitude
from nputwin.passes.driver import like, rule
from nputwin.passes.patterns import Any, Op

_WORTH_KEEPING = 1 << 16
"""Elements. A smaller matrix stays in cache, and is faster as floats."""
_BLOCKS = (256, 128, 64, 32, 16)
_MOST_NODES = 40
_EXACT = (dtypes.int16, dtypes.int32, dtypes.float32)
"""They hold any difference of two codes."""


def _recipe(value: Value) -> Graph | None:
    """What makes the value from constants alone, if that is short and its shapes are numbers."""
    nodes: dict[Node, None] = {}

    def visit(x: Value, depth: int) -> bool:
        if (node := x.producer) is None or node in nodes:
            return x.is_constant or node is not None
        is_plain = node.op not in ("call", "extents", "matmul") and all(isinstance(n, int) for n in x.shape)
        if not (is_plain and depth < _MOST_NODES and all(visit(operand, depth + 1) for operand in node.inputs)):
            return False
        nodes[node] = None
        return len(nodes) < 3 * _MOST_NODES

    return copy_graph(Graph([], list(nodes), [value])) if visit(value, 0) else None


def _elements(recipe: Graph | None) -> Array:
    assert recipe is not None
    return interpret(recipe, [])[0]


def _beneath(value: Value, *ops: str) -> tuple[Value, list[Node]]:
    passed: list[Node] = []
    while (node := value.producer) is not None and node.op in ops:
        passed.insert(0, node)
        value = node.inputs[0]
    return value, passed


def _codes_of(centred: Value) -> tuple[Value, Value | None, int] | None:
    """The codes, what is added to them or subtracted, and the sign of that."""
    codes, casts = _beneath(centred, "cast")
    offset, sign = None, 0
    if (node := codes.producer) is not None and node.op in ("add", "subtract"):
        if codes.dtype.is_integer and (codes.dtype not in _EXACT or largest_magnitude(node.inputs[1]) > 255):
            return None
        (codes, inner), offset, sign = (
            _beneath(node.inputs[0], "cast", "reshape"),
            node.inputs[1],
            2 * (node.op == "add") - 1,
        )
        casts += [x for x in inner if x.op == "cast"]
    fits = codes.dtype.bits in (4, 6, 8) and (codes.dtype.is_integer or codes.dtype.is_float)
    is_exact = all(x.output.dtype in (_EXACT if codes.dtype.is_integer else [dtypes.float32]) for x in casts)
    return (codes, offset, sign) if fits and is_exact else None


@rule(Op("matmul", Any("a"), Any("b"), dtype=dtypes.float32))
def keep_weights_scaled(node: Node, a: Tensor, b: Tensor, folded: MutableMapping[object, Value]) -> Tensor | None:
    matrix, _ = _beneath(b.value, "broadcast")
    product, moves = _beneath(matrix, "reshape", "transpose", "cast")
    roundings = {x.output.dtype for x in moves} - {dtypes.float32}
    if not Op("multiply", dtype=dtypes.float32).match(product, {}) or len(roundings) > 1 or len(matrix.shape) != 2:
        return None
    if any(x.attributes.get("saturate") or x.attributes.get("rounding") for x in moves) or roundings - set(
        dtypes.FLOATS
    ):
        return None
    assert product.producer is not None
    (centred, scale), recipe = product.producer.inputs, _recipe(matrix)
    if recipe is None or matrix.type.size < _WORTH_KEEPING or (found := _codes_of(centred)) is None:
        return None
    key = ("scaled", *((x.op, exact_key(x.attributes), *(y for y in x.inputs if y.is_constant)) for x in recipe.nodes))
    if (weights := folded.get(key)) is None:
        if (weights := _scaled(matrix, recipe, product, moves, scale, *found, next(iter(roundings), None))) is None:
            return None
        folded[key] = weights
    return like(node, a, Tensor(weights).broadcast_to(b.shape))


def _scaled(
    matrix: Value,
    recipe: Graph,
    product: Value,
    moves: list[Node],
    scale: Value,
    codes: Value,
    offset: Value | None,
    sign: int,
    rounds_to: DType | None,
) -> ScaledWeights | None:
    (depth, columns), shape = map(int, matrix.shape), tuple(map(int, product.shape))
    probe = whole = np.empty(shape, np.uint8)  # no page of it is touched
    for move in (move for move in moves if CORE[move.op].kind == "view"):
        (probe,) = evaluate(move, [probe])
    if not np.may_share_memory(probe, whole) or probe.strides not in ((1, depth), (columns, 1)):
        return None
    by_column = probe.strides == (1, depth)
    parameters = [_elements(_recipe(x)) for x in (scale, offset) if x is not None]

    def per_block(x: Array, block: int) -> Array | None:
        """[columns, blocks], if strides show that nothing changes within a block."""
        for axis, extent in enumerate(shape):
            after = math.prod(shape[axis + 1 :])
            if after == (1 if by_column else columns) and extent % block == 0 and not x.strides[axis]:
                first = x[(slice(None),) * axis + (slice(None, None, block),)]
                return first.reshape(columns, -1) if by_column else first.reshape(-1, columns).T
        return None

    block = next((n for n in _BLOCKS if depth % n == 0 and all(per_block(x, n) is not None for x in parameters)), None)
    if block is None:
        return None
    scales, *offsets = (per_block(x, block) for x in parameters)
    assert scales is not None
    shifts = offsets[0] if offsets else None
    common = 0.0 if shifts is None else -sign * float(shifts.flat[0]) if shifts.min() == shifts.max() else None
    shifts = shifts if common is None else None  # what the recipes below mention lives as long as the session
    fields, source, dtype = _beneath(codes, "reshape")[0].producer, None, codes.dtype
    if fields is not None and fields.op == "bit_fields" and (bits := fields.attributes["bits"]) in (4, 8):
        packed, dtype = _beneath(fields.inputs[0], "reshape")[0], dtypes.BY_NAME[f"{dtype.kind}{bits}"]
        source = packed if packed.is_constant and by_column else None
    if dtype.bits == 6:  # no word holds a whole number of them, and E4M3 has all their values
        dtype = dtypes.float8_e4m3fn
    stored, _ = _beneath(scale, "broadcast", "reshape")
    is_as_stored = (
        by_column and stored.is_constant and (stored.dtype, stored.type.size) == (dtypes.float32, scales.size)
    )
    read_scales = partial(_by_column, stored, columns) if is_as_stored else partial(np.asarray, scales)
    words = partial(_words, source or _recipe(codes), dtype, depth, columns, by_column)
    return ScaledWeights(
        TensorType(dtypes.float32, matrix.shape),
        lambda: _elements(recipe).astype(np.float32),
        Coding(dtype, block, common, rounds_to),
        lambda: Parts(
            words(), read_scales(), None if shifts is None else np.float32(-sign) * shifts.astype(np.float32)
        ),
        source,
        stored if is_as_stored else None,
    )


def _by_column(constant: Value, columns: int) -> Array:
    return np.asarray(constant.data).reshape(columns, -1)


def _words(codes: Value | Graph | None, dtype: DType, depth: int, columns: int, by_column: bool) -> Array:
    if isinstance(codes, Value):
        return np.ascontiguousarray(codes.data).reshape(columns, -1).view(np.int32)
    each = np.ascontiguousarray(_elements(codes), dtype.numpy).view(np.uint8)
    each = each.reshape(columns, depth) if by_column else each.reshape(depth, columns).T
    return np.ascontiguousarray(each if dtype.bits == 8 else each[:, ::2] & 15 | each[:, 1::2] << 4).view(np.int32)
