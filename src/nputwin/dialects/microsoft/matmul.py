"""Matrix products: with transposes, of 8-bit integers, or of an input that is quantised on the way in."""

from dataclasses import dataclass

from nputwin.dialects.microsoft import dialect
from nputwin.dialects.microsoft.common import BYTES, given, plus, require_floats
from nputwin.dialects.onnx import quantise, recurrent
from nputwin.dialects.onnx.recurrent import Floats
from nputwin.formats import dtypes
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library.quantise import requantised, single


@dialect.operator("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Tensor:
    def turned(x: Tensor, batch: bool, matrix: bool) -> Tensor:
        require(
            not batch or a.rank == b.rank >= 3, "to transpose a batch, a and b need one rank of 3 or more", a=a, b=b
        )
        x = fn.move_axis(x, 0, -2) if batch else x
        return fn.move_axis(x, -1, -2) if matrix and x.rank > 1 else x

    require_floats(a=a, b=b)
    y = fn.matmul(turned(a, transBatchA, transA), turned(b, transBatchB, transB))
    return round_to(y if alpha == 1 else y * alpha, a.dtype)


@dialect.operator("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    require_dtype(BYTES, a=a, b=b, a_zero_point=a_zero_point, b_zero_point=b_zero_point)
    require_floats(a_scale=a_scale, b_scale=b_scale, bias=bias)
    scale = widen(quantise.per_line(a, a_scale, -1)) * widen(quantise.per_line(b, b_scale, -2))
    sums = quantise.matmul_integer(a, b, a_zero_point, b_zero_point)
    scale = scale.reshape(-1) if a.rank == 1 and scale.rank == 2 else scale
    return round_to(plus(cast(sums, scale.dtype) * scale, bias), a_scale.dtype)


@dialect.operator("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero_point: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    require_dtype([dtypes.float32], a=a)
    codes, scale, zero_point = quantise.dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero_point, b_zero_point, bias)


@dialect.operator("QGemm")
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    require_dtype(BYTES, a=a, b=b, a_zero_point=a_zero_point, b_zero_point=b_zero_point, y_zero_point=y_zero_point)
    require_dtype([dtypes.float32], a_scale=a_scale, b_scale=b_scale, y_scale=y_scale)
    require_dtype([dtypes.int32], c=c)
    require(a.rank == b.rank == 2, "a and b must be matrices", a=a, b=b)
    a, b = a.transpose(1, 0) if transA else a, b.transpose(1, 0) if transB else b
    sums = quantise.matmul_integer(a, b, a_zero_point, b_zero_point)
    sums = sums if c is None else sums + c.broadcast_to(sums.shape)
    scale = alpha * single(a_scale, "a_scale") * quantise.per_line(b, b_scale, -2)
    if y_scale is None and y_zero_point is None:
        return round_to(cast(sums, dtypes.float32) * scale, dtypes.float32)
    return requantised(sums, scale, *given(y_scale=y_scale, y_zero_point=y_zero_point))


@dataclass(kw_only=True)
class _QuantisedLayer(recurrent.Layer):
    parameters: list[Tensor]
    """The scale and the zero point of w, then those of r."""

    def _product(self, x: Tensor, weights: Tensor, parameters: list[Tensor], side: int) -> Tensor:
        for parameter in parameters:
            fits = any(may_match(parameter.shape, weights.shape[:rank]) for rank in (1, 2))
            require(fits, "a scale or zero point must be [directions] or [directions, 4 * hidden]", parameter=parameter)
        return dynamic_quantize_matmul(x, weights[side].transpose(1, 0), *(part[side] for part in parameters))

    def project(self, x: Tensor, side: int) -> Tensor:
        return self._product(x, self.w, self.parameters[:2], side)

    def recur(self, hidden: Tensor, side: int) -> Tensor:
        return self._product(hidden, self.r, self.parameters[2:], side)


@dialect.operator("DynamicQuantizeLSTM", outputs=("y", "y_h", "y_c"))
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    w_scale: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    r_scale: Tensor | None = None,
    r_zero_point: Tensor | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
) -> list[Tensor]:
    require_floats(x=x, b=b, initial_h=initial_h, initial_c=initial_c, p=p)
    require_dtype([dtypes.int32], sequence_lens=sequence_lens)
    parameters = given(w_scale=w_scale, w_zero_point=w_zero_point, r_scale=r_scale, r_zero_point=r_zero_point)
    w, r = w.transpose(0, 2, 1), r.transpose(0, 2, 1)
    layer = _QuantisedLayer(x, w, r, b, sequence_lens, 4, direction, hidden_size, parameters=parameters)
    defaults = recurrent.LSTM_ACTIVATIONS
    functions = recurrent.activations_of(activations, defaults, activation_alpha, activation_beta, direction)
    return recurrent.run_lstm(layer, initial_h, initial_c, p, functions, clip, input_forget)
