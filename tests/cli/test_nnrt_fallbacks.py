"""`inspect --target nnrt`. The rules are those of NNRt's builders, as tests/nnrt/builders.txt records them."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.mindspore.writer import constant, one_node, serialise
from tests.support import parse

X, W, B = np.ones((1, 4, 4, 2), np.float32), constant(np.ones((2, 1, 1, 2), np.float32)), constant(np.ones(2, "f"))
WINDOW = {"stride": [1, 1], "dilation": [1, 1], "group": 1, "pad_mode": "VALID"}


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "rule"),
    [
        ("Conv2DFusion", [X, W, B], WINDOW | {"activation_type": "RELU6"}, None),
        ("Conv2DFusion", [X, W], WINDOW, "CONV2D takes 3 inputs and 1 output, not 2 and 1"),
        ("Activation", [X], {"activation_type": "HSIGMOID"}, None),
        (
            "Activation",
            [X],
            {"activation_type": "SOFTPLUS"},
            "no builder writes Activation with activation_type SOFTPLUS",
        ),
        ("ReduceFusion", [X, [1]], {"mode": "ReduceL2"}, None),
        ("Resize", [X], {"method": "LINEAR", "new_height": 8, "new_width": 8}, None),
        ("Resize", [X], {"method": "NEAREST", "new_height": 8, "new_width": 8}, "Resize with method NEAREST"),
        ("FloorDiv", [X, X], {}, "no builder writes FloorDiv"),
        ("LayerNormFusion", [X, B, B], {"begin_norm_axis": 3, "begin_params_axis": 3}, None),
        ("LayerNormFusion", [X, B, B], {"begin_norm_axis": -1, "begin_params_axis": -1}, "must be in [1, 3]"),
    ],
)
def test_a_node_that_a_builder_refuses_is_named_with_its_rule(command, op_type, operands, attributes, rule):
    Path("m.ms").write_bytes(serialise(one_node(op_type, *operands, **attributes)[0]))
    status, out, _ = command("inspect", "m.ms", "--target", "nnrt", "--json")
    assert status == 0
    assert [(x["node"], rule in x["limit"]) for x in json.loads(out)["limits"]] == [("it", True)] * bool(rule)
    assert (rule or "No node breaks") in " ".join(command("inspect", "m.ms", "--target", "nnrt")[1].split())


def test_another_format_is_told_to_convert(command):
    onnx.save(parse("(float[2] x) => (y) { y = Relu(x) }"), "m.onnx")
    status, _, error = command("inspect", "m.onnx", "--target", "nnrt")
    assert status == 2 and "m.onnx" in error and "convert it to .ms" in error
