"""Convolutions and `Gemm` with the activation that ONNX Runtime's optimiser has merged into them."""

from collections.abc import Callable, Sequence

from nputwin.dialects.microsoft import dialect
from nputwin.dialects.microsoft.common import require_floats
from nputwin.dialects.onnx import activations, matmul
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_choice
from nputwin.lang.tensor import Tensor, round_to, widen
from nputwin.library import elementary, spatial
from nputwin.library.activations import sigmoid, silu
from nputwin.library.conv import biased, convolved
from nputwin.library.geometry import Ints, require_image

# Each formula comes with the names of its parameters, in the order of `activation_params`.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Clip": (fn.clip, ("least", "greatest")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (lambda x: x * activations.hard_sigmoid(x, alpha=1 / 6), ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "Relu": (lambda x: fn.maximum(x, 0), ()),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (sigmoid, ()),
    "Silu": (silu, ()),
    "Softplus": (elementary.softplus, ()),
    "Softsign": (lambda x: x / (1 + abs(x)), ()),
    "Tanh": (fn.tanh, ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}


def _activate(x: Tensor, activation: str, parameters: Sequence[float]) -> Tensor:
    require_choice(_ACTIVATIONS, activation=activation)
    formula, names = _ACTIVATIONS[activation]
    fits = not names or len(parameters) == len(names)
    require(fits, f"{activation} needs the parameters {list(names)}", parameters=list(parameters))
    return formula(x, **dict(zip(names, parameters, strict=False)))


def _convolution(op_type: str, is_channels_last: bool) -> None:
    @dialect.operator(op_type)
    def fused_conv(
        x: Tensor,
        w: Tensor,
        bias: Tensor | None = None,
        z: Tensor | None = None,
        *,
        activation: str = "",
        activation_params: list[float] | None = None,
        auto_pad: str = "NOTSET",
        dilations: Ints = None,
        group: int = 1,
        kernel_shape: Ints = None,
        pads: Ints = None,
        strides: Ints = None,
    ) -> Tensor:
        """z is added before the activation. w is channels-first in either layout of x."""
        require_floats(x=x, w=w, bias=bias, z=z)
        require_image(x)
        image = spatial.channels_first(x) if is_channels_last else x
        y = biased(convolved(image, w, auto_pad, dilations, group, kernel_shape, pads, strides), bias)
        if z is not None:
            shape = (y if is_channels_last else spatial.channels_first(y)).shape
            require(may_match(z.shape, shape), f"z must have the output's shape, {list(shape)}", z=z)
            y = y + widen(z if is_channels_last else spatial.channels_last(z))
        y = round_to(_activate(y, activation, activation_params or ()), x.dtype)
        return y if is_channels_last else spatial.channels_first(y)


_convolution("FusedConv", is_channels_last=False)
_convolution("NhwcFusedConv", is_channels_last=True)


@dialect.operator("FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    node: SourceNode,
) -> Tensor:
    require_floats(a=a, b=b, c=c)
    y = matmul.gemm(widen(a), b, c, alpha=alpha, beta=beta, transA=transA, transB=transB, node=node)
    parameters = [x for x in (activation_alpha, activation_beta, activation_gamma) if x is not None]
    return round_to(_activate(y, activation, parameters), a.dtype)
