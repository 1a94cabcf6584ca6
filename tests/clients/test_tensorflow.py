"""Models that TensorFlow's converter writes, against LiteRT's reference kernels."""

import os
from pathlib import Path

import numpy as np
import pytest

import nputwin
from tests.clients.environments import PROGRAMS, Environment
from tests.support import assert_same_bits
from tests.tflite import oracles

REQUIREMENTS = ["tensorflow-cpu"]
LARGE = ["resnet50.int8", "inception_v3.int8", "efficientnet_b0.int8", "mobilenet_v3.int8", "unet.int8"]
NAMES = [f"classifier.{form}" for form in ("int8", "uint8", "float16", "dynamic", "float32")]
NAMES += [f"{name}.float32" for name in ("recurrent", "text", "detector", "stream")]
NAMES += ["pruned.sparse", "text.dynamic", "small_encoder.int8", "small_encoder.dynamic", "small_unet.int8", *LARGE]


def converted(name):
    folder = Path(os.environ.get("NPUTWIN_MODELS_DIR", Path(__file__).parents[2] / "build/models"), "tflite")
    if not (path := folder / f"{name}.tflite").exists():
        folder.mkdir(parents=True, exist_ok=True)
        Environment("tensorflow", REQUIREMENTS).run(PROGRAMS / "convert_to_tflite.py", folder, name)
    return path


@pytest.mark.parametrize("name", NAMES)
def test_a_converted_model_gives_the_reference_kernels_results(name):
    data = converted(name).read_bytes()
    theirs, ours = oracles.reference_kernels(data), oracles.ours(data, "litert")
    inputs = oracles.seeded_inputs(nputwin.InferenceSession(data).get_inputs(), np.random.default_rng(0))
    for found, expected in zip(ours(inputs), oracles.calling(theirs)(inputs), strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, atol=2e-4 * abs(expected).max(initial=1), strict=True)
        else:
            assert_same_bits(found, expected)
