"""Conversions between the names of element types, which optimum uses for IO binding."""

from typing import Any

import numpy as np
import onnx

from nputwin.dialects.onnx.schema import dtype_of
from nputwin.formats.dtypes import as_dtype
from nputwin.graph.types import type_name


class TypeHelper:
    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return onnx.TensorProto.DataType.Value(ort_type.removeprefix("tensor(").removesuffix(")").upper())

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        dtype = dtype_of(TypeHelper.ort_type_to_onnx_type(ort_type)).numpy
        return bool if dtype.kind == "b" else dtype.type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        import torch

        if not isinstance(torch_type := getattr(torch, np.dtype(numpy_type).name, None), torch.dtype):
            raise ValueError(f"PyTorch has no {type_name(as_dtype(numpy_type))}")
        return torch_type

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        dtype = np.dtype(str(torch_type).removeprefix("torch."))
        return bool if dtype.kind == "b" else dtype.type

    @staticmethod
    def get_io_numpy_type_map(ort_session: Any) -> dict[str, Any]:
        values = [*ort_session.get_inputs(), *ort_session.get_outputs()]
        return {value.name: TypeHelper.ort_type_to_numpy_type(value.type) for value in values}
