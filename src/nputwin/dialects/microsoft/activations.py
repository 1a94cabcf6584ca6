"""The Gelu family."""

from nputwin.dialects.microsoft import dialect
from nputwin.dialects.microsoft.common import plus, require_floats
from nputwin.ops import neural
from nputwin.ops.tensor import Tensor, round_to, widen


@dialect.operator("Gelu")
def gelu(x: Tensor) -> Tensor:
    require_floats(x=x)
    return round_to(neural.gelu(widen(x)), x.dtype)


@dialect.operator("BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    require_floats(x=x, bias=bias)
    return round_to(neural.gelu(plus(widen(x), bias)), x.dtype)


@dialect.operator("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    require_floats(x=x, bias=bias)
    return round_to(neural.gelu(plus(widen(x), bias), by_tanh=True), x.dtype)


@dialect.operator("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    require_floats(x=x)
    return round_to(neural.silu(widen(x), alpha), x.dtype)
