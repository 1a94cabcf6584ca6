"""Autocast for the `npu` device. The operators and their policies are torch_npu's, which differ from the CPU's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from nputwin.compat.torch_npu._aten import aten_overload

_KEY = torch._C.DispatchKeySet(DispatchKey.AutocastPrivateUse1)

_LOW_PRECISION = """
    _convolution _convolution.deprecated addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d.input conv_transpose3d.input convolution einsum gru_cell linalg_multi_dot linear
    lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention
"""
_FLOAT32 = """
    acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity dist erfinv exp expm1
    frobenius_norm.dim group_norm hinge_embedding_loss huber_loss kl_div l1_loss layer_norm log log10 log1p log2
    logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss native_layer_norm nll_loss
    nll_loss2d norm.Scalar norm.ScalarOpt_dim nuclear_norm nuclear_norm.dim pdist poisson_nll_loss pow.Scalar
    pow.Tensor_Scalar pow.Tensor_Tensor reciprocal renorm rsqrt sinh smooth_l1_loss soft_margin_loss softplus tan
    triplet_margin_loss
"""
_FLOAT32_UNLESS_TOLD = """
    cumprod cumsum linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm log_softmax.int prod prod.dim_int
    softmax.int sum sum.dim_IntList
"""
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot"

Policy = Callable[[Any, tuple[Any, ...], dict[str, Any]], torch.dtype | None]
"""The type that a call's operands are cast to, or None to leave them."""


def _is_eligible(item: Any) -> bool:
    return isinstance(item, Tensor) and item.is_floating_point() and item.dtype is not torch.float64 and not item.is_cpu


def _cast(item: Any, dtype: torch.dtype) -> Any:
    if isinstance(item, list):
        return [_cast(element, dtype) for element in item]
    return item.to(dtype) if _is_eligible(item) else item


def _float32_unless_told(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.dtype | None:
    given = dict(zip((parameter.name for parameter in operator._schema.arguments), args, strict=False)) | kwargs
    return torch.float32 if given.get("dtype") is None else None


def _widest(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.dtype:
    is_mixed = any(_is_eligible(item) and item.dtype is torch.float32 for item in args)
    return torch.float32 if is_mixed else torch.get_autocast_dtype("npu")


def _kernel(full_name: str, policy: Policy) -> Callable[..., Any]:
    name, _, overload = full_name.partition(".")

    def kernel(*args: Any, **kwargs: Any) -> Any:
        operator = aten_overload(name, overload)
        with torch._C._ExcludeDispatchKeyGuard(_KEY):
            if (dtype := policy(operator, args, kwargs)) is not None:
                args = tuple(_cast(item, dtype) for item in args)
            return operator(*args, **kwargs)

    return kernel


def register(library: torch.library.Library, fallbacks: torch.library.Library) -> None:
    policies: dict[str, Policy] = {
        _LOW_PRECISION: lambda *_: torch.get_autocast_dtype("npu"),
        _FLOAT32: lambda *_: torch.float32,
        _FLOAT32_UNLESS_TOLD: _float32_unless_told,
        _WIDEST: _widest,
    }
    fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for names, policy in policies.items():
        for name in names.split():
            library.impl(name, _kernel(name, policy), "AutocastPrivateUse1")
