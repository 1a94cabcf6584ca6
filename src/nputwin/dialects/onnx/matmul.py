"""Matrix products and determinants."""

import numpy as np

from nputwin.dialects.onnx.schema import dialect
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.dims import may_equal
from nputwin.graph.source import SourceNode
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.checks import require
from nputwin.lang.tensor import Tensor, cast, round_to, widen


@dialect.operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return round_to(fn.matmul(a, b), a.dtype)


@dialect.operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    node: SourceNode,
) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        if a.dtype.is_integer and (alpha, beta) != (1, 1):
            x = cast(x, dtypes.float64)
        return x if factor == 1 else x * factor

    require(b.rank == 2, "b must be a matrix", b=b)
    require(a.rank == 2 or node.version >= 29, "before opset 29, a must be a matrix", a=a)
    y = scaled(
        fn.matmul(fn.move_axis(a, -1, -2) if transA and a.rank > 1 else a, b.transpose(1, 0) if transB else b), alpha
    )
    if c is not None and beta != 0:
        y = y + scaled(widen(c), beta).broadcast_to(y.shape)
    return round_to(y, a.dtype)


@dialect.operator("Det")
def determinant(x: Tensor) -> Tensor:
    require(x.rank >= 2 and may_equal(x.shape[-1], x.shape[-2]), "x must hold square matrices", x=x)

    def by_elimination(matrices: Array) -> Array:
        return np.linalg.det(matrices.astype(np.float64)).astype(matrices.dtype)

    wide = widen(x)
    return round_to(fn.call(by_elimination, [wide], [TensorType(wide.dtype, x.shape[:-2])])[0], x.dtype)
