import json

import numpy as np
import onnx
import pytest

from tests.support import parse

X = np.float32([[1, -2, 3], [0.5, 0, -1]])


@pytest.fixture
def cli(command):
    """`command`, in a folder with x.npy and m.onnx."""
    np.save("x.npy", X)
    onnx.save(parse("(bfloat16[n, 3] x) => (y) { a = Relu(x) y = Transpose(a) }"), "m.onnx")
    return command


def test_run_reads_and_writes_narrow_types_widened(cli):
    status, output, _ = cli("run", "m.onnx", "-i", "x=x.npy", "-o", "out", "--json")
    assert status == 0
    assert json.loads(output)["outputs"] == [{"name": "y", "dtype": "bfloat16", "shape": [3, 2], "file": "out/y.npy"}]
    np.testing.assert_array_equal(np.load("out/y.npy"), np.maximum(X, 0).T, strict=True)


def test_a_name_stays_text_and_its_file_stays_in_the_folder(cli, tmp_path):
    model = parse("(float[n, 3] x) => (y) { y = Neg(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = "../[bold]\x1b[2J"
    onnx.save(model, "m.onnx")
    status, output, _ = cli("run", "m.onnx", "-i", "x=x.npy", "-o", "out")
    assert status == 0 and "../[bold]\\x1b[2J" in output and "\x1b" not in output
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["..%2F[bold]%1B[2J.npy"]


@pytest.mark.parametrize(
    ("arguments", "fragments"),
    [
        ("absent.onnx", ["absent.onnx", "No such file"]),
        ("x.npy", ["x.npy", "a NumPy array", "-i NAME=FILE"]),
        ("m.onnx", ["input 'x'", "missing"]),
        ("m.onnx -i x.npy", ["NAME=FILE.npy"]),
        ("m.onnx -i x=x.npy -i x=x.npy", ["twice"]),
        ("m.onnx -i z=x.npy", ["no input 'z'"]),
        ("m.onnx -i x=m.onnx", ["m.onnx", "an ONNX model", "bfloat16[n, 3]"]),
        ("m.onnx -i x=cut.npy", ["cut.npy", "not a whole .npy"]),
        ("m.onnx -i x=pickled.npy", ["pickled.npy", "pickled objects", "numeric dtype"]),
        ("m.onnx -i x=fine.npy", ["fine.npy", "bfloat16 cannot"]),
        ("m.onnx -i x=x.npy --engine fast", ["engine", "'fast'"]),
        ("m.onnx -i x=x.npy --plugin x.npy", ["x.npy", "plug-in"]),
    ],
)
def test_bad_input_gets_one_error_and_status_two_and_writes_nothing(cli, tmp_path, arguments, fragments):
    np.save("fine.npy", X + 1e-3)
    np.save("pickled.npy", np.array([{}]))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-3])
    status, output, errors = cli("run", *arguments.split(), "-o", "out")
    assert (status, output) == (2, "") and errors.startswith("error: ") and errors.count("\n") == 1
    assert all(fragment in errors for fragment in fragments) and not (tmp_path / "out").exists()


def test_inspect_shows_each_nodes_type(cli):
    status, output, _ = cli("inspect", "m.onnx")
    assert status == 0 and ["y", "Transpose", "bfloat16[3,", "n]"] in map(str.split, output.splitlines())
    (relu, _) = json.loads(cli("inspect", "m.onnx", "--json")[1])["nodes"]
    assert relu["outputs"] == [{"name": "a", "dtype": "bfloat16", "shape": ["n", 3]}]


def test_inspect_lists_every_unsupported_operator_and_what_it_can_infer(cli):
    onnx.save(parse("(float[n] x) => (y) { a = test.A(x) b = Neg(x) c = npu.B(a) y = Add(b, c) }"), "m.onnx")
    status, output, errors = cli("inspect", "m.onnx", "--json")
    nodes = json.loads(output)["nodes"]
    assert status == 2 and "test::A is not registered" in errors and "npu::B is not registered" in errors
    assert [node["supported"] for node in nodes] == [False, True, False, True]
    assert [node["outputs"][0]["shape"] for node in nodes] == [None, ["n"], None, None]


def test_bench_makes_up_inputs_once_their_extents_are_known(cli):
    status, _, errors = cli("bench", "m.onnx")
    assert status == 2 and "--dim n=N" in errors
    status, output, _ = cli("bench", "m.onnx", "--dim", "n=5", "--runs", "3", "--json")
    times = json.loads(output)
    assert status == 0 and times["runs"] == 3 and 0 < times["least_ms"] <= times["median_ms"] <= times["most_ms"]


def test_ops_lists_the_registry(cli):
    listed = {(x["domain"], x["op_type"]): x for x in json.loads(cli("ops", "--json")[1])["operators"]}
    assert listed["npu", "NPUScaledMaskedSoftmax"]["attributes"] == ["scale", "fixed_triu_mask"]
    assert listed["", "Gemm"]["inputs"] == ["a", "b", "c?"]
    assert "NPURmsNorm" in cli("ops")[1]


def test_run_takes_and_writes_a_sequence_as_a_file_for_each_tensor(cli, tmp_path):
    text = "(seq(float[]) s, optional(float[]) o) => (y, none) { y = SequenceErase(s) none = Identity(o) }"
    onnx.save(parse(text), "m.onnx")
    np.save("row.npy", X[0])
    assert cli("run", "m.onnx", "-i", "s=x.npy", "-i", "s=row.npy", "-i", "s=x.npy", "-o", "out")[0] == 0
    written = {path.name: np.load(path).tolist() for path in (tmp_path / "out").iterdir()}
    assert written == {"y.0.npy": X.tolist(), "y.1.npy": X[0].tolist()}
