import numpy as np
import onnx
import pytest

import nputwin
from tests.support import parse, refusal

WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4)
X = np.ones((2, 3), np.float32)


def product():
    return parse("(float[n, 3] x) => (y) { y = MatMul(x, w) }", w=WEIGHTS)


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "model" / "m.onnx"
    path.parent.mkdir()
    onnx.save(product(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_a_model_loads_from_a_path_bytes_or_a_proto(external):
    for model in (external, str(external), product(), product().SerializeToString()):
        np.testing.assert_array_equal(nputwin.InferenceSession(model).run(None, {"x": X})[0], X @ WEIGHTS)


def test_external_data_must_be_whole_and_inside_the_models_folder(external):
    data = external.with_name("weights.bin")
    with refusal(nputwin.InvalidModel, "tensor 'w'", "by its path"):
        nputwin.InferenceSession(external.read_bytes())
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../outside.bin"
    external.parent.with_name("outside.bin").write_bytes(data.read_bytes())
    external.with_name("escapes.onnx").write_bytes(model.SerializeToString())
    with refusal(nputwin.InvalidModel, "escapes.onnx", "tensor 'w'", "outside"):
        nputwin.InferenceSession(external.with_name("escapes.onnx"))
    data.write_bytes(data.read_bytes()[:-4])
    with refusal(nputwin.InvalidModel, "m.onnx", "tensor 'w'"):
        nputwin.InferenceSession(external)


def test_a_file_cut_at_any_byte_is_refused_or_still_whole(tmp_path):
    whole, path, refused = product().SerializeToString(), tmp_path / "cut.onnx", 0
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        try:
            result = nputwin.InferenceSession(path).run(None, {"x": X})[0]
        except nputwin.InvalidModel as error:
            assert "cut.onnx: is not a whole ONNX model" in str(error) or "an empty file" in str(error)
            refused += 1
        else:  # only unused opset imports were lost
            np.testing.assert_array_equal(result, X @ WEIGHTS)
    assert refused >= len(whole) - 2


def test_nodes_may_be_listed_in_any_order():
    session = nputwin.InferenceSession(parse("(float[2, 3] x) => (y) { y = Neg(a) a = Add(x, x) }"))
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], -2 * X)


@pytest.mark.parametrize(
    ("body", "fragments"),
    [
        ("y = Neg(b) a = Add(x, b) b = Neg(a)", ["node 'b' (Neg)", "cycle"]),
        ("y = Add(x, z)", ["node 'y' (Add)", "'z'", "nothing writes"]),
        ("z = Neg(x)", ["nothing writes the output 'y'"]),
        ("y = Neg(x) y = Abs(x)", ["(Abs)", "'y'", "already"]),
        ("y = Add(x)", ["node 'y' (Add)", "1 inputs", "at least 2"]),
        ("y = Softmax<axis = 2>(x)", ["axis must be in [-2, 1]", "float32[2, 3]"]),
        ("y = Softmax<axis = 1.0>(x)", ["'axis' must be int", "1.0"]),
        ("y = Relu<alpha = 1.0>(x)", ["no attribute 'alpha'"]),
        ("y = Cast(x)", ["'to' is required"]),
        ("y = Cast<to = 99>(x)", ["99", "element type"]),
        ("y = Not(x)", ["must be bool", "float32[2, 3]"]),
        ("i = Cast<to = 7>(x) y = Add(x, i)", ["must be float32", "int64[2, 3]"]),
        ("y = MatMul(x, x)", ["columns", "float32[2, 3]"]),
        ("s = Constant<value_ints = [4, -1]>() y = Reshape(x, s)", ["(Reshape)", "[4, -1]"]),
        ("y = Gelu(x)", ["opset 18 has no such operator"]),
    ],
)
def test_a_broken_graph_is_refused_at_load_with_the_node_and_the_cause(body, fragments):
    with refusal(nputwin.InvalidModel, *fragments):
        nputwin.InferenceSession(parse(f"(float[2, 3] x) => (y) {{ {body} }}"))


def test_what_is_not_a_model_is_refused(tmp_path):
    with refusal(nputwin.InvalidInput, "absent.onnx", "No such file"):
        nputwin.InferenceSession(tmp_path / "absent.onnx")
    with refusal(nputwin.InvalidInput, "model must be", "int"):
        nputwin.InferenceSession(3)
    with refusal(nputwin.Unsupported, "opset 999"):
        nputwin.InferenceSession(parse("(float[2] x) => (y) { y = Neg(x) }", opset=999))


def test_an_error_shows_unnamed_extents_as_unknown_and_fed_ones_as_numbers():
    with refusal(nputwin.InvalidModel, "float32[?, 3]", "float32[?, 4]"):
        nputwin.InferenceSession(parse("(float[?, 3] a, float[?, 4] b) => (y) { y = Add(a, b) }"))
    session = nputwin.InferenceSession(parse("(float[2, 3] x, int64[2] s) => (y) { y = Reshape(x, s) }"))
    with refusal(nputwin.InvalidInput, "[4, 5]"):
        session.run(None, {"x": X, "s": [4, 5]})


def test_stft_takes_a_real_signal_without_its_last_axis():
    model = parse("(float[1, 20] x) => (y) { y = STFT(x, step, w) }", step=np.int64(4), w=np.ones(8, np.float32))
    x = np.random.default_rng(0).standard_normal((1, 20), np.float32)
    expected = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x, 8, -1)[:, ::4])
    (y,) = nputwin.InferenceSession(model).run(None, {"x": x})
    np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1], expected, atol=1e-5)
