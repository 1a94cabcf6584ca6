import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from nputwin import nnrt
from tests.nnrt.cases import CASES
from tests.nnrt.support import INVALID, refused

EXAMPLE = Path(__file__).parents[2] / "examples" / "nnrt_graph.py"


def in_onnx_runtime(path, arrays):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {x.name: array for x, array in zip(session.get_inputs(), arrays, strict=True)})


def output_of(*command):
    return subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True).stdout


def needs_its_first_extent(case):
    """It gives the number of steps, or the result's rank."""
    return case.method in ("lstm", "constant_of_shape") or (case.method == "squeeze" and "axis" not in case.parameters)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.method)
def test_an_exported_operation_matches_its_oracle_in_onnx_runtime(case, tmp_path):
    path, dynamic_axes = tmp_path / "model.onnx", 0 if needs_its_first_extent(case) else 1
    if not dynamic_axes:
        with refused(nnrt.OH_NN_UNSUPPORTED, case.method.upper(), "tensor_0"):
            case.build(dynamic_axes=1).export(path)
    case.build(dynamic_axes).export(path)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    case.check(in_onnx_runtime(path, case.arrays))


def test_the_example_finds_the_edge_and_the_commands_work_on_its_export(tmp_path):
    path = tmp_path / "edges.onnx"
    assert output_of(EXAMPLE, path) == "[0, 200, 200, 0, 0]\n"
    image = np.random.default_rng(0).integers(0, 64, (1, 5, 9, 1), np.uint8) * 4  # so that no sum is a tie
    across = image[:, :, 2:].astype(int) - image[:, :, :-2]
    expected = np.maximum(across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:], 0) // 4
    np.testing.assert_array_equal(in_onnx_runtime(path, [image])[0], expected)

    np.save(tmp_path / "image.npy", image)
    output_of("-m", "nputwin", "run", path, "-i", f"tensor_0={tmp_path / 'image.npy'}", "-o", tmp_path / "out")
    (result,) = (tmp_path / "out").glob("tensor_*.npy")
    np.testing.assert_array_equal(np.load(result), expected)


def test_an_exported_assertion_still_fails(tmp_path):
    graph = nnrt.Graph()
    graph.finish(graph.assert_(graph.input(np.bool_, [2]), 0)).export(tmp_path / "model.onnx")
    with pytest.raises(Exception, match="out of data bounds"):
        in_onnx_runtime(tmp_path / "model.onnx", [np.array([True, False])])


def test_a_refused_export_writes_nothing(tmp_path):
    with refused(INVALID, "finished before it is exported"):
        nnrt.Model().export(tmp_path / "model.onnx")
    with refused(INVALID, "missing"):
        CASES[0].build().export(tmp_path / "missing" / "model.onnx")
    with refused(INVALID, "path must be"):
        CASES[0].build().export(None)
    assert not list(tmp_path.iterdir())
