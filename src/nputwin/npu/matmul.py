"""Quantised and grouped matrix products."""

from typing import Any

import numpy as np

from nputwin.errors import InvalidInput
from nputwin.formats.dtypes import Array
from nputwin.npu.calling import decoded, like
from nputwin.npu.forwarding import forward, forward_arrays, type_code
from nputwin.runtime.arrays import as_array

__all__ = [
    "npu_grouped_matmul",
    "npu_grouped_matmul_swiglu_quant",
    "npu_mm_all_reduce_base",
    "npu_quant_matmul",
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
    weight_dtype: Any = None,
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
    output_dtype: Any = None,
    x1_dtype: Any = None,
    x2_dtype: Any = None,
    pertoken_scale_dtype: Any = None,
    scale_dtype: Any = None,
    group_sizes: Any = None,
    y_scale: Any = None,
) -> Any:
    """The exact product of int8 or packed int4 operands, scaled. The result is int8 by default."""
    output_dtype = type_code("output_dtype", output_dtype, *_RESULT_TYPES)
    return forward(npu_quant_matmul, "QuantBatchMatmul", locals(), output_dtype="dtype")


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
    group_sizes: Any = None,
    y_dtype: Any = None,
    x1_dtype: Any = None,
    x2_dtype: Any = None,
    dequant_scale_dtype: Any = None,
    pertoken_scale_dtype: Any = None,
    comm_quant_mode: int = 0,
    comm_mode: Any = None,
) -> Any:
    """`x1 @ x2 + bias + x3`, in a world of one device."""
    return forward(npu_mm_all_reduce_base, "NPUMmAllReduceBase", locals(), comm_mode=None)


def npu_grouped_matmul_swiglu_quant(
    x: Any, weight: Any, group_list: Any, weight_scale: Any, x_scale: Any, *, bias: Any = None, offset: Any = None
) -> tuple[Any, ...]:
    """A grouped int8 product, SwiGLU and dynamic quantisation: the codes, their scales, and zeros."""
    return forward(npu_grouped_matmul_swiglu_quant, "GroupedMatmulSwigluQuant", locals())


def npu_grouped_matmul(
    x: Any,
    weight: Any,
    *,
    bias: Any = None,
    scale: Any = None,
    offset: Any = None,
    antiquant_scale: Any = None,
    antiquant_offset: Any = None,
    per_token_scale: Any = None,
    group_list: Any = None,
    activation_input: Any = None,
    activation_quant_scale: Any = None,
    activation_quant_offset: Any = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    act_type: int | None = 0,
    tuning_config: Any = None,
    output_dtype: Any = None,
    x_dtype: Any = None,
    weight_dtype: Any = None,
    scale_dtype: Any = None,
    per_token_scale_dtype: Any = None,
) -> list[Any]:
    """A product for each group. Operands are lists, with one tensor for all groups or one for each.

    The result has a tensor for each weight if `split_item` is 0 or 1, and one tensor if it is 2 or 3.
    """
    arguments = dict(locals())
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
