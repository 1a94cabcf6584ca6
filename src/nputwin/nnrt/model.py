"""NNRt's model builder. Each call makes upstream's checks, in upstream's order."""

import os
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from nputwin.dialects.nnrt.operations import LONGEST_LIST, OPERATIONS
from nputwin.dialects.nnrt.tensors import DATA_TYPES, Declared, Node, Quantisation
from nputwin.graph.limits import check_graph
from nputwin.graph.source import SourceGraph
from nputwin.nnrt.enums import Format, TensorType, refusal, require, with_return_codes
from nputwin.nnrt.executor import Executor
from nputwin.nnrt.validation import checked_attributes, require_within_limit
from nputwin.runtime.arrays import as_array

_FORBIDDEN = "OPERATION_FORBIDDEN"
_INT32 = range(-(2**31), 2**31)


def _is_in(number: object, allowed: range) -> bool:
    return isinstance(number, Integral) and int(number) in allowed


def _listed(name: str, items: Any, kind: type, plural: str) -> list[Any]:
    is_list = isinstance(items, Sequence) or (isinstance(items, np.ndarray) and items.ndim == 1)
    is_valid = is_list and all(isinstance(x, kind) for x in items)
    require(is_valid, f"{name} must be a list of {plural}, not {items!r:.80}")
    return list(items)


def _integers(name: str, items: Any) -> list[int]:
    return list(map(int, _listed(name, items, Integral, "integers")))


def _name(index: int) -> str:
    return f"tensor_{index}"


class Model:
    """Add tensors and operations, name the inputs and outputs, finish, and compile.

    A tensor's index is its position in the order of adding. A refused call raises `NNRtError` and changes nothing.
    """

    def __init__(self) -> None:
        self._tensors: list[Declared] = []
        self._nodes: list[Node] = []
        self._inputs: list[int] = []
        self._outputs: list[int] = []
        self._is_finished = False

    def add_tensor(self, data_type: int, shape: Sequence[int], tensor_type: int = 0, format: int = 0) -> int:
        """Returns the new index. `shape` is `()` for a scalar, and has -1 for an unknown extent."""
        self._require_unfinished()
        require(_is_in(data_type, range(len(DATA_TYPES))), f"data_type must be a DataType, not {data_type!r}")
        self._require_tensor_type(tensor_type)
        require(_is_in(format, range(len(Format))), f"format must be a Format, not {format!r}")
        extents = _integers("shape", shape)
        require(len(extents) <= LONGEST_LIST, f"a shape has at most {LONGEST_LIST} extents, not {len(extents)}")
        require(all(n == -1 or n > 0 for n in extents), f"each extent must be positive or -1, not {extents}")
        dtype = DATA_TYPES[data_type]
        require_within_limit(dtype, extents)
        self._tensors.append(
            Declared(dtype, tuple(extents), int(tensor_type), format=Format(format).name.rpartition("_")[2])
        )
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
        require(tensor.count, f"tensor {index} has a dynamic shape, so it cannot have data", _FORBIDDEN)
        if tensor.dtype is None:
            raise refusal("INVALID_PARAMETER", f"tensor {index} has no data type")
        dtype, count = tensor.dtype.numpy, tensor.count
        if is_bytes:
            data, size = bytes(data), count * dtype.itemsize
            require(len(data) == size, f"tensor {index} is {tensor.type} and takes {size} bytes, not {len(data)}")
            data = np.frombuffer(data, np.uint8) != 0 if dtype == np.bool_ else np.frombuffer(data, dtype)
        with with_return_codes():
            array = as_array(data, f"the data for tensor {index}", tensor.dtype)
        fits = array.dtype == dtype and array.size == count
        require(fits, f"tensor {index} is {tensor.type}, but the data is {array.dtype}{list(array.shape)}")
        tensor.data = array.reshape(tensor.shape or ()).copy()

    def set_tensor_quant_params(
        self, index: int, scales: Sequence[float], zero_points: Sequence[int], num_bits: Sequence[int] | None = None
    ) -> None:
        """One entry in each list for the whole tensor, or one for each channel. `num_bits` can only be 8."""
        factors, offsets = (
            list(map(float, _listed("scales", scales, Real, "numbers"))),
            _integers("zero_points", zero_points),
        )
        bits = [8] * len(factors) if num_bits is None else _integers("num_bits", num_bits)
        require(factors and offsets and bits, "scales, zero_points and num_bits cannot be empty")
        require(all(n in _INT32 for n in offsets), "each zero point must fit int32")
        self._require_unfinished()
        tensor, lengths = self._tensor(index), [len(factors), len(offsets), len(bits)]
        require(len(set(lengths)) == 1, f"scales, zero_points and num_bits must have one length, not {lengths}")
        require(set(bits) == {8}, f"num_bits can only be 8, not {sorted(set(bits))}")
        tensor.quantisation = Quantisation(tuple(factors), tuple(offsets))

    def add_operation(self, op: int, params: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """Each list holds tensors' indices. The parameters must already have their data."""
        self._require_unfinished()
        read, written = self._operands(inputs, outputs)
        parameters = [(index, self._tensor(index)) for index in _integers("params", params)]
        require(_is_in(op, range(1, len(OPERATIONS) + 1)), f"op must be an OperationType, not {op!r}")
        reads, writes = (tuple(map(self._tensor, indices)) for indices in (read, written))
        operation, label = OPERATIONS[op], f"operation {len(self._nodes)}"
        attributes = checked_attributes(operation, parameters, reads, writes)
        names = tuple(map(_name, read)), tuple(map(_name, written))
        self._nodes.append(
            Node("nnrt", operation.name, *names, attributes, label, declared_inputs=reads, declared_outputs=writes)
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
        for node in self._nodes:
            is_whole = node.op_type != "QUANT_DTYPE_CAST" or {"src_t", "dst_t"} <= node.attributes.keys()
            require(is_whole, f"{node}: needs the parameters SRC_T and DST_T", "FAILED")
        self._is_finished = True

    def compile(self, engine: str = "compiled", threads: int | None = None) -> Executor:
        """Check what NNRt leaves to the driver (types, shapes, axes, cycles), and return a new executor."""
        graph = self._source_graph("compiled")
        # An assertion is made even if nothing reads its result.
        graph.outputs |= {
            node.outputs[0]: node.declared_outputs[0].type for node in self._nodes if node.op_type == "ASSERT"
        }
        return Executor(graph, list(map(_name, self._inputs)), list(map(_name, self._outputs)), engine, threads)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the finished model as standard ONNX. Its inputs and outputs are named `tensor_<index>`."""
        from nputwin.export import lower_model, save_model  # ONNX is slow to import

        graph = self._source_graph("exported")
        require(isinstance(path, str | os.PathLike), f"path must be a file's name, not {path!r:.80}")
        with with_return_codes():
            save_model(lower_model(graph), path)

    def _source_graph(self, purpose: str) -> SourceGraph:
        require(self._is_finished, f"the model must be finished before it is {purpose}")
        for index in self._inputs:
            require(self._tensors[index].dtype, f"tensor {index} is an input, but has no data type")
            require(self._inputs.count(index) == 1, f"tensor {index} is listed twice among the inputs")
        inputs, outputs = ({_name(i): self._tensors[i].type for i in part} for part in (self._inputs, self._outputs))
        constants = {
            _name(index): tensor.data
            for index, tensor in enumerate(self._tensors)
            if tensor.data is not None and not tensor.tensor_type and index not in self._inputs
        }
        graph = SourceGraph(inputs, outputs, [*self._nodes], constants)
        with with_return_codes():
            check_graph(graph)
            graph.sort()
        return graph

    def _require_unfinished(self) -> None:
        require(not self._is_finished, "the model is finished, so it cannot be changed", _FORBIDDEN)

    def _require_tensor_type(self, tensor_type: int) -> None:
        is_known = _is_in(tensor_type, range(len(TensorType)))
        require(is_known, f"tensor_type must be a TensorType, not {tensor_type!r}")

    def _tensor(self, index: int) -> Declared:
        count = len(self._tensors)
        require(_is_in(index, range(count)), f"there is no tensor {index!r}: the model has {count}")
        return self._tensors[index]

    def _operands(self, inputs: Sequence[int], outputs: Sequence[int]) -> tuple[list[int], list[int]]:
        read, written = _integers("inputs", inputs), _integers("outputs", outputs)
        for role, indices in (("inputs", read), ("outputs", written)):
            require(
                1 <= len(indices) <= LONGEST_LIST, f"{role} must list 1 to {LONGEST_LIST} tensors, not {len(indices)}"
            )
            for index in indices:
                require(
                    not self._tensor(index).tensor_type, f"tensor {index} is a parameter, so it cannot be in {role}"
                )
        for index in set(read) & set(written):
            raise refusal("INVALID_PARAMETER", f"tensor {index} is both an input and an output")
        return read, written
