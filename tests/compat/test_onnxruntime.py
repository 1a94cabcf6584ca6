"""Each caller below runs on ONNX Runtime and on the stand-in, and must see the same."""

import importlib
import queue
import warnings

import numpy as np
import onnx
import onnxruntime as real
import pytest
import torch

import nputwin
from nputwin.compat import onnxruntime as stand_in
from tests.support import parse, refusal

X = np.float32([[1, -2, 3], [-4, 5, 6]])
CALLERS = []


def model():
    text = """(float[batch, 3] x, float[3] gain) => (float[batch, 3] y, float[twice, 3] both, int64[?] shape) {
        scaled = Mul(x, gain)  y = Add(scaled, bias)  both = Concat<axis = 0>(x, y)  shape = Shape(x)
    }"""
    proto = parse(text, gain=np.float32([1, 2, 3]), bias=np.float32([1, 1, 1]))
    proto.producer_name, proto.doc_string, proto.graph.doc_string = "a tool", "a model", "a graph"
    onnx.helper.set_model_props(proto, {"character": "a\n字"})
    return proto.SerializeToString()


def caller(function):
    CALLERS.append(function)
    return function


def raised(function, *arguments):
    with pytest.raises(Exception) as caught:
        function(*arguments)
    return caught.type.__name__


def described(values):
    return [(x.name, x.type, x.shape) for x in values]


@caller
def descriptions(ort):
    session = ort.InferenceSession(model())
    meta, values = session.get_modelmeta(), session.get_inputs() + session.get_outputs()
    fields = {name: getattr(meta, name) for name in dir(real.ModelMetadata) if name[0] != "_"}
    return described(values), described(session.get_overridable_initializers()), fields


@caller
def defaults(ort):
    found = {}
    for kind in ("SessionOptions", "RunOptions"):
        theirs, ours = getattr(real, kind)(), getattr(ort, kind)()
        for name in (x for x in dir(theirs) if x[0] != "_" and not callable(getattr(theirs, x))):
            found[kind, name] = getattr(getattr(ours, name), "name", getattr(ours, name))
    enums = (ort.GraphOptimizationLevel, ort.ExecutionMode, ort.ExecutionOrder)
    typo = raised(setattr, ort.SessionOptions(), "intra_op_threads", 1)
    return found, [{name: int(x) for name, x in enum.__members__.items()} for enum in enums], typo


@caller
def runs(ort):
    session, value = ort.InferenceSession(model()), ort.OrtValue.ortvalue_from_numpy(X)
    feeds = [{"x": X}, {"x": X.tolist()}, {"x": value}, {"x": X, "gain": X[0]}]
    results = [session.run(names, feed, ort.RunOptions()) for feed in feeds for names in (None, [], ["shape", "y"])]
    return results, [x.numpy() for x in session.run_with_ort_values(None, {"x": value})]


@caller
def asynchronous_runs(ort):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session, found = ort.InferenceSession(model(), options), []
    for x in (X, X[0]):
        session.run_async(["y"], {"x": x}, lambda results, data, error: answers.put((results, data, bool(error))), 7)
        found.append(answers.get(timeout=60))
    return found


@caller
def providers(ort):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        session = ort.InferenceSession(model(), providers=["CANNExecutionProvider", ("CPUExecutionProvider", {})])
    session.set_providers(["CPUExecutionProvider"], [{}])
    is_named = ["CANNExecutionProvider" in str(x.message) for x in caught]
    return is_named, session.get_providers(), session.get_provider_options(), ort.get_device()


@caller
def overrides(ort):
    options, bias = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(X[1])
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_initializer("bias", bias)
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = ort.InferenceSession(model(), options)
    entry = session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning")
    return described(session.get_inputs()), session.run(None, {"x": X}), raised(session.run, None, {"x": X[:1]}), entry


@caller
def values(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(-X)
    halves = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([1, 2]), onnx.TensorProto.BFLOAT16)
    empty = ort.OrtValue.ortvalue_from_shape_and_type([2, 1], np.int64)
    questions = ["shape", "data_type", "element_type", "device_name", "is_tensor", "has_value", "tensor_size_in_bytes"]
    answers = [getattr(x, question)() for x in (value, halves, empty) for question in questions]
    crossed = torch.from_dlpack(ort.OrtValue.from_dlpack(torch.arange(3))).numpy()
    return answers, array, value.data_ptr() == array.ctypes.data, crossed, raised(value.update_inplace, X[0])


@caller
def io_binding(ort):
    session, x, y = ort.InferenceSession(model()), torch.tensor(X), torch.zeros(2, 3)
    binding, shape, found = session.io_binding(), ort.OrtValue.ortvalue_from_shape_and_type([2], np.int64), []
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("both")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.data_ptr())
    binding.bind_ortvalue_output("shape", shape)
    for _ in range(2):  # the second run reads the changed input
        session.run_with_iobinding(binding)
        found.append((binding.copy_outputs_to_cpu(), y.numpy().copy(), shape.numpy().copy()))
        x += 1
    is_in_place = binding.get_outputs()[1].data_ptr() == y.data_ptr()
    binding.bind_cpu_input("x", X[:1])
    return found, is_in_place, raised(session.run_with_iobinding, binding)


@caller
def failures(ort):
    session, stopped = ort.InferenceSession(model()), ort.RunOptions()
    stopped.terminate = True
    runs = [(None, {}), (None, {"x": X, "z": X}), (["z"], {"x": X}), (None, {"x": X[0]}), (None, {"x": X}, stopped)]
    texts = ["(float[1] x) => (float[1] y) { y = Relu(x, x) }", "(float[1] x) => (float[1] y) { y = test.Unknown(x) }"]
    loads = ["absent.onnx", b"no model", 3, *(parse(text).SerializeToString() for text in texts)]
    return [raised(session.run, *run) for run in runs], [raised(ort.InferenceSession, x) for x in loads]


@caller
def type_helper(ort):
    helper = importlib.import_module(f"{ort.__name__}.transformers.io_binding_helper").TypeHelper
    names = [f"tensor({x})" for x in ("float", "float16", "double", "int64", "uint8", "bool")]
    kinds = ("numpy", "torch", "onnx")
    found = [getattr(helper, f"ort_type_to_{kind}_type")(name) for name in names for kind in kinds]
    return found, helper.torch_type_to_numpy_type(torch.int32), helper.numpy_type_to_torch_type(np.float16)


@pytest.mark.parametrize("function", CALLERS)
def test_a_caller_sees_what_it_sees_on_onnx_runtime(function):
    np.testing.assert_equal(function(stand_in), function(real))


def test_every_name_of_the_stand_in_is_one_of_onnx_runtime():
    assert set(stand_in.__all__) <= set(dir(real))
    for name in ("InferenceSession", "SessionOptions", "RunOptions", "OrtValue", "IOBinding"):
        assert {x for x in dir(getattr(stand_in, name)) if x[0] != "_"} <= set(dir(getattr(real, name)))


@pytest.mark.parametrize(
    "key", ["session.set_denormal_as_zero", "optimization.enable_gelu_approximation", "ep.context_enable"]
)
def test_a_configuration_that_may_change_results_is_refused_unless_it_is_off(key):
    options = stand_in.SessionOptions()
    options.add_session_config_entry(key, "0")
    stand_in.InferenceSession(model(), options)
    options.add_session_config_entry(key, "1")
    with refusal(nputwin.Unsupported, key):
        stand_in.InferenceSession(model(), options)


def test_a_file_that_would_never_be_written_is_refused():
    options = stand_in.SessionOptions()
    options.optimized_model_filepath = "optimised.onnx"
    with refusal(nputwin.Unsupported, "optimized_model_filepath"):
        stand_in.InferenceSession(model(), options)


def test_without_optimisation_every_node_rounds():
    proto = parse("(float16[n] x) => (float16[n] y) { square = Mul(x, x)  y = Div(square, x) }").SerializeToString()
    options, x = stand_in.SessionOptions(), np.linspace(1, 300, 64, dtype=np.float16)
    options.graph_optimization_level = stand_in.GraphOptimizationLevel.ORT_DISABLE_ALL
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(stand_in.InferenceSession(proto, options).run(None, {"x": x})[0], x * x / x)
