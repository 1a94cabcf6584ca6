"""ExecuTorch's Arm backend, on Arm's TOSA reference model and on its stand-in.

What Arm's model gave is kept beside the environment, in executorch-calls, since exporting takes most of the time.
"""

import json
import subprocess
import sys

import numpy as np
import pytest

import nputwin
from tests.clients.environments import FOLDER, PROGRAMS

REQUIREMENTS = ["executorch[ethos-u]==1.4.1", "torch==2.13.0", "pytest", "transformers"]
CALLS = FOLDER / "executorch-calls"
STAND_IN = "tosa_reference_model"


def run_tests(client, folder, *flags, stand_in=None):
    """Each test's outcome. A test that kills the process costs a new start."""
    while (
        done := client.run(PROGRAMS / "executorch_tests.py", folder, *flags, stand_in=stand_in, check=False)
    ).returncode:
        assert done.returncode < 0 and stand_in is None, done.stdout[-4000:] + done.stderr[-4000:]
    return {x["test"]: x for x in map(json.loads, (folder / "outcomes.jsonl").read_text("utf-8").splitlines())}


def replay(client, *folders):
    """The saved calls on the stand-in, each with how its result differs from Arm's."""
    lines = client.run(PROGRAMS / "executorch_calls.py", *folders, stand_in=STAND_IN).stdout.splitlines()
    assert lines
    return list(map(json.loads, lines))


@pytest.mark.parametrize(
    ("name", "flags", "sample"),
    [
        pytest.param(
            "sample", ["--files", "ops/test_linear.py", "--count", 5], 5, marks=pytest.mark.sample, id="sample"
        ),
        pytest.param("ops", ["--count", 1000], 50, id="ops"),
        pytest.param("draft", ["--files", "ops/**/test_*[fu]p*.py", "--match", "mxfp|dynamic"], 4, id="draft"),
    ],
)
def test_operator_tests_that_pass_on_arms_model_pass_on_the_stand_in(client, name, flags, sample, tmp_path):
    """A test whose every call gives Arm's bits must end as it did. The others run again, and so do the first few."""
    passed = [x for x in run_tests(client, CALLS / name, *flags).values() if x["outcome"] == "passed"]
    calls = replay(client, *(CALLS / name / x["calls"] for x in passed))
    differing = [x for x in calls if x["differs"]]
    again = [
        test
        for position, test in enumerate(passed)
        if position < sample or any(test["calls"] in x["call"] for x in differing)
    ]
    (only := tmp_path / "only").write_text("\n".join(x["test"] for x in again), "utf-8")
    ours = run_tests(client, tmp_path, *flags, "--only", only, stand_in=STAND_IN)
    assert {x["test"]: x["reason"] for x in ours.values() if x["outcome"] != "passed"} == {}
    for test in again:  # ExecuTorch skips its comparison, and passes, if it cannot import the module.
        assert (tmp_path / test["calls"]).exists() == (CALLS / name / test["calls"]).exists()
    assert [x for x in differing if x["differs"] != "floats"] == []


@pytest.mark.parametrize("precision", ["int8", "a16w8"])
@pytest.mark.parametrize("model", ["resnet18", "mobilenet", "minilm", "lstm"])
def test_a_default_export_gives_arms_verdict_and_bits(client, model, precision):
    if (model, precision) == ("mobilenet", "a16w8"):  # ExecuTorch itself fails on MobileNetV2 with these settings
        model = "mobilenet_v1"
    client.run(PROGRAMS / "executorch_models.py", CALLS / "models", case := f"{model}-{precision}")
    assert [x for x in replay(client, CALLS / "models" / case) if x["differs"]] == []


def test_a_range_that_is_too_narrow_is_named_by_its_module(client, tmp_path):
    client.run(PROGRAMS / "executorch_pair.py", tmp_path)
    (declared,) = nputwin.InferenceSession(tmp_path / "float.tosa").get_inputs()
    (tmp_path / "samples").mkdir()
    for number, x in enumerate(np.load(tmp_path / "samples.npy")):
        x = x if list(x.shape) == declared.shape else x.transpose(0, 2, 3, 1)
        np.savez(tmp_path / f"samples/{number}.npz", **{declared.name: x})

    def result_of(command, other, *options):
        words = [sys.executable, "-m", "nputwin", command, "float.tosa", "--against", other, "--json", *options]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode < 2, done.stderr
        return json.loads(done.stdout)

    healthy, narrow = (result_of("compare", name, "-i", "samples/0.npz") for name in ("int8.tosa", "narrow.tosa"))
    assert healthy["first_fault"] is None and sum(row["verdict"] == "ok" for row in healthy["rows"]) >= 8
    assert next(row["module"] for row in narrow["rows"] if row["fault"]) == "blocks.1.conv"
    assert result_of("repair", "narrow.tosa", "--samples", "samples")["ranking"][0]["module"] == "blocks.1.conv"
