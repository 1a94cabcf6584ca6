"""Layers with state: LSTM, RNN and SVDF. Each gives its output, and then its new states."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nputwin.dialects.tflite import tables
from nputwin.dialects.tflite.conv_matmul import by_rows, integer_sums, real_sums
from nputwin.dialects.tflite.operators import Input, activated, current_node, is_micro, operator, output, output_scale
from nputwin.errors import Unsupported
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.dims import Dim
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_dtype
from nputwin.lang.tensor import Tensor, cast
from nputwin.library import activations, conv, fixed_point, norms, recurrent
from nputwin.library.fixed_point import Multiplier, look_up, saturate, shift_right

_GATE_SCALE = np.float32(2**-12)
_Four = Sequence[Input | None]
"""For the input, forget, cell and output gates. With no input gate, it is one less the forget gate."""


class _Lstm(NamedTuple):
    x: Input
    weights: _Four
    recurrent_weights: _Four
    peepholes: _Four
    biases: _Four
    projection: Input | None
    projection_bias: Input | None
    hidden: Input
    cell: Input
    norms: _Four
    cell_clip: float
    proj_clip: float

    def gates(self) -> Iterator[tuple[int, Input, Input]]:
        for gate, (first, second) in enumerate(zip(self.weights, self.recurrent_weights, strict=True)):
            require((first is None) == (second is None) and (first is not None or not gate), "a gate lacks its weights")
            if first is not None and second is not None:
                yield gate, first, second


def _product(x: Tensor, weights: Input, is_asymmetric: bool) -> Tensor:
    return real_sums(by_rows, x, weights, 0, [-1], is_asymmetric)


def _float_lstm(lstm: _Lstm, activation: str, is_asymmetric: bool) -> tuple[Tensor, recurrent.State]:
    gates, width = list(lstm.gates()), lstm.cell.shape[-1]

    def step(projected: Tensor, state: recurrent.State) -> recurrent.State:
        (hidden, cell), sums = state, {}
        for place, (gate, _, weights) in enumerate(gates):
            sums[gate] = fn.narrow(projected, -1, place * width, width) + _product(hidden, weights, is_asymmetric)

        def opened(gate: int, seen: Tensor) -> Tensor:
            peephole, norm = lstm.peepholes[gate], lstm.norms[gate]
            y = sums[gate] if peephole is None else sums[gate] + peephole.real() * seen
            y = conv.biased(y if norm is None else norms.standardise(y, -1, 1e-8)[0] * norm, lstm.biases[gate])
            return activated(y, activation) if gate == 2 else activations.sigmoid(y)

        kept = opened(1, cell)
        cell = kept * cell + (opened(0, cell) if 0 in sums else 1 - kept) * opened(2, cell)
        cell = fn.clip(cell, -lstm.cell_clip, lstm.cell_clip) if lstm.cell_clip > 0 else cell
        hidden = opened(3, cell) * activated(cell, activation)
        if lstm.projection is not None:
            hidden = conv.biased(_product(hidden, lstm.projection, is_asymmetric), lstm.projection_bias)
            hidden = fn.clip(hidden, -lstm.proj_clip, lstm.proj_clip) if lstm.proj_clip > 0 else hidden
        return [hidden, cell]

    projected = fn.concat([_product(lstm.x, weights, is_asymmetric) for _, weights, _ in gates], -1)
    return recurrent.run_layer(step, projected, [lstm.hidden, lstm.cell])


def _integer_lstm(lstm: _Lstm) -> tuple[Tensor, recurrent.State]:
    """Gates are int16. The two interpreters differ in their sigmoids, and in how they round and saturate."""
    if any(x is not None for x in (*lstm.norms, *lstm.peepholes)):
        raise Unsupported("an integer LSTM with peepholes or layer norms is not supported")
    require_dtype([dtypes.int16], cell_state=lstm.cell)
    gates, width, micro, of_hidden = list(lstm.gates()), lstm.cell.shape[-1], is_micro(), lstm.hidden.declared
    power, intermediates = round(math.log2(lstm.cell.scale)), current_node().intermediates
    require(-15 <= power <= -9, "the cell state's scale must be a power of two from 2^-15 to 2^-9", power=power)
    unprojected = intermediates[4] if len(intermediates) == 5 and not micro else of_hidden
    require(unprojected.is_quantised, "the hidden state must be quantised")
    if micro:
        sigmoid, gate_tanh = tables.sigmoid16(3, 0, False), tables.sigmoid16(3, 0, True)
        cell_tanh = tables.sigmoid16(3 << max(power + 12, 0), max(-power - 12, 0), True)
    else:
        sigmoid, gate_tanh = tables.gemmlowp16(fixed_point.logistic, 3), tables.gemmlowp16(fixed_point.tanh, 3)
        cell_tanh = tables.gemmlowp16(fixed_point.tanh, 15 + power)

    def linear(x: Input, weights: Input, bias: Input | None, scale: np.float32 = _GATE_SCALE) -> Tensor:
        is_long, factor = x.dtype.bits == 16, Multiplier.of(x.scale * weights.scale / scale)
        sums = integer_sums(by_rows, x, weights, is_long)
        sums = conv.biased(sums, None if bias is None else cast(bias, sums.dtype))
        return factor.times_long(sums) if is_long else factor.times(sums)

    def table(entries: Array, x: Tensor) -> Tensor:
        return cast(look_up(entries, cast(saturate(x, 16), dtypes.int16)), dtypes.int32)

    def product(a: Tensor, b: Tensor, shift: int) -> Tensor:
        return saturate(Multiplier.of(2.0**-shift).times(a * b) if micro else shift_right(a * b, shift), 16)

    def step(projected: Tensor, state: recurrent.State) -> recurrent.State:
        opened = {}
        for place, (gate, _, weights) in enumerate(gates):
            recurred = linear(Input(state[0], of_hidden), weights, None)
            total = fn.narrow(projected, -1, place * width, width) + (saturate(recurred, 16) if micro else recurred)
            opened[gate] = table(gate_tanh if gate == 2 else sigmoid, total)
        taken = opened[0] if 0 in opened else 32767 - opened[1]
        cell = saturate(
            product(opened[1], cast(state[1], dtypes.int32), 15) + product(taken, opened[2], 30 + power), 16
        )
        if lstm.cell_clip > 0:
            limit = int(min(float(lstm.cell_clip / lstm.cell.scale), 32767))
            cell = fn.clip(cell, -limit, limit)
        factor = Multiplier.of(
            2.0**-30 / np.float64(unprojected.scale) if micro else np.float32(2**-30) / unprojected.scale
        )
        hidden = fn.clip(
            factor.times(opened[3] * table(cell_tanh, cell)) + unprojected.zero_point, *of_hidden.dtype.limits
        )
        if lstm.projection is not None:
            codes = Input(cast(hidden, of_hidden.dtype), unprojected._replace(dtype=of_hidden.dtype))
            hidden = saturate(
                linear(codes, lstm.projection, lstm.projection_bias, lstm.hidden.scale) + of_hidden.zero_point, 8
            )
            limit = int(min(float(lstm.proj_clip / lstm.hidden.scale), 127))
            hidden = fn.clip(hidden, -limit, limit) if limit > 0 else hidden
        return [cast(hidden, of_hidden.dtype), cast(cell, dtypes.int16)]

    projected = fn.concat([saturate(linear(lstm.x, weights, lstm.biases[gate]), 16) for gate, weights, _ in gates], -1)
    return recurrent.run_layer(step, projected, [lstm.hidden, lstm.cell])


def _state(state: Input | None, batch: Dim) -> Input:
    require(state is not None, "the states must be given, as variables")
    assert state is not None
    return Input(state.reshape(batch, -1), state.declared)


def _in_time_order(x: Input, time_major: bool) -> Input:
    require(x.rank in (2, 3), "the input must have rank 2 or 3", input=x)
    return Input(x[None] if x.rank == 2 else x if time_major else x.transpose(1, 0, 2), x.declared)


def _like_input(y: Tensor, x: Tensor, time_major: bool) -> Tensor:
    return y[0] if x.rank == 2 else y if time_major else y.transpose(1, 0, 2)


def _lstm(
    inputs: Sequence[Input | None], activation: str, clips: tuple[float, float], time_major: bool, is_asymmetric: bool
) -> list[Tensor]:
    padded: list[Any] = [*inputs, None, None, None, None]
    x, *others = padded
    require(x is not None and 20 <= len(inputs) <= 24, "there must be 20 or 24 inputs")
    assert x is not None
    steps, peepholes = _in_time_order(x, time_major), (others[8], others[9], None, others[10])
    hidden, cell = (_state(state, steps.shape[1]) for state in others[17:19])
    lstm = _Lstm(
        steps,
        others[:4],
        others[4:8],
        peepholes,
        others[11:15],
        others[15],
        others[16],
        hidden,
        cell,
        others[19:23],
        *clips,
    )
    y, states = _integer_lstm(lstm) if x.declared.is_quantised else _float_lstm(lstm, activation, is_asymmetric)
    return [
        _like_input(y, x, time_major),
        *(new.reshape(*old.shape) for new, old in zip(states, others[17:19], strict=True) if old is not None),
    ]


@operator("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    *inputs: Input | None,
    fused_activation_function: str = "NONE",
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    time_major: bool = True,
    asymmetric_quantize_inputs: bool = False,
    kernel_type: int = 0,
    diagonal_recurrent_tensors: bool = False,
) -> list[Tensor]:
    if kernel_type or diagonal_recurrent_tensors:
        raise Unsupported("the BASIC kernel and diagonal recurrent weights are not supported")
    return _lstm(inputs, fused_activation_function, (cell_clip, proj_clip), time_major, asymmetric_quantize_inputs)


@operator("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(
    x: Input,
    weights: Input,
    recurrent_weights: Input,
    bias: Input,
    state: Input,
    *,
    fused_activation_function: str = "NONE",
    time_major: bool = True,
    asymmetric_quantize_inputs: bool = False,
) -> list[Tensor]:
    def step(projected: Tensor, states: recurrent.State) -> recurrent.State:
        return [
            activated(
                projected + _product(states[0], recurrent_weights, asymmetric_quantize_inputs),
                fused_activation_function,
            )
        ]

    steps = _in_time_order(x, time_major)
    projected = conv.biased(_product(steps, weights, asymmetric_quantize_inputs), bias)
    y, (last,) = recurrent.run_layer(step, projected, [_state(state, steps.shape[1])])
    return [_like_input(y, x, time_major), last.reshape(*state.shape)]


@operator("SVDF")
def svdf(
    x: Input,
    feature_weights: Input,
    time_weights: Input,
    bias: Input | None = None,
    state: Input | None = None,
    *,
    rank: int,
    fused_activation_function: str = "NONE",
    asymmetric_quantize_inputs: bool = False,
) -> list[Tensor]:
    """The state holds each filter's last features. With integers, neither interpreter applies the activation."""
    fits = x.rank == time_weights.rank == 2 and rank >= 1
    require(
        fits, "the input and the weights must be matrices, and rank must be positive", input=x, weights=time_weights
    )
    (filters, length), memory = time_weights.shape, _state(state, x.shape[0])
    if x.declared.is_quantised:
        sums = integer_sums(by_rows, x, feature_weights)
        features = fn.clip(
            Multiplier.of(x.scale * feature_weights.scale / memory.scale).times(sums), *memory.dtype.limits
        )
        features = cast(features + memory.declared.zero_point, memory.dtype)
    else:
        features = _product(x, feature_weights, asymmetric_quantize_inputs)
    held = fn.concat([memory.reshape(x.shape[0], filters, length)[..., 1:], features[..., None]], -1)
    terms = (
        Input(held, memory.declared).centred() * cast(time_weights, dtypes.int32)
        if x.declared.is_quantised
        else held * time_weights.real()
    )
    y = conv.biased(fn.reduce_sum(terms.reshape(x.shape[0], filters // rank, rank * length), -1), bias)
    if x.declared.is_quantised:
        y = Multiplier.of(memory.scale * time_weights.scale / output_scale()).times(y) + output().zero_point
    return [
        y if x.declared.is_quantised else activated(y, fused_activation_function),
        held.reshape(*memory.declared.shape),
    ]
