"""LSTM and GRU: one time-major layer, with every step's gates."""

from collections.abc import Callable
from functools import partial

from nputwin.dialects.ascend.common import FLOATS, dialect
from nputwin.graph.dims import Dim, may_be_at_most
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_choice, require_dtype
from nputwin.lang.loops import unrolled
from nputwin.lang.tensor import Tensor, round_to, widen
from nputwin.library import recurrent
from nputwin.library.recurrent import State

_LSTM_OUTPUTS = ("y", "output_h", "output_c", "i", "j", "f", "o", "tanhc")


def _require_one_layer(x: Tensor, num_layers: int, **unsupported: float) -> None:
    require_choice([1], num_layers=num_layers)
    require_choice([0], **unsupported)
    require(x.rank == 3 and may_be_at_most(1, x.shape[0]), "x must be [T, B, I], with at least one step", x=x)


def _require_shapes(**given: tuple[Tensor | None, tuple[Dim, ...]]) -> None:
    for name, (tensor, shape) in given.items():
        if tensor is not None:
            require_dtype(FLOATS, **{name: tensor})
            rule = f"{name}'s shape must suit the input's and the state's"
            require(may_match(tensor.shape, shape), rule, **{name: tensor}, expected=fn.full(shape, 0, tensor.dtype))


def _state(name: str, state: Tensor, x: Tensor) -> Tensor:
    """`[B, H]` or `[1, B, H]`, as the former."""
    require_dtype(FLOATS, x=x, **{name: state})
    fits = state.rank in (2, 3) and may_match(state.shape[:-1], (1, x.shape[-2])[3 - state.rank :])
    require(fits, f"{name} must be [B, H] or [1, B, H], for x's batch size B", x=x, **{name: state})
    return widen(state).reshape(*state.shape[-2:])


def _at_every_time(
    cell: Callable[[Tensor, State], State], drives: Tensor, results: State, reverse: bool = False
) -> list[Tensor]:
    """Each of the cell's results, with the hidden state twice. The plan is tied to the number of steps."""
    times, history = range(int(drives.shape[0])), {}
    for time in unrolled(times[::-1] if reverse else times):
        history[time] = results = cell(drives[time], results)
    stacked = [fn.concat([history[time][number][None] for time in times], 0) for number in range(len(results))]
    return [stacked[0], *stacked]


def _lstm(drives: Tensor, w_hh: Tensor, h: Tensor, c: Tensor, reverse: bool = False) -> list[Tensor]:
    cell = partial(recurrent.lstm_cell, recur=lambda hidden: fn.matmul(hidden, w_hh), order="ifco", shows_gates=True)
    return _at_every_time(cell, drives, (h, c), reverse)


@dialect.operator("NPULstm", outputs=_LSTM_OUTPUTS)
def lstm(
    x: Tensor, weight: Tensor, bias: Tensor, seq_mask: Tensor, h: Tensor, c: Tensor,
    *,
    has_biases: bool, num_layers: int, dropout: float, train: bool, bidirectional: bool, batch_first: bool,
    flagSeq: bool, direction: bool,
) -> list[Tensor]:  # fmt: skip
    """PyTorch's LSTM over x `[T, B, I]`, where `weight` `[I + H, 4H]` is the transposed input weight above the hidden
    one. Every output is `[T, B, H]`, and `direction` 1 runs from the last step to the first. As in torch_npu, `bias` is
    always added, and `seq_mask`, `has_biases` and `train` have no effect.

    Source: Ascend/pytorch: test/custom_ops/test_npu_lstm.py
    Inferred: the gates are given after their activations, and a reversed run keeps each output at its input's time.
    Refused: more than one layer, `dropout`, `bidirectional`, `batch_first` and `flagSeq`.
    """
    _require_one_layer(x, num_layers, dropout=dropout, bidirectional=bidirectional, batch_first=batch_first)
    require_choice([0], flagSeq=flagSeq)
    h, c = _state("h", h, x), _state("c", c, x)
    width, hidden = x.shape[2], h.shape[1]
    _require_shapes(weight=(weight, (width + hidden, 4 * hidden)), bias=(bias, (4 * hidden,)), c=(c, h.shape))
    w_ih, w_hh = fn.narrow(widen(weight), 0, 0, width), fn.narrow(widen(weight), 0, width, hidden)
    return [round_to(y, x.dtype) for y in _lstm(fn.matmul(widen(x), w_ih) + widen(bias), w_hh, h, c, direction)]


@dialect.operator("NPULstmCell", outputs=_LSTM_OUTPUTS)
def lstm_cell(
    x: Tensor, w_ih: Tensor, w_hh: Tensor, h: Tensor, c: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
) -> list[Tensor]:
    """PyTorch's `lstm_cell` with transposed weights. `output_h` and `output_c` are `[B, H]`, the rest `[1, B, H]`.

    Source: Ascend/pytorch: test/custom_ops/test_npu_lstm_cell.py
    Inferred: the gates are given after their activations.
    """
    require(x.rank == 2, "x must be [B, I]", x=x)
    h, c = _state("h", h, x), _state("c", c, x)
    gates = 4 * h.shape[1]
    _require_shapes(w_ih=(w_ih, (x.shape[1], gates)), w_hh=(w_hh, (h.shape[1], gates)), c=(c, h.shape))
    _require_shapes(b_ih=(b_ih, (gates,)), b_hh=(b_hh, (gates,)))
    drive = sum((widen(bias) for bias in (b_ih, b_hh) if bias is not None), fn.matmul(widen(x), widen(w_ih)))
    y, h, c, *others = (round_to(y, x.dtype) for y in _lstm(drive[None], widen(w_hh), h, c))
    return [y, h[0], c[0], *others]


@dialect.operator("NPUGru", outputs=("y", "output_h", "update", "reset", "new", "hidden_new"))
def gru(
    x: Tensor, hx: Tensor, weight_input: Tensor, weight_hidden: Tensor, bias_input: Tensor, bias_hidden: Tensor,
    seq_length: Tensor,
    *,
    has_biases: bool, num_layers: int, dropout: float, train: bool, bidirectional: bool, batch_first: bool,
) -> list[Tensor]:  # fmt: skip
    """PyTorch's GRU over x `[T, B, I]`, with transposed weights. Every output is `[T, B, H]`, of `bias_input`'s type.
    As in torch_npu, the biases are always added, and `seq_length`, `has_biases` and `train` have no effect.

    Source: Ascend/pytorch: test/custom_ops/test_npu_gru.py
    Inferred: the gates are given after their activations, and `hidden_new` is the term that `reset` multiplies.
    Refused: more than one layer, `dropout`, `bidirectional` and `batch_first`.
    """
    _require_one_layer(x, num_layers, dropout=dropout, bidirectional=bidirectional, batch_first=batch_first)
    h = _state("hx", hx, x)
    hidden = h.shape[1]
    gates = 3 * hidden
    _require_shapes(weight_input=(weight_input, (x.shape[2], gates)), weight_hidden=(weight_hidden, (hidden, gates)))
    _require_shapes(bias_input=(bias_input, (gates,)), bias_hidden=(bias_hidden, (gates,)))
    cell = partial(recurrent.gru_cell, weights=widen(weight_hidden), bias=widen(bias_hidden), resets_after_product=True)
    drives = fn.matmul(widen(x), widen(weight_input)) + widen(bias_input)
    results = _at_every_time(partial(cell, resets_first=True, shows_gates=True), drives, [h])
    return [round_to(y, bias_input.dtype) for y in results]
