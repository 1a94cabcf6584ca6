"""ONNX Runtime's own operators against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_attribute

import nputwin
from tests.dialects.against_onnx_runtime import assert_agrees, both, model_of, noise, run
from tests.models.catalogue import onnx_runtime
from tests.support import refusal

F, U, S, L = np.float32, np.uint8, np.int8, np.int32
DOMAIN = "com.microsoft"
X, (GAMMA, BETA, BIAS) = noise(2, 3, 16), noise(3, 16)
IDS, MASK = L([[3, 1, 4], [1, 5, 0]]), L([[1, 1, 1], [1, 0, 0]])
CODES, SCALES = noise(2, 4, 7, 6, dtype=U), abs(noise(5)) / 50
IN, OTHER, OUT = [CODES, F(0.031), U(120)], [noise(7, 6, dtype=U), F(0.017), U(3)], [F(0.043), U(100)]
WEIGHTS = noise(16, 5, dtype=S)


def n_bits(bits, zero_points=None, g_idx=None, bias=None, depth=40):
    """Three blocks of 16, of which the last is not full by default."""
    inputs = [noise(2, 3, depth), noise(5, 3, 2 * bits, dtype=U), noise(5, 3), zero_points, g_idx, bias]
    stored = [position for position, x in enumerate(inputs) if position and x is not None]
    return "MatMulNBits", inputs, {"K": depth, "N": 5, "bits": bits, "block_size": 16, "stored": stored}


def embedding(bits, zero_points=None):
    inputs = [noise(6, 6 * bits, dtype=U), IDS - 2, noise(6, 3), zero_points]
    stored = [0, 2] if zero_points is None else [0, 2, 3]
    return "GatherBlockQuantized", inputs, {"bits": bits, "block_size": 16, "stored": stored}


def quantised_lstm(directions, each, **options):
    weights = [noise(directions, 16, 20, dtype=S) // 2, noise(directions, 5, 20, dtype=S) // 2]
    parameters = [abs(noise(directions, *each)) / 200, np.zeros((directions, *each), S)]
    inputs = [X, *weights, noise(directions, 40), None, noise(directions, 3, 5), None, None, *parameters * 2]
    return "DynamicQuantizeLSTM", inputs, {"hidden_size": 5, "outputs": 3, **options}


CASES = [
    ("Gelu", [X], {}),
    ("BiasGelu", [X, BIAS], {}),
    ("FastGelu", [X, BIAS], {}),
    ("QuickGelu", [X], {}),
    ("SkipLayerNormalization", [X, noise(3, 16), GAMMA, BETA, BIAS], {"outputs": 4}),
    ("SkipLayerNormalization", [np.float16(x) for x in (X, X[::-1], GAMMA)], {"epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", [X, X[::-1], GAMMA, BIAS], {"outputs": 4}),
    ("EmbedLayerNormalization", [IDS, MASK, noise(6, 16), noise(4, 16), noise(2, 16), GAMMA, BETA, MASK],
     {"outputs": 3, "stored": range(2, 7)}),
    ("EmbedLayerNormalization", [IDS, None, noise(6, 16), noise(4, 16), None, GAMMA, BETA, None, L([[2, 0, 3]])],
     {"outputs": 2, "stored": [2, 3, 5, 6]}),
    ("FusedMatMul", [X, noise(5, 16)], {"transB": 1, "alpha": 0.3}),
    ("FusedMatMul", [noise(4, 2, 3), noise(4, 2, 5)], {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
    ("TransposeMatMul", [X, noise(5, 16)], {"transB": 1}),
    ("FusedConv", [noise(2, 4, 6, 5), noise(6, 2, 3, 2), noise(6), noise(2, 6, 2, 4)],
     {"activation": "Tanh", "group": 2, "strides": [2, 1]}),
    ("NhwcMaxPool", [CODES.view(S)], {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1], "dilations": [1, 2]}),
    ("MatMulBnb4", [noise(2, 7), noise(18, dtype=U), noise(3)],
     {"K": 7, "N": 5, "block_size": 16, "quant_type": 1}),
    embedding(8),
    embedding(4, noise(6, 2, dtype=U)),
    embedding(2, noise(6, 1, dtype=U)),
    n_bits(4),
    n_bits(4, noise(10, dtype=U), bias=noise(5)),
    n_bits(4, 8 + noise(5, 3)),
    n_bits(4, g_idx=np.arange(48, dtype=L) % 3, depth=48),
    n_bits(2, noise(5, 1, dtype=U)),
    n_bits(8, noise(5, 3, dtype=U)),
    ("MatMulIntegerToFloat", [noise(2, 3, 16, dtype=U), WEIGHTS, F(0.1), SCALES, U(7), noise(5, dtype=S), noise(5)],
     {"stored": [1, 5]}),
    ("DynamicQuantizeMatMul", [X, WEIGHTS, SCALES], {"stored": [1]}),
    ("QGemm", [noise(16, 3, dtype=U), F(0.1), U(9), WEIGHTS, F(0.2), S(0)],
     {"transA": 1, "alpha": 0.5, "stored": [3, 5]}),
    quantised_lstm(1, ()),
    quantised_lstm(2, (20,), direction="bidirectional"),
    ("QuantizeLinear", [X, F(0.001), np.uint16(500)], {}),
    ("DequantizeLinear", [noise(2, 5, dtype=np.int16), SCALES, noise(5, dtype=np.int16)], {"axis": 1}),
]  # fmt: skip

REQUANTISING = [
    ("QGemm", [noise(9, 16, dtype=U), F(0.01), U(99), WEIGHTS.T, SCALES, np.zeros(5, S), L([9, -900, 0, 5000, 1]),
     *OUT], {"transB": 1, "stored": [3, 5]}),
    ("QLinearAdd", [*IN, *OTHER, *OUT], {}),
    ("QLinearMul", [CODES.view(S), F(0.031), S(0), OTHER[0].view(S), F(0.017), S(3), F(0.043), S(-9)], {}),
    ("QLinearSigmoid", [*IN, F(1 / 256), U(0)], {}),
    ("QLinearLeakyRelu", [*IN, *OUT], {"alpha": 0.2}),
    ("QLinearGlobalAveragePool", [*IN, F(0.003), U(100)], {}),
    ("QLinearGlobalAveragePool", [*IN, F(0.003), U(100)], {"channels_last": 1}),
    ("QLinearAveragePool", [*IN, *OUT], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 2]}),
    ("QLinearConcat", [*OUT, *IN, CODES[:, :2], *OUT], {"axis": 1}),
    ("QLinearWhere", [noise(7, 6) > 0, *IN, *OTHER, *OUT], {}),
]  # fmt: skip


@pytest.mark.parametrize(("op_type", "inputs", "options"), CASES, ids=[case[0] for case in CASES])
def test_results_agree(op_type, inputs, options, engine):
    assert_agrees(op_type, inputs, engine, domain=DOMAIN, **options)


@pytest.mark.parametrize(("op_type", "inputs", "options"), REQUANTISING, ids=[case[0] for case in REQUANTISING])
def test_codes_agree_but_for_ties(op_type, inputs, options, engine):
    assert_agrees(op_type, inputs, engine, codes_off=1, domain=DOMAIN, **options)


def test_a_channels_last_convolution_is_the_fused_one_transposed(engine):
    """ONNX Runtime has this kernel only on Arm."""
    x, w, z, options = noise(2, 4, 6, 5), noise(3, 4, 3, 2), noise(2, 3, 4, 4), {"activation": "Relu", "domain": DOMAIN}
    _, (expected,) = both("FusedConv", [x, w, None, z], engine, **options)
    (y,) = run("NhwcFusedConv", [np.moveaxis(x, 1, -1), w, None, np.moveaxis(z, 1, -1)], engine, **options)
    np.testing.assert_allclose(np.moveaxis(y, -1, 1), expected, atol=1e-5)


@pytest.mark.parametrize("block_size", [0, 16])
def test_an_embedding_of_eight_bit_floats_may_share_its_scales(block_size, engine):
    inputs = [noise(6, 20).astype(ml_dtypes.float8_e4m3fn), IDS, noise(1, 2 if block_size else 1)]
    assert_agrees("GatherBlockQuantized", inputs, engine, domain=DOMAIN, block_size=block_size, stored=[0, 2])


@pytest.mark.parametrize("version", [12, 13])
def test_qlinear_softmax_has_the_meaning_of_the_opset_that_it_names(version, engine):
    model, feed = model_of("QLinearSoftmax", [*IN, F(1 / 256), U(0)], domain=DOMAIN, axis=2)
    model.graph.node[0].attribute.append(make_attribute("opset", version))
    (expected,) = onnx_runtime(model.SerializeToString()).run(None, feed)
    (y,) = nputwin.InferenceSession(model, engine=engine).run(None, feed)
    np.testing.assert_allclose(y.astype(int), expected, rtol=0, atol=1)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "fragments"),
    [
        ("Gelu", [IDS], {}, ["x must be", "int32"]),
        ("BiasGelu", [X, noise(3)], {}, ["bias", "[3]"]),
        ("QLinearAdd", [*IN, *OTHER], {}, ["scale is required"]),
        ("EmbedLayerNormalization", [IDS, None, noise(5, 16), noise(4, 16), None, GAMMA, BETA], {}, ["index 5"]),
        (*n_bits(4, noise(3, dtype=U)), ["zero_points", "[3]"]),
        (*n_bits(3), ["bits", "3"]),
        (*embedding(4, noise(6, 3, dtype=U)), ["zero_points", "[6, 2]"]),
        ("FusedConv", [X, noise(2, 3, 1)], {"activation": "Clip"}, ["Clip", "parameters"]),
        ("FusedConv", [X, noise(2, 3, 1), None, X], {}, ["z must", "[2, 3, 16]"]),
        ("FusedGemm", [X[0], noise(16, 2)], {"activation": "Swirl"}, ["activation", "Swirl"]),
    ],
)
def test_a_broken_rule_is_named_with_its_values(op_type, inputs, options, fragments):
    with refusal(nputwin.Error, "'n'", *fragments):
        run(op_type, inputs, domain=DOMAIN, **options)
