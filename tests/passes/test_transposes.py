import numpy as np
import onnxruntime
import pytest

import nputwin
from tests.support import parse


@pytest.mark.cpu_only
def test_an_image_stays_channels_last_from_one_convolution_to_the_next():
    text = """(float[n, 8, 6, 5] x) => (y) {
        a = Conv(x, w)  b = Relu(a)  c = Conv(b, w)  d = Add(c, b)  e = Concat<axis = 1>(d, b)  y = Conv(e, v) }"""
    random = np.random.default_rng(0)
    x, w, v = (
        random.integers(-3, 4, shape).astype(np.float32) for shape in ((2, 8, 6, 5), (8, 8, 1, 1), (3, 16, 1, 1))
    )
    model = parse(text, w=w, v=v)
    session, peer = nputwin.InferenceSession(model), onnxruntime.InferenceSession(model.SerializeToString())
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], peer.run(None, {"x": x})[0])
    *between, _ = session.explain({"x": x}).splitlines()[1:]
    assert all("6, 5, 8]" in step or "6, 5, 16]" in step for step in between[:-1]) and len(between) <= 4
