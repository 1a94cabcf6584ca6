"""A seeded sample of the tests from Arm's generator. `make conformance` runs them all."""

import json
import random

import numpy as np
import pytest

from nputwin.dialects.tosa import schema
from tests.tosa import arm
from tests.tosa.conformance import generated, judge, ours, verify

UNGENERATED = {"CUSTOM", "VARIABLE", "VARIABLE_READ", "VARIABLE_WRITE"}


@pytest.fixture(scope="module")
def folder():
    return generated("small")


def sample(folder, operator, count, is_negative=False):
    paths = sorted(folder.glob(f"{operator.lower()}*/*/desc.json"))
    tests = {path: json.loads(path.read_text("utf-8")) for path in paths}
    chosen = [
        path
        for path, test in tests.items()
        if (test["test_details"]["operator"], test["expected_failure"]) == (operator, is_negative)
    ]
    return random.Random(operator).sample(chosen, min(count, len(chosen)))


@pytest.mark.parametrize("operator", sorted(set(schema.OPERATORS) - UNGENERATED))
def test_arms_model_and_verifier_accept_our_verdicts_and_results(operator, folder):
    folder = generated("fourier") if "FFT" in operator else folder
    positive = sample(folder, operator, 5)
    assert positive
    runs = [(path, "reference") for path in positive + sample(folder, operator, 2, is_negative=True)]
    outcomes = {
        (path.parent.name, engine): judge(path, engine)[1] for path, engine in [*runs, (positive[0], "compiled")]
    }
    assert not {test: problem for test, problem in outcomes.items() if problem}


@pytest.mark.parametrize("operator", [*schema.DRAFT_OPERATORS, "CAST", "CONCAT", "ADD", "CLZ"])
def test_the_same_for_the_draft_of_1_1(operator):
    positive, negative = sample(generated("draft"), operator, 8), sample(generated("draft"), operator, 4, True)
    positive = positive or sample(generated("draft-sums"), operator, 4)
    assert positive
    runs = [*((path, "reference") for path in positive + negative), (positive[0], "compiled")]
    assert not {path.parent.name: problem for path, engine in runs if (problem := judge(path, engine)[1])}


def test_the_verifier_refuses_a_wrong_result(folder, tmp_path):
    descriptor = min(folder.glob("exp/exp_*x*_f32/desc.json"))
    arm.model("--test_desc", descriptor, "--output_dir", tmp_path, "--precise_mode=1", check=True)
    precise, result = tmp_path / "ref-result-0.npy", tmp_path / "result.npy"
    for factor, is_refused in ((1, False), (1.00001, True)):
        np.save(result, (np.load(precise) * factor).astype(np.float32))
        assert bool(verify(descriptor, "result-0", result, precise)) == is_refused


@pytest.mark.parametrize(
    "pattern",
    [
        *(f"{name}/*_f32" for name in ("add", "cos", "exp", "log", "sigmoid", "tanh")),
        *("pow/*_f16_s1", "pow/*_bf16_s0", "cast/*_f32_outf8e4m3_fs", "rescale/*_rmI_*", "avg_pool2d/*_s?"),
        *("conv3d*/*f8e4m3*lclbnd1*_s?", "depthwise*/*lclbnd0*_s?", "while_loop/*_f16_iter4"),
    ],
)
def test_precise_mode_writes_arms_results_and_bounds(pattern, folder, tmp_path):
    descriptor = max(path for path in folder.glob(f"{pattern}/desc.json") if "ERRORIF" not in str(path))
    (theirs := tmp_path / "arm").mkdir()
    arm.model("--test_desc", descriptor, "--output_dir", theirs, "--precise_mode=1", check=True)
    assert ours("--test_desc", descriptor, "--output_dir", tmp_path, "--precise_mode=1") == (0, "")
    assert {path.name for path in tmp_path.glob("*.npy")} == {path.name for path in theirs.iterdir()} != set()
    for path in theirs.iterdir():
        np.testing.assert_allclose(np.load(tmp_path / path.name), np.load(path), rtol=1e-9, strict=True)


@pytest.mark.parametrize("operator", ["AVG_POOL2D", "CLAMP", "RESCALE", "RESHAPE", "TRANSPOSE_CONV2D", "WHILE_LOOP"])
def test_flatcs_json_gives_the_flatbuffers_result(operator, folder, tmp_path):
    (descriptor,) = sample(folder, operator, 1)
    flags = ["--json", "--strict-json", "--raw-binary", "-o", tmp_path, arm.native("tosa.fbs")]
    arm.call(arm.native("flatc"), *flags, "--", descriptor.with_name("test.tosa"), check=True)
    for graph, result in (("test.tosa", tmp_path / "a"), (tmp_path / "test.json", tmp_path / "b")):
        assert ours("--test_desc", descriptor, "--tosa_file", graph, "--ofm_file", result, "--engine=reference") == (
            0,
            "",
        )
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
