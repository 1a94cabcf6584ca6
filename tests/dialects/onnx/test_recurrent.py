"""RNN, GRU and LSTM, where ONNX's node tests do not reach."""

import numpy as np
import pytest

import nputwin
from tests.dialects.against_onnx_runtime import assert_agrees, noise, run
from tests.support import refusal

WIDTH, LENGTHS = 5, np.int32([4, 1, 3])


def operands(op_type, directions, lengths=LENGTHS):
    rows, states = {"RNN": 1, "GRU": 3, "LSTM": 4}[op_type] * WIDTH, noise(2, directions, 3, WIDTH)
    weights = [noise(directions, rows, 6) / 2, noise(directions, rows, WIDTH) / 2, noise(directions, 2 * rows)]
    rest = [*states, noise(directions, 3 * WIDTH)] if op_type == "LSTM" else [states[0]]
    return [noise(4, 3, 6), *weights, lengths, *rest]


@pytest.mark.parametrize(
    ("op_type", "direction", "options"),
    [
        ("RNN", "bidirectional", {"activations": ["Relu", "Softsign"], "clip": 1.5}),
        ("GRU", "bidirectional", {"linear_before_reset": 1}),
        ("GRU", "reverse", {"clip": 0.7}),
        ("GRU", "forward", {"activations": ["Softsign", "Elu"], "activation_alpha": [0.5]}),
        ("LSTM", "bidirectional", {"clip": 0.9}),
        ("LSTM", "reverse", {"input_forget": 1}),
        (
            "LSTM",
            "forward",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "ScaledTanh"],
                "activation_alpha": [0.3, 0.1, 1.5],
                "activation_beta": [0.4, 0.8],
            },
        ),
    ],
)
def test_ragged_sequences_give_the_results_of_onnx_runtime(op_type, direction, options, engine):
    inputs, outputs = operands(op_type, 1 + (direction == "bidirectional")), 2 + (op_type == "LSTM")
    assert_agrees(op_type, inputs, engine, outputs=outputs, direction=direction, hidden_size=WIDTH, **options)


def test_no_steps_leave_the_initial_state(engine):
    x, *rest = operands("GRU", 1, None)
    y, last = run("GRU", [x[:0], *rest], engine, outputs=2, hidden_size=WIDTH)
    assert y.shape == (0, 1, 3, WIDTH)
    np.testing.assert_array_equal(last, rest[-1])


@pytest.mark.parametrize(
    ("lengths", "options", "fragments"),
    [
        (np.int32([4, 5, 1]), {}, ["sequence_lens"]),
        (LENGTHS, {"direction": "bidirectional"}, ["w must have the shape", "[1, 20, 6]"]),
        (LENGTHS, {"activations": ["Tanh", "Tanh", "Swish"]}, ["activation", "swish"]),
    ],
)
def test_a_broken_rule_is_named(lengths, options, fragments, engine):
    with refusal(nputwin.Error, "'n'", *fragments):
        run("LSTM", operands("LSTM", 1, lengths), engine, hidden_size=WIDTH, **options)
