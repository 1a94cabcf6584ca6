"""The catalogue's models against ONNX Runtime: a quick few, or all of them if NPUTWIN_ALL_MODELS is set."""

import math
import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nputwin
from tests.models import catalogue

QUICK = ("resnet18", "resnet18_qdq", "minilm_quantized", "light_squeezenet")
ORIGINALS = {
    "resnet18_qdq": lambda: catalogue.load("resnet18")[0],
    "resnet18_qoperator": lambda: catalogue.load("resnet18")[0],
    "minilm_quantized": catalogue.minilm_file,
}
"""The float model that each quantised one was made from."""


def each_of(names):
    skip = pytest.mark.skipif(not os.environ.get("NPUTWIN_ALL_MODELS"), reason="NPUTWIN_ALL_MODELS is not set")
    return pytest.mark.parametrize("name", [pytest.param(name, marks=() if name in QUICK else skip) for name in names])


def assert_close(actual, expected):
    """Sums of thousands of float32 terms in another order, through some tens of layers."""
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-4 * abs(theirs).max(), strict=True)


def run_compiled(model, feed):
    session = nputwin.InferenceSession(model)
    assert session.explain(feed).splitlines()[0].endswith("all compiled")
    return session.run(None, feed)


@each_of(name for name in catalogue.NAMES if name not in ORIGINALS)
def test_a_float_model_matches_onnx_runtime(name):
    path, feed = catalogue.load(name)
    assert_close(run_compiled(path, feed), catalogue.onnx_runtime(path).run(None, feed))


@each_of(name for name in catalogue.NAMES if name.startswith("light"))
def test_a_light_model_matches_with_random_weights(name):
    """As they come, all of a layer's weights are one number, so every class gets one score whatever goes wrong."""
    path, feed = catalogue.load(name)
    model, random = onnx.load(path), np.random.default_rng(0)
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "ConstantOfShape":
            shape = stored[node.input[0]].tolist()
            values = random.random(shape, np.float32)
            values = values / 2 + 0.5 if len(shape) == 1 else (values - 0.5) * math.sqrt(12 / math.prod(shape[1:]))
            node.CopyFrom(helper.make_node("Constant", [], node.output, value=numpy_helper.from_array(values)))
        elif node.op_type == "Softmax":
            node.CopyFrom(helper.make_node("Identity", node.input, node.output))
    expected = catalogue.onnx_runtime(model.SerializeToString()).run(None, feed)
    assert expected[0].std() > 0.01 * abs(expected[0]).max()
    assert_close(run_compiled(model, feed), expected)


@each_of(ORIGINALS)
def test_a_quantised_model_is_as_near_its_original_as_in_onnx_runtime(name):
    """A value at a tie may take the next code, and later layers magnify that, so whole runs cannot be equal."""
    path, feed = catalogue.load(name)
    (ours,), (theirs,) = run_compiled(path, feed), catalogue.onnx_runtime(path).run(None, feed)
    (original,) = catalogue.onnx_runtime(ORIGINALS[name]()).run(None, feed)
    assert np.linalg.norm(ours - original) < 1.25 * np.linalg.norm(theirs - original)


@each_of(ORIGINALS)
def test_each_quantiser_gives_the_codes_of_onnx_runtime_when_those_before_it_have(name):
    path, feed = catalogue.load(name)
    model = onnx.load(path)
    graph, kinds = model.graph, ("QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearAdd")
    quantisers = [node for node in graph.node if node.op_type in kinds]
    cuts = [node.output[0] for node in quantisers]
    graph.output.extend(map(helper.make_empty_tensor_value_info, cuts))
    final, *codes = catalogue.onnx_runtime(model.SerializeToString()).run(None, feed)
    for node, output, cut, known in zip(quantisers, graph.output[1:], cuts, codes, strict=True):
        node.output[0] = output.name = f"{cut}/ours"
        graph.input.append(
            helper.make_tensor_value_info(cut, helper.np_dtype_to_tensor_dtype(known.dtype), known.shape)
        )
    ours, *our_codes = nputwin.InferenceSession(model).run(None, feed | dict(zip(cuts, codes, strict=True)))
    assert_close([ours], [final])
    for cut, actual, expected in zip(cuts, our_codes, codes, strict=True):
        steps = abs(actual.astype(int) - expected)
        assert steps.max() <= 1 and steps.sum() <= 1 + steps.size // 1000, cut


@each_of(["gpt2"])
def test_a_language_model_reads_a_prompt_and_then_decodes_from_its_own_cache(name):
    path, _ = catalogue.load(name)
    ours, theirs = nputwin.InferenceSession(path), catalogue.onnx_runtime(path)
    feed = catalogue.gpt2_feed(new=9, past=0, batch=2)
    for past in range(9, 13):
        logits, *cache = ours.run(None, feed)
        assert_close([logits, *cache], theirs.run(None, feed))
        feed = catalogue.gpt2_feed(new=1, past=past, batch=2) | {"input_ids": logits[:, -1:].argmax(-1)}
        feed |= zip([name for name in feed if name.startswith("past")], cache, strict=True)
