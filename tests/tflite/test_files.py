"""What a file may hold besides operators, and the commands and the stand-in on it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from flatbuffers import flexbuffers

import nputwin
from tests.support import assert_same_bits, refusal
from tests.tflite import oracles
from tests.tflite.cases import Draw, built
from tests.tflite.writer import T, const, filled, schema, single

X = T("float32", (2, 3), data=np.arange(6, dtype=np.float32).reshape(2, 3), is_fed=True)
Y = T("float32", (2, 3))


def assert_as_in_litert(data, inputs):
    assert_same_bits(oracles.ours(data, "litert")(inputs)[0], oracles.oracle(data, "litert", 1)(inputs)[0])


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def test_sparse_weights_are_made_dense():
    model = single("DENSIFY", [const([1, 2, 3], "float32")._replace(shape=(2, 3))], [Y])
    vectors = {"array_segments": [0, 1, 3], "array_indices": [1, 0, 2]}
    columns = {name: filled("Int32Vector", values=x) for name, x in vectors.items()}
    columns |= {f"{name}_type": 1 for name in vectors}
    levels = [filled("DimensionMetadata", dense_size=2), filled("DimensionMetadata", format=1, **columns)]
    model.graph.tensors[0].sparsity = filled("SparsityParameters", traversal_order=[0, 1], dim_metadata=levels)
    model.add("ADD", [X, 1], [Y], "Add")
    assert_as_in_litert(model.serialise(), [X.data])


def test_a_composite_runs_its_decomposition():
    model = single("STABLEHLO_COMPOSITE", [X], [Y])
    operator = model.graph.operators[0]
    operator.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
    operator.builtinOptions2 = filled("StableHLOCompositeOptions", name="mine", decomposition_subgraph_index=1)
    model.subgraph()
    model.add("SQUARE", [X], [Y])
    assert_same_bits(oracles.ours(model.serialise(), "litert")([X.data])[0], X.data**2)


def test_a_buffer_may_lie_after_the_flatbuffer():
    model = single("ADD", [X, const(X.data, "float32")], [Y], "Add")
    model.root.buffers[1] = filled("Buffer", offset=1024, size=24)
    data = model.serialise().ljust(1024, b"\0") + X.data.tobytes()
    assert_as_in_litert(data, [X.data])
    with refusal(nputwin.InvalidModel, "truncated"):
        nputwin.InferenceSession(data[:-1])


def test_a_custom_operator_gets_its_options():
    data = single("TimesFactor", [X], [Y], custom=flexbuffers.Dumps({"factor": 3})).serialise()
    with refusal(nputwin.Unsupported, "TimesFactor"):
        nputwin.InferenceSession(data)

    @nputwin.custom_op("tflite", "TimesFactor")
    def times(x, *, factor: int):
        return x * factor

    assert_same_bits(nputwin.InferenceSession(data).run(None, {"t0": X.data})[0], 3 * X.data)


@pytest.fixture
def layer(tmp_path):
    """A quantised layer with a dynamic batch and a signature, and an input, as files."""
    d = Draw(0, "int8")
    x, weights = d.x((1, 16)), d.weights((4000, 16), size=0.4)
    model = single("FULLY_CONNECTED", [x, weights, d.bias(x, weights, 4000)], [d.out((1, 4000))], "FullyConnected")
    model.graph.tensors[0].shapeSignature = [-1, 16]
    ends = {"inputs": [filled("TensorMap", name="x")], "outputs": [filled("TensorMap", name="y", tensor_index=3)]}
    model.root.signatureDefs = [filled("SignatureDef", signature_key="serving_default", **ends)]
    (path := tmp_path / "m.tflite").write_bytes(model.serialise())
    np.save(tmp_path / "x.npy", x.data)
    return path


def test_a_script_for_litert_prints_the_same_on_the_stand_in(layer):
    script = Path(__file__).parents[1] / "clients/programs/litert_script.py"
    theirs, ours = python(script, layer), python("-m", "nputwin.compat", "ai_edge_litert", script, layer)
    assert (ours.returncode, ours.stdout) == (0, theirs.stdout) and "serving_default" in ours.stdout, ours.stderr


@pytest.mark.parametrize(
    ("ours", "theirs", "rule"), [("litert", "tflite-micro", "micro"), ("micro", "litert", "litert")]
)
def test_the_other_interpreters_rounding_is_named(layer, ours, theirs, rule):
    command = ["-m", "nputwin", "compare", layer, "-i", f"t0={layer.parent / 'x.npy'}", "--against", theirs, "--json"]
    (row,) = json.loads(python(*command, "--arithmetic", ours).stdout)["rows"]
    assert f"--arithmetic {rule}" in row["fault"]["causes"][0]["text"]
    assert python(*command, "--arithmetic", rule).returncode == 0


@pytest.mark.parametrize("op", ["CONV_2D", "SOFTMAX", "ADD", "MEAN", "FULLY_CONNECTED"])
def test_a_lowered_model_gives_the_same_bits_in_onnx_runtime(op, tmp_path):
    model = built(op, "int8", 0)
    (path := tmp_path / "m.tflite").write_bytes(data := model.serialise())
    done = python("-m", "nputwin", "lower", path, "-o", tmp_path / "m.onnx")
    assert done.returncode == 0, done.stderr
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, model.feed)
    assert_same_bits(found, oracles.oracle(data, "litert", 1)(list(model.feed.values()))[0])
