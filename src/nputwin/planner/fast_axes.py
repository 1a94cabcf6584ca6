"""Choosing, over the whole graph, the axis along which each buffer's elements are neighbours.

A kernel is fast when its vectors run along that axis in all that it reads and writes. So a matmul, a window or an
output demands an axis of what it reads, and any other value takes the axis that most of its operands' elements have.
"""

from collections import Counter
from functools import lru_cache

from nputwin.graph.bindings import estimate
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.dims import Shape, is_literal, product
from nputwin.kernels.group import Access
from nputwin.ops.core import CORE

_FOLLOWERS = ("pad", "concat", "reduce", "gather")
_SHORTEST = 8
"""An axis with fewer elements would leave most lanes idle."""


@lru_cache(maxsize=1024)
def last_axis(shape: Shape) -> int | None:
    return next((axis for axis in reversed(range(len(shape))) if not is_literal(shape[axis], 1)), None)


def follows(node: Node) -> bool:
    """Whether its result may lie in any order."""
    return CORE[node.op].kind == "elementwise" or node.op in _FOLLOWERS


def demands(graph: Graph) -> dict[Value, int | None]:
    """What the first reader that cares wants of each value, through any views."""
    wanted: dict[Value, int | None] = {x: last_axis(x.shape) for x in graph.outputs}
    for node in reversed(graph.nodes):
        if node.op == "windows" or not (follows(node) or CORE[node.op].kind == "view"):
            wanted.update((x, last_axis(x.shape)) for x in node.inputs[: 1 if node.op == "matmul" else None])
        elif CORE[node.op].kind == "view" and (axis := wanted.get(node.output)) is not None:
            wanted[node.inputs[0]] = _before_view(node, axis)
    return wanted


def _before_view(view: Node, axis: int) -> int | None:
    old, new = view.inputs[0].shape, view.output.shape
    if view.op == "transpose":
        return int(view.attributes["order"][axis])
    if view.op == "reshape":
        alike = (at for at in range(len(old)) if product(old[at + 1 :]) == product(new[axis + 1 :]))
        return next((at for at in alike if not is_literal(old[at], 1)), None)
    axis -= len(new) - len(old)
    return axis if axis >= 0 and not is_literal(old[axis], 1) else None


def most_common(node: Node, operands: list[Access]) -> int | None:
    """The axis of the result along which the most operands' elements are neighbours."""
    is_gather, shape = node.op == "gather", node.output.shape
    pairs = zip(node.inputs[: 1 if is_gather else None], operands, strict=False)
    return _most_common(shape, len(node.inputs) - 1 if is_gather else 0, *[(x.shape, y.strides) for x, y in pairs])


@lru_cache(maxsize=1024)
def _most_common(shape: Shape, indexed_axes: int, *operands: tuple[Shape, Shape]) -> int | None:
    votes = Counter[int]()
    for extents, strides in operands:
        moving = [axis for axis, stride in enumerate(strides) if not is_literal(stride, 0)]
        for axis in (axis for axis in moving if axis >= indexed_axes and is_literal(strides[axis], 1)):
            votes[axis + len(shape) - len(extents)] += estimate(product(extents[each] for each in moving))
    return next((axis for axis, _ in votes.most_common(1) if estimate(shape[axis]) >= _SHORTEST), None)
