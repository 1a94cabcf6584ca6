"""Reading files, and the ways in: sessions, `nputwin.tosa.run` and the commands."""

import json
import subprocess
import sys

import numpy as np
import pytest

import nputwin
from nputwin.tosa import GraphStatus
from tests.support import refusal
from tests.tosa import arm
from tests.tosa.conformance import ours
from tests.tosa.writer import Block, single

X = np.array([[1, -2], [3, 2**31 - 2]], np.int32)


def increment(x=X, element="INT32"):
    return single("ADD", [x, np.ones((1, 1), x.dtype)], element, x.shape)


def countdown():
    """A loop whose body holds a branch: it doubles a total in odd rounds, and adds one in even ones."""
    one, zero = np.array(1, np.int32), np.array(0, np.int32)
    main, more, body, odd, even = blocks = list(map(Block, ("main", "more", "body", "odd", "even")))
    odd.returning(odd.op("ADD", [odd.input(one)] * 2, "INT32", []))
    even.returning(even.op("ADD", [even.input(one), one], "INT32", []))
    count, _, _ = (more.input(one) for _ in range(3))
    more.returning(more.op("GREATER", [count, zero], "BOOL", []))
    count, total, _ = (body.input(one) for _ in range(3))
    is_odd = body.op("EQUAL", [body.op("BITWISE_AND", [count, one], "INT32", []), one], "BOOL", [])
    total = body.op("COND_IF", [is_odd, total], "INT32", [], then_graph="odd", else_graph="even")
    body.returning(body.op("SUB", [count, one], "INT32", []), total, total)
    results = [main.tensor("INT32", []) for _ in range(3)]
    main.add("WHILE_LOOP", [main.input(one), one, one], results, cond_graph="more", body_graph="body")
    return main.returning(results[2]).serialise(*blocks[1:])


def test_blocks_nest_and_may_give_a_tensor_twice(engine):
    session = nputwin.InferenceSession(countdown(), engine=engine)
    assert [session.run(None, {"t3": np.array(n, np.int32)})[0].item() for n in (0, 1, 2, 5)] == [1, 2, 4, 14]


def test_an_overflow_deep_in_a_loop_is_unpredictable(capsys):
    assert nputwin.tosa.run(countdown(), [100]) == ([], GraphStatus.TOSA_UNPREDICTABLE)
    assert "tosa::ADD" in capsys.readouterr().err


def test_a_block_that_holds_itself_is_refused():
    block = Block()
    flag = block.input(np.array(True))
    block.returning(block.op("COND_IF", [flag, flag], "BOOL", [], then_graph="main", else_graph="main"))
    with refusal(nputwin.Unsupported, "within itself"):
        nputwin.InferenceSession(block.serialise())


def test_run_gives_outputs_and_each_status(tmp_path):
    (y,), status = nputwin.tosa.run(increment().serialise(), [X], verbosity="HIGH")
    assert status is GraphStatus.TOSA_VALID and y.tolist() == (X + 1).tolist()
    log = tmp_path / "log"
    assert nputwin.tosa.run(increment().serialise(), [X + 1], debug_filename=log) == (
        [],
        GraphStatus.TOSA_UNPREDICTABLE,
    )
    assert "the sum must fit int32" in log.read_text("utf-8")
    narrow = X.astype(np.int8)
    assert nputwin.tosa.run(increment(narrow, "INT8").serialise(), [narrow]) == ([], GraphStatus.TOSA_ERROR)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [([], "['t0']"), ([X[0]], "not int32[2]"), ([X / 2], "not float64"), ([X.astype(np.int64) * 4], "values from")],
)
def test_run_raises_for_inputs_that_do_not_suit(inputs, message):
    with refusal(nputwin.InvalidInput, message):
        nputwin.tosa.run(increment().serialise(), inputs)


@pytest.mark.parametrize("version", [(0, 80, 0, False), (1, 1, 0, False), (1, 2, 0, True), (2, 0, 0, False)])
def test_another_version_is_refused(version):
    with refusal(nputwin.Unsupported, "TOSA {}.{}.{}".format(*version)):
        nputwin.InferenceSession(increment().serialise(version=version))


@pytest.mark.parametrize(("op", "element", "name"), [("ARGMIN", "INT32", "ARGMIN"), ("CAST", "INT64", "INT64")])
def test_a_file_marked_1_0_cannot_use_the_draft_of_1_1(op, element, name):
    with refusal(nputwin.InvalidModel, name, "1.1", "marked 1.0"):
        nputwin.InferenceSession(single(op, [X], element, [2, 2]).serialise())


def test_data_may_follow_the_flatbuffer():
    block = increment()
    block.tensors[block.operators[0]["outputs"][0]].update(data=b"", offset=4096, size=4)
    data = block.serialise().ljust(4096, b"\0") + np.int32(-5).tobytes()
    assert nputwin.tosa.run(data, [X])[0][0].tolist() == (X - 5).tolist()
    with refusal(nputwin.InvalidModel, "truncated"):
        nputwin.tosa.run(data[:-1], [X])


def test_a_truncated_file_is_never_taken_for_a_verdict():
    data = increment().serialise()
    for length in range(len(data.rstrip(b"\0"))):
        with pytest.raises(nputwin.InvalidModel, match=r"truncated|not a TOSA"):
            nputwin.tosa.run(data[:length], [X])


def test_corruption_gives_only_our_own_errors():
    data, random, refused = np.frombuffer(countdown(), np.uint8), np.random.default_rng(0), 0
    for _ in range(400):
        damaged = data.copy()
        damaged[random.integers(8, data.size)] = random.integers(256)
        try:
            nputwin.InferenceSession(damaged.tobytes(), engine="reference")
        except nputwin.Error:
            refused += 1
    assert refused > 100


def test_loading_and_running_import_neither_onnx_nor_ml_dtypes(tmp_path):
    increment().save(tmp_path)
    script = """
import sys, numpy, nputwin
from nputwin.cli.arm_flags import main
nputwin.InferenceSession("test.tosa").run(None, {"t0": numpy.load("t0.npy")})
print(main([]), sorted({"onnx", "ml_dtypes", "scipy"} & sys.modules.keys()))
"""
    paths = f"import sys; sys.path[:0] = {[str(arm.ROOT / 'src')]}"
    assert subprocess.check_output([sys.executable, "-c", paths + script], cwd=tmp_path, text=True) == "0 []\n"


def test_the_general_commands_take_a_tosa_file(tmp_path):
    block = increment()
    block.save(tmp_path)
    command = [sys.executable, "-m", "nputwin"]
    subprocess.run([*command, "run", tmp_path / "test.tosa", "-i", f"t0={tmp_path}/t0.npy", "-o", tmp_path], check=True)
    assert np.load(tmp_path / f"{block.outputs[0]}.npy").tolist() == (X + 1).tolist()
    assert "tosa::ADD" in subprocess.check_output([*command, "inspect", tmp_path / "test.tosa"], text=True)


def test_flags_replace_the_descriptor(tmp_path):
    block = increment()
    block.save(tmp_path).unlink()
    names = ["--tosa_file=test.tosa", "--ifm_name=t0", "--ifm_file=t0.npy", "--ofm_name", *block.outputs]
    assert ours("--flatbuffer_dir", tmp_path, "--output_dir", tmp_path, *names, "--ofm_file=y") == (0, "")
    assert np.load(tmp_path / "y").tolist() == (X + 1).tolist()


@pytest.mark.parametrize("flag", ["--eval=0", "--validate_only=1", "--output_tensors=0"])
def test_some_flags_write_nothing(flag, tmp_path):
    assert ours("--test_desc", increment().save(tmp_path), flag) == (0, "")
    assert not list(tmp_path.glob("out-*"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tosa_file": "absent.tosa"}, "absent.tosa: cannot be read"),
        ({"tosa_file": "t0.npy"}, "not a TOSA flatbuffer"),
        ({"ifm_file": ["test.tosa"]}, "not a whole .npy"),
        ({"ifm_name": ["x"]}, "no input 'x'"),
        ({"ifm_name": [], "ifm_file": []}, "'t0' (INT32[2, 2]) is missing"),
        ({"ifm_name": ["t0\t"]}, "no input 't0\\t'"),
        ({"ifm_name": "t0"}, "must be lists"),
        ({"ofm_file": ["\ud800"]}, "surrogates"),
        ({"ofm_name": ["y"]}, "no output 'y'"),
        ({"ofm_file": ["absent/y.npy"]}, "cannot be written"),
    ],
)
def test_what_cannot_be_judged_has_a_status_of_its_own(change, message, tmp_path):
    descriptor = increment().save(tmp_path)
    descriptor.write_text(json.dumps(json.loads(descriptor.read_text("utf-8")) | change), "utf-8")
    status, log = ours("--test_desc", descriptor)
    assert status == 3 and message in log


def test_an_unknown_flag_exits_as_arms_model_does():
    with pytest.raises(SystemExit) as stop:
        ours("--no_such_flag")
    assert stop.value.code == arm.model("--no_such_flag").returncode == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{version: {}}", "strict JSON"),
        ("[]", "the root cannot be []"),
        ('{"version": {"_major": 1.5}}', "'_major' cannot be 1.5"),
        ('{"regions": [{"blocks": [{"tensors": [{"data": [256]}]}]}]}', "'data' cannot be [256]"),
    ],
)
def test_malformed_json_is_not_judged(text, message, tmp_path):
    (tmp_path / "graph.json").write_text(text, "utf-8")
    with refusal(nputwin.InvalidModel, "graph.json", message):
        nputwin.tosa.run(tmp_path / "graph.json", [])
