"""Moving views past the work that follows them, so that it runs in the layout in which its operands were made."""

from nputwin.graph.core import Node
from nputwin.lang.tensor import Tensor
from nputwin.ops.core import CORE
from nputwin.passes.driver import like, rule
from nputwin.passes.patterns import Any, Either, Op
from nputwin.passes.simplify import join_transposes

_ELEMENTWISE = [name for name, op in CORE.items() if op.kind == "elementwise"]


# At rank 3 the two orders are the same, and such a transpose is as likely to lead to the layout that is wanted.
@rule(Op([*_ELEMENTWISE, "concat"], where=lambda node: len(node.output.shape) > 3))
def stay_channels_last(node: Node) -> Tensor | None:
    """From one convolution to the next, where the two transposes then cancel."""
    rank = len(node.output.shape)
    first, last = (0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)
    makers = (x.producer for x in node.inputs)
    if not any(x and x.op == "transpose" and x.attributes["order"] == first for x in makers):
        return None
    changes = {"axis": first[node.attributes["axis"]]} if node.op == "concat" else {}
    return like(node, *(Tensor(x).transpose(*last) for x in node.inputs), **changes).transpose(*first)


@rule(
    Op("cast", Either(Op("broadcast", Any("x"), name="view"), Op("reshape", Op(_ELEMENTWISE, name="x"), name="view")))
)
def cast_before_view(node: Node, view: Tensor, x: Tensor) -> Tensor:
    """A broadcast would repeat the work, and a reshape may end a loop nest."""
    assert view.value.producer is not None
    return like(view.value.producer, like(node, x))


SINK_VIEWS = (join_transposes, stay_channels_last, cast_before_view)
