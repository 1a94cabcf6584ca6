"""Quantised and grouped matrix products."""

from typing import Any

import numpy as np

from nputwin.errors import InvalidInput
from nputwin.formats.dtypes import Array
from nputwin.npu.calling import decoded, like
from nputwin.npu.forwarding import forward, forward_arrays, stated_types, type_code
from nputwin.npu.kinds import Ints, Tensors, TypeCode
from nputwin.npu.quantisers import as_bytes
from nputwin.runtime.arrays import as_array

__all__ = [
    "npu_grouped_matmul",
    "npu_grouped_matmul_swiglu_quant",
    "npu_grouped_matmul_swiglu_quant_v2",
    "npu_mm_all_reduce_base",
    "npu_quant_matmul",
    "npu_transpose_batchmatmul",
    "npu_transpose_quant_batchmatmul",
    "npu_weight_quant_batchmatmul",
]


_RESULT_TYPES = ("int8", "float16", "bfloat16", "int32")
_PER_WEIGHT = ("weight", "bias", "scale", "offset", "antiquant_scale", "antiquant_offset")
_PER_INPUT = ("x", "per_token_scale")


def npu_weight_quant_batchmatmul(
    x: Any,
    weight: Any,
    antiquant_scale: Any,
    antiquant_offset: Any = None,
    quant_scale: Any = None,
    quant_offset: Any = None,
    bias: Any = None,
    antiquant_group_size: int = 0,
    inner_precise: int = 0,
    weight_dtype: TypeCode = None,
) -> Any:
    """`x @ ((weight + antiquant_offset) * antiquant_scale) + bias`; as int8 if there is a `quant_scale`."""
    return forward(npu_weight_quant_batchmatmul, "NPUWeightQuantBatchMatmulV2", locals())


def npu_quant_matmul(
    x1: Any,
    x2: Any,
    scale: Any,
    *,
    offset: Any = None,
    pertoken_scale: Any = None,
    bias: Any = None,
    output_dtype: TypeCode = None,
    x1_dtype: TypeCode = None,
    x2_dtype: TypeCode = None,
    pertoken_scale_dtype: TypeCode = None,
    scale_dtype: TypeCode = None,
    group_sizes: Ints = None,
    y_scale: Any = None,
) -> Any:
    """The product of int8, packed int4, FP8 or packed FP4 operands, scaled. The result is int8 by default."""
    output_dtype = type_code("output_dtype", output_dtype, *_RESULT_TYPES, "float32")
    arguments = locals() | stated_types(locals(), "x1_dtype", "x2_dtype", "scale_dtype", "pertoken_scale_dtype")
    return forward(npu_quant_matmul, "QuantBatchMatmul", arguments, output_dtype="dtype")


def npu_mm_all_reduce_base(
    x1: Any,
    x2: Any,
    hcom: str,
    *,
    reduce_op: str = "sum",
    bias: Any = None,
    antiquant_scale: Any = None,
    antiquant_offset: Any = None,
    x3: Any = None,
    dequant_scale: Any = None,
    pertoken_scale: Any = None,
    comm_quant_scale_1: Any = None,
    comm_quant_scale_2: Any = None,
    antiquant_group_size: int = 0,
    comm_turn: int = 0,
    group_sizes: Ints = None,
    y_dtype: TypeCode = None,
    x1_dtype: TypeCode = None,
    x2_dtype: TypeCode = None,
    dequant_scale_dtype: TypeCode = None,
    pertoken_scale_dtype: TypeCode = None,
    comm_quant_mode: int = 0,
    comm_mode: str | None = None,
) -> Any:
    """`x1 @ x2 + bias + x3`, in a world of one device."""
    return forward(npu_mm_all_reduce_base, "NPUMmAllReduceBase", locals(), comm_mode=None)


def npu_grouped_matmul_swiglu_quant(
    x: Any, weight: Any, group_list: Any, weight_scale: Any, x_scale: Any, *, bias: Any = None, offset: Any = None
) -> tuple[Any, ...]:
    """A grouped int8 product, SwiGLU and dynamic quantisation: the codes, their scales, and zeros."""
    return forward(npu_grouped_matmul_swiglu_quant, "GroupedMatmulSwigluQuant", locals())


def npu_grouped_matmul(
    x: Tensors,
    weight: Tensors,
    *,
    bias: Tensors = None,
    scale: Tensors = None,
    offset: Tensors = None,
    antiquant_scale: Tensors = None,
    antiquant_offset: Tensors = None,
    per_token_scale: Tensors = None,
    group_list: Any = None,
    activation_input: Tensors = None,
    activation_quant_scale: Tensors = None,
    activation_quant_offset: Tensors = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    act_type: int | None = 0,
    tuning_config: Ints = None,
    output_dtype: TypeCode = None,
    x_dtype: TypeCode = None,
    weight_dtype: TypeCode = None,
    scale_dtype: TypeCode = None,
    per_token_scale_dtype: TypeCode = None,
) -> list[Any]:
    """A product for each group. Operands are lists, with one tensor for all groups or one for each.

    The result has a tensor for each weight if `split_item` is 0 or 1, and one tensor if it is 2 or 3.
    """
    arguments = locals() | stated_types(locals(), "x_dtype", "weight_dtype", "scale_dtype", "per_token_scale_dtype")
    is_joined = decoded("split_item", split_item or 0, {0: False, 1: False, 2: True, 3: True})
    if output_dtype is not None:
        arguments["output_dtype"] = type_code("output_dtype", output_dtype, *_RESULT_TYPES, "float32")
    inputs, weights = _entries(arguments, _PER_INPUT), _entries(arguments, _PER_WEIGHT)

    def multiply(**operands: Any) -> Array:
        names = {"output_dtype": "dtype", "split_item": None, "tuning_config": None}
        return forward_arrays(npu_grouped_matmul, "GroupedMatmul", arguments | operands, **names)[0]

    if len(inputs) == len(weights) == 1 and (
        group_list is not None and (group_type == 2 or weights[0]["weight"].ndim == 3)
    ):
        if not is_joined:
            raise InvalidInput("npu_grouped_matmul: one weight for all groups needs a split_item of 2 or 3")
        return [like(x[0], multiply(**inputs[0], **weights[0]))]
    if group_type not in (None, -1, 0) or (group_type == -1 and group_list is not None):
        raise InvalidInput(f"npu_grouped_matmul: group_type {group_type} does not fit these weights and group_list")
    if group_list is not None:
        inputs = _cut_into_groups(inputs, group_list, group_list_type or 0)
    if len(inputs) != len(weights):
        raise InvalidInput(f"npu_grouped_matmul: there are {len(inputs)} groups, but {len(weights)} weights")
    results = [multiply(**a, **b, group_list=None, group_type=-1) for a, b in zip(inputs, weights, strict=True)]
    if is_joined and len({(y.shape[1:], y.dtype) for y in results}) > 1:
        raise InvalidInput("npu_grouped_matmul: results that are joined must have one width and type")
    return [like(x[0], y) for y in ([np.concatenate(results)] if is_joined else results)]


def npu_grouped_matmul_swiglu_quant_v2(
    x: Any,
    weight: Tensors,
    weight_scale: Tensors,
    x_scale: Any,
    group_list: Any,
    *,
    smooth_scale: Any = None,
    weight_assist_matrix: Tensors = None,
    bias: Any = None,
    dequant_mode: int | None = 0,
    dequant_dtype: TypeCode = 0,
    quant_mode: int | None = 0,
    quant_dtype: TypeCode = 1,
    group_list_type: int | None = 0,
    tuning_config: Ints = None,
    x_dtype: TypeCode = None,
    weight_dtype: TypeCode = None,
    weight_scale_dtype: TypeCode = None,
    x_scale_dtype: TypeCode = None,
) -> tuple[Any, ...]:
    """A grouped product, SwiGLU and dynamic quantisation, by rows or to an MX format: the codes and their scales."""
    arguments: dict[str, Any] = locals() | stated_types(locals(), "x_dtype", "weight_dtype")
    arguments["quant_dtype"] = code = type_code(
        "quant_dtype", quant_dtype, "int8", "float8_e5m2", "float8_e4m3fn", "float4_e2m1fn"
    )
    for name in ("weight", "weight_scale"):
        parts = [as_array(part, name) for part in arguments[name]] if isinstance(arguments[name], list | tuple) else []
        if len({(part.shape, part.dtype) for part in parts}) != 1:
            raise InvalidInput(f"npu_grouped_matmul_swiglu_quant_v2: {name} must be a list of tensors of one type")
        arguments[name] = parts[0] if len(parts) == 1 else np.stack(parts)
    ignored = dict.fromkeys(("dequant_mode", "dequant_dtype", "tuning_config", "weight_scale_dtype", "x_scale_dtype"))
    arrays = forward_arrays(npu_grouped_matmul_swiglu_quant_v2, "GroupedMatmulSwigluQuantV2", arguments, **ignored)
    return as_bytes(x, arrays, code)


def npu_transpose_batchmatmul(
    input: Any,
    weight: Any,
    *,
    bias: Any = None,
    scale: Any = None,
    perm_x1: Ints = None,
    perm_x2: Ints = None,
    perm_y: Ints = None,
    batch_split_factor: int | None = 1,
) -> Any:
    """A batch of products of the permuted operands, as `[M, B, N]`."""
    return forward(npu_transpose_batchmatmul, "TransposeBatchMatMul", locals(), input="x1", weight="x2")


def npu_transpose_quant_batchmatmul(
    x1: Any,
    x2: Any,
    dtype: TypeCode,
    *,
    bias: Any = None,
    x1_scale: Any = None,
    x2_scale: Any = None,
    group_sizes: Ints = None,
    perm_x1: Ints = None,
    perm_x2: Ints = None,
    perm_y: Ints = None,
    batch_split_factor: int | None = 1,
    x1_dtype: TypeCode = None,
    x2_dtype: TypeCode = None,
) -> Any:
    """`npu_transpose_batchmatmul` of FP8 operands. The scales' types and shapes tell their groups."""
    dtype = type_code("dtype", dtype, "float16", "bfloat16")
    arguments = locals() | stated_types(locals(), "x1_dtype", "x2_dtype")
    return forward(npu_transpose_quant_batchmatmul, "TransposeQuantBatchMatMul", arguments, group_sizes=None)


def _entries(arguments: dict[str, Any], names: tuple[str, ...]) -> list[dict[str, Any]]:
    """The first arrays of the lists that have these names, then the second, and so on. The leader is required."""
    lists: dict[str, Any] = {name: [] if arguments[name] is None else arguments[name] for name in names}
    leader = lists[names[0]]
    for name, items in lists.items():
        if not isinstance(items, list | tuple) or not leader or len(items) not in (0, len(leader)):
            length = "that is not empty" if name == names[0] else f"as long as {names[0]}"
            raise InvalidInput(f"npu_grouped_matmul: {name} must be a list of tensors {length}")
    return [
        {name: as_array(items[place], name) if items else None for name, items in lists.items()}
        for place in range(len(leader))
    ]


def _cut_into_groups(inputs: list[dict[str, Any]], group_list: Any, form: int) -> list[dict[str, Any]]:
    """One entry for each group of rows. Several inputs are the groups already, and must agree with the list."""
    entries = as_array(group_list, "group_list")
    if entries.ndim != 1 or entries.dtype.kind != "i" or form not in (0, 1):
        raise InvalidInput("npu_grouped_matmul: with a list of weights, group_list must be integer ends or counts")
    counts = (entries if form else np.diff(entries, prepend=0)).tolist()
    rows = [len(entry["x"]) if entry["x"].ndim == 2 else -1 for entry in inputs]
    if len(inputs) > 1 and counts == rows:
        return inputs
    if min(counts, default=-1) < 0 or [sum(counts)] != rows:
        raise InvalidInput(
            f"npu_grouped_matmul: group_list gives groups of {counts} rows, which do not make up x [M, K]"
        )
    (whole,), ends = inputs, np.cumsum(counts)
    if whole["per_token_scale"] is not None and whole["per_token_scale"].shape != tuple(rows):
        raise InvalidInput("npu_grouped_matmul: per_token_scale must have an entry for each row of x")
    return [
        {name: None if array is None else array[end - count : end] for name, array in whole.items()}
        for count, end in zip(counts, ends, strict=True)
    ]
