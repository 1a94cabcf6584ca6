"""Activations and softmax."""

from collections.abc import Callable

from nputwin.dialects.onnx.elementwise import unary
from nputwin.dialects.onnx.schema import dialect, unofficial
from nputwin.graph import dims
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, may_broadcast_to, require, require_choice
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import activations, elementary, resample

unary("Relu", lambda x: fn.maximum(x, 0))
unary("Sigmoid", activations.sigmoid)
unary("Softplus", elementary.softplus)
unary("Softsign", lambda x: x / (1 + abs(x)))
unary("Mish", lambda x: x * fn.tanh(elementary.softplus(x)))
unary("HardSwish", lambda x: x * fn.clip(x * (1 / 6) + 0.5, 0, 1))


@dialect.operator("HardSigmoid", since=6)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return round_to(fn.clip(widen(x) * alpha + beta, 0, 1), x.dtype)


@dialect.operator("LeakyRelu", since=6)
def leaky_relu(x: Tensor, *, alpha: float = 0.009999999776482582) -> Tensor:
    return round_to(fn.where(x < 0, widen(x) * alpha, widen(x)), x.dtype)


@dialect.operator("PRelu", since=7)
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    require(may_broadcast_to(slope.shape, x.shape), "slope must broadcast to x's shape", x=x, slope=slope)
    return round_to(fn.where(x < 0, widen(x) * widen(slope), widen(x)), x.dtype)


@unofficial.operator("ThresholdedRelu")
@dialect.operator("ThresholdedRelu", since=10)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return fn.where(x > alpha, x, 0)


@dialect.operator("Elu", since=6)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return selu(x, alpha=alpha, gamma=1.0)


@dialect.operator("Selu", since=6)
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    wide = widen(x)
    return round_to(gamma * fn.where(wide < 0, alpha * elementary.expm1(wide), wide), x.dtype)


@dialect.operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    require(alpha != 0, "alpha cannot be 0", alpha=alpha)
    wide = widen(x)
    return round_to(fn.where(wide < 0, alpha * elementary.expm1(wide / alpha), wide), x.dtype)


@dialect.operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    wide = resample.as_float(x)
    return round_to(fn.where(wide < -lambd, wide + bias, fn.where(wide > lambd, wide - bias, 0)), x.dtype)


@dialect.operator("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    require_choice(("none", "tanh"), approximate=approximate)
    return round_to(activations.gelu(widen(x), by_tanh=approximate == "tanh"), x.dtype)


@dialect.operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return round_to(activations.silu(widen(x), alpha), x.dtype)


def _along_an_axis(op_type: str, formula: Callable[[Tensor, fn.Axes], Tensor]) -> None:
    @dialect.operator(op_type, since=13)
    def along_one_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return round_to(formula(widen(x), checked_axis(axis, x.rank, x=x)), x.dtype)

    @dialect.operator(op_type)
    def from_an_axis_on(x: Tensor, *, axis: int = 1) -> Tensor:
        return round_to(formula(widen(x), range(checked_axis(axis, x.rank, x=x), x.rank)), x.dtype)


_along_an_axis("Softmax", activations.softmax)
_along_an_axis("LogSoftmax", activations.log_softmax)


@dialect.operator("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axis = checked_axis(axis, x.rank, x=x)
    if not dims.may_differ(x.shape[axis], 0):
        return x
    return cast(fn.equal(fn.arg_extreme("maximum", x, axis, keepdims=True), fn.coordinates(x.shape, axis)), x.dtype)


@dialect.operator("Hardmax")
def hardmax_from_an_axis_on(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = checked_axis(axis, x.rank, x=x)
    return hardmax(x.reshape(*x.shape[:axis], dims.product(x.shape[axis:]))).reshape(*x.shape)
