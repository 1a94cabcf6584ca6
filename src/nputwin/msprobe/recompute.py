"""A dumped call again in float64, with the variance that a sound device's roundings add to each element."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from nputwin import npu
from nputwin.compare.error_model.rounding import Arithmetic, Estimate
from nputwin.compare.error_model.variances import APPROXIMATION
from nputwin.compare.interpreter import Stepper
from nputwin.formats import dtypes
from nputwin.formats.casts import cast
from nputwin.formats.dtypes import Array
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType
from nputwin.msprobe.dump import Call, NotDumped
from nputwin.npu.calling import operator_runner
from nputwin.runtime.arrays import as_array

_POINTWISE = """
    abs add addcdiv addcmul all amax amin and any argmax argmin bfloat16 bitwise_and bitwise_not bitwise_or bitwise_xor
    bool broadcast_to cat ceil chunk clamp clamp_max clamp_min clip clone concat concatenate constant_pad_nd div divide
    double embedding eq expand expand_as flatten flip float floor gather ge gt half hardtanh index_select int isfinite
    isinf isnan le leaky_relu lerp logical_and logical_not logical_or logical_xor long lt masked_fill masked_select max
    max_pool1d max_pool2d max_pool3d maximum min minimum movedim mul multiply narrow ne neg nonzero one_hot or pad
    permute pixel_shuffle pixel_unshuffle prelu radd rdiv reciprocal relu relu6 repeat repeat_interleave reshape rmul
    roll round rsqrt rsub select sign sort split sqrt square squeeze stack sub subtract t take_along_dim threshold tile
    to topk transpose tril triu true_divide truediv type_as unbind unflatten unsqueeze view_as where xor
"""
_APPROXIMATED = """
    acos asin atan celu cos cosh elu erf exp exp2 expm1 gelu glu hardsigmoid hardswish log log10 log1p log2 logsigmoid
    mish pow rpow selu sigmoid silu sin sinh softplus tan tanh
"""
_SUMS = """
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d addmm avg_pool1d avg_pool2d avg_pool3d baddbmm
    batch_norm binary_cross_entropy_with_logits bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d
    conv_transpose3d convolution cosine_similarity cross_entropy cumsum dot einsum grid_sample group_norm index_add
    instance_norm interpolate kl_div l1_loss layer_norm linear log_softmax logsumexp matmul mean mm mse_loss mv nll_loss
    norm normalize outer prod rms_norm scaled_dot_product_attention scatter_add smooth_l1_loss softmax std sum var
"""
_KINDS = {name: kind for kind in (_POINTWISE, _APPROXIMATED, _SUMS) for name in kind.split()}
"""A name in a dump reaches no other function of PyTorch's."""
_OWNERS = {"Functional": torch.nn.functional, "Tensor": torch.Tensor, "Torch": torch}
_TRIALS = 3


def _base_name(name: str) -> str:
    """Without the marks of an operator's method, or of a form that works in place."""
    plain = name.strip("_")
    return plain[1:] if name.startswith("__i") and plain[1:] in _KINDS else plain


def function_of(call: Call) -> Callable[..., Any]:
    if not call.is_forward:
        raise NotDumped("gradients are not computed again")
    if call.namespace == "NPU" and call.function in npu.__all__:
        return getattr(npu, call.function)
    is_listed = _base_name(call.function) in _KINDS or call.function == "dropout"
    if not (is_listed and hasattr(_OWNERS.get(call.namespace), call.function)):
        raise NotDumped("its function is not one that nputwin computes again")
    return getattr(_OWNERS[call.namespace], call.function)


def mapped(convert: Callable[[Any], Any], item: Any) -> Any:
    if isinstance(item, dict):
        return {name: mapped(convert, entry) for name, entry in item.items()}
    return [mapped(convert, entry) for entry in item] if isinstance(item, list | tuple) else convert(item)


def tensors_in(item: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    mapped(lambda x: found.append(x) if isinstance(x, torch.Tensor) else None, item)
    return found


def _in_float64(item: Any) -> Any:
    """A tensor is copied, since a call may write to it."""
    if isinstance(item, torch.Tensor):
        return item.to(torch.float64 if item.is_floating_point() else item.dtype, copy=True)
    return torch.float64 if isinstance(item, torch.dtype) and item.is_floating_point else item


def _by_pytorch(call: Call, args: list[Any], kwargs: dict[str, Any], arithmetic: Arithmetic) -> list[Estimate | None]:
    """Shake the operands by one rounding, and see how far the results move. A sum adds its own roundings."""
    function, kind = function_of(call), _KINDS.get(_base_name(call.function))
    generator, relative = torch.Generator().manual_seed(0), arithmetic.noise.relative

    def run(convert: Callable[[Any], Any]) -> list[torch.Tensor]:
        return tensors_in(function(*mapped(convert, args), **mapped(convert, kwargs)))

    def shaken(item: Any) -> Any:
        if not (isinstance(item := _in_float64(item), torch.Tensor) and item.is_floating_point()):
            return item
        return item.mul_(torch.empty_like(item).bernoulli_(generator=generator).mul_(2 * relative).add_(1 - relative))

    with torch.random.fork_rng(devices=[]):
        state, exact = torch.get_rng_state(), run(_in_float64)
        if not torch.equal(state, torch.get_rng_state()):
            raise NotDumped("it draws random numbers")
    if not any(y.is_floating_point() for y in exact):  # Nothing is rounded, but a number takes the tensor's type.
        return [Estimate(y.numpy()) for y in run(lambda x: x.clone() if isinstance(x, torch.Tensor) else x)]
    operands, trials = tensors_in([args, kwargs]), [run(shaken) for _ in range(_TRIALS)]
    estimates: list[Estimate | None] = []
    for y, *others in zip(exact, *trials, strict=True):
        if not y.is_floating_point():  # Indices beside their values may break a tie either way.
            estimates.append(None)
            continue
        y = y.double()
        moved = torch.stack([(other - y).square() for other in others]).nan_to_num(0, 0).mean(0)
        if kind is _SUMS and y.numel():
            moved = moved + (moved.mean(-1, keepdim=True) if y.dim() else 0)
            terms = max(max(*x.shape, 1, x.numel() // y.numel()) for x in operands)
            moved = moved + terms * arithmetic.of_sums**2 * (moved / relative**2 + y.nan_to_num(0, 0, 0).square()) / 2
        elif kind is _APPROXIMATED:
            reach = operands[0].double().abs().clamp(1, 16) if operands[0].shape == y.shape else 1
            moved = moved + (APPROXIMATION * arithmetic.of_sums * reach) ** 2
        estimates.append(Estimate(y.numpy(), 2 * moved.numpy()))
    return estimates


def _by_our_operators(
    call: Call, args: list[Any], kwargs: dict[str, Any], arithmetic: Arithmetic
) -> list[Estimate | None]:
    """Each operator that the function calls goes through the judge's own rules."""
    found: dict[int, tuple[Array, Estimate]] = {}

    def run(
        caller: str, domain: str, op_type: str, inputs: dict[str, Any], count: int, **attributes: Any
    ) -> list[Array]:
        arrays, names = {name: x for name, x in inputs.items() if x is not None}, [f"output {n}" for n in range(count)]
        node = SourceNode(
            domain, op_type, tuple(x if x in arrays else "" for x in inputs), tuple(names), attributes, caller
        )
        types = {name: PartialType(dtypes.as_dtype(x.dtype), x.shape) for name, x in arrays.items()}
        stepper = Stepper(SourceGraph(types, dict.fromkeys(names, PartialType()), [node]))
        values = {
            n: arithmetic.observed(x) if types[n].dtype in dtypes.FLOATS else Estimate(x) for n, x in arrays.items()
        }
        results = []
        for name, y in stepper.run(node, values, arithmetic).items():
            dtype = stepper.dtypes[name]
            results.append(
                stored := np.array(cast(y.value, dtypes.float64, dtype) if dtype in dtypes.FLOATS else y.value)
            )
            found[stored.ctypes.data] = stored, y
        return results

    token = operator_runner.set(run)
    try:
        results = [as_array(y, "a result") for y in tensors_in(function_of(call)(*args, **kwargs))]
    finally:
        operator_runner.reset(token)
    pairs = [(y, found.get(y.ctypes.data)) for y in results]
    return [pair[1] if pair and pair[0].shape == y.shape and pair[0].dtype == y.dtype else None for y, pair in pairs]


def recompute(call: Call, arithmetic: Arithmetic) -> list[Estimate | None]:
    """An estimate for each tensor among its results, or None for one that cannot be judged."""
    function_of(call)
    return (_by_our_operators if call.namespace == "NPU" else _by_pytorch)(call, *call.arguments(), arithmetic)
