"""What ONNX's node tests leave out of Attention, against PyTorch."""

import numpy as np
import pytest
import torch

from tests.support import run_node

_random = np.random.default_rng(0)
OPERANDS = {
    name: _random.standard_normal((2, heads, n, 8), np.float32)
    for name, heads, n in (("q", 4, 5), ("k", 2, 7), ("v", 2, 7))
}


def by_pytorch(mask):
    operands = map(torch.from_numpy, OPERANDS.values())
    return torch.nn.functional.scaled_dot_product_attention(*operands, mask, enable_gqa=True)


@pytest.mark.parametrize("outputs", [1, 4])
@pytest.mark.parametrize(("dtype", "hidden"), [(np.float32, -np.inf), (bool, False)])
def test_keys_past_a_short_mask_are_hidden(dtype, hidden, outputs, engine):
    mask = np.triu(np.arange(1, 21).reshape(5, 4) / 9, -2).astype(dtype)
    y, *others = run_node("Attention", OPERANDS | {"mask": mask}, engine, opset=24, outputs=outputs)
    whole = torch.from_numpy(np.pad(mask, [(0, 0), (0, 3)], constant_values=hidden))
    np.testing.assert_allclose(y, by_pytorch(whole), atol=1e-5)
    assert [x.shape for x in others] == [(2, 2, 7, 8), (2, 2, 7, 8), (2, 4, 5, 7)][: outputs - 1]


def test_the_widest_window_hides_nothing(engine):
    (y,) = run_node("Attention", OPERANDS, engine, opset=25, left_window_size=2**63 - 1, right_window_size=2**63 - 1)
    np.testing.assert_allclose(y, by_pytorch(None), atol=1e-5)
