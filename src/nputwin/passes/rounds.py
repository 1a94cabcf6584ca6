"""The first few places of an order as rounds of taking the maximum, for a device that has no kernel to sort."""

from collections.abc import Sequence

from nputwin.formats import dtypes
from nputwin.graph.core import Graph, Node, Value
from nputwin.ops import functions as fn
from nputwin.ops.tensor import Tensor, cast
from nputwin.passes.rewrite import Rewriter

_MOST_ROUNDS = 16


def _is_short(node: Node) -> bool:
    count = node.attributes["count"] if node.op == "argsort" and node.inputs[0].dtype is dtypes.float32 else None
    return isinstance(count, int) and 1 <= count <= _MOST_ROUNDS


def sort_in_rounds(graph: Graph) -> Graph:
    if not any(map(_is_short, graph.nodes)):
        return graph
    rewriter = Rewriter(graph)

    def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if not _is_short(node):
            return rewriter.keep(node, inputs)
        return rewriter.traced(node, lambda: _first_places(Tensor(inputs[0]), **node.attributes))

    return rewriter.run(rule)


def _first_places(x: Tensor, *, descending: bool, count: int) -> Tensor:
    (taken, beyond), size = dtypes.int32.limits, fn.bitcast(abs(x), dtypes.int32)
    keys = fn.where(fn.is_nan(x), beyond, fn.where(x < 0, -size, size))
    keys, places, found = keys if descending else -keys, cast(fn.arange(x.shape[-1]), dtypes.int32), []
    for _ in range(count):
        is_top = fn.equal(keys, fn.reduce_max(keys, -1, keepdims=True))
        found.append(fn.reduce_min(fn.where(is_top, places, beyond), -1, keepdims=True))
        keys = fn.where(fn.equal(places, found[-1]), taken, keys)
    return cast(fn.concat(found, -1), dtypes.int64)
