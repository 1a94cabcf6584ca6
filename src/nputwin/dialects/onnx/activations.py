"""Activations and softmax."""

from collections.abc import Callable

from nputwin.dialects.onnx.elementwise import unary
from nputwin.dialects.onnx.schema import dialect
from nputwin.ops import functions as fn
from nputwin.ops import neural
from nputwin.ops.checks import checked_axis, require_choice
from nputwin.ops.tensor import Tensor, round_to, widen

unary("Relu", lambda x: fn.maximum(x, 0))
unary("Sigmoid", neural.sigmoid)


@dialect.operator("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    require_choice(("none", "tanh"), approximate=approximate)
    return round_to(neural.gelu(widen(x), by_tanh=approximate == "tanh"), x.dtype)


@dialect.operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return round_to(neural.silu(widen(x), alpha), x.dtype)


def _along_an_axis(op_type: str, formula: Callable[[Tensor, fn.Axes], Tensor]) -> None:
    @dialect.operator(op_type, since=13)
    def along_one_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return round_to(formula(widen(x), checked_axis(axis, x.rank, x=x)), x.dtype)

    @dialect.operator(op_type)
    def from_an_axis_on(x: Tensor, *, axis: int = 1) -> Tensor:
        return round_to(formula(widen(x), range(checked_axis(axis, x.rank, x=x), x.rank)), x.dtype)


_along_an_axis("Softmax", neural.softmax)
_along_an_axis("LogSoftmax", neural.log_softmax)
