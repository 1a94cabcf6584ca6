"""Quantised operators, where ONNX's node tests do not reach."""

import numpy as np
import pytest

import nputwin
from tests.dialects.against_onnx_runtime import assert_agrees, noise, run
from tests.support import assert_same_bits, refusal

F, U, S = np.float32, np.uint8, np.int8
SCALES = abs(noise(4)) / 50
TIES = F([-1e30, -np.inf, *np.arange(-130, 131) / 2, np.inf, 1e30])
CASES = [
    ("QuantizeLinear", [TIES, F(1), U(3)], {"opset": 10}),
    ("QuantizeLinear", [noise(3, 5, 4), SCALES, noise(4, dtype=S)], {"axis": -1}),
    ("QuantizeLinear", [noise(2, 7), SCALES.reshape(2, 2), noise(2, 2, dtype=S)], {"opset": 21, "block_size": 4}),
    ("DequantizeLinear", [noise(8, 2, dtype=U), SCALES.reshape(2, 2)], {"opset": 21, "block_size": 4, "axis": 0}),
    ("DequantizeLinear", [noise(4, dtype=np.int32), SCALES], {"axis": 0}),
    ("DynamicQuantizeLinear", [noise(5, 70)], {"outputs": 3}),
    ("DynamicQuantizeLinear", [np.zeros(5, F)], {"outputs": 3}),
    ("MatMulInteger", [noise(2, 5, 67, dtype=U), noise(67, 4, dtype=S), U(9), noise(4, dtype=S)], {"stored": [1, 3]}),
    ("ConvInteger", [noise(2, 4, 7, 6, dtype=U), noise(4, 2, 3, 3, dtype=U), U(200), U(7)],
     {"group": 2, "pads": [1] * 4}),
    ("QLinearMatMul", [noise(9, 33, dtype=U), F(0.02), U(120), noise(33, 4, dtype=S), SCALES, np.zeros(4, S), F(0.3),
     U(99)], {"stored": [3, 5]}),
    ("QLinearConv", [noise(1, 4, 9, 9, dtype=U), F(0.02), U(77), noise(4, 1, 3, 3, dtype=S), SCALES, np.zeros(4, S),
                     F(0.1), U(130), np.int32([900, -4000, 0, 7])],
     {"group": 4, "pads": [1] * 4, "strides": [2, 2], "stored": [3, 5]}),
]  # fmt: skip


@pytest.mark.parametrize(("op_type", "inputs", "options"), CASES, ids=[case[0] for case in CASES])
def test_results_are_those_of_onnx_runtime(op_type, inputs, options, engine):
    assert_agrees(op_type, inputs, engine, **options)


def test_an_integer_product_is_exact_at_full_range_with_a_zero_point_for_each_row(engine):
    a, b, zeros = np.full((3, 4099), 255, U), np.full((4099, 2), -128, S), U([0, 255, 1])
    (y,) = run("MatMulInteger", [a, b, zeros, S(127)], engine)
    assert_same_bits(y, (a.astype(np.int32) - zeros[:, None]) @ (b.astype(np.int32) - 127))


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "fragments"),
    [
        ("QuantizeLinear", [noise(2, 3), SCALES], {}, ["scale", "[2, 3]", "[4]"]),
        ("QuantizeLinear", [noise(2, 4), SCALES, U(0)], {}, ["zero point", "one shape"]),
        ("QuantizeLinear", [noise(2), F(1), U(0)], {"opset": 21, "output_dtype": 3}, ["output_dtype", "int8"]),
        ("DequantizeLinear", [noise(2, 9, dtype=U), noise(2, 2)], {"opset": 21, "block_size": 4}, ["block", "[2, 9]"]),
        ("MatMulInteger", [noise(2, 3, dtype=U), noise(3, 4, dtype=U), noise(3, dtype=U)], {}, ["each row", "[3]"]),
        ("DequantizePacked", [noise(17, dtype=U)], {"opset": 29, "format": "gguf:q4_0", "shape": [32]}, ["18 bytes"]),
    ],
)
def test_a_broken_rule_is_named_with_its_values(op_type, inputs, options, fragments):
    with refusal(nputwin.Error, "'n'", *fragments):
        run(op_type, inputs, **options)
