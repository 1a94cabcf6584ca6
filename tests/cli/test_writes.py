"""No write fails silently, and none leaves a part of a file behind."""

import contextlib
import json
import os
import resource
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import pytest

from nputwin import files
from nputwin.datasets import samples
from tests.support import parse

X = np.arange(1000, dtype=np.float32)[None]


@pytest.fixture
def cli(command, tmp_path):
    onnx.save(parse("(float[1, 1000] x) => (float[1, 1000] y) { a = Mul(x, w) y = Neg(a) }", w=X), "m.onnx")
    np.save("x.npy", X)
    (tmp_path / "set").mkdir()
    np.savez("set/a.npz", x=X)
    np.savez("wrong.npz", x=X, a=X, y=-X)
    return command


@contextlib.contextmanager
def room_for(size_bytes):
    """Past this size a write fails, as on a full disk. Python itself would leave short `.pyc` files."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        with mock.patch.object(sys, "dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "arguments",
    [
        "run m.onnx -i x=x.npy -o out",
        "run m.onnx -i x=x.npy -o out --dump dump",
        "run m.onnx --samples set -o out",
        "lower m.onnx -o lowered.onnx",
        "bench m.onnx --runs 1 --trace trace.json",
        "compare m.onnx --against wrong.npz --html page.html",
        "compare m.onnx --against wrong.npz --csv table.csv",
        "compare m.onnx --against wrong.npz --extract case",
    ],
)
def test_a_full_disk_is_an_error_that_leaves_no_file(cli, tmp_path, arguments):
    before = set(tmp_path.rglob("*"))
    with room_for(200):
        status, _, errors = cli(*arguments.split())
    assert status == 2 and "cannot be written" in errors
    assert [path for path in set(tmp_path.rglob("*")) - before if path.is_file()] == []


def test_a_short_result_that_an_earlier_release_recorded_is_made_again(cli, tmp_path):
    assert cli("run", "m.onnx", "--samples", "set", "-o", "out")[0] == 0
    os.truncate("out/a/y.npy", 2000)
    record = json.loads((path := tmp_path / "out/a" / samples.RECORD).read_text())
    path.write_text(json.dumps(record | {"files": samples.file_digests(path.parent)}))
    assert cli("run", "m.onnx", "--samples", "set", "-o", "out")[0] == 0
    np.testing.assert_array_equal(np.load("out/a/y.npy"), -X * X)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_under_standard_output_is_an_error(cli):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "nputwin", "inspect", "m.onnx", "--json"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "No space" in done.stderr


def test_what_a_killed_process_left_is_removed_but_not_what_a_live_one_is_writing(tmp_path):
    script = "import sys, pathlib, nputwin.files as f\nwith f.staging_in(pathlib.Path(sys.argv[1]), ''): input('!')"
    (users := tmp_path / ".partial-notes").mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.read(1)
        files.write_files({tmp_path / "a": b"1"}, "a")
        assert len(list(tmp_path.iterdir())) == 3
        child.kill()
    files.write_files({tmp_path / "a": b"2"}, "a")
    assert set(tmp_path.iterdir()) == {users, tmp_path / "a"}


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("target")
    files.write_files({tmp_path / "link": b"new"}, "it")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target").read_bytes() == b"new"
