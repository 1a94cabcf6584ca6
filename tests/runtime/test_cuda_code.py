"""What needs no GPU: planning for one, and generating its code."""

from unittest import mock

import numpy as np
import pytest

import nputwin
from nputwin.jit.compiler import code_of
from nputwin.jit.target import Target
from nputwin.runtime.cuda import engine
from tests.runtime.test_determinism import cases
from tests.support import one_node

X = np.random.default_rng(0).standard_normal((3, 8, 8), np.float32)
CASES = [
    *cases(),
    one_node("LSTM", {"x": X, "w": X[:1], "r": X[:1, :, :2]}, constants=["w", "r"], hidden_size=2),
    one_node("ConvTranspose", {"x": X[None], "w": X[:, None, :4, :4]}, constants=["w"], strides=[2, 2]),
    one_node("TopK", {"x": X, "k": np.int64([2])}, 2, constants=["k"]),
]


class Bound(BaseException):
    pass


@pytest.mark.parametrize(("model", "feed"), CASES, ids=[model.graph.node[-1].op_type for model, _ in CASES])
def test_a_model_is_planned_and_its_kernels_become_ptx(model, feed, monkeypatch):
    target, kernels = Target("nvptx64-nvidia-cuda", "sm_80", ("ptx78",)), []
    monkeypatch.setattr(engine, "current_gpu", lambda: (mock.MagicMock(), target))
    monkeypatch.setattr(engine, "to_device", lambda _: mock.Mock(_address=0))
    monkeypatch.setattr(engine, "loaded", lambda routine, *_: kernels.append(code_of(routine, target)))
    monkeypatch.setattr(engine._Bound, "run", mock.Mock(side_effect=Bound))
    with pytest.raises(Bound):
        nputwin.InferenceSession(model, device="cuda").run(None, feed)
    assert kernels and all(b".target sm_80" in code and b".entry" in code for code in kernels)
