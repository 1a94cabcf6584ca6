"""What torch_npu has besides its operators: numbers for types, storage formats, and the `out` forms with workspaces."""

import enum
import weakref
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from nputwin.compat.torch_npu._calls import Function

TYPE_NUMBERS = {
    "float32": 256, "float16": 257, "int8": 258, "int32": 259, "uint8": 260, "int16": 262, "int64": 265, "bool": 268,
    "bfloat16": 283, "int4": 285, "hifloat8": 290, "float8_e5m2": 291, "float8_e4m3fn": 292, "float8_e8m0fnu": 293,
    "float4_e2m1fn_x2": 296, "float4_e1m2fn_x2": 297,
}  # fmt: skip
_WITH_OUT = ("npu_fused_infer_attention_score", "npu_fused_infer_attention_score_v2")


class Format(enum.IntEnum):
    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33


_formats = weakref.WeakKeyDictionary[torch.UntypedStorage, int]()
"""A format changes no element here. It is only remembered."""


def _with_format(tensor: Tensor, acl_format: int) -> Tensor:
    if not torch.compiler.is_compiling():
        _formats[tensor.untyped_storage()] = acl_format
    return tensor


def get_npu_format(tensor: Tensor) -> int:
    return _formats.get(tensor.untyped_storage(), {4: Format.NCHW, 5: Format.NCDHW}.get(tensor.dim(), Format.ND))


def empty_with_format(size: Any, *, acl_format: int = Format.ND, **options: Any) -> Tensor:
    return _with_format(torch.empty(size, **{"device": "npu"} | options), acl_format)


def _no_workspace(*args: Any, **kwargs: Any) -> Tensor:
    """The kernels here keep their own scratch memory."""
    return torch.empty(0, dtype=torch.uint8, device="npu")


def _out_form(function: Function) -> Function:
    def with_out(*args: Any, out: Any, workspace: Any = None, **kwargs: Any) -> tuple[Tensor, ...]:
        (y, lse), (target, other) = function(*args, **kwargs), out
        if (target.numel(), target.dtype) != (y.numel(), y.dtype):
            raise RuntimeError(
                f"{function.__name__}: out[0] must be {y.dtype}{list(y.shape)}, not {target.dtype}{list(target.shape)}"
            )
        return target.copy_(y.reshape(target.shape)), other.resize_(lse.shape).copy_(lse)

    return with_out


def added_to(functions: dict[str, Any]) -> dict[str, Any]:
    cast = functions["npu_format_cast"]

    @wraps(cast)
    def npu_format_cast(self: Tensor, acl_format: Any, *args: Any, **kwargs: Any) -> Tensor:
        number = get_npu_format(acl_format) if isinstance(acl_format, Tensor) else acl_format
        return _with_format(
            cast(self.detach(), number, *args, **kwargs) if not self.requires_grad else self.clone(), number
        )

    def npu_format_cast_(self: Tensor, acl_format: Any, *args: Any, **kwargs: Any) -> Tensor:
        return _with_format(self, get_npu_format(acl_format) if isinstance(acl_format, Tensor) else acl_format)

    for name in _WITH_OUT:
        functions[name].out = _out_form(functions[name])
    workspaces = ["_npu_paged_attention_get_workspace", *(f"_{name}_get_max_workspace" for name in _WITH_OUT)]
    others = (Format, empty_with_format, get_npu_format, npu_format_cast, npu_format_cast_)
    return functions | TYPE_NUMBERS | dict.fromkeys(workspaces, _no_workspace) | {x.__name__: x for x in others}
