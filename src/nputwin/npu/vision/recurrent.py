"""LSTM and GRU."""

from typing import Any

from nputwin.npu.vision.arguments import flags, integers, reals, run

__all__ = ["npu_gru", "npu_lstm", "npu_lstm_cell"]


def npu_lstm(
    input: Any, weight: Any, bias: Any, seq_mask: Any, h: Any, c: Any, has_biases: bool, num_layers: int,
    dropout: float, train: bool, bidirectional: bool, batch_first: bool, flag_seq: bool, direction: bool,
) -> tuple[Any, ...]:  # fmt: skip
    """One time-major layer. Returns y, h, c, the gates i, j, f and o, and tanh(c), for every step."""
    inputs = {"input": input, "weight": weight, "bias": bias, "seq_mask": seq_mask, "h": h, "c": c}
    attributes = _layer(has_biases, num_layers, dropout, train, bidirectional, batch_first)
    return run("npu_lstm", "NPULstm", inputs, 8, **attributes, **flags(flagSeq=flag_seq, direction=direction))


def npu_lstm_cell(
    input: Any, w_ih: Any, w_hh: Any, h: Any, c: Any, b_ih: Any = None, b_hh: Any = None
) -> tuple[Any, ...]:
    """One step, with the results of `npu_lstm`; but h and c have no axis of time."""
    inputs = {"input": input, "w_ih": w_ih, "w_hh": w_hh, "h": h, "c": c, "b_ih": b_ih, "b_hh": b_hh}
    return run("npu_lstm_cell", "NPULstmCell", inputs, 8)


def npu_gru(
    input: Any, hx: Any, weight_input: Any, weight_hidden: Any, bias_input: Any, bias_hidden: Any, seq_length: Any,
    has_biases: bool, num_layers: int, dropout: float, train: bool, bidirectional: bool, batch_first: bool,
) -> tuple[Any, ...]:  # fmt: skip
    """One time-major layer. Returns y, h, the gates update, reset and new, and h's share of new, for every step."""
    inputs = {
        "input": input, "hx": hx, "weight_input": weight_input, "weight_hidden": weight_hidden,
        "bias_input": bias_input, "bias_hidden": bias_hidden, "seq_length": seq_length,
    }  # fmt: skip
    attributes = _layer(has_biases, num_layers, dropout, train, bidirectional, batch_first)
    return run("npu_gru", "NPUGru", inputs, 6, **attributes)


def _layer(
    has_biases: bool, num_layers: int, dropout: float, train: bool, bidirectional: bool, batch_first: bool
) -> dict[str, Any]:
    switches = flags(has_biases=has_biases, train=train, bidirectional=bidirectional, batch_first=batch_first)
    return switches | integers(num_layers=num_layers) | reals(dropout=dropout)
