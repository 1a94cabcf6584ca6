"""Checking that a core graph is well formed."""

from nputwin.graph.core import Graph
from nputwin.graph.dims import same_shape
from nputwin.graph.types import TensorType


def may_be_same_type(a: TensorType, b: TensorType) -> bool:
    """Symbolic extents may be equal only under a plan's guards, so numbers alone are compared."""
    if a.dtype is b.dtype and same_shape(a.shape, b.shape):
        return True
    pairs = zip(a.shape, b.shape, strict=False)
    numbers_agree = all(x == y for x, y in pairs if isinstance(x, int) and isinstance(y, int))
    return a.dtype is b.dtype and len(a.shape) == len(b.shape) and numbers_agree


def verify(graph: Graph) -> None:
    """Raise `AssertionError` unless each value is made once, by its producer, before it is read."""
    made = set(graph.inputs)
    for node in graph.nodes:
        for value in node.inputs:
            assert value in made or value.is_constant, f"{node.op} reads a {value} that nothing made before it"
        for value in node.outputs:
            assert value not in made and value.producer is node, f"a result of {node.op} has another producer"
        made.update(node.outputs)
        if node.body is not None:
            verify(node.body)
    assert all(value in made or value.is_constant for value in graph.outputs), "nothing makes an output"
