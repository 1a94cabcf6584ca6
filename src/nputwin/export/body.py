"""Writing one source node as the ONNX operators of its lowering."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from nputwin.dialects.operator import Call
from nputwin.errors import Unsupported
from nputwin.export import (
    arithmetic,  # noqa: F401 (they fill WRITERS)
    conversions,  # noqa: F401 (they fill WRITERS)
    data_movement,  # noqa: F401 (they fill WRITERS)
    reductions,  # noqa: F401 (they fill WRITERS)
)
from nputwin.export.builder import Builder, Wire, element_type
from nputwin.export.cases import Cases, Fork, find_cases, graphs
from nputwin.export.extents import extent, extents
from nputwin.export.writers import WRITERS, carried, carrier
from nputwin.formats import casts, dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.dims import Dim, Shape, is_literal, symbol
from nputwin.graph.types import PartialType, TensorType
from nputwin.ops.core import CORE

_MOST_ELEMENTS_AS_EXTENTS = 64


class Body:
    """A node's lowering. Each dynamic extent of an input is a symbol of its own, which `Shape` will read."""

    def __init__(self, call: Call, types: Mapping[str, PartialType], constants: Mapping[str, Value]) -> None:
        if call.operator.eager:
            raise Unsupported("it is computed by NumPy, which standard ONNX cannot hold")
        self._node = call.node
        self._axes: dict[str, tuple[str, int]] = {}
        self._elements: dict[str, tuple[str, int]] = {}
        values = {name: constants.get(name) or self._input(name, types[name]) for name in call.node.reads}
        self._names = {value: name for name, value in values.items()}
        self._cases, self._joins = find_cases(call, values, self._read)
        self._outputs = [name for name in call.node.outputs if name]
        found = zip(*(graph.outputs for graph in graphs(self._cases)), strict=True)
        self.types = dict(zip(self._outputs, map(_common_type, found), strict=True))

    def _input(self, name: str, type_: PartialType) -> Value:
        if type_.dtype is None or type_.shape is None or type_.containers:
            raise Unsupported(f"the type and rank of {name!r} must be known before a run, and only {type_} is")
        shape: list[Dim] = []
        for axis, dim in enumerate(type_.shape):
            if not isinstance(dim, int):
                self._axes[label := f"{name}.shape[{axis}]"] = name, axis
                dim = symbol(label)
            shape.append(dim)
        return Value(TensorType(type_.dtype, tuple(shape)))

    def _read(self, value: Value, directly: bool) -> Array:
        """A few integers, such as a shape, become symbols too."""
        name, size = self._names[value], value.type.size
        if not (value.dtype.is_integer and isinstance(size, int) and size <= _MOST_ELEMENTS_AS_EXTENTS):
            raise Unsupported(f"its lowering depends on the data of {name!r}, which must be a constant")
        self._elements |= (elements := {f"{name}[{index}]": (name, index) for index in range(size)})
        symbols = (symbol(label, may_be_negative=True) for label in elements)
        return np.fromiter(symbols, object, size).reshape(tuple(map(int, value.shape)))

    def write(self, op: Builder) -> dict[str, Wire]:
        """Add the nodes, and return the tensor for each of the source node's outputs."""
        wires = {name: Wire(name, value.dtype) for value, name in self._names.items()}

        def axis_of(name: str, axis: int) -> Wire:
            return op("Gather", op("Shape", wires[name], dtype=dtypes.int64), [axis])

        def element_of(name: str, index: int) -> Wire:
            return op("Gather", op("Reshape", op.cast(wires[name], dtypes.int64), [-1]), [index])

        op.symbols = {label: partial(axis_of, *origin) for label, origin in self._axes.items()}
        op.symbols |= {label: partial(element_of, *origin) for label, origin in self._elements.items()}
        op.symbols |= self._joins
        results, declared = self._write_cases(op, self._cases), next(graphs(self._cases)).outputs
        for value in declared:
            element_type(value.dtype)
        narrowed = (_narrowed(op, x, value) for x, value in zip(results, declared, strict=True))
        return dict(zip(self._outputs, narrowed, strict=True))

    def _write_cases(self, op: Builder, cases: Cases) -> Sequence[Wire]:
        if not isinstance(cases, Fork):
            return _GraphWriter(op, self._names).write(cases)
        dim = extent(op, cases.question.dim)
        holds = op("Equal", dim, 0) if cases.question.relation == "zero" else op("Less", -1, dim)
        yes, no = (op.branch(partial(self._write_cases, op, case)) for case in (cases.yes, cases.no))
        results = [carrier(value.dtype) for value in next(graphs(cases)).outputs]
        return op.add("If", [holds], results, then_branch=yes, else_branch=no)


def _common_type(values: Sequence[Value]) -> PartialType:
    if len({value.dtype for value in values}) > 1:
        raise Unsupported("the element type of its output depends on a dynamic extent")
    if len({len(value.shape) for value in values}) > 1:
        return PartialType(values[0].dtype)
    columns = zip(*(value.shape for value in values), strict=True)
    shape = tuple(dims[0] if isinstance(dims[0], int) and len(set(dims)) == 1 else None for dims in columns)
    return PartialType(values[0].dtype, shape)


def _narrowed(op: Builder, x: Wire, value: Value) -> Wire:
    """x holds values of the type exactly, which `Cast` must not saturate."""
    has_infinity = value.dtype is dtypes.float8_e5m2
    return op.cast(x, value.dtype, **({"saturate": 0} if has_infinity else {}))


class _GraphWriter:
    """Broadcasts are put off, since ONNX's arithmetic does them with no copy."""

    def __init__(self, op: Builder, names: Mapping[Value, str]) -> None:
        self._op, self._names = op, names
        self._held: dict[Value, tuple[Wire, Shape]] = {}
        """A tensor that broadcasts to the value, and a shape that is the value's only if the tensor's is."""

    def write(self, graph: Graph) -> list[Wire]:
        for node in graph.nodes:
            if node.op == "broadcast":
                self._held[node.output] = self._find(node.inputs[0])
            elif node.op == "call":
                raise Unsupported("it calls a Python function, which standard ONNX cannot hold")
            elif node.op not in WRITERS:
                raise Unsupported(f"its {node.op} step cannot be written in standard ONNX")
            else:
                self._held[node.output] = self._write(node)
        return list(map(self._whole, graph.outputs))

    def _write(self, node: Node) -> tuple[Wire, Shape]:
        shape = node.output.shape
        if CORE[node.op].kind == "elementwise":
            wires, shapes = zip(*map(self._find, node.inputs), strict=True)
            shape = _covered(shape, shapes[:1] if node.op == "check" else shapes)
        elif node.op == "matmul":
            wires, shapes = zip(*map(self._matrices, node.inputs), strict=True)
            shape = _covered(shape[:-2], [operand[:-2] for operand in shapes]) + shape[-2:]
        else:
            wires = tuple(map(self._whole, node.inputs))
        return WRITERS[node.op](self._op, node, *wires, **node.attributes), shape

    def _find(self, value: Value) -> tuple[Wire, Shape]:
        if value not in self._held:
            op, dtype, data = self._op, value.dtype, value.data
            if value in self._names and (data is None or data.size != 1):
                element_type(dtype)
                wire = carried(op, Wire(self._names[value], dtype))
            else:
                assert data is not None
                wire = op.constant(casts.cast(data, dtype, carrier(dtype)), carrier(dtype))
            self._held[value] = wire, value.shape
        return self._held[value]

    def _matrices(self, value: Value) -> tuple[Wire, Shape]:
        wire, shape = self._find(value)
        return (wire, shape) if shape[-2:] == value.shape[-2:] else (self._whole(value), value.shape)

    def _whole(self, value: Value) -> Wire:
        wire, shape = self._find(value)
        return wire if shape == value.shape else self._op("Expand", wire, extents(self._op, value.shape))


def _covered(shape: Shape, operands: Sequence[Shape]) -> Shape:
    """What operands that broadcast to `shape` give together, with 1 where none is known to have the whole extent."""
    axes = range(-max(map(len, operands)), 0)
    found = (any(-axis <= len(x) and is_literal(x[axis] - shape[axis], 0) for x in operands) for axis in axes)
    return tuple(shape[axis] if is_whole else 1 for axis, is_whole in zip(axes, found, strict=True))
