"""The table of core operators: each has a type rule and a NumPy reference."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from nputwin.errors import Error
from nputwin.formats.dtypes import Array
from nputwin.graph.core import Graph, Node, Value, live_nodes
from nputwin.graph.dims import Dim, map_dims
from nputwin.graph.limits import require_memory
from nputwin.graph.source import SourceNode
from nputwin.graph.types import TensorType

Kind = Literal["source", "elementwise", "view", "composite", "other"]
"""A source has no inputs; a view rearranges its input's indices and computes nothing.

A composite stands for several core operators, which passes leave whole so that the planner can choose its kernel.
"""


class CoreOp(NamedTuple):
    """Both functions take the operands, then the node's attributes by name."""

    kind: Kind
    infer: Callable[..., TensorType | list[TensorType]]
    reference: Callable[..., Any]


CORE: dict[str, CoreOp] = {}

_MOST_VIEWS = 24
"""That a constant is looked for beneath. Without a bound, a chain of views would take quadratic time."""


def define(
    name: str, kind: Kind, infer: Callable[..., TensorType | list[TensorType]]
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make the decorated function the reference of a new core operator."""

    def register(reference: Callable[..., Any]) -> Callable[..., Any]:
        CORE[name] = CoreOp(kind, infer, reference)
        return reference

    return register


def make_node(op: str, inputs: Sequence[Value], attributes: dict[str, Any], source: SourceNode | None) -> Node:
    types = CORE[op].infer(*[value.type for value in inputs], **attributes)
    return Node(op, tuple(inputs), attributes, source, types if isinstance(types, list) else [types])


def evaluate(node: Node, operands: Sequence[Array], extent_of: Callable[[Dim], int] = int) -> list[Array]:
    """Run a node's reference. The results may be views of the operands."""
    attributes = {name: map_dims(item, extent_of) for name, item in node.attributes.items()}
    if node.body is not None:
        attributes["body"] = partial(interpret, node.body, extent_of=extent_of)
    try:
        if CORE[node.op].kind != "view" or node.op == "reshape":  # which may have to copy
            require_memory(sum(extent_of(x.type.size) * x.dtype.itemsize for x in node.outputs), "a result needs")
        with np.errstate(all="ignore"):
            results = CORE[node.op].reference(*operands, **attributes)
    except Error as error:
        raise error._at(str(node.source or "")) from error.__cause__
    return [np.asarray(result) for result in (results if isinstance(results, list) else [results])]


def interpret(graph: Graph, inputs: Sequence[Array], extent_of: Callable[[Dim], int] = int) -> list[Array]:
    """Run a graph's references, holding only the arrays that are still to be read. The results may be views."""
    arrays = {x: np.asarray(array, x.dtype.numpy) for x, array in zip(graph.inputs, inputs, strict=True)}

    def array_of(value: Value) -> Array:
        return arrays[value] if value.data is None else value.data

    last_reader = {value: node for node in graph.nodes for value in node.inputs} | dict.fromkeys(graph.outputs)
    for node in graph.nodes:
        arrays.update(zip(node.outputs, evaluate(node, list(map(array_of, node.inputs)), extent_of), strict=True))
        for value in node.inputs:
            if last_reader[value] is node:
                arrays.pop(value, None)
    return list(map(array_of, graph.outputs))


def beneath_views(value: Value) -> Value:
    while (node := value.producer) is not None and CORE[node.op].kind == "view":
        value = node.inputs[0]
    return value


def is_stored(value: Value) -> bool:
    """Whether it is a constant or a literal, or a view of one."""
    views = 0
    while (node := value.producer) is not None:
        if CORE[node.op].kind != "view" or views == _MOST_VIEWS:
            return node.op == "literal"
        value, views = node.inputs[0], views + 1
    return value.is_constant


def copy_nodes(nodes: Iterable[Node], renamed: dict[Value, Value]) -> list[Node]:
    """Copies that read what `renamed` gives in place of its keys. It gains an entry for each of their results."""
    copies = []
    for old in nodes:
        inputs, attributes = tuple([renamed.get(x, x) for x in old.inputs]), old.attributes
        if old.body is not None:
            attributes = {**attributes, "body": copy_graph(old.body)}
        copies.append(node := Node(old.op, inputs, attributes, old.source, [x.type for x in old.outputs]))
        renamed.update(zip(old.outputs, node.outputs, strict=True))
    return copies


def copy_graph(graph: Graph) -> Graph:
    """The live part, sharing inputs and constants with the original."""
    renamed: dict[Value, Value] = {}
    nodes = copy_nodes(live_nodes(graph), renamed)
    return Graph(list(graph.inputs), nodes, [renamed.get(x, x) for x in graph.outputs])
