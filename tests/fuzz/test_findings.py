"""What the fuzzers have found, each in its plainest form."""

import numpy as np
import pytest
import torch

import nputwin
from nputwin.export import lower_model
from tests.support import parse, refusal


def test_names_that_are_not_utf8_are_run_under_escapes_and_refused_for_writing():
    data = parse("(float[QQ] QQ) => (y) { [QQ] y = Neg(QQ) }").SerializeToString().replace(b"QQ", b"\xc4\xe3")
    session = nputwin.InferenceSession(data, engine="reference")
    assert session.get_inputs()[0][:2] == (r"\xc4\xe3", [r"\xc4\xe3"])
    assert session.run(None, {r"\xc4\xe3": [1.0]})[0].tolist() == [-1]
    with refusal(nputwin.InvalidModel, r"\xc4\xe3", "not UTF-8"):
        lower_model(data)


@pytest.mark.parametrize("layer", ["RNN<hidden_size = 1>(x, w, w)", "GRU<hidden_size = 1>(x, w3, w3)"])
def test_a_recurrence_too_long_to_write_out_is_refused_after_one_step(layer):
    weights = {"w": np.ones((1, 1, 1), np.float32), "w3": np.ones((1, 3, 1), np.float32)}
    with refusal(nputwin.LimitExceeded, "node 'y'", "1,000,000,000 steps", "NPUTWIN_MAX_NODES"):
        nputwin.InferenceSession(
            parse(f"(float[1000000000, 1, 1] x) => (y) {{ y = {layer} }}", **weights), engine="reference"
        )


def test_a_stride_that_is_never_taken_may_be_of_any_size(engine):
    model = parse(f"(float[1, 1, 4] x) => (y) {{ y = MaxPool<kernel_shape = [2], strides = [{2**62}]>(x) }}")
    assert nputwin.InferenceSession(model, engine=engine).run(None, {"x": [[[1.0, 2, 3, 4]]]})[0].tolist() == [[[2]]]


@pytest.mark.parametrize("name", ["scale", "unknown"])
def test_a_graph_is_not_among_the_attributes_that_a_vendors_parser_ignores(name):
    node = f"npu.NPUScaledMaskedSoftmax<{name} = g () => (t) {{ t = Neg(x) }}>(x, mask)"
    with refusal(nputwin.InvalidModel, "node 'y'", repr(name)):
        nputwin.InferenceSession(parse(f"(float[1, 1, 2, 2] x, bool[1, 1, 2, 2] mask) => (y) {{ y = {node} }}"))


def test_a_window_over_a_million_channels_loads_at_once_and_a_long_one_is_right(engine):
    nputwin.InferenceSession(parse("(float[1, 1000000, 1] x) => (y) { y = LRN<size = 1000001>(x) }"), engine=engine)
    x = np.random.default_rng(0).standard_normal((2, 70, 3), np.float32)
    session = nputwin.InferenceSession(
        parse("(float[2, 70, 3] x) => (y) { y = LRN<size = 41, alpha = 1.0>(x) }"), engine=engine
    )
    expected = torch.nn.functional.local_response_norm(torch.from_numpy(x), 41, alpha=1.0)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, rtol=1e-5)
