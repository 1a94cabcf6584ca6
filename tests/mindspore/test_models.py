"""Public files, and networks through the real converter, against MindSpore Lite. `make mindspore` runs these."""

import os
from pathlib import Path

import numpy as np
import pytest

import nputwin
from tests.mindspore import networks
from tests.mindspore.lite import PYTHON, Lite, tolerance_for

pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="`make mindspore` installs MindSpore Lite")
PUBLIC = sorted(Path(os.environ.get("NPUTWIN_TEST_DATA", "absent"), "ms").glob("*.ms"))


def assert_agrees(lite, path, arrays=None):
    session, random = nputwin.InferenceSession(path), np.random.default_rng(0)
    inputs = session.get_inputs()
    arrays = arrays or [random.random(x.shape, np.float32) for x in inputs]
    expected = lite.run(path, arrays)
    found = session.run(list(expected), {x.name: array for x, array in zip(inputs, arrays, strict=True)})
    for ours, theirs in zip(found, expected.values(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance_for(path) * abs(theirs).max())


@pytest.mark.parametrize("path", PUBLIC, ids=lambda path: path.stem)
def test_a_public_file_agrees(path):
    with Lite() as lite:
        assert_agrees(lite, path)


@pytest.mark.parametrize("name", networks.NAMES)
def test_a_converted_network_agrees(name, tmp_path):
    source, feed = networks.load(name)
    arrays = [x.astype(np.int32) if x.dtype == np.int64 else x for x in feed.values()]
    with Lite() as lite:
        shapes = {name: list(x.shape) for name, x in feed.items()}
        assert_agrees(lite, lite.convert(source, tmp_path / "m.ms", input_shape=shapes, input_format="NCHW"), arrays)
