"""Primitives that work on each element alone."""

import functools
import math
import operator
from collections.abc import Callable

from nputwin.dialects.mindspore.primitives import element_type, formula_of, primitive, share
from nputwin.dialects.nnrt import elementwise as nnrt
from nputwin.dialects.nnrt.shapes import one_element
from nputwin.formats import dtypes
from nputwin.lang import functions as fn
from nputwin.lang.checks import require_choice
from nputwin.lang.static import ints_of
from nputwin.lang.tensor import Tensor, apply, as_tensor, cast, round_to
from nputwin.library import activations, elementary

share(Abs="ABS", Ceil="CEIL", Cos="COS", Erf="ERF", ExpFusion="EXP", Floor="FLOOR", Log="LOG", Neg="NEG")
share(Reciprocal="RECIPROCAL", Round="ROUND", Rsqrt="RSQRT", Sin="SIN", Sqrt="SQRT", Square="SQUARE")
share(AddFusion="ADD", BiasAdd="ADD", SubFusion="SUB", MulFusion="MUL", DivFusion="DIV", RealDiv="DIV", PowFusion="POW")
share(Maximum="MAXIMUM", Minimum="MINIMUM", SquaredDifference="SQUARED_DIFFERENCE", LeakyRelu="LEAKY_RELU")
share(Equal="EQUAL", NotEqual="NOT_EQUAL", Less="LESS", LessEqual="LESS_EQUAL")
share(Greater="GREATER", GreaterEqual="GREATER_EQUAL", Where="WHERE", Select="WHERE", Assert="ASSERT")

NNRT_ACTIVATIONS = {name: name for name in ("ABS", "GELU", "HSWISH", "LEAKY_RELU", "RELU", "RELU6", "SIGMOID", "SWISH")}
NNRT_ACTIVATIONS |= {"HSIGMOID": "HARD_SIGMOID", "TANH": "TANH"}
"""The operation for each `activation_type` that has one."""


@primitive("Activation", "numbers")
def activation(
    x: Tensor,
    *,
    activation_type: str,
    alpha: float = 0.0,
    min_val: float = 0.0,
    max_val: float = 0.0,
    approximate: bool = False,
) -> Tensor:
    own: dict[str, Callable[[Tensor], Tensor]] = {
        "ELU": lambda x: elu(x, alpha=alpha),
        "GELU": lambda x: nnrt.gelu(x, approximate=approximate),
        "HARD_TANH": lambda x: nnrt.clip(x, min=min_val, max=max_val),
        "LEAKY_RELU": lambda x: nnrt.leaky_relu(x, negative_slope=alpha),
        "SOFTPLUS": lambda x: fn.maximum(x, 0) + activations.log1p(fn.exp(-abs(x))),
    }
    require_choice(sorted(own | NNRT_ACTIVATIONS), activation_type=activation_type)
    return (own.get(activation_type) or formula_of(NNRT_ACTIVATIONS[activation_type]))(x)


@primitive("Elu", "floats")
def elu(x: Tensor, *, alpha: float = 0.0) -> Tensor:
    return fn.where(x < 0, alpha * elementary.expm1(x), x)


@primitive("PReLUFusion", "floats")
def prelu(x: Tensor, weight: Tensor, *, channel_shared: bool = False) -> Tensor:
    """Channels are last. The weight's shape does not count."""
    return nnrt.prelu(x, weight.reshape(-1)[: 1 if channel_shared else None])


@primitive("Clip", "numbers")
def clip(
    x: Tensor, least: Tensor | None = None, greatest: Tensor | None = None, *, max: float = 0.0, min: float = 0.0
) -> Tensor:
    """An input replaces the attribute."""
    low, high = (
        cast(as_tensor(number, dtypes.float32) if given is None else one_element(bound=given), x.dtype, saturate=True)
        for given, number in ((least, min), (greatest, max))
    )
    return fn.clip(x, low, high)


@primitive("ScaleFusion", "numbers")
def scale_(x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = 0) -> Tensor:
    return nnrt.scale_(x, scale, fn.full((), 0, x.dtype) if bias is None else bias, axis=axis)


@primitive("Eltwise", "numbers")
def eltwise(a: Tensor, b: Tensor, *, mode: str = "PROD") -> Tensor:
    require_choice(modes := ("PROD", "SUM", "MAXIMUM"), mode=mode)
    return nnrt.eltwise(a, b, mode=modes.index(mode))


@primitive("AddN", "numbers")
def add_n(first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(operator.add, others, first)


@primitive("Mod", "numbers")
def mod(a: Tensor, b: Tensor) -> Tensor:
    """A float has the dividend's sign, and an integer the divisor's."""
    return apply("remainder", a, b) if a.dtype.is_float else fn.floor_remainder(a, b)


@primitive("FloorMod", "numbers")
def floor_mod(a: Tensor, b: Tensor) -> Tensor:
    return a - fn.floor(a / b) * b if a.dtype.is_float else fn.floor_remainder(a, b)


@primitive("FloorDiv", "numbers")
def floor_div(a: Tensor, b: Tensor) -> Tensor:
    """The kernel for integers rounds toward zero, despite its name."""
    return fn.floor(a / b) if a.dtype.is_float else a / b


def _in_the_operands_type(name: str, operation: str) -> None:
    primitive(name)(lambda a, b: cast(formula_of(operation)(a, b), a.dtype))


_in_the_operands_type("LogicalAnd", "LOGICAL_AND")
_in_the_operands_type("LogicalOr", "LOGICAL_OR")
primitive("LogicalNot")(lambda x: cast(formula_of("LOGICAL_NOT")(x), x.dtype))
primitive("Log1p", "floats")(lambda x: activations.log1p(x))
primitive("IsFinite", "floats")(lambda x: abs(x) < math.inf)


@primitive("Cast", "stored")
def cast_(x: Tensor, type_id: Tensor) -> Tensor:
    return round_to(x, element_type(*ints_of(one_element(type_id=type_id))))
