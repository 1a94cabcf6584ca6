"""What TFLite's operators share: declared quantisation, fused activations, and the choice of arithmetic."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nputwin.dialects.operator import Dialect, Function
from nputwin.dialects.tflite.tensors import Declared
from nputwin.errors import InvalidModel
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang import trace
from nputwin.lang.checks import require, require_choice
from nputwin.lang.tensor import Tensor, cast, constant, round_to
from nputwin.library import quantise

ARITHMETICS = ("litert", "micro")
_RULES = {
    "litert": "as LiteRT's reference kernels do, which --arithmetic litert selects",
    "micro": "as TFLite Micro does, which --arithmetic micro selects",
    "once": "its sums once, with ties up, as a build with TFLITE_SINGLE_ROUNDING does",
    "float32": "its sums in float32, with ties to even, as XNNPACK does",
}
"""How a device may round. The last two serve only to explain a fault."""
FUSED = "fused_activation_function"
RANGES = {"NONE": (-math.inf, math.inf), "RELU": (0, math.inf), "RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6)}


@dataclass(eq=False)
class TfliteNode(SourceNode):
    input_types: Sequence[Declared | None] = ()
    output_types: Sequence[Declared] = ()
    intermediates: Sequence[Declared] = ()
    arithmetic: str = ARITHMETICS[0]

    def variants(self) -> dict[str, SourceNode]:
        return {text: replace(self, arithmetic=name) for name, text in _RULES.items() if name != self.arithmetic}


class Input(Tensor):
    """A node's input, with what the file declares about it."""

    __slots__ = ("declared",)

    def __init__(self, x: Tensor, declared: Declared) -> None:
        super().__init__(x.value)
        self.declared = declared

    @property
    def scale(self) -> np.float32:
        """Of an input that must be quantised with one scale."""
        fits = self.declared.is_quantised and self.declared.scales.size == 1
        require(fits, f"{self.declared.name!r} must be quantised, with one scale", tensor=self)
        return self.declared.scale

    def centred(self, wide: DType = dtypes.int32) -> Tensor:
        return quantise.centred(self, self.declared.zero_point, wide)

    def along_axis(self, numbers: Array) -> Tensor:
        """One number, or one for each scale, ready to broadcast to the tensor."""
        after = self.rank - 1 - self.declared.axis
        return constant(numbers.reshape(-1, *[1] * after) if numbers.size > 1 else numbers.reshape(()))

    def real(self) -> Tensor:
        """Floats as they are, and codes dequantised."""
        if not self.declared.is_quantised:
            return self
        zero_points = self.declared.zero_points
        offset = self.along_axis(zero_points.astype(self.dtype.numpy)) if zero_points.any() else None
        return quantise.dequantised(self, self.along_axis(self.declared.scales), offset)


class _Tflite(Dialect):
    def check_node(self, node: SourceNode) -> None:
        if not isinstance(node, TfliteNode) and node.op_type != "READ_VARIABLE":
            raise InvalidModel("TFLite's operators need the types that a .tflite file declares")
        if not node.outputs:
            raise InvalidModel("has no output")

    def check_dtypes(self, node: SourceNode, inputs: Sequence[DType | None]) -> Sequence[DType | None]:
        declared = [x.dtype for x in node.output_types] if isinstance(node, TfliteNode) else []
        return [*declared, *[None] * (len(node.outputs) - len(declared))]


dialect = _Tflite("tflite", ("tflite",))


def current_node() -> TfliteNode:
    node = trace.current().source
    assert isinstance(node, TfliteNode)
    return node


def output(position: int = 0) -> Declared:
    declared = current_node().output_types
    require(position < len(declared), f"must have at least {position + 1} outputs")
    return declared[position]


def output_scale() -> np.float32:
    require(output().is_quantised, "the output must be quantised, as the input is")
    return output().scale


def is_micro() -> bool:
    return current_node().arithmetic == "micro"


def rounded(x: Any) -> Any:
    """C's `round` of NumPy numbers, which takes ties away from zero."""
    return np.copysign(np.floor(np.abs(x, dtype=np.float64) + 0.5), x)


def code_range(declared: Declared, least: float, greatest: float) -> tuple[int, int]:
    scale, (low, high) = declared.scale if declared.is_quantised else np.float32(1), declared.dtype.limits
    with np.errstate(over="ignore"):
        ends = (declared.zero_point + float(rounded(np.float32(end) / scale)) for end in (least, greatest))
        first, last = (low if end <= low else high if end >= high else int(end) for end in ends)
    return first, last


def activated(x: Tensor, name: str) -> Tensor:
    """A float after a fused activation."""
    require_choice((*RANGES, "TANH"), **{FUSED: name})
    if name == "TANH":
        return fn.tanh(x)
    least, greatest = RANGES[name]
    x = x if least == -math.inf else fn.maximum(x, least)
    return x if greatest == math.inf else fn.minimum(x, greatest)


def _stored(x: Tensor, declared: Declared, activation: str) -> Tensor:
    if x.dtype.is_float and declared.dtype.is_float:
        return round_to(activated(x, activation), declared.dtype)
    if x.dtype is declared.dtype and activation == "NONE":
        return x
    is_codes = x.dtype.is_integer and declared.dtype.is_integer
    require(is_codes, f"output {declared.name!r} is declared as {declared.dtype}, but is {x.dtype}")
    require_choice(RANGES, **{FUSED: activation})
    least, greatest = code_range(declared, *RANGES[activation])
    return cast(fn.clip(x, max(least, x.dtype.limits[0]), min(greatest, x.dtype.limits[1])), declared.dtype)


def operator(*op_types: str, fuses: bool = False) -> Callable[[Function], Function]:
    """Register a lowering, whose integer results may be wide: they are saturated to the declared types.

    If it `fuses` an activation, that follows. Results past the declared ones are the new values of its states.
    """

    def register(function: Function) -> Function:
        @functools.wraps(function)
        def lowering(*operands: Tensor | None, **options: Any) -> list[Tensor]:
            node, activation = current_node(), options.pop(FUSED, "NONE") if fuses else "NONE"
            inputs = [
                None if x is None or of is None else Input(x, of)
                for x, of in zip(operands, node.input_types, strict=False)
            ]
            with np.errstate(all="ignore"):  # scales at the ends of float32's range are refused by their multipliers
                returned = function(*inputs, **options)
            results = [returned] if isinstance(returned, Tensor) else list(returned)
            stored = [_stored(x, declared, activation) for x, declared in zip(results, node.output_types, strict=False)]
            return [*stored, *results[len(stored) :]]

        if fuses:
            signature = inspect.signature(function)
            option = inspect.Parameter(FUSED, inspect.Parameter.KEYWORD_ONLY, default="NONE", annotation=str)
            lowering.__signature__ = signature.replace(parameters=[*signature.parameters.values(), option])  # type: ignore[attr-defined]
        dialect.operator(*op_types, outputs=None)(lowering)
        return function

    return register
