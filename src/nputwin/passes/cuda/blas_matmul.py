"""Matmuls in the one form that a BLAS library takes: two matrices of one type, of at least 32 bits."""

from nputwin.formats import dtypes
from nputwin.graph.core import Node
from nputwin.lang import functions as fn
from nputwin.lang.tensor import Tensor, cast
from nputwin.passes.driver import like, rule
from nputwin.passes.patterns import Any, Op
from nputwin.passes.views import cast_before_view


@rule(Op("dot", Any("x"), Any("y")))
def dot_as_a_sum(x: Tensor, y: Tensor) -> Tensor:
    return fn.reduce_sum(x * y)


@rule(Op("matmul", Any("a"), Any("b")))
def matmul_of_one_type(node: Node, a: Tensor, b: Tensor) -> Tensor | None:
    wide = a.dtype if a.dtype.bits >= 32 else dtypes.int32
    return None if a.dtype is b.dtype is wide else cast(like(node, cast(a, wide), cast(b, wide)), a.dtype)


BLAS_MATMUL = (dot_as_a_sum, matmul_of_one_type, cast_before_view)
