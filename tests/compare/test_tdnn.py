"""A graph that ATC really wrote, for SpeechBrain's x-vector network, with a dump of every one of its kernels.

The model is built again here under the names that the graph records, and ONNX Runtime stands for the device.
"""

import json
import os
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests.compare.device_files import write_kernel
from tests.support import parse

GRAPH = Path(os.environ.get("NPUTWIN_TEST_DATA", "absent"), "atc/tdnn.om.json")
pytestmark = pytest.mark.skipif(not GRAPH.exists(), reason="needs NPUTWIN_TEST_DATA")

STATISTICS = """
    Transpose_301 = Transpose<perm = [0, 2, 1]>(BatchNormalization_300)
    ReduceMean_302 = ReduceMean<axes = [1], keepdims = 0>(Transpose_301)
    ReduceMean_303 = ReduceMean<axes = [1]>(Transpose_301)
    Sub_308 = Sub(Transpose_301, ReduceMean_303)
    Mul_309 = Mul(Sub_308, Sub_308)
    ReduceMean_310 = ReduceMean<axes = [1], keepdims = 0>(Mul_309)
    Mul_312 = Mul(ReduceMean_310, two)
    Div_315 = Div(Mul_312, two)
    Sqrt_316 = Sqrt(Div_315)
    RandomNormalLike_327 = RandomNormalLike(ReduceMean_302)
    ReduceMin_328 = ReduceMin<keepdims = 0>(RandomNormalLike_327)
    Sub_329 = Sub(RandomNormalLike_327, ReduceMin_328)
    ReduceMax_330 = ReduceMax<keepdims = 0>(Sub_329)
    Div_331 = Div(Sub_329, ReduceMax_330)
    Mul_333 = Mul(Div_331, two)
    Add_335 = Add(Mul_333, two)
    Mul_337 = Mul(Add_335, small)
    Add_338 = Add(ReduceMean_302, Mul_337)
    Add_340 = Add(Sqrt_316, small)
    Concat_341 = Concat<axis = 1>(Add_338, Add_340)
    Unsqueeze_342 = Unsqueeze<axes = [1]>(Concat_341)"""


def tdnn():
    random, last = np.random.default_rng(0), "feats"
    lines, weights = [], {"two": np.float32(2), "small": np.float32(1e-3)}

    def add(name, *constants, attributes=""):
        nonlocal last
        weights.update({f"{name}_{position}": x for position, x in enumerate(constants)})
        operands = ", ".join([last, *(f"{name}_{position}" for position in range(len(constants)))])
        lines.append(f"{name} = {name.partition('_')[0]}{attributes and f'<{attributes}>'}({operands})")
        last = name

    def normal(*shape, count=100):
        return np.float32(random.standard_normal(shape) / count**0.5)

    def transpose(number):
        add(f"Transpose_{number}", attributes="perm = [0, 2, 1]")

    def norm(number, width):
        transpose(number - 5)
        add(f"BatchNormalization_{number}", normal(width) + 1, normal(width), normal(width), normal(width) + 1)

    transpose(0)
    layers = [(23, 512, 5, 1), (512, 512, 3, 2), (512, 512, 3, 3), (512, 512, 1, 1), (512, 1500, 1, 1)]
    for number, (inputs, width, taps, dilation) in zip(range(60, 301, 60), layers, strict=True):
        add(f"Pad_{number - 11}", np.int64([0, 0, taps // 2 * dilation] * 2), attributes='mode = "reflect"')
        kernel = normal(width, inputs, taps, count=inputs * taps)
        add(f"Conv_{number - 8}", kernel, normal(width), attributes=f"dilations = [{dilation}]")
        transpose(number - 7)
        add(f"LeakyRelu_{number - 6}")
        norm(number, width)
    lines, last = [*lines, *STATISTICS.split("\n")[1:]], "Unsqueeze_342"
    for number, inputs, width in ((344, 3000, 512), (356, 512, 512), (368, 512, 28)):
        add(f"MatMul_{number}", normal(inputs, width, count=inputs))
        add(f"Add_{number + 2}", normal(width))
        if width == 512:
            add(f"LeakyRelu_{number + 3}")
            norm(number + 9, width)
            transpose(number + 10)
    add("Reshape_384", np.int64([1, 28]))
    add("LogSoftmax_385")
    add("Reshape_390", np.int64([1, 1, 28]))
    body = " ".join(f"[{line.split()[0]}] {line}" for line in lines)
    return parse(f"(float[1, 1800, 23] feats) => (Reshape_390) {{ {body} }}", opset=12, **weights)


def held_by(kernel, attributes):
    """Read from the graph by eye: a change of layout before a convolution bears its label, but holds its input."""
    label = attributes.get("_datadump_origin_name", {}).get("s", "")
    if kernel["name"].startswith("trans_TransData") and label.startswith("Conv_"):
        return kernel["input"][0].partition(":")[0]
    return (
        label
        if label and "PartitionedCall" not in label
        else re.search(r"([A-Z][A-Za-z]+_\d+)", label or kernel["name"])[1]
    )


def write_dump(model, change=lambda name, x: x):
    every = type(model)()
    every.CopyFrom(model)
    for node in model.graph.node[:-1]:
        every.graph.output.add(name=node.name)
    feed = {"feats": np.float32(np.float16(np.random.default_rng(1).standard_normal((1, 1800, 23))))}
    found = onnxruntime.InferenceSession(every.SerializeToString()).run(None, feed)
    tensors = feed | dict(zip((x.name for x in every.graph.output), found, strict=True))
    (folder := Path("dump")).mkdir()
    for task, kernel in enumerate(json.loads(GRAPH.read_text("utf-8"))["graph"][0]["op"]):
        if kernel["type"] not in ("Const", "Data", "NetOutput") and "output_desc" in kernel:
            (output,) = kernel["output_desc"]
            attributes = {x["key"]: x["value"] for x in output["attr"]}
            name, shape = held_by(kernel, attributes), attributes["origin_shape"]["list"].get("i", [])
            x = change(name, tensors[name]).reshape(shape).astype("f2" if output["dtype"] == "DT_FLOAT16" else "f4")
            write_kernel(folder, kernel["type"], kernel["name"], task, [(x, output["layout"])])
    np.save("feats.npy", feed["feats"])
    return "--against", "dump", "--atc-graph", str(GRAPH), "-i", "feats=feats.npy"


def test_a_correct_dump_gives_no_fault(compare):
    result = compare(model := tdnn(), *write_dump(model))
    assert [(x["node"], x["fault"]) for x in result["rows"] if x["fault"]] == []
    assert sum(row["verdict"] == "ok" for row in result["rows"]) >= 50


def test_a_fault_in_it_is_named(compare):
    arguments = write_dump(model := tdnn(), lambda name, x: x * (1.1 if name == "Conv_112" else 1))
    assert compare(model, *arguments)["first_fault"] == "Conv_112"
