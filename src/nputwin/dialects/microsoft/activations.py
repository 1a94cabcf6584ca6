"""The Gelu family."""

from nputwin.dialects.microsoft import dialect
from nputwin.dialects.microsoft.common import plus, require_floats
from nputwin.lang.tensor import Tensor, round_to, widen
from nputwin.library import activations


@dialect.operator("Gelu")
def gelu(x: Tensor) -> Tensor:
    require_floats(x=x)
    return round_to(activations.gelu(widen(x)), x.dtype)


@dialect.operator("BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    require_floats(x=x, bias=bias)
    return round_to(activations.gelu(plus(widen(x), bias)), x.dtype)


@dialect.operator("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    require_floats(x=x, bias=bias)
    return round_to(activations.gelu(plus(widen(x), bias), by_tanh=True), x.dtype)


@dialect.operator("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    require_floats(x=x)
    return round_to(activations.silu(widen(x), alpha), x.dtype)
