"""Decoders with quantised weights: a small seeded one, and SmolLM2 if NPUTWIN_ALL_MODELS is set."""

import os

import numpy as np
import pytest

import nputwin
from nputwin.testing import assert_close
from tests.models import catalogue, decoders
from tests.support import assert_same_bits

pytestmark = pytest.mark.cpu_only
MODELS = {
    "int4": lambda level: decoders.seeded(2, 4, level, width=256, inner=352, vocabulary=300),
    "int8": lambda level: decoders.seeded(2, 8, level, width=256, inner=352, vocabulary=300),
    "smollm2": decoders.smollm2,
}


@pytest.mark.parametrize(("new", "past"), [(1, 20), (19, 0)], ids=["token", "prompt"])
@pytest.mark.parametrize("name", MODELS)
def test_logits_pass_the_judge_and_have_the_same_bits_on_any_threads(name, new, past):
    if name == "smollm2" and not os.environ.get("NPUTWIN_ALL_MODELS"):
        pytest.skip("NPUTWIN_ALL_MODELS is not set")
    path, results = MODELS[name](4), []
    for threads in (1, 2, 5):
        feed = decoders.feed(path, new, past, 32)
        results.append(nputwin.InferenceSession(path, threads=threads).run(None, feed, out=decoders.caches_of(feed)))
        for ours, first in zip(results[-1], results[0], strict=True):
            assert_same_bits(ours, first)
    feed, names = decoders.feed(path, new, past, 32), [x.name for x in nputwin.InferenceSession(path).get_outputs()]
    (theirs,) = catalogue.onnx_runtime(MODELS[name](1)).run(["logits"], feed)
    np.testing.assert_allclose(results[0][0], theirs, atol=1e-4 * abs(theirs).max())
    assert_close(path, dict(zip(names, results[0], strict=True)), feed)


def test_weights_that_were_let_go_serve_a_later_plan():
    path = MODELS["int4"](4)
    session, feed = nputwin.InferenceSession(path), decoders.feed(path, 3, 5, 32)
    (first,) = session.run(["logits"], feed)
    assert_same_bits(session.run(None, feed)[0], first)
