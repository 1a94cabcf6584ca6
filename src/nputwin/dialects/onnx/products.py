"""Matrix products."""

from nputwin.dialects.onnx.schema import dialect
from nputwin.formats import dtypes
from nputwin.ops import functions as fn
from nputwin.ops.checks import require
from nputwin.ops.tensor import Tensor, cast, round_to, widen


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
) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        if a.dtype.is_integer and (alpha, beta) != (1, 1):
            x = cast(x, dtypes.float64)
        return x if factor == 1 else x * factor

    require(a.rank == b.rank == 2, "a and b must be matrices", a=a, b=b)
    y = scaled(fn.matmul(a.transpose(1, 0) if transA else a, b.transpose(1, 0) if transB else b), alpha)
    if c is not None and beta != 0:
        y = y + scaled(widen(c), beta).broadcast_to(y.shape)
    return round_to(y, a.dtype)
