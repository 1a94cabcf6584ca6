"""Letting a matmul read its left operand where it lies: through a window, and as 16-bit integers.

A convolution then needs no buffer of patches. The terms and their order stay as they were.
"""

from nputwin.formats import dtypes
from nputwin.graph.core import Node
from nputwin.graph.dims import product
from nputwin.lang.tensor import Tensor
from nputwin.ops.core import beneath_views
from nputwin.ops.scaled import ScaledWeights
from nputwin.passes.driver import like, rule
from nputwin.passes.patterns import Any, Op


@rule(Op("matmul", Op("cast", Any("a", dtypes.int16), dtype=dtypes.int32), Any("b")))
def multiply_int16(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return like(node, a, b, dtype=dtypes.int32)


@rule(Op("matmul", Op("reshape", Any("a"), shape=Any("joined")), Any("b")))
def sum_over_several_axes(node: Node, a: Tensor, joined: tuple[int, ...], b: Tensor) -> Tensor | None:
    rows = len(node.output.shape) - 1
    if isinstance(beneath_views(b.value), ScaledWeights):  # whose blocks need one run of terms
        return None
    if a.rank <= rows or a.shape[:rows] != joined[:rows] or product(a.shape[rows:]) != product(joined[rows:]):
        return None
    return like(node, a, b, summed=a.rank - rows)


READ_IN_PLACE = (multiply_int16, sum_over_several_axes)
