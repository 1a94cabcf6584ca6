"""Inputs and models in the forms that people have them."""

import pickle

import numpy as np
import onnx
import pytest
import safetensors.numpy
from PIL import Image

from tests.support import parse

X, N = np.float32([[1, -2, 3], [0.5, 0, -1]]), np.int64([4, 0, -7])


@pytest.fixture
def run(command, tmp_path):
    """Runs a model that gives back its two inputs. Returns them, or the error."""
    onnx.save(parse("(float[b, 3] x, int64[3] n) => (y, m) { y = Identity(x) m = Identity(n) }"), "m.onnx")
    np.save("x.npy", X)
    np.save("n.npy", N)

    def outcome(arguments, model="m.onnx"):
        status, output, errors = command("run", model, *arguments.split(), "-o", "out")
        if status:
            assert (status, output, errors.count("\n")) == (2, "", 1) and not (tmp_path / "out").exists()
        return errors if status else (np.load("out/y.npy").tolist(), np.load("out/m.npy").tolist())

    return outcome


@pytest.mark.parametrize(
    "arguments",
    [
        "-i both.npz",
        "-i both.safetensors",
        "-i case",
        "-i x=both.npz -i n=both.safetensors",
        "-i x=unnamed.npz -i n=case/input_1.pb",
    ],
)
def test_archives_and_tensor_protos_are_inputs(run, tmp_path, arguments):
    np.savez_compressed("both.npz", n=N, x=X, label=7)
    np.savez("unnamed.npz", X)
    safetensors.numpy.save_file({"x": X, "n": N}, "both.safetensors")
    (tmp_path / "case").mkdir()
    for number, array in enumerate((X, N)):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), f"case/input_{number}.pb")
    assert run(arguments) == (X.tolist(), N.tolist())


def test_an_archive_of_other_names_lists_them(run):
    np.savez("other.npz", image=X, label=N)
    for arguments in ("-i other.npz", "-i x=other.npz"):
        assert all(word in run(arguments) for word in ("other.npz", "'x'", "image", "label"))


@pytest.mark.parametrize("arguments", ["-i wide.npz", "-i x=wide.npz -i n=wide.npz"])
def test_another_type_is_converted_only_when_asked(run, arguments):
    np.savez("wide.npz", x=X.astype(float) / 3, n=N.astype(np.int32))
    assert all(word in run(arguments) for word in ("wide.npz", "'x'", "float64", "--cast"))
    assert run(f"{arguments} --cast") == ((X / 3).tolist(), N.tolist())


def test_samples_are_converted_too(run, command, tmp_path):
    (tmp_path / "set").mkdir()
    np.savez("set/a.npz", x=X.astype(float), n=N.astype(np.int32))
    assert command("run", "m.onnx", "--samples", "set", "-o", "out")[0] == 2
    assert command("run", "m.onnx", "--samples", "set", "-o", "out", "--cast")[0] == 0
    np.testing.assert_array_equal(np.load("out/a/y.npy"), X, strict=True)


@pytest.mark.parametrize(
    ("x", "n", "lost"),
    [(X * np.float64(1e39), N, "e+39"), (X, N + 0.5, "4.5"), (X, np.uint64([1, 2, 2**63]), str(2**63))],
)
def test_a_cast_may_round_a_float_but_changes_nothing_else(run, x, n, lost):
    np.savez("lossy.npz", x=x, n=n)
    assert lost in run("-i lossy.npz --cast")


def test_raw_bytes_come_with_the_line_that_converts_them(run):
    X.tofile("x.bin")
    message = run("-i x=x.bin -i n=n.npy")
    assert "24 raw bytes" in message
    np.save("x.npy", 0)
    eval(message.partition("convert them with ")[2], {"numpy": np})
    assert run("-i x=x.npy -i n=n.npy") == (X.tolist(), N.tolist())


def save_with_torch(path):
    import torch

    torch.save(torch.ones(2), path)


@pytest.mark.parametrize(
    ("name", "save", "as_input", "as_model"),
    [
        ("x.pkl", lambda path: path.write_bytes(pickle.dumps(X)), "pickle.load", "export it to ONNX"),
        ("x.pt", save_with_torch, "tensor.numpy()", "torch.onnx.export"),
        ("x.png", Image.new("RGB", (3, 2)).save, "normalise", "an image"),
        ("x.jpg", Image.new("RGB", (3, 2)).save, "normalise", "an image"),
        (
            "x.onnx",
            lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
            "lfs pull",
            "lfs pull",
        ),
        ("x.om", lambda path: path.write_bytes(b"IMOD" + bytes(252)), "ATC has compiled", "ATC was given"),
        ("x.csv", lambda path: path.write_text("1,2,3\n"), "is text", "not a whole ONNX model"),
    ],
    ids=lambda x: x if isinstance(x, str) and x.startswith("x.") else "",
)
def test_a_file_of_another_kind_is_named_with_the_next_step(run, tmp_path, name, save, as_input, as_model):
    save(tmp_path / name)
    assert all(word in run(f"-i x={name}") for word in (name, as_input, "float32[b, 3]"))
    assert all(word in run("", model=name) for word in (name, as_model))
