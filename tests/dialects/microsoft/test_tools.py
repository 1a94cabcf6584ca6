"""Models as ONNX Runtime's optimiser and quantisers save them, against ONNX Runtime running the saved file."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

import nputwin
from tests.dialects.against_onnx_runtime import model_of, noise
from tests.support import parse, refusal

LEVELS = onnxruntime.GraphOptimizationLevel
IMAGE = {"x": noise(1, 4, 9, 8)}
FILTERS = {"w": noise(6, 4, 3, 3) / 4, "b": noise(6), "v": noise(6, 2, 3, 3) / 4}
FILTERS |= {"lo": np.float32(-1), "hi": np.float32(2)}


def load(path, level=LEVELS.ORT_DISABLE_ALL, saved="", **more):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.graph_optimization_level, options.optimized_model_filepath = level, str(saved)
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options, **more)


def optimise(model, folder, level=LEVELS.ORT_ENABLE_EXTENDED, **more):
    load(model.SerializeToString(), level, folder / "optimised.onnx", **more)
    return onnx.load(folder / "optimised.onnx")


def assert_runs_alike(model, feed, operators, tolerance=2e-5):
    assert {node.op_type for node in model.graph.node if node.domain == "com.microsoft"} >= set(operators)
    expected = load(model.SerializeToString()).run(None, feed)
    for ours, theirs in zip(nputwin.InferenceSession(model).run(None, feed), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * abs(theirs).max(), strict=True)


def test_activations_fused_into_convolutions(tmp_path):
    steps = ["Relu(#)", "Tanh(#)", "Sigmoid(#)", "LeakyRelu<alpha=0.3>(#)", "HardSigmoid(#)", "Clip(#, lo, hi)"]
    lines = [f"c{n} = Conv<pads=[{n},1,0,1]>(x, w, b) y{n} = {x.replace('#', f'c{n}')}" for n, x in enumerate(steps)]
    outputs = ", ".join(f"float[?,?,?,?] y{n}" for n in range(len(steps)))
    model = optimise(parse(f"(float[1,4,9,8] x) => ({outputs}) {{{' '.join(lines)}}}", **FILTERS), tmp_path)
    assert [node.op_type for node in model.graph.node] == ["FusedConv"] * len(steps)
    assert_runs_alike(model, IMAGE, ["FusedConv"])


def test_a_residual_fused_into_a_convolution(tmp_path):
    text = "(float[1,4,9,8] x, float[1,6,7,6] z) => (float[1,6,7,6] y) {c = Conv(x, w, b) s = Add(c, z) y = Relu(s)}"
    model = optimise(parse(text, **FILTERS), tmp_path, LEVELS.ORT_ENABLE_ALL, disabled_optimizers=["NchwcTransformer"])
    assert [len(node.input) for node in model.graph.node] == [4]
    assert_runs_alike(model, IMAGE | {"z": noise(1, 6, 7, 6)}, ["FusedConv"])


def test_activations_fused_into_gemm(tmp_path):
    steps = "Relu Tanh Sigmoid LeakyRelu HardSigmoid<beta=0.3> Elu<alpha=0.5> Selu Softplus Softsign ThresholdedRelu"
    lines = [f"g{n} = Gemm<transB=1, alpha=0.{n}5>(x, w, b) y{n} = {x}(g{n})" for n, x in enumerate(steps.split())]
    outputs = ", ".join(f"float[3,5] y{n}" for n in range(len(lines)))
    model = optimise(parse(f"(float[3,8] x) => ({outputs}) {{{' '.join(lines)}}}", w=noise(5, 8), b=noise(5)), tmp_path)
    assert [node.op_type for node in model.graph.node] == ["FusedGemm"] * len(lines)
    assert_runs_alike(model, {"x": noise(3, 8)}, ["FusedGemm"])


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, *feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", list(quantization.QuantFormat), ids=str)
def test_a_quantised_network_made_channels_last(form, tmp_path):
    text = """(float[1,4,9,8] x) => (float[1,6,1,1] y) {
        c = Conv<pads=[1,1,1,1]>(x, w, b) r = Relu(c) p = MaxPool<kernel_shape=[3,2], strides=[2,1], ceil_mode=1>(r)
        d = Conv<pads=[1,1,1,1], group=3>(p, v) s = Add(d, p) y = GlobalAveragePool(s)}"""
    options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(parse(text, **FILTERS), tmp_path / "q.onnx", Calibration(IMAGE), form, **options)
    model = optimise(onnx.load(tmp_path / "q.onnx"), tmp_path, LEVELS.ORT_ENABLE_ALL)
    assert_runs_alike(model, IMAGE, ["QLinearConv", "NhwcMaxPool", "QLinearAdd"], tolerance=1.01 / 127)


def test_a_model_laid_out_for_one_processor_is_refused_with_the_next_step(tmp_path):
    text = "(float[1,16,5,5] x) => (float[1,16,3,3] y) {y = Conv(x, w)}"
    model = optimise(parse(text, w=noise(16, 16, 3, 3)), tmp_path, LEVELS.ORT_ENABLE_ALL)
    if all(node.domain != "com.microsoft.nchwc" for node in model.graph.node):
        pytest.skip("ONNX Runtime has no blocked layout for this processor")
    with refusal(nputwin.Unsupported, "com.microsoft.nchwc::Conv", "ORT_ENABLE_EXTENDED"):
        nputwin.InferenceSession(model)


def language_model():
    """The rows are no whole number of blocks long."""
    text = "(int64[2,3] ids) => (float[2,3,7] y) {e = Gather(table, ids) y = MatMul(e, head)}"
    return parse(text, 21, table=noise(11, 40), head=noise(40, 7)), {"ids": np.array([[3, 10, -1], [0, 3, -11]])}


@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_an_embedding_and_a_product_in_four_bits(is_symmetric, axis):
    model, feed = language_model()
    kinds = {"op_types_to_quantize": ("MatMul", "Gather"), "quant_axes": (("MatMul", 0), ("Gather", axis))}
    quantiser = MatMulNBitsQuantizer(model, algo_config=DefaultWeightOnlyQuantConfig(16, is_symmetric, **kinds))
    quantiser.process()
    assert_runs_alike(quantiser.model.model, feed, ["GatherBlockQuantized", "MatMulNBits"])


@pytest.mark.parametrize("quant_type", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
def test_a_product_in_the_codes_of_bitsandbytes(quant_type):
    model, feed = language_model()
    quantiser = MatMulBnb4Quantizer(model, quant_type, 16)
    quantiser.process()
    assert_runs_alike(quantiser.model.model, feed, ["MatMulBnb4"], tolerance=1e-6)


@pytest.mark.parametrize("weight_type", [quantization.QuantType.QInt8, quantization.QuantType.QUInt8], ids=str)
def test_quantised_embeddings_of_bert(weight_type, tmp_path):
    ids, mask = np.int32([[3, 1, 4], [1, 5, 0]]), np.int32([[1, 1, 1], [1, 0, 0]])
    inputs = [ids, mask, noise(6, 16), noise(4, 16), noise(2, 16), *noise(2, 16), mask]
    model, feed = model_of("EmbedLayerNormalization", inputs, range(2, 7), outputs=2, domain="com.microsoft")
    for output, kind in zip(model.graph.output, (onnx.TensorProto.FLOAT, onnx.TensorProto.INT32), strict=True):
        output.type.tensor_type.elem_type = kind
    quantization.quantize_dynamic(model, tmp_path / "q.onnx", weight_type=weight_type)
    assert_runs_alike(onnx.load(tmp_path / "q.onnx"), feed, ["QEmbedLayerNormalization"])
