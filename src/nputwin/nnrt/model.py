"""NNRt's model builder. Each call makes upstream's checks, in upstream's order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from nputwin.dialects.nnrt.operations import OPERATIONS, Operation
from nputwin.errors import InvalidInput
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType
from nputwin.nnrt.enums import DataType, refusal, require
from nputwin.nnrt.executor import Executor
from nputwin.runtime.arrays import as_array

_FORBIDDEN = "OPERATION_FORBIDDEN"
_LAST_TENSOR_TYPE = 162
_LAST_OPERATION = 108
_LONGEST_LIST = 200
_MOST_BYTES = 2**32 - 1


@dataclass
class _Tensor:
    dtype: DType | None
    shape: tuple[int, ...]
    tensor_type: int
    data: Array | None = None

    @property
    def type(self) -> PartialType:
        return PartialType(self.dtype, tuple(None if extent == -1 else extent for extent in self.shape))


def _is_in(number: object, allowed: range) -> bool:
    return isinstance(number, Integral) and int(number) in allowed


def _integers(name: str, items: Any) -> list[int]:
    is_list = isinstance(items, Sequence) or (isinstance(items, np.ndarray) and items.ndim == 1)
    require(
        is_list and all(isinstance(x, Integral) for x in items), f"{name} must be a list of integers, not {items!r}"
    )
    return list(map(int, items))


def _name(index: int) -> str:
    return f"tensor {index}"


class Model:
    """Add tensors and operations, name the inputs and outputs, finish, and compile.

    A tensor's index is its position in the order of adding. A refused call raises `NNRtError` and changes nothing.
    """

    def __init__(self) -> None:
        self._tensors: list[_Tensor] = []
        self._nodes: list[SourceNode] = []
        self._inputs: list[int] = []
        self._outputs: list[int] = []
        self._is_finished = False

    def add_tensor(self, data_type: int, shape: Sequence[int], tensor_type: int = 0) -> int:
        """Returns the new index. `shape` is `()` for a scalar, and has -1 for an unknown extent."""
        self._require_unfinished()
        require(_is_in(data_type, range(len(DataType))), f"data_type must be a DataType, not {data_type!r}")
        self._require_tensor_type(tensor_type)
        extents = _integers("shape", shape)
        require(len(extents) <= _LONGEST_LIST, f"a shape has at most {_LONGEST_LIST} extents, not {len(extents)}")
        require(all(n == -1 or n > 0 for n in extents), f"each extent must be positive or -1, not {extents}")
        dtype = dtypes.BY_NAME.get(DataType(data_type).name.removeprefix("OH_NN_").lower())
        size_bytes = abs(math.prod(extents)) * (dtype.itemsize if dtype else 0)
        require(size_bytes <= _MOST_BYTES, f"a tensor has at most {_MOST_BYTES:,} bytes, not {size_bytes:,}")
        self._tensors.append(_Tensor(dtype, tuple(extents), int(tensor_type)))
        return len(self._tensors) - 1

    def set_tensor_type(self, index: int, tensor_type: int) -> None:
        """Say which parameter a tensor is."""
        self._require_tensor_type(tensor_type)
        self._require_unfinished()
        self._tensor(index).tensor_type = int(tensor_type)

    def set_tensor_data(self, index: int, data: Any) -> None:
        """Copy a constant's or a parameter's data: an array of the tensor's dtype, bytes, or Python numbers."""
        is_bytes = isinstance(data, bytes | bytearray | memoryview)
        is_empty = (is_bytes or isinstance(data, list | tuple)) and not len(data)
        require(data is not None and not is_empty, f"the data for tensor {index} is empty")
        self._require_unfinished()
        tensor = self._tensor(index)
        require(tensor.data is None, f"tensor {index} already has data")
        require(-1 not in tensor.shape, f"tensor {index} has a dynamic shape, so it cannot have data", _FORBIDDEN)
        if tensor.dtype is None:
            raise refusal("INVALID_PARAMETER", f"tensor {index} has no data type")
        dtype, count = tensor.dtype.numpy, math.prod(tensor.shape)
        if is_bytes:
            data, size = bytes(data), count * dtype.itemsize
            require(len(data) == size, f"tensor {index} is {tensor.type} and takes {size} bytes, not {len(data)}")
            data = np.frombuffer(data, np.uint8) != 0 if dtype == np.bool_ else np.frombuffer(data, dtype)
        try:
            array = as_array(data, f"the data for tensor {index}", tensor.dtype)
        except InvalidInput as error:
            raise refusal("INVALID_PARAMETER", error) from None
        fits = array.dtype == dtype and array.size == count
        require(fits, f"tensor {index} is {tensor.type}, but the data is {array.dtype}{list(array.shape)}")
        tensor.data = array.reshape(tensor.shape).copy()

    def add_operation(self, op: int, params: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """Each list holds tensors' indices. The parameters must already have their data."""
        self._require_unfinished()
        read, written = self._operands(inputs, outputs)
        parameters = {index: self._tensor(index) for index in _integers("params", params)}
        require(_is_in(op, range(1, _LAST_OPERATION + 1)), f"op must be an OperationType, not {op!r}")
        require(op in OPERATIONS, f"operation {op} is not implemented", "UNSUPPORTED")
        operation = OPERATIONS[op]
        counts = f"{operation.inputs} inputs and {operation.outputs} output, not {len(read)} and {len(written)}"
        require((len(read), len(written)) == (operation.inputs, operation.outputs), f"{operation.name} takes {counts}")
        most = len(operation.parameters)
        require(len(params) <= most, f"{operation.name} takes at most {most} parameters, not {len(params)}")
        attributes = dict(_read_parameter(operation, index, parameters[index]) for index in params)
        reads, writes = tuple(map(_name, read)), tuple(map(_name, written))
        self._nodes.append(
            SourceNode("nnrt", operation.name, reads, writes, attributes, f"operation {len(self._nodes)}")
        )

    def specify_inputs_and_outputs(self, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """Name the model's inputs and outputs, once."""
        self._require_unfinished()
        require(not self._inputs, "the inputs and outputs are already specified", _FORBIDDEN)
        self._inputs, self._outputs = self._operands(inputs, outputs)

    def finish(self) -> None:
        """End the building. The model cannot be changed afterwards."""
        self._require_unfinished()
        require(self._tensors, "the model has no tensors", _FORBIDDEN)
        require(self._nodes, "the model has no operations", _FORBIDDEN)
        require(self._inputs, "the model's inputs and outputs are not specified", _FORBIDDEN)
        self._is_finished = True

    def compile(self, engine: str = "compiled", threads: int | None = None) -> Executor:
        """Check what NNRt leaves to the driver (types, shapes, axes, cycles), and return a new executor."""
        require(self._is_finished, "the model must be finished before it is compiled")
        declared = {_name(index): tensor.type for index, tensor in enumerate(self._tensors)}
        inputs, outputs = (list(map(_name, indices)) for indices in (self._inputs, self._outputs))
        constants = {
            _name(i): x.data for i, x in enumerate(self._tensors) if x.data is not None and i not in self._inputs
        }
        graph = SourceGraph(
            {x: declared[x] for x in inputs}, {x: declared[x] for x in outputs}, [*self._nodes], constants
        )
        return Executor(graph, declared, inputs, outputs, engine, threads)

    def _require_unfinished(self) -> None:
        require(not self._is_finished, "the model is finished, so it cannot be changed", _FORBIDDEN)

    def _require_tensor_type(self, tensor_type: int) -> None:
        is_known = _is_in(tensor_type, range(_LAST_TENSOR_TYPE + 1))
        require(is_known, f"tensor_type must be a TensorType, not {tensor_type!r}")

    def _tensor(self, index: int) -> _Tensor:
        count = len(self._tensors)
        require(_is_in(index, range(count)), f"there is no tensor {index!r}: the model has {count}")
        return self._tensors[index]

    def _operands(self, inputs: Sequence[int], outputs: Sequence[int]) -> tuple[list[int], list[int]]:
        read, written = _integers("inputs", inputs), _integers("outputs", outputs)
        for role, indices in (("inputs", read), ("outputs", written)):
            require(
                1 <= len(indices) <= _LONGEST_LIST, f"{role} must list 1 to {_LONGEST_LIST} tensors, not {len(indices)}"
            )
            for index in indices:
                require(
                    not self._tensor(index).tensor_type, f"tensor {index} is a parameter, so it cannot be in {role}"
                )
        for index in set(read) & set(written):
            raise refusal("INVALID_PARAMETER", f"tensor {index} is both an input and an output")
        return read, written


def _read_parameter(operation: Operation, index: int, tensor: _Tensor) -> tuple[str, Any]:
    parameter = next((p for p in operation.parameters if p.tensor_type == tensor.tensor_type), None)
    if parameter is None:
        reason = f"tensor {index} has the tensor type {tensor.tensor_type}, which is no parameter of {operation.name}"
        raise refusal("INVALID_PARAMETER", reason)
    place = f"{operation.name}_{parameter.word} (tensor {index})"
    is_scalar = all(extent == 1 for extent in tensor.shape)
    require(is_scalar and tensor.dtype is parameter.dtype, f"{place} must be one {parameter.dtype}, not {tensor.type}")
    if tensor.data is None:
        raise refusal("INVALID_PARAMETER", f"{place} has no data; set it before adding the operation")
    return parameter.word.lower(), tensor.data.item()
