"""Writing ONNX nodes, while noting the opset that they need."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from nputwin.errors import Unsupported
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.dims import Dim
from nputwin.graph.types import type_name

_PREDICATES = {"Equal", "Less", "LessOrEqual", "IsNaN"}
OLDEST_OPSET = 11
"""Before it, ONNX has no `Range`, and takes most extents as attributes."""


class Wire(NamedTuple):
    """A tensor of the ONNX graph."""

    name: str
    dtype: DType
    number: Any = None
    """The value of every element, if it is known."""
    narrow: "Wire | None" = None
    """The same values in a narrower type, from which these were cast."""


def element_type(dtype: DType) -> int:
    if not dtype.coded:
        try:
            return int(helper.np_dtype_to_tensor_dtype(dtype.numpy))
        except (KeyError, ValueError):  # the installed onnx is older than this format
            pass
    raise Unsupported(f"standard ONNX has no element type {dtype}")


@cache
def _least_opset(op_type: str, start: int, inputs: tuple[DType, ...], result: DType, attributes: frozenset[str]) -> int:
    for version in range(max(start, OLDEST_OPSET), onnx.defs.onnx_opset_version() + 1):
        try:
            schema = onnx.defs.get_schema(op_type, version, "")
        except onnx.defs.SchemaError:
            continue
        formals = [schema.inputs[min(position, len(schema.inputs) - 1)] for position in range(len(inputs))]
        pairs = zip([*formals, schema.outputs[0]], [*inputs, result], strict=True)
        if attributes <= schema.attributes.keys() and all(type_name(dtype) in x.types for x, dtype in pairs):
            return version
    types = " and ".join(dict.fromkeys(map(str, (*inputs, result))))
    raise Unsupported(f"no opset of the installed onnx package has {op_type} for {types}")


class Builder:
    """Called with an operator and its operands, it adds a node and returns the result.

    A number among the operands takes the type of the last tensor, and a list is an int64 vector. The nodes are
    written for `opset`; if `needed` ends up higher, they must be written again for that.
    """

    def __init__(self, opset: int, taken: Iterable[str], is_fixed: bool = False) -> None:
        self.opset = self.needed = opset
        self.is_fixed = is_fixed
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self.scope = ""
        self.symbols: dict[str, Callable[[], Wire] | tuple[Dim, Dim]] = {}
        """How each symbol is read from the source node's inputs, or the two extents that broadcast to it."""
        self._taken = set(taken)
        self._count = 0
        self._written: dict[object, Wire] = {}
        self._stored: dict[object, str] = {}

    def fresh(self, stem: str) -> str:
        while (name := f"{self.scope}/{stem}_{self._count}") in self._taken:
            self._count += 1
        self._count += 1
        return name

    def need(self, opset: int) -> None:
        self.needed = max(self.needed, opset)

    def constant(self, value: Any, dtype: DType = dtypes.int64) -> Wire:
        element_type(dtype)
        array = np.asarray(value, dtype.numpy)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._stored:
            self._stored[key] = self.fresh("constant")
            self.constants[self._stored[key]] = array
        return Wire(self._stored[key], dtype, array.item() if array.size == 1 else None)

    def __call__(
        self, op_type: str, *operands: Wire | float | list[int], dtype: DType | None = None, **attributes: Any
    ) -> Wire:
        tensors = [x for x in operands if isinstance(x, Wire)]
        like = tensors[-1].dtype if tensors else dtypes.int64
        inputs = [
            x if isinstance(x, Wire) else self.constant(x, dtypes.int64 if isinstance(x, list) else like)
            for x in operands
        ]
        dtype = dtype or (dtypes.bool_ if op_type in _PREDICATES else inputs[op_type == "Where"].dtype)
        if self.is_fixed and (older := self._as_of_old(op_type, inputs)):
            return older
        key = (op_type, *(x.name for x in inputs), repr(attributes))
        if key not in self._written:
            self._written[key] = self.add(op_type, inputs, [dtype], **attributes)[0]
        return self._written[key]

    def _as_of_old(self, op_type: str, inputs: list[Wire]) -> Wire | None:
        """For an opset that may not be raised."""
        if self.opset < 12 and op_type == "LessOrEqual":
            return self("Or", self("Less", *inputs), self("Equal", *inputs))
        if self.opset < 12 and op_type in ("Max", "Min") and inputs[0].dtype.is_integer:
            return self("Where", self("Less", *inputs), *(inputs[::-1] if op_type == "Max" else inputs))
        return None

    def add(self, op_type: str, inputs: Sequence[Wire], results: Sequence[DType], **attributes: Any) -> list[Wire]:
        types = tuple(x.dtype for x in inputs)
        self.need(_least_opset(op_type, self.opset, types, results[0], frozenset(attributes)))
        if attributes.get("reduction") in ("min", "max"):
            self.need(18)
        names = [self.fresh(op_type) for _ in results]
        self.nodes.append(helper.make_node(op_type, [x.name for x in inputs], names, names[0], **attributes))
        return list(map(Wire, names, results))

    def cast(self, x: Wire, dtype: DType, **attributes: Any) -> Wire:
        if x.narrow is not None and x.narrow.dtype is dtype:
            return x.narrow
        return x if x.dtype is dtype else self("Cast", x, dtype=dtype, to=element_type(dtype), **attributes)

    def over_axes(self, op_type: str, x: Wire, axes: Iterable[int]) -> Wire:
        """A reduction that keeps its axes, `Squeeze` or `Unsqueeze`: the axes were an attribute at first."""
        if self.opset >= (18 if op_type in ("ReduceMax", "ReduceMin", "ReduceProd") else 13):
            return self(op_type, x, list(axes))
        return self(op_type, x, axes=list(axes))

    def branch(self, write: Callable[[], Sequence[Wire]]) -> onnx.GraphProto:
        """What `write` adds, as a branch of an `If`."""
        outer = self.nodes, self._written
        self.nodes, self._written = [], dict(self._written)
        try:
            results = [self.add("Identity", [x], [x.dtype])[0] for x in write()]
            outputs = [helper.make_tensor_value_info(x.name, element_type(x.dtype), None) for x in results]
            return helper.make_graph(self.nodes, self.fresh("branch"), [], outputs)
        finally:
            self.nodes, self._written = outer

    def take_nodes(self) -> list[onnx.NodeProto]:
        """The nodes written so far. Later nodes will not share their results."""
        nodes, self.nodes, self._written = self.nodes, [], {}
        return nodes
