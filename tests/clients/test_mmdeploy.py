"""The operators that mmdeploy exports for ONNX Runtime, against the kernels that it ships for them."""

import numpy as np
import onnx
import pytest

import nputwin
from tests.clients.environments import PROGRAMS
from tests.support import one_node

REQUIREMENTS = ["mmdeploy-runtime==1.3.1", "onnxruntime"]
random = np.random.default_rng(0)


def uniform(low, high, *shape):
    return random.uniform(low, high, shape).astype(np.float32)


X, SCORES = uniform(-1, 1, 2, 4, 9, 11), uniform(0, 1, 2, 3, 200)
TURNED = uniform([0, 0, 1, 1, -4], [30, 30, 12, 12, 4], 2, 200, 5)
CORNERS = np.concatenate([TURNED[..., :2], TURNED[..., :2] + TURNED[..., 2:4]], -1)
ROIS = np.column_stack([np.arange(200) % 2, TURNED[0]]).astype(np.float32)
GRID = uniform(-1.5, 1.5, 2, 5, 6, 2)
POOLED = {"output_height": 2, "output_width": 3, "spatial_scale": 0.4}
CASES = [
    ("grid_sampler", [X, GRID], {"interpolation_mode": 0, "padding_mode": 2, "align_corners": 0}),
    (
        "MMCVModulatedDeformConv2d",
        [X, uniform(-2, 2, 2, 36, 5, 11), uniform(0, 1, 2, 18, 5, 11), uniform(-1, 1, 6, 4, 3, 3), uniform(-1, 1, 6)],
        # With several groups, mmdeploy's kernel gives values such as 1e23, from memory that it has not written.
        {"stride": [2, 1], "padding": [1, 2], "dilation": [1, 2], "groups": 1, "deform_groups": 2},
    ),
    ("MMCVRoIAlignRotated", [X, ROIS], POOLED | {"sampling_ratio": 0, "aligned": 1, "clockwise": 1}),
    ("MMCVRoIAlignRotated", [X, ROIS], POOLED | {"sampling_ratio": 2, "aligned": 0, "clockwise": 0}),
    ("NMSRotated", [TURNED, SCORES], {"iou_threshold": 0.2, "score_threshold": 0.3}),
    ("NMSMatch", [CORNERS, SCORES, np.float32([0.2]), np.float32([0.3])], {}),
]  # fmt: skip


@pytest.mark.parametrize(("op_type", "arrays", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_an_operator_gives_the_results_of_mmdeploys_kernel(client, tmp_path, op_type, arrays, attributes):
    model, feed = one_node(op_type, {f"x{n}": x for n, x in enumerate(arrays)}, domain="mmdeploy", **attributes)
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "feed.npz", **feed)
    client.run(PROGRAMS / "mmdeploy_kernels.py", "m.onnx", "feed.npz", "y.npy", cwd=tmp_path)
    (y,) = nputwin.InferenceSession(model).run(None, feed)
    np.testing.assert_allclose(y, np.load(tmp_path / "y.npy"), rtol=2e-5, atol=2e-5, strict=True)
