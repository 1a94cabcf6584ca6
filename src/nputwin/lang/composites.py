"""Composites: operators that stay whole through the passes, and whose meaning is a body in core operators."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from nputwin.formats.dtypes import Array
from nputwin.graph.core import Graph, Node, Value, live_nodes
from nputwin.graph.types import TensorType
from nputwin.lang import trace
from nputwin.lang.tensor import Tensor, constant, emit
from nputwin.ops.core import CORE, CoreOp, copy_nodes, interpret, is_stored

Body = TypeVar("Body", bound=Callable[..., Tensor])

BODIES: dict[str, Callable[..., Tensor]] = {}


def composite(infer: Callable[..., TensorType]) -> Callable[[Body], Body]:
    """Make the decorated function the body of a composite with its name. Callers check the rules beforehand.

    A body may be written long after the lowering, so it must ask nothing about extents that would need a guard.
    """

    def register(body: Any) -> Any:
        name = body.__name__
        BODIES[name], CORE[name] = body, CoreOp("composite", infer, functools.partial(_by_body, body))

        @functools.wraps(body)
        def whole_or_inlined(*operands: Tensor, **attributes: Any) -> Tensor:
            is_whole = name in trace.current().composites
            return emit(name, *operands, **attributes) if is_whole else body(*operands, **attributes)

        return whole_or_inlined

    return register


def _by_body(body: Callable[..., Tensor], *operands: Array, **attributes: Any) -> Array:
    with (written := trace.Trace()).active():
        written.graph.outputs = [body(*map(constant, operands), **attributes).value]
    return interpret(written.graph, [])[0]


def outline(
    nodes: Sequence[Node], outputs: Sequence[Value], inputs: Collection[Value] = ()
) -> tuple[Graph, list[Tensor]]:
    """A copy of these nodes as a graph that reads nothing outside itself, and the tensors that it captures.

    Its inputs are `inputs`, and then one for each capture. Constants stay constants, so that weights can be packed.
    """
    nodes = live_nodes(Graph([], list(nodes), list(outputs)))
    inside = {*inputs, *(value for node in nodes for value in node.outputs)}
    outside = [x for x in dict.fromkeys([*(x for node in nodes for x in node.inputs), *outputs]) if x not in inside]
    captures, views = [x for x in outside if not is_stored(x)], list[Node]()
    for value in filter(is_stored, outside):
        chain: list[Node] = []
        while (node := value.producer) is not None:
            chain.insert(0, node)
            if not node.inputs:
                break
            value = node.inputs[0]
        views += chain
    renamed = {x: Value(x.type) for x in (*inputs, *captures)}
    graph = Graph(list(renamed.values()), copy_nodes([*dict.fromkeys(views), *nodes], renamed))
    graph.outputs = [renamed.get(x, x) for x in outputs]
    return graph, list(map(Tensor, captures))
