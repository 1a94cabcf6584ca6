"""`nputwin run --dump`."""

import json
import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

from nputwin import InvalidInput
from nputwin.cli.app import main
from nputwin.compare.sources.dumps import indexed
from nputwin.compare.sources.dumps.dump import open_dump
from nputwin.dialects.readers import read_model
from nputwin.formats import dtypes
from tests.support import assert_same_bits, parse, refusal
from tests.tosa.writer import Block

X = np.float32([[1, -2, 3], [0.5, 0, -1]])
CHAIN = "(float[n, 3] x) => (y) { [first] a = Relu(x) [second] b = Neg(a) unused = Abs(x) y = Transpose(b) }"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a model on `x`, and returns the status, the output and the errors."""

    def command(model, *arguments, x=X, name="x"):
        np.save("x.npy", x)
        Path("model").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        monkeypatch.setattr(sys, "argv", ["nputwin", "run", "model", "-i", f"{name}=x.npy", "-o", "out", *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return command


def dumped():
    dump = open_dump(Path("dump"), read_model("model"))
    assert not dump.unmatched
    return {name: dump.load(name, dtypes.float32, None) for name in dump.names}


def layers(dtype):
    """Work that a run would fuse and reorder if it could."""
    rng = np.random.default_rng(0)
    shapes = {"w": (8, 3, 3, 3), "gain": (8,), "bias": (8,), "v": (36, 36), "scale": (36,)}
    weights = {name: rng.normal(0, 0.3, shape).astype(dtype) for name, shape in shapes.items()}
    kind = "float" if dtype == np.float32 else "float16"
    text = f"""({kind}[n, 3, 6, 6] x) => ({kind}[n, 8] y) {{
        c = Conv<pads = [1, 1, 1, 1]>(x, w)  variance = Exp(gain)  b = BatchNormalization(c, gain, bias, bias, variance)
        r = Relu(b)  f = Reshape(r, flat)  q = MatMul(f, v)  n = LayerNormalization(q, scale)
        k = Transpose<perm = [0, 2, 1]>(n)  s = MatMul(q, k)  p = Softmax(s)  o = MatMul(p, f)
        m = Mul(o, scale)  a = Add(m, f)  y = ReduceSum<keepdims = 0>(a, last) }}"""
    model = parse(text, flat=np.int64([0, 8, 36]), last=np.int64([-1]), **weights)
    return model, rng.normal(size=(2, 3, 6, 6)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_dumping_leaves_a_strict_runs_results_as_they_are(run, engine, dtype):
    model, x = layers(dtype)
    assert run(model, "--engine", engine, "--strict", x=x)[0] == 0
    strict = np.load("out/y.npy")
    for patterns in ((), ("--dump-only", "[syr]")):
        assert run(model, "--engine", engine, "--dump", "dump", *patterns, x=x)[0] == 0
        assert_same_bits(np.load("out/y.npy"), strict)
        assert_same_bits(dumped()["y"], strict)


def test_every_intermediate_is_what_onnx_runtime_computes(run, engine):
    model, x = layers(np.float32)
    status, output, _ = run(model, "--engine", engine, "--dump", "dump", "--json", x=x)
    assert status == 0 and json.loads(output)["dump"] == {"folder": "dump", "tensors": 15}
    names = [node.output[0] for node in model.graph.node]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names[:-1]))
    peer = onnxruntime.InferenceSession(model.SerializeToString()).run(names, {"x": x})
    assert list(dumped()) == ["x", *names]
    for name, expected in zip(names, peer, strict=True):
        np.testing.assert_allclose(np.load(f"dump/{name}.npy"), expected, rtol=1e-4, atol=1e-5, strict=True)


def test_a_pattern_chooses_by_a_values_name_or_its_nodes_and_a_new_dump_replaces_the_old(run):
    Path("dump").mkdir()
    assert "Dumped 4 tensors" in run(parse(CHAIN), "--dump", "dump")[1]
    Path("dump/notes.txt").write_text("mine")
    assert run(parse(CHAIN), "--dump", "dump", "--dump-only", "sec*", "--dump-only", "x")[0] == 0
    assert sorted(os.listdir("dump")) == ["b.npy", "notes.txt", "nputwin-dump.json", "x.npy"]
    assert_same_bits(np.load("dump/b.npy"), -np.maximum(X, 0))


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ("--dump dump --dump-only third*", "matches 'third*'"),
        ("--dump-only a", "needs --dump"),
        ("--dump .", "x.npy: is not part of an earlier dump"),
        ("--dump x.npy", "x.npy: the dump cannot be written"),
    ],
)
def test_a_bad_request_writes_nothing(run, arguments, fragment):
    status, _, errors = run(parse(CHAIN), *arguments.split())
    assert status == 2 and fragment in errors and sorted(os.listdir()) == ["model", "x.npy"]


def test_any_name_comes_back_and_its_file_is_portable_and_in_the_folder(run):
    names = [
        "/a/b:0",
        "../up",
        "..",
        ".",
        "C:\\d",
        "Case",
        "case",
        "CASE",
        "%2Fa%2Fb%3A0",
        "é",
        "e\u0301",
        "NUL",
        "aux.1",
    ]
    names += [
        "n" * 5000,
        "n" * 5001,
        "长" * 200,
        "line\nbreak\0",
        "nputwin-dump.json",
        "%-7-case",
        "Add.b.1.2.3.output.0",
    ]
    model = parse("(float[n, 3] x) => (y) { y = Neg(x) }", one=np.float32(1))
    for before, name in zip(["x", *names], names, strict=False):
        model.graph.node.append(onnx.helper.make_node("Add", [before, "one"], [name]))
    model.graph.node[0].input[0] = names[-1]
    assert run(model, "--dump", "dump", "--engine", "reference")[0] == 0
    tensors, files = dumped(), os.listdir("dump")
    for number, name in enumerate(names, 1):
        assert_same_bits(tensors[name], X + number)
    assert sorted(os.listdir()) == ["dump", "model", "out", "x.npy"]
    assert len({file.lower() for file in files}) == len(names) + 3 and max(len(file.encode()) for file in files) <= 143
    assert not {"NUL.npy", "aux.1.npy", "e\u0301.npy"} & set(files)


def test_an_output_of_great_length_is_written_too_and_may_share_the_dumps_folder(run):
    model = parse("(float[n, 3] x) => (y) { y = Neg(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = "y" * 300
    for _ in range(2):
        status, output, _ = run(model, "--dump", "out", "--json")
        assert status == 0
        assert_same_bits(np.load(json.loads(output)["outputs"][0]["file"]), -X)


def test_a_weight_that_is_listed_as_an_input_is_left_out_but_what_is_computed_from_it_is_not(run, engine):
    model = parse("(float[n, 3] x, float[2, 3] w) => (y) { t = Transpose(w) y = MatMul(x, t) }", w=X)
    assert run(model, "--dump", "dump", "--engine", engine)[0] == 0
    assert list(dumped()) == ["x", "t", "y"]
    assert_same_bits(dumped()["t"], X.T)


def test_narrow_types_strings_and_sequences_are_plain_npy_and_keep_their_types(run, engine):
    text = """(float[n, 3] x) => (y, text) { b = Cast<to = 16>(x) f = Cast<to = 17>(b) i = Cast<to = 22>(f)
        s = SequenceConstruct(x, x)  y = SequenceLength(s)  whole = Cast<to = 6>(i)  text = Cast<to = 8>(whole) }"""
    assert run(parse(text, opset=21), "--dump", "dump", "--engine", engine, x=np.trunc(X))[0] == 0
    tensors = dumped()
    for name, dtype in {"b": ml_dtypes.bfloat16, "f": ml_dtypes.float8_e4m3fn, "i": ml_dtypes.int4}.items():
        assert tensors[name].dtype == dtype and tensors[name].tolist() == np.load(f"dump/{name}.npy").tolist()
        assert tensors[name].tolist() == np.trunc(X).tolist()
    assert tensors["text"].tolist() == [["1", "-2", "3"], ["0", "0", "-1"]]
    assert_same_bits(np.load("dump/s.1.npy"), np.trunc(X))


def test_a_tosa_graph_is_dumped_under_its_tensors_names(run, engine):
    block = Block()
    first = block.op("ABS", [block.input(X)], "FP32", X.shape)
    second = block.op("CEIL", [first], "FP32", X.shape)
    assert run(block.returning(second).serialise(), "--dump", "dump", "--engine", engine, name="t0")[0] == 0
    tensors = dumped()
    assert_same_bits(tensors[first], abs(X))
    assert_same_bits(tensors[second], np.ceil(abs(X)))


def test_a_full_disk_leaves_the_earlier_dump_whole(run, monkeypatch):
    run(parse(CHAIN), "--dump", "dump")
    before, write = {path: path.read_bytes() for path in Path("dump").iterdir()}, indexed.write_npy

    def write_until_full(path, *arguments):
        write(path, *arguments)
        if path.name == "b.npy":
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(indexed, "write_npy", write_until_full)
    status, _, errors = run(parse(CHAIN), "--dump", "dump", x=X + 1)
    assert status == 2 and "No space" in errors
    assert {path: path.read_bytes() for path in Path("dump").iterdir()} == before


def test_a_dump_that_was_stopped_while_its_files_moved_is_refused_until_it_is_written_again(run, monkeypatch):
    run(parse(CHAIN), "--dump", "dump")
    replace = os.replace

    def replace_until_stopped(source, target):
        if Path(target).name == "b.npy":
            raise KeyboardInterrupt
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace_until_stopped)
        assert run(parse(CHAIN), "--dump", "dump", x=X + 1)[0] != 0
    with refusal(InvalidInput, "interrupted"):
        dumped()
    assert run(parse(CHAIN), "--dump", "dump")[0] == 0
    assert_same_bits(dumped()["x"], X)
