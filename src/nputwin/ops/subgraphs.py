"""The composites whose body is a graph among their attributes. A reference gets it as a function of arrays."""

from collections.abc import Callable, Sequence

from nputwin.formats.dtypes import Array
from nputwin.graph.core import Graph
from nputwin.graph.types import TensorType
from nputwin.ops.core import define

_Body = Callable[[Sequence[Array]], list[Array]]


def _like_body(*operands: TensorType, body: Graph, **attributes: object) -> TensorType:
    return body.outputs[0].type


@define("attention", "composite", _like_body)
def attention(*operands: Array, body: _Body, has_key_counts: bool) -> Array:
    """The body is a matmul, a function of each row of those scores, and a matmul. Key counts are the last operand."""
    return body(operands[: len(operands) - has_key_counts])[0]
