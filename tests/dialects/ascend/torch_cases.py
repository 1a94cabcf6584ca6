"""Running an operator on torch tensors."""

import torch

from tests.support import from_torch, run_node


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + seed))


def rand(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape) + seed))


def run(op_type, engine, *tensors, outputs=1, **attributes):
    inputs = {f"x{number}": None if x is None else from_torch(x) for number, x in enumerate(tensors)}
    results = run_node(op_type, inputs, engine, outputs=outputs, domain="npu", **attributes)
    results = [torch.tensor(y.astype("f4")).bfloat16() if y.dtype == "bfloat16" else torch.tensor(y) for y in results]
    return results if outputs > 1 else results[0]


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_near(actual, exact, dtype=torch.float32, scale=1):
    """Half an ulp of `dtype`, plus the error of some dozens of float32 operations on values near `scale`."""
    assert actual.dtype == dtype
    rtol = torch.finfo(dtype).eps / 2 + 4e-6
    torch.testing.assert_close(actual.double(), exact.double(), rtol=rtol, atol=4e-6 * scale)
