"""RapidOCR, with the three Paddle models that its wheel holds."""

import numpy as np
import pytest

from tests.clients.on_both_runtimes import on_both_runtimes

REQUIREMENTS = ["rapidocr==3.10.0", "onnxruntime"]


@pytest.mark.sample
def test_rendered_lines_are_read_as_on_onnx_runtime(client):
    lines = ["The quick brown fox", "Invoice 20481, due 7 May"]
    ours, theirs = on_both_runtimes(client, "read_text.py", *lines)
    assert ours["texts"] == theirs["texts"] == lines
    assert ours["boxes"] == theirs["boxes"]
    np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=1e-4)
