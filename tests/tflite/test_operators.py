"""Each operator against LiteRT's reference kernels and TFLite Micro. NPUTWIN_TFLITE_SEEDS sets how many models."""

import os

import numpy as np
import pytest

from nputwin.dialects.tflite import dialect
from tests.support import assert_same_bits
from tests.tflite import oracles
from tests.tflite.cases import CASES, built

SEEDS = int(os.environ.get("NPUTWIN_TFLITE_SEEDS", 6))
EVERY = [
    (op, arithmetic, form) for op, (_, forms) in CASES.items() for arithmetic in forms for form in forms[arithmetic]
]


@pytest.mark.parametrize(("op", "arithmetic", "form"), EVERY)
def test_integers_are_the_interpreters_bits_and_floats_are_near(op, arithmetic, form):
    """The first model is compiled. Each runs three times, so that its state counts."""
    for seed in range(SEEDS):
        model = built(op, form, seed)
        data, inputs, count = model.serialise(), list(model.feed.values()), len(model.root.subgraphs[0].outputs)
        ours = oracles.ours(data, arithmetic, "reference" if seed else "compiled")
        theirs = oracles.oracle(data, arithmetic, count)
        if op == "LOCAL_RESPONSE_NORMALIZATION":  # the reference kernel's window is one short of TensorFlow's
            theirs = oracles.calling(oracles.litert.Interpreter(model_content=data))
        for _ in range(3):
            for found, expected in zip(ours(inputs), theirs(inputs), strict=True):
                if expected.dtype.kind == "f":
                    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-5 * abs(expected).max(), strict=True)
                else:
                    assert_same_bits(found, expected)


def test_every_operator_has_a_case():
    assert dialect.operators.keys() - CASES.keys() == {"DENSIFY", "STABLEHLO_COMPOSITE"}  # test_files.py has these
