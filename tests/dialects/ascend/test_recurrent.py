"""LSTM and GRU, against PyTorch's."""

import io

import pytest
import torch

import nputwin
from nputwin import npu
from tests.dialects.ascend.torch_cases import assert_equal, assert_near, randn, run
from tests.support import refusal

LAYER = {"has_biases": 1, "num_layers": 1, "dropout": 0.0, "train": 0, "bidirectional": 0, "batch_first": 0}
X, H, C, UNUSED = randn(5, 3, 7), randn(1, 3, 6), randn(1, 3, 6, seed=1), torch.zeros(0)


def parameters(gates):
    return randn(7, gates * 6) / 2, randn(6, gates * 6) / 2, randn(gates * 6), randn(gates * 6, seed=1)


@pytest.mark.parametrize(("direction", "dtype"), [(0, torch.float32), (1, torch.float32), (0, torch.float16)])
def test_lstm_gives_every_steps_state_and_gates(direction, dtype, engine):
    x, h, c, w_ih, w_hh, bias, _ = (t.to(dtype) for t in (X, H, C, *parameters(4)))
    inputs = x, torch.cat([w_ih, w_hh]), bias, UNUSED, h, c
    results = run("NPULstm", engine, *inputs, outputs=8, flagSeq=0, direction=direction, **LAYER)
    x, h, c, w_ih, w_hh, bias = (t.double() for t in (x, h[0], c[0], w_ih, w_hh, bias))
    for time in sorted(range(5), reverse=direction):
        i, f, j, o = (x[time] @ w_ih + h @ w_hh + bias).chunk(4, 1)
        h, c = torch.lstm_cell(x[time], (h, c), w_ih.T, w_hh.T, bias, bias * 0)
        expected = h, h, c, i.sigmoid(), j.tanh(), f.sigmoid(), o.sigmoid(), c.tanh()
        assert_near(torch.stack(results)[:, time], torch.stack(expected), dtype)


@pytest.mark.parametrize("has_biases", [True, False])
def test_lstm_cell_has_no_time_axis_in_its_state(has_biases, engine):
    w_ih, w_hh, *biases = parameters(4)
    biases = biases if has_biases else [None, None]
    y, h, c, *gates = run("NPULstmCell", engine, X[0], w_ih, w_hh, H[0], C[0], *biases, outputs=8)
    assert_near(torch.stack([h, c]), torch.stack(torch.lstm_cell(X[0], (H[0], C[0]), w_ih.T, w_hh.T, *biases)))
    assert_equal(y, h[None])
    i, j, f, o, tanhc = gates
    assert_near(torch.cat([f * C + i * j, o * tanhc]), torch.stack([c, h]))


def test_gru_gives_every_steps_state_and_gates(engine):
    w_ih, w_hh, b_ih, b_hh = parameters(3)
    results = run("NPUGru", engine, X, H, w_ih, w_hh, b_ih, b_hh, UNUSED, outputs=6, **LAYER)
    y, _ = torch.gru(X, H, (w_ih.T, w_hh.T, b_ih, b_hh), True, 1, 0.0, False, False, False)
    outer, inner = (X @ w_ih + b_ih).chunk(3, 2), (torch.cat([H, y[:-1]]) @ w_hh + b_hh).chunk(3, 2)
    reset, update = (outer[0] + inner[0]).sigmoid(), (outer[1] + inner[1]).sigmoid()
    expected = y, y, update, reset, (outer[2] + reset * inner[2]).tanh(), inner[2]
    assert_near(torch.stack(results), torch.stack(expected))


def call_lstm(x=X, h=H, **changes):
    w_ih, w_hh, bias, _ = parameters(4)
    options = LAYER | {"flag_seq": False, "direction": False} | changes
    return npu.npu_lstm(x, torch.cat([w_ih, w_hh]), bias, UNUSED, h, C, **options)


def call_gru(**changes):
    return npu.npu_gru(X, H, *parameters(3), UNUSED, **LAYER | changes)


def test_the_functions_agree_with_pytorch():
    w_ih, w_hh, bias, _ = parameters(4)
    y, _, _ = torch.lstm(X.flip(0), (H, C), (w_ih.T, w_hh.T, bias, bias * 0), True, 1, 0.0, False, False, False)
    assert_near(call_lstm(direction=True)[0], y.flip(0))
    assert_near(npu.npu_lstm_cell(X[-1], w_ih, w_hh, H[0], C[0], bias)[1], y[0])
    w_ih, w_hh, *biases = parameters(3)
    assert_near(call_gru()[0], torch.gru(X, H, (w_ih.T, w_hh.T, *biases), True, 1, 0.0, False, False, False)[0])


@pytest.mark.parametrize("call", [call_lstm, call_gru])
@pytest.mark.parametrize("change", [{"num_layers": 2}, {"dropout": 0.5}, {"bidirectional": 1}, {"batch_first": 1}])
def test_options_that_upstream_does_not_support_are_refused(call, change):
    with refusal(nputwin.InvalidInput, *change):
        call(**change)


@pytest.mark.parametrize(
    ("change", "fragment"),
    [({"flag_seq": True}, "flagSeq"), ({"x": X[..., 1:]}, "weight's shape"), ({"h": H[:, 1:]}, "h must be [B, H]")],
)
def test_lstm_refuses_packed_input_and_shapes_that_do_not_fit(change, fragment):
    with refusal(nputwin.InvalidInput, fragment):
        call_lstm(**change)


class Cell(torch.autograd.Function):
    """Stands in for torch_npu's wrapper, which writes each absent bias as an empty constant."""

    @staticmethod
    def forward(context, x, w_ih, w_hh, h, c):
        h, c = torch.lstm_cell(x, (h, c), w_ih.T, w_hh.T)
        return h[None].clone(), h, c, *(h[None].clone() for _ in range(5))

    @staticmethod
    def symbolic(graph, *inputs):
        absent = (graph.op("Constant", value_t=torch.tensor([])) for _ in range(2))
        return graph.op("npu::NPULstmCell", *inputs, *absent, outputs=8)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_cell_from_pytorchs_exporter_runs(engine):
    class Model(torch.nn.Module):
        def forward(self, *inputs):
            return Cell.apply(*inputs)[2]

    inputs, file = (X[0], *parameters(4)[:2], H[0], C[0]), io.BytesIO()
    torch.onnx.export(Model(), inputs, file, dynamo=False, opset_version=11, input_names=list("abcde"))
    feed = {name: x.numpy() for name, x in zip("abcde", inputs, strict=True)}
    (c,) = nputwin.InferenceSession(file.getvalue(), engine=engine).run(None, feed)
    assert_near(torch.tensor(c), Model()(*inputs))
