"""The table of core operators: each has a type rule and a NumPy reference."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from nputwin.errors import Error
from nputwin.formats.dtypes import Array
from nputwin.graph.core import Node, Value
from nputwin.graph.dims import Dim, map_dims
from nputwin.graph.limits import require_memory
from nputwin.graph.source import SourceNode
from nputwin.graph.types import TensorType

Kind = Literal["source", "elementwise", "view", "other"]
"""A source has no inputs; a view rearranges its input's indices and computes nothing."""


class CoreOp(NamedTuple):
    """Both functions take the operands, then the node's attributes by name."""

    kind: Kind
    infer: Callable[..., TensorType | list[TensorType]]
    reference: Callable[..., Any]


CORE: dict[str, CoreOp] = {}


def define(
    name: str, kind: Kind, infer: Callable[..., TensorType | list[TensorType]]
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make the decorated function the reference of a new core operator."""

    def register(reference: Callable[..., Any]) -> Callable[..., Any]:
        CORE[name] = CoreOp(kind, infer, reference)
        return reference

    return register


def make_node(op: str, inputs: Sequence[Value], attributes: dict[str, Any], source: SourceNode | None) -> Node:
    node = Node(op, tuple(inputs), attributes, source)
    types = CORE[op].infer(*(value.type for value in inputs), **attributes)
    node.outputs = tuple(Value(type_, node) for type_ in (types if isinstance(types, list) else [types]))
    return node


def evaluate(node: Node, operands: Sequence[Array], extent_of: Callable[[Dim], int] = int) -> list[Array]:
    """Run a node's reference. The results may be views of the operands."""
    attributes = {name: map_dims(item, extent_of) for name, item in node.attributes.items()}
    try:
        if CORE[node.op].kind != "view" or node.op == "reshape":  # which may have to copy
            require_memory(sum(extent_of(x.type.size) * x.dtype.itemsize for x in node.outputs), "a result needs")
        with np.errstate(all="ignore"):
            results = CORE[node.op].reference(*operands, **attributes)
    except Error as error:
        raise error._at(str(node.source or "")) from error.__cause__
    return [np.asarray(result) for result in (results if isinstance(results, list) else [results])]
