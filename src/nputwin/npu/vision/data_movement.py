"""Slices, scatters, fills, sign bits and calibration."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nputwin.npu.calling import decoded
from nputwin.npu.kinds import TypeCode
from nputwin.npu.vision.arguments import flags, integer_list, integers, reals, run

__all__ = [
    "npu_format_cast", "npu_ifmr", "npu_indexing", "npu_masked_fill_range", "npu_one_hot", "npu_scatter",
    "npu_scatter_nd_update", "npu_sign_bits_pack", "npu_sign_bits_unpack", "npu_slice", "npu_stride_add",
]  # fmt: skip

_SIGN_TYPES = {"torch.float32": 0, "torch.float16": 1, "float32": 0, "float16": 1}


def npu_one_hot(self: Any, num_classes: int = -1, depth: int = 1, on_value: float = 1, off_value: float = 0) -> Any:
    """A float32 one-hot code of extent `depth`. `num_classes` is the position of the new axis."""
    attributes = integers(num_classes=num_classes, depth=depth) | reals(on_value=on_value, off_value=off_value)
    return run("npu_one_hot", "NPUOneHot", {"self": self}, **attributes)


def npu_slice(self: Any, offsets: Sequence[int], size: Sequence[int]) -> Any:
    """`self[offset : offset + size]` on every axis."""
    starts, lengths = integer_list("offsets", offsets), integer_list("size", size)
    return run("npu_slice", "NPUSlice", {"self": self}, offsetss=starts, sizes=lengths)


def npu_indexing(
    self: Any, begin: Sequence[int], end: Sequence[int], strides: Sequence[int], begin_mask: int = 0,
    end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0,
) -> Any:  # fmt: skip
    """A strided slice, with the masks of TensorFlow's StridedSlice."""
    return run(
        "npu_indexing",
        "NPUIndexing",
        {"self": self},
        begins=integer_list("begin", begin),
        ends=integer_list("end", end),
        strides=integer_list("strides", strides),
        **integers(begin_mask=begin_mask, end_mask=end_mask, ellipsis_mask=ellipsis_mask),
        **integers(new_axis_mask=new_axis_mask, shrink_axis_mask=shrink_axis_mask),
    )


def npu_scatter(self: Any, indices: Any, updates: Any, dim: int) -> Any:
    """Replace one element of each line along `dim`. indices and updates have self's shape without that axis."""
    return run("npu_scatter", "NPUScatter", {"self": self, "indices": indices, "updates": updates}, **integers(dim=dim))


def npu_scatter_nd_update(self: Any, indices: Any, updates: Any) -> Any:
    """A copy with `self[tuple(index)]` replaced, for each index along the last axis of `indices`."""
    return run("npu_scatter_nd_update", "NPUScatterNdUpdate", {"self": self, "indices": indices, "updates": updates})


def npu_masked_fill_range(self: Any, start: Any, end: Any, value: Any, axis: int = -1) -> Any:
    """A copy with `start[i, j] : end[i, j]` along `axis` filled with `value[i]`."""
    inputs = {"self": self, "start": start, "end": end, "value": value}
    return run("npu_masked_fill_range", "NPUMaskedFillRange", inputs, **integers(axis=axis))


def npu_format_cast(self: Any, acl_format: int, customize_dtype: TypeCode = None, input_dtype: TypeCode = None) -> Any:
    """A copy: storage formats exist only on the device. The two types only choose the size of a format's blocks."""
    return run("npu_format_cast", "NPUFormatCast", {"self": self}, **integers(acl_format=acl_format))


def npu_stride_add(self: Any, other: Any, offset1: float, offset2: float, c1_len: int) -> Any:
    """The sum of the first `16 * c1_len` channels of both. The offsets must be 0."""
    attributes = reals(offset1=offset1, offset2=offset2) | integers(c1_len=c1_len)
    return run("npu_stride_add", "NPUStrideAdd", {"self": self, "other": other}, **attributes)


def npu_sign_bits_pack(self: Any, size: int) -> Any:
    """One bit for each element, 0 where it is negative, as `size` rows of uint8."""
    return run("npu_sign_bits_pack", "NPUSignBitsPack", {"self": self}, **integers(size=size))


def npu_sign_bits_unpack(input: Any, size: int, dtype: TypeCode) -> Any:
    """Each bit as 1 or -1, in `size` rows. `dtype` is PyTorch's or NumPy's float32 or float16."""
    code = decoded("dtype", np.dtype(dtype) if isinstance(dtype, type) else dtype, _SIGN_TYPES)
    return run("npu_sign_bits_unpack", "NPUSignBitsUnpack", {"input": input}, dtype=code, **integers(size=size))


def npu_ifmr(
    data: Any, data_min: Any, data_max: Any, cumsum: Any, min_percentile: float, max_percentile: float,
    search_start: float, search_end: float, search_step: float, with_offset: bool,
) -> tuple[Any, Any]:  # fmt: skip
    """The int8 scale and offset with the least squared error, among multiples of the histogram's range."""
    inputs = {"data": data, "data_min": data_min, "data_max": data_max, "cumsum": cumsum}
    attributes = reals(min_percentile=min_percentile, max_percentile=max_percentile) | flags(with_offset=with_offset)
    attributes |= reals(search_start=search_start, search_end=search_end, search_step=search_step)
    return run("npu_ifmr", "NPUIfmr", inputs, 2, **attributes)
