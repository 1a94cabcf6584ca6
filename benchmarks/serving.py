"""Ascend's serving operators at the sizes of a language model, in float16."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from benchmarks.timing import US, Result, interleave
from nputwin import npu

F = torch.nn.functional


def halves(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).half()


def attention(threads: int) -> Iterator[Result]:
    for heads, length, causal in [(8, 2048, False), (8, 2048, True), (2, 8192, True)]:
        q, k, v = halves(3, 1, heads, length, 128)
        options = {"num_heads": heads, "scale_value": 128**-0.5, "input_layout": "BNSD", "sparse_mode": 2 * causal}
        mask = torch.ones(2048, 2048, dtype=torch.bool).triu(1) if causal else None
        contestants = {
            US: lambda: npu.npu_prompt_flash_attention(q, k, v, atten_mask=mask, **options),  # noqa: B023
            "PyTorch": lambda: F.scaled_dot_product_attention(q, k, v, is_causal=causal),  # noqa: B023
        }
        torch.testing.assert_close(*(contestant() for contestant in contestants.values()), atol=2e-3, rtol=2e-3)
        case = f"{'Causal attention' if causal else 'Attention'}, float16 {heads}×{length}×128"
        yield Result(case, interleave(contestants, rounds=5, runs=1), 1)


def _norm(x: torch.Tensor, gamma: torch.Tensor) -> torch.Tensor:
    return F.rms_norm(x.float(), gamma.shape, gamma.float(), 1e-6)


def _quantised(x: torch.Tensor) -> torch.Tensor:
    return torch.round(x / (x.abs().amax(-1, keepdim=True) / 127)).to(torch.int8)


def _gated(x: torch.Tensor) -> torch.Tensor:
    a, b = x.float().chunk(2, -1)
    return F.silu(a) * b


def _rotated(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    a, b = x.float().chunk(2, -1)
    return (x.float() * cos + torch.cat([-b, a], -1) * sin).half()


def memory_bound(threads: int) -> Iterator[Result]:
    """Each must take half of `torch.compile`'s time, or at most 1.5 times that of copying its bytes."""
    (x, y), gamma, (cos, sin) = halves(2, 4096, 4096), halves(4096), halves(2, 1, 4096, 1, 128)
    cases: dict[str, tuple[Callable[..., object], Callable[..., object], list[torch.Tensor]]] = {
        "RmsNorm": (npu.npu_rms_norm, lambda x, g: _norm(x, g).half(), [x, gamma]),
        "AddRmsNorm": (npu.npu_add_rms_norm, lambda x, y, g: (_norm(x + y, g).half(), x + y), [x, y, gamma]),
        "SwiGlu": (npu.npu_swiglu, lambda x: _gated(x).half(), [x]),
        "FastGelu": (npu.npu_fast_gelu, lambda x: (x.float() * torch.sigmoid(1.702 * x.float())).half(), [x]),
        "RotaryMul": (npu.npu_rotary_mul, _rotated, [x.reshape(1, 4096, 32, 128), cos, sin]),
        "DynamicQuant": (npu.npu_dynamic_quant, lambda x: _quantised(x.float()), [x]),
    }
    for name, (ours, formula, tensors) in cases.items():
        compiled, results = torch.compile(formula), [_listed(f(*tensors)) for f in (ours, formula)]
        torch.testing.assert_close(results[0][0], results[1][0], rtol=4e-3, atol=4e-3 if name != "DynamicQuant" else 1)
        source = torch.from_numpy(np.ones(sum(t.nbytes for t in (*tensors, *results[0])) // 2, np.uint8))
        times = interleave({
            US: lambda: ours(*tensors), "torch.compile": lambda: compiled(*tensors),  # noqa: B023
            "a copy": lambda: torch.from_numpy(np.empty(source.shape, np.uint8)).copy_(source),  # noqa: B023
        }, rounds=5)  # fmt: skip
        for peer, limit in (("torch.compile", 0.5), ("a copy", 1.5)):
            yield Result(f"{name}, float16 4096×4096, against {peer}", {US: times[US], peer: times[peer]}, limit)


def _listed(results: object) -> list[torch.Tensor]:
    return list(results) if isinstance(results, tuple) else [results]
