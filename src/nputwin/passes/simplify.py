"""Exact simplification: no result changes by a bit, so it also serves strict runs."""

from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.dims import is_literal
from nputwin.ops.core import CORE, evaluate
from nputwin.passes.rewrite import Rewriter, beneath_views

_SMALL = 4096
"""Elements that a folded constant may have even if its operands have fewer."""
_LARGEST_JOINED = 1 << 26
"""Elements of one that outgrows each of its operands. A chain of such nodes doubles it again and again."""
_WORTH_LAYING_OUT = 1 << 17
"""Elements of a transposed constant that is stored anew, so that kernels read it densely."""


def simplify(graph: Graph, folded: MutableMapping[object, Value]) -> Graph:
    """Drop dead and repeated nodes, join views, and fold constants.

    `folded` keeps folded constants between the plans of one session, so that they share the memory.
    """
    rewriter = Rewriter(graph)
    seen: dict[object, Sequence[Value]] = {}

    def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
        op, attributes = node.op, node.attributes
        if op != "call" and any(is_literal(dim, 0) for dim in node.output.shape):
            empty = Value(node.output.type._replace(shape=()), data=np.zeros((), node.output.dtype.numpy))
            return rewriter.add("broadcast", [empty], node, shape=node.output.shape)
        earlier = inputs[0].producer if inputs else None
        if earlier is not None and earlier.op == op:
            if op == "transpose":
                attributes = {"order": tuple(earlier.attributes["order"][axis] for axis in attributes["order"])}
            if op in ("reshape", "transpose") or (op == "cast" and _is_lossless(earlier.inputs[0].dtype, inputs[0])):
                inputs = list(earlier.inputs)
            if op == "cast":
                attributes = {**attributes, "source": inputs[0].dtype}
        if op == "concat":
            inputs = [part for part in inputs if not is_literal(part.shape[attributes["axis"]], 0)]
        if _changes_nothing(op, inputs, attributes):
            return inputs
        key = (op, *inputs, repr(attributes) if op != "call" else node)  # repr keeps -0.0 apart from 0.0
        if key not in seen:
            is_same = attributes is node.attributes
            seen[key] = _fold(
                rewriter.keep(node, inputs) if is_same else rewriter.add(op, inputs, node, **attributes), folded
            )
        return seen[key]

    return rewriter.run(rule)


def _is_lossless(source: DType, widened: Value) -> bool:
    return source.format is not None and widened.dtype in (dtypes.float32, dtypes.float64)


def _changes_nothing(op: str, inputs: list[Value], attributes: dict[str, Any]) -> bool:
    if op in ("reshape", "broadcast"):
        return inputs[0].shape == attributes["shape"]
    if op == "transpose":
        return attributes["order"] == tuple(range(len(inputs[0].shape)))
    if op == "reduce":
        return all(is_literal(inputs[0].shape[axis], 1) for axis in attributes["axes"])
    if op == "cast":
        return attributes["source"] is attributes["target"] and not attributes["saturate"]
    return op == "concat" and len(inputs) == 1


def _fold(outputs: Sequence[Value], folded: MutableMapping[object, Value]) -> Sequence[Value]:
    """Replace work on constants by its result, unless that would take more memory than its operands.

    Sums of floats are left to the kernels: NumPy's order of addition depends on the machine.
    """
    result, node = outputs[0], outputs[0].producer
    assert node is not None
    if not all(map(_is_stored, node.inputs)):
        return outputs
    size = result.type.size
    is_work = CORE[node.op].kind == "elementwise" or node.op in ("concat", "gather", "pad", "reshape")
    if not isinstance(size, int) or not (is_work or (node.op == "transpose" and size <= _WORTH_LAYING_OUT)):
        return outputs
    found = [_view_of_constant(value) for value in node.inputs]
    operands = [operand for operand in found if operand is not None]
    sizes = [stored for _, stored, _ in operands]
    if len(operands) < len(found) or size > max(_SMALL, *sizes, min(sum(sizes), _LARGEST_JOINED)):
        return outputs
    key = (node.op, repr(node.attributes), *(identity for _, _, identity in operands))
    if (value := folded.get(key)) is None:
        (data,) = evaluate(node, [x for x, _, _ in operands])
        if node.op == "reshape" and np.may_share_memory(data, operands[0][0]):
            return outputs  # it is a view, which costs nothing
        folded[key] = value = Value(result.type, data=np.asarray(data, order="C"))
    return [value]


def _is_stored(value: Value) -> bool:
    value = beneath_views(value)
    return value.is_constant or (value.producer is not None and value.producer.op == "literal")


def _view_of_constant(value: Value) -> tuple[Array, int, object] | None:
    """A constant seen through views: its elements, how many are stored, and a key that names it in any plan."""
    node = value.producer
    if value.data is not None:
        return value.data, value.data.size, value
    if node is None or not (CORE[node.op].kind == "view" or node.op == "literal"):
        return None
    if not all(isinstance(dim, int) for dim in (*value.shape, *node.attributes.get("starts", ()))):
        return None
    if node.op == "literal":
        return evaluate(node, [])[0], 1, repr(node.attributes)
    base = _view_of_constant(node.inputs[0])
    if base is None or (node.op == "reshape" and base[0].size > max(_SMALL, base[1])):  # it would copy a broadcast
        return None
    return evaluate(node, [base[0]])[0], base[1], (base[2], repr(node.attributes))
