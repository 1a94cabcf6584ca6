"""Gradients of the training operators. Results come from nputwin's kernels, and gradients from PyTorch in float32."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nputwin.compat.torch_npu._aliases import on_device
from nputwin.compat.torch_npu._attention_gradient import attention_formula
from nputwin.compat.torch_npu._calls import Arguments, Function, map_tensors, tensors_in
from nputwin.compat.torch_npu._errors import NotSupported
from nputwin.compat.torch_npu._placement import host_view

Formula = Callable[..., dict[int, Tensor]]
"""The differentiable results by position. Its named parameters that are tensors are those that may need gradients."""


def _rms_norm(self: Tensor, gamma: Tensor, epsilon: float, **_: Any) -> dict[int, Tensor]:
    return {0: F.rms_norm(self, gamma.shape, gamma, epsilon)}


def _add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float, **_: Any) -> dict[int, Tensor]:
    return _rms_norm(x1 + x2, gamma, epsilon) | {2: x1 + x2}


def _deep_norm(x: Tensor, gx: Tensor, beta: Tensor, gamma: Tensor, alpha: float, epsilon: float) -> dict[int, Tensor]:
    return {2: F.layer_norm(alpha * x + gx, gamma.shape, gamma, beta, epsilon)}


def _group_norm_silu(input: Tensor, weight: Tensor, bias: Tensor, group: int, eps: float) -> dict[int, Tensor]:
    return {0: F.silu(F.group_norm(input, group, weight, bias, eps))}


def _rotary_mul(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str, **others: Any) -> dict[int, Tensor]:
    if others["rotate"] is not None:
        turned = self @ others["rotate"]
    elif rotary_mode == "interleave":
        turned = torch.stack([-self[..., 1::2], self[..., ::2]], -1).flatten(-2)
    else:
        first, second = self.chunk(2, -1)
        turned = torch.cat([-second, first], -1)
    return {0: self * r1 + turned * r2}


def _swiglu(self: Tensor, dim: int) -> dict[int, Tensor]:
    gate, other = self.chunk(2, dim)
    return {0: F.silu(gate) * other}


def _geglu(self: Tensor, dim: int, approximate: int, activate_left: bool) -> dict[int, Tensor]:
    other, gate = self.chunk(2, dim)[:: -1 if activate_left else 1]
    return {0: other * F.gelu(gate, approximate="tanh" if approximate else "none")}


def _scaled_masked_softmax(x: Tensor, mask: Tensor, scale: float, fixed_triu_mask: bool) -> dict[int, Tensor]:
    if fixed_triu_mask:
        mask = x.new_ones(x.shape[-2:], dtype=torch.bool).triu(1)
    return {0: (x * scale).masked_fill(mask, -10000.0).softmax(-1)}


def _token_permute(tokens: Tensor, indices: Tensor, num_out_tokens: int | None, **_: Any) -> dict[int, Tensor]:
    order = indices.flatten().argsort(stable=True)[: num_out_tokens or None]
    return {0: tokens[order // (indices.numel() // len(tokens))]}


def _token_unpermute(
    permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None, **_: Any
) -> dict[int, Tensor]:
    rows = F.pad(permuted_tokens, (0, 0, 0, 1))[sorted_indices.clamp(max=len(permuted_tokens))]
    return {0: rows if probs is None else (rows.unflatten(0, probs.shape) * probs[..., None]).sum(1)}


def _fast_gelu(self: Tensor) -> dict[int, Tensor]:
    return {0: self * torch.sigmoid(1.702 * self)}


FORMULAS: dict[str, tuple[Formula, tuple[int, ...]]] = {
    "npu_add_rms_norm": (_add_rms_norm, (0, 2)),
    "npu_deep_norm": (_deep_norm, (2,)),
    "npu_fast_gelu": (_fast_gelu, (0,)),
    "npu_fusion_attention": (attention_formula, (0,)),
    "npu_geglu": (_geglu, (0,)),
    "npu_gelu": (lambda self, approximate: {0: F.gelu(self, approximate=approximate)}, (0,)),
    "npu_group_norm_silu": (_group_norm_silu, (0,)),
    "npu_mish": (lambda self: {0: F.mish(self)}, (0,)),
    "npu_moe_token_permute": (_token_permute, (0,)),
    "npu_moe_token_unpermute": (_token_unpermute, (0,)),
    "npu_rms_norm": (_rms_norm, (0,)),
    "npu_rotary_mul": (_rotary_mul, (0,)),
    "npu_scaled_masked_softmax": (_scaled_masked_softmax, (0,)),
    "npu_swiglu": (_swiglu, (0,)),
}
"""With the positions of the results that have gradients."""


def needing_gradients(arguments: Arguments) -> list[str]:
    if not torch.is_grad_enabled():
        return []
    return [name for name, item in arguments.items() if any(tensor.requires_grad for tensor in tensors_in(item))]


def with_gradients(name: str, compute: Function, arguments: Arguments, wanted: list[str]) -> Any:
    """`compute(arguments)`, as a node of the autograd graph. `arguments` has every parameter."""
    allowed = inspect.signature(FORMULAS[name][0]).parameters if name in FORMULAS else ()
    if refused := [argument for argument in wanted if argument not in allowed]:
        raise NotSupported(
            f"{name}: nputwin has no gradient for {refused[0]!r}, which requires one. "
            "Detach it, or make the call under torch.no_grad()."
        )
    names = [argument for argument, item in arguments.items() if isinstance(item, Tensor)]
    return _Differentiable.apply(name, compute, arguments, names, *(arguments[argument] for argument in names))


def _widened(tensor: Tensor) -> Tensor:
    host = host_view(tensor).detach()
    return host.float() if host.is_floating_point() else host


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, name: str, compute: Function, arguments: Arguments, names: list[str], *tensors: Tensor
    ) -> Any:
        ctx.formula, positions = FORMULAS[name]
        ctx.names, ctx.others = names, {key: item for key, item in arguments.items() if key not in names}
        ctx.save_for_backward(*tensors)
        results = compute(arguments)
        if isinstance(results, tuple | list):
            plain = [item for position, item in enumerate(results) if position not in positions]
            ctx.mark_non_differentiable(*tensors_in(plain))
            return tuple(results)
        return results

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        tensors, needed = ctx.saved_tensors, ctx.needs_input_grad[4:]
        wide = [_widened(tensor).requires_grad_(flag) for tensor, flag in zip(tensors, needed, strict=True)]
        others = {name: map_tensors(_widened, item) for name, item in ctx.others.items()}
        with torch.enable_grad(), torch._C._DisableAutocast():
            results = ctx.formula(**dict(zip(ctx.names, wide, strict=True)), **others)
            results = {position: y for position, y in results.items() if y.requires_grad}
            seeds = [_widened(gradients[position]) for position in results]
            found = iter(torch.autograd.grad(list(results.values()), [x for x in wide if x.requires_grad], seeds))
        pairs = zip(tensors, needed, strict=True)
        return (
            None,
            None,
            None,
            None,
            *(on_device(next(found).to(x.dtype, copy=True)) if flag else None for x, flag in pairs),
        )
