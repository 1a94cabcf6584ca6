import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from nputwin.datasets import cluster
from tests.support import parse

X = np.float32([[1, -2, 3], [0.5, 0, -1]])
RUN = ("run", "m.onnx", "--samples", "in", "-o", "out", "--engine", "reference")
COMPARE = ("compare", "m.onnx", "--samples", "in", "-o", "out")

KILLER = """
import os, pathlib, signal
import numpy as np

home = pathlib.Path(__file__).parent
with open(home / "loads", "a") as file:
    print(os.getpid(), file=file)

def save(file, array, real=np.save, **options):
    if array.flat[0] == -3 and (home / "kill").exists():  # the second output of the sample s2
        (home / "kill").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    real(file, array, **options)

if os.getpid() != int((home / "test").read_text()):
    np.save = save
"""


def save_model(weight=2):
    model = parse("(float[n, 3] x) => (y, z) { [scale] y = Mul(x, w) [negate] z = Neg(x) }", w=np.float32([weight]))
    Path("w.bin").unlink(missing_ok=True)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)


@pytest.fixture
def cli(command):
    """`command`, in a folder with m.onnx and four samples."""
    save_model()
    Path("in/s3").mkdir(parents=True)
    np.save("in/s3/x.npy", X + 3)
    for number in range(3):
        np.savez(f"in/s{number}.npz", x=X + number)
    return command


def statuses(cli, *arguments):
    return " ".join(sample["status"] for sample in json.loads(cli(*arguments, "--json")[1])["samples"])


def assert_results(weight=2):
    assert sorted(os.listdir("out")) == ["s0", "s1", "s2", "s3"]
    for number in range(4):
        np.testing.assert_array_equal(np.load(f"out/s{number}/y.npy"), weight * (X + number), strict=True)
        np.testing.assert_array_equal(np.load(f"out/s{number}/z.npy"), -(X + number), strict=True)


def arm_the_killer():
    for name, text in {"killer.py": KILLER, "kill": "", "test": str(os.getpid())}.items():
        Path(name).write_text(text)
    return "--plugin", "killer.py"


def test_each_sample_gets_its_outputs(cli, engine):
    assert cli(*RUN[:-1], engine) == (0, "4 samples: 4 done, 0 kept from before, 0 bad. Results are in out\n", "")
    assert_results()
    assert json.loads(Path("out/s0/nputwin-sample.json").read_text())["format_version"] == 1


def test_only_unchanged_results_are_kept(cli):
    cli(*RUN)
    assert statuses(cli, *RUN) == "kept kept kept kept"
    before = os.stat("in/s3/x.npy")
    np.save("in/s3/x.npy", X)
    os.utime("in/s3/x.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.remove("out/s0/y.npy")
    Path("out/s1/y.npy").write_bytes(b"")
    assert statuses(cli, *RUN) == "done done kept done"
    np.save("in/s3/x.npy", X + 3)
    graph = Path("m.onnx").read_bytes()
    save_model(5)
    assert Path("m.onnx").read_bytes() == graph  # only the weights' file differs
    assert statuses(cli, *RUN) == "done done done done"
    assert_results(5)
    for more in (("--strict",), ("--dump", "a"), ("--dump", "b"), ("--dump", "b", "--dump-only", "y")):
        assert statuses(cli, *RUN, *more) == "done done done done"
    assert statuses(cli, *COMPARE, "--against", "reference") == "done done done done"
    assert statuses(cli, *COMPARE, "--against", "reference", "--as", "float16") == "done done done done"


def test_an_input_for_all_samples_counts_by_its_contents(cli):
    onnx.save(parse("(float[n, 3] x, float[1] w) => (y, z) { y = Mul(x, w) z = Neg(x) }"), "m.onnx")
    for weight in (2, 3):
        np.save("w.npy", np.float32([weight]))
        assert cli(*RUN, "-i", "w=w.npy")[0] == 0
        assert_results(weight)


@pytest.mark.filterwarnings("default")
def test_bad_samples_stop_nothing_and_keep_no_old_results(cli):
    cli(*RUN)
    Path("in/s0.npz").write_bytes(b"PK")
    np.savez("in/s1.npz", x=X.astype(np.float64))
    np.savez("in/\x1b[2J.npz", other=X)
    np.savez("in/[bold].npz", x=X)
    Path("in/notes.txt").touch()
    Path("out/s2/mine.txt").touch()
    status, output, errors = cli(*RUN)
    assert status == 2 and "6 samples: 1 done, 1 kept from before, 4 bad" in output and "\x1b" not in output + errors
    for fragment in ("'s0'", "not a whole .npz", "float64", "none of the inputs ['x']", "'notes.txt'", "move it"):
        assert fragment in errors
    assert sorted(os.listdir("out")) == ["[bold]", "s2", "s3"] and Path("out/s2/mine.txt").exists()


def test_results_of_a_later_format_are_left_alone(cli):
    cli(*RUN)
    Path("out/s0/nputwin-sample.json").write_text('{"format_version": 2}')
    assert "version 2" in cli(*RUN)[2] and Path("out/s0/y.npy").exists()


def test_compare_groups_samples_by_first_fault(cli):
    for number, (scale, sign) in enumerate([(3, -1), (2, 1), (2, 1)]):
        np.savez(f"in/s{number}.npz", x=X, y=scale * X, z=sign * X)
    assert cli(*COMPARE)[0] == 2  # s3 has nothing to compare
    np.save("in/s3/y.npy", 2 * (X + 3))
    status, output, _ = cli(*COMPARE, "--json")
    groups = [(x["first_fault"], x["samples"]) for x in json.loads(output)["verdicts"]]
    assert status == 1 and groups == [("negate", ["s1", "s2"]), ("scale", ["s0"]), (None, ["s3"])]
    assert "First fault at node 'negate' (Neg)" in cli(*COMPARE)[1].splitlines()[1]
    alone = cli("compare", "m.onnx", "--against", "in/s2.npz", "--json")[1]
    assert json.loads(Path("out/s2/result.json").read_text())["rows"] == json.loads(alone)["rows"]


def test_progress_is_shown_on_a_terminal(cli, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "4/4" in cli(*RUN)[2]


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ((*RUN, "--samples", "absent"), "absent"),
        ((*RUN, "--samples", "in/s3"), "holds no samples"),
        ((*RUN, "-o", "in/out"), "must be outside"),
        ((*RUN, "--dump", "out"), "must be outside"),
        ((*RUN, "--dump", "d", "--dump-only", "q"), "matches 'q'"),
        ((*RUN, "-i", "q=in/s3/x.npy"), "no input 'q'"),
        (("run", "w.bin", *RUN[2:]), "w.bin"),
        (("run", "m.onnx", "-o", "out", "--scheduler", "x"), "needs --samples"),
        (COMPARE[:-2], "needs -o"),
        ((*COMPARE, "--csv", "x.csv"), "one sample"),
        ((*COMPARE, "--against", "in"), "a runtime or a model"),
        ((*COMPARE, "--against", "float64", "--as", "float16"), "leave out --as"),
        ((*COMPARE, "--atc-graph", "absent.json"), "absent.json"),
    ],
)
def test_what_is_wrong_for_every_sample_is_one_error(cli, arguments, fragment):
    status, output, errors = cli(*arguments)
    assert (status, output, errors.count("error:")) == (2, "", 1) and fragment in errors and not Path("out").exists()


def test_two_samples_cannot_share_a_name(cli):
    np.savez("in/s3.npz", x=X)
    assert "'s3' and 's3.npz'" in cli(*RUN)[2]


def test_a_run_resumes_after_a_kill_between_two_outputs(cli, monkeypatch):
    arguments = (*RUN, *arm_the_killer())
    monkeypatch.setenv("PYTHONPATH", str(Path(cluster.__file__).parents[2]))
    assert subprocess.run([sys.executable, "-m", "nputwin", *arguments]).returncode == -signal.SIGKILL
    partial, *whole = sorted(os.listdir("out"))
    assert whole == ["s0", "s1"] and list(Path("out", partial).rglob("y.npy"))
    assert statuses(cli, *arguments) == "kept kept done done"
    assert_results()
    assert len(Path("loads").read_text().split()) == 2


def test_a_cluster_finishes_though_a_worker_is_killed(cli, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    os.chdir("in")  # workers have a working folder of their own
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, local_directory=tmp_path, **options) as local:
        os.chdir(tmp_path)
        remote = ("--scheduler", local.scheduler_address)
        arguments = (*RUN, *arm_the_killer())
        assert cli(*arguments, *remote)[0] == 0 and not Path("kill").exists()
        assert_results()
        loads = Path("loads").read_text().split()
        assert len(loads) == len(set(loads)) >= 3
        assert statuses(cli, *arguments) == "kept kept kept kept"
        Path("in/s0.npz").write_bytes(b"")
        assert statuses(cli, *COMPARE, "--against", "reference", *remote) == "bad done done done"


def test_a_scheduler_that_does_not_answer_is_an_error(cli, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))  # and never listens
        status, _, errors = cli(*RUN, "--scheduler", f"tcp://127.0.0.1:{own.getsockname()[1]}")
    assert status == 2 and "no Dask scheduler answers" in errors


def test_a_missing_dask_names_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    status, _, errors = cli(*RUN, "--scheduler", "unused")
    assert status == 2 and "nputwin[dask]" in errors


def test_a_prediction_lists_what_breaks_on_any_sample_and_shows_the_worst(cli):
    np.savez("in/large.npz", x=X * 2e4)
    status, output, _ = cli(*COMPARE, "--as", "float16", "--keep-dtype", "keep.cfg", "--html", "page.html")
    assert status == 1 and "1 node of 2 will break" in output and Path("keep.cfg").read_text() == "scale\n"
    page = Path("page.html").read_text()
    assert "Faults in 1 of 5 samples" in page and "compare the sample large by itself" in page
