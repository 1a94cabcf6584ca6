"""Public models from MLPerf Tiny and TFLite Micro, in the folder that NPUTWIN_TEST_DATA names."""

import os
from pathlib import Path

import numpy as np
import pytest

import nputwin
from nputwin.compare import api
from nputwin.compare.interpreter import Stepper
from nputwin.dialects.readers import read_model
from nputwin.formats.precision import Precision
from tests.support import assert_same_bits, refusal
from tests.tflite import oracles

FOLDER = Path(os.environ.get("NPUTWIN_TEST_DATA", "absent"), "tflite")
pytestmark = pytest.mark.skipif(not FOLDER.exists(), reason="NPUTWIN_TEST_DATA does not name the public test files")
INPUTS = int(os.environ.get("NPUTWIN_TFLITE_INPUTS", 5))
MODELS = [path.stem for path in sorted(FOLDER.glob("models/*.tflite")) if "vela" not in path.stem]
CANNOT_RUN = {("kws_ref_model_float32", "micro"), ("keyword_scrambled_8bit", "litert"), ("person_detect", "litert")}
"""The oracle refuses these, or crashes."""


@pytest.mark.parametrize(
    ("name", "arithmetic"), [(x, y) for x in MODELS for y in ("litert", "micro") if (x, y) not in CANNOT_RUN]
)
def test_a_model_gives_the_interpreters_results_run_after_run(name, arithmetic):
    data, random = (FOLDER / f"models/{name}.tflite").read_bytes(), np.random.default_rng(0)
    ours, theirs = oracles.ours(data, arithmetic), oracles.oracle(data, arithmetic, 1)
    declared = nputwin.InferenceSession(data).get_inputs()
    for _ in range(INPUTS):
        inputs = oracles.seeded_inputs(declared, random)
        (found,), (expected,) = ours(inputs), theirs(inputs)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, atol=1e-2 if name == "kws_ref_model_float32" else 1e-5)
        else:
            assert_same_bits(found, expected)


@pytest.mark.parametrize("name", [x for x in MODELS if "int8" not in x and ("float" in x or x == "pretrainedResnet")])
def test_a_float_model_is_within_rounding_of_litert_in_every_layer(name):
    stepper = Stepper(read_model(path := FOLDER / f"models/{name}.tflite"))
    inputs = oracles.seeded_inputs(nputwin.InferenceSession(path).get_inputs(), np.random.default_rng(0))
    result = api.prepare(stepper, "litert", dict(zip(stepper.graph.inputs, inputs, strict=False)), Precision()).run("")
    assert {row.verdict for row in result.rows} == {"ok"}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("seanet/*/*.tflite")), ids=lambda path: path.stem)
def test_a_seanet_layer_gives_both_interpreters_bits(path):
    data, files = path.read_bytes(), sorted(path.parent.glob(f"{path.stem}_input*.csv"))
    shapes = [x["shape"] for x in oracles.reference_kernels(data).get_input_details()]
    inputs = [
        np.loadtxt(file, file.stem.rpartition("_")[2], delimiter=",").reshape(shape)
        for file, shape in zip(files, shapes, strict=True)
    ]
    for arithmetic in ("litert", "micro"):
        assert_same_bits(oracles.ours(data, arithmetic)(inputs)[0], oracles.oracle(data, arithmetic, 1)(inputs)[0])


def test_a_file_that_vela_compiled_is_refused_as_such():
    with refusal(nputwin.Unsupported, "person_detect_vela.tflite", "Vela", "Ethos-U"):
        nputwin.InferenceSession(FOLDER / "models/person_detect_vela.tflite")
