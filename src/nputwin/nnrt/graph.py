"""Building a model by calling its operations, with each tensor's index, type and shape worked out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from keyword import iskeyword
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nputwin.dialects.nnrt.operations import LONGEST_LIST, OPERATIONS, Operation, dialect
from nputwin.dialects.nnrt.tensors import DATA_TYPES, Declared, Node
from nputwin.dialects.registry import constant_values, resolve
from nputwin.errors import LimitExceeded
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.types import PartialType
from nputwin.lowering.inference import infer_types
from nputwin.nnrt.enums import refusal, require, with_return_codes
from nputwin.nnrt.model import Model
from nputwin.nnrt.validation import require_within_limit
from nputwin.runtime.arrays import as_array

_METHODS = {op.name.lower() + "_" * iskeyword(op.name.lower()): op for op in OPERATIONS.values()}

_INTEGER_INPUTS = {
    "axis",
    "begin",
    "data_type",
    "depth",
    "end",
    "indices",
    "k",
    "multiples",
    "paddings",
    "permutation",
    "shape",
    "size",
    "strides",
}


@dataclass(frozen=True)
class Output:
    """What to declare for a result. A dtype or a shape that is left out is inferred."""

    dtype: DTypeLike | None = None
    shape: Sequence[int] | None = None
    scale: ArrayLike | None = None
    zero_point: ArrayLike = 0


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor of a `Graph`. -1 is an extent that only a run can tell."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    _graph: "Graph" = field(repr=False)
    _index: int = field(repr=False)


class Graph:
    """Each operation is a method, named in lower case, that takes its inputs in order and its parameters by keyword.

    It returns an `Operand`, or a list for several outputs. `out=` takes an `Output`, or one for each.
    """

    def __init__(self) -> None:
        self._model = Model()
        self._inputs: list[int] = []

    def input(
        self,
        dtype: DTypeLike,
        shape: Sequence[int],
        scale: ArrayLike | None = None,
        zero_point: ArrayLike = 0,
        format: int = 0,
    ) -> Operand:
        """The model's next input."""
        with self._all_or_nothing():
            index = self._tensor(_element_type(dtype), shape, scale, zero_point, format)
        self._inputs.append(index)
        return self._operand(index)

    def constant(self, data: ArrayLike, scale: ArrayLike | None = None, zero_point: ArrayLike = 0) -> Operand:
        """Only a constant that is quantised or shared needs this: operations take arrays and numbers too."""
        with self._all_or_nothing():
            return self._operand(self._constant(_array(data, "data", None), scale, zero_point))

    def finish(self, *outputs: Operand) -> Model:
        """The finished model, with these outputs."""
        self._model._require_unfinished()
        require(self._model._nodes, "the model has no operations", "OPERATION_FORBIDDEN")
        self._model.specify_inputs_and_outputs(self._inputs, list(map(self._index, outputs)))
        self._model.finish()
        return self._model

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _METHODS:
            raise AttributeError(f"NNRt has no operation {name!r}", name=name, obj=self)
        return partial(self._add, _METHODS[name])

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_METHODS]

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        tensors, nodes = len(self._model._tensors), len(self._model._nodes)
        try:
            with with_return_codes():
                yield
        except BaseException:
            del self._model._tensors[tensors:], self._model._nodes[nodes:]
            raise

    def _add(
        self, operation: Operation, /, *inputs: Any, out: Output | Sequence[Output] | None = None, **values: Any
    ) -> Any:
        if operation.name == "FULL_CONNECTION":
            values.setdefault("has_bias", len(inputs) > 2)
        if operation.name == "QUANT_DTYPE_CAST" and inputs and isinstance(inputs[0], Operand):
            out = out or Output(np.float32)
            if isinstance(out, Output) and out.dtype is not None:
                types = (DATA_TYPES.index(_element_type(x.dtype)) for x in (inputs[0], out))
                values = dict(zip(("src_t", "dst_t"), types, strict=True)) | values
        with self._all_or_nothing():
            reads = self._read(operation, inputs)
            parameters = [self._parameter(operation, keyword, value) for keyword, value in values.items()]
            wanted = [out] if isinstance(out, Output) else out or [Output()] * self._count(operation, reads, values)
            is_valid = isinstance(wanted, Sequence) and all(isinstance(x, Output) for x in wanted)
            require(is_valid, f"out must be an Output or a list of them, not {out!r:.80}")
            writes = list(map(self._result, wanted))
            self._model.add_operation(operation.number, parameters, reads, writes)
            _infer(self._model._nodes)
        for written in self._model._nodes[-1].declared_outputs * (operation.name not in ("TRANSPOSE", "RESHAPE")):
            written.format = self._model._tensors[reads[0]].format if len(written.shape or ()) == 4 else ""
        results = list(map(self._operand, writes))
        return results[0] if operation.outputs == range(1, 2) else results

    def _read(self, operation: Operation, inputs: Sequence[Any]) -> list[int]:
        """Python's numbers are int32 for axes, shapes and the like, and otherwise take the other operands' type."""
        names = [x.name for x in dialect.operators[operation.name][-1].inputs]
        roles = [names[min(position, len(names) - 1)] for position in range(len(inputs))]
        peers = (x for x, role in zip(inputs, roles, strict=True) if role not in {*_INTEGER_INPUTS, "condition"})
        peer = next((self._model._tensors[self._index(x)] for x in peers if isinstance(x, Operand)), Declared())
        usual = dtypes.float32 if peer.quantisation else peer.dtype
        types = (dtypes.int32 if role in _INTEGER_INPUTS else None if role == "condition" else usual for role in roles)
        return [
            self._index(x) if isinstance(x, Operand) else self._constant(_array(x, role, dtype))
            for x, role, dtype in zip(inputs, roles, types, strict=True)
        ]

    def _parameter(self, operation: Operation, keyword: str, value: Any) -> int:
        known = ", ".join(operation.parameters) or "none"
        require(keyword in operation.parameters, f"{operation.name} has no parameter {keyword!r}; it has {known}")
        parameter = operation.parameters[keyword]
        array = as_array(as_array(value, keyword).tolist(), keyword, parameter.dtype)
        require(array.dtype != object, f"{keyword} must be of {parameter.dtype}, not {value!r:.80}")
        require(parameter.is_list or array.size == 1, f"{keyword} must be one number, not {value!r:.80}")
        require(keyword != "pad" or array.size == 4, f"pad must be [top, bottom, left, right], not {value!r:.80}")
        index = self._constant(array)
        self._model.set_tensor_type(index, parameter.tensor_type)
        return index

    def _count(self, operation: Operation, reads: Sequence[int], values: Mapping[str, Any]) -> int:
        """The number of outputs. Where it cannot be told, 1 leaves the refusal to the operation's own rules."""
        if operation.name == "SPLIT":
            count = int(np.ravel(values.get("output_num", 0))[0]) or np.size(values.get("size_splits", 1))
        elif operation.name == "UNSTACK" and reads:
            shape, axis = self._model._tensors[reads[0]].shape or (), int(np.ravel(values.get("axis", 0))[0])
            count = shape[axis] if -len(shape) <= axis < len(shape) else 1
            require(count != -1, "UNSTACK's axis is dynamic, so out must list the outputs")
        else:
            count = operation.outputs.start
        require(count in operation.outputs, f"{operation.name} gives 1 to {LONGEST_LIST} outputs, not {count}")
        return count

    def _result(self, wanted: Output) -> int:
        require(wanted.scale is None or wanted.dtype is not None, "an Output with a scale needs a dtype")
        dtype = None if wanted.dtype is None else _element_type(wanted.dtype)
        index = self._tensor(dtype, () if wanted.shape is None else wanted.shape, wanted.scale, wanted.zero_point)
        if wanted.shape is None:
            self._model._tensors[index].shape = None
        return index

    def _tensor(
        self, dtype: DType | None, shape: Sequence[int], scale: Any = None, zero_point: Any = 0, format: int = 0
    ) -> int:
        index = self._model.add_tensor(DATA_TYPES.index(dtype), shape, format=format)
        zero_points = as_array(zero_point, "zero_point").ravel().tolist()
        if scale is None:
            require(not any(zero_points), "a zero_point needs a scale")
        else:
            scales = as_array(scale, "scale").ravel().tolist()
            self._model.set_tensor_quant_params(
                index, scales, zero_points * (len(scales) if len(zero_points) == 1 else 1)
            )
        return index

    def _constant(self, array: Array, scale: Any = None, zero_point: Any = 0) -> int:
        index = self._tensor(_element_type(array.dtype), array.shape, scale, zero_point)
        self._model.set_tensor_data(index, array)
        return index

    def _operand(self, index: int) -> Operand:
        tensor = self._model._tensors[index]
        assert tensor.dtype is not None and tensor.shape is not None
        return Operand(tensor.dtype.numpy, tensor.shape, self, index)

    def _index(self, operand: Operand) -> int:
        require(isinstance(operand, Operand) and operand._graph is self, f"{operand!r:.80} is not of this graph")
        return operand._index


def _element_type(description: Any) -> DType:
    """For a NumPy dtype or a `DataType`."""
    if isinstance(description, int):
        dtype = DATA_TYPES[description] if description in range(len(DATA_TYPES)) else None
    else:
        with with_return_codes():
            dtype = dtypes.as_dtype(description)
    if dtype is None or dtype not in DATA_TYPES:
        raise refusal("INVALID_PARAMETER", f"{description!r} is not one of NNRt's data types")
    return dtype


def _array(data: Any, role: str, dtype: DType | None) -> Array:
    """An array keeps its type. Python's numbers take `dtype`, or else 32 bits."""
    if dtype is None and not hasattr(data, "dtype"):
        dtype = {"f": dtypes.float32, "i": dtypes.int32}.get(as_array(data, role).dtype.kind)
    return as_array(data, role, dtype)


def _types(nodes: Sequence[Node]) -> dict[str, PartialType]:
    written = {name for node in nodes for name in node.outputs}
    reads = {
        name: x
        for node in nodes
        for name, x in zip(node.inputs, node.declared_inputs, strict=True)
        if name not in written
    }
    constants = constant_values({name: x.data for name, x in reads.items() if x.data is not None})
    try:
        return infer_types(resolve(nodes), {name: x.type for name, x in reads.items() if x.data is None}, constants)
    except LimitExceeded as error:  # NNRt's code for a tensor that is too large
        raise refusal("INVALID_PARAMETER", f"{error}; NNRt's tensors have less than 2**32 bytes") from None


def _infer(nodes: Sequence[Node]) -> None:
    """Complete the declarations of the last node's outputs, and refuse now what compiling would refuse."""
    node, types = nodes[-1], _types(nodes[-1:])
    if types[node.outputs[0]].shape is None:  # it needs data, which earlier nodes may compute from shapes alone
        types = _types(nodes)
    for name, tensor in zip(node.outputs, node.declared_outputs, strict=True):
        dtype, shape, _ = types[name]
        tensor.dtype = tensor.dtype or dtype
        if tensor.shape is None and shape is not None:
            tensor.shape = tuple(extent if isinstance(extent, int) else -1 for extent in shape)
        reason = f"{node}: the result's type depends on the run, so give its dtype and shape with out="
        require(tensor.dtype is not None and tensor.shape is not None, reason)
        require(0 not in (tensor.shape or ()), f"{node}: the result is {tensor.type}, but NNRt has no empty tensors")
        require_within_limit(tensor.dtype, tensor.shape or ())
