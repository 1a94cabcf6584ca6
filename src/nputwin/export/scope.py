"""One graph in standard ONNX: standard nodes stay, and each other node gives way to its lowering."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import onnx
from onnx import numpy_helper

from nputwin.dialects import registry
from nputwin.dialects.operator import Call
from nputwin.errors import InvalidModel, Unsupported
from nputwin.export import standard
from nputwin.export.body import Body
from nputwin.export.builder import Builder
from nputwin.export.older import Older
from nputwin.graph.core import Value
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType
from nputwin.lowering.inference import infer_types


class Scope:
    """The main graph or a subgraph. `original` is the same graph as its file has it, or empty for another format.

    `fixed` is the opset, if it may not be raised.
    """

    def __init__(
        self,
        graph: SourceGraph,
        original: onnx.GraphProto,
        opsets: Mapping[str, int],
        fixed: int | None,
        outer: Scope | None = None,
    ) -> None:
        self._graph, self._opsets, self._nodes = graph, opsets, graph.nodes_for(graph.outputs)
        self._fixed, self._goes_down = fixed, fixed is not None and fixed < opsets[""]
        self.refusals: list[str] = outer.refusals if outer else []
        visible = (outer._constants if outer else {}) | registry.constant_values(graph.constants)
        self._constants: dict[str, Value] = {name: x for name, x in visible.items() if name not in graph.inputs}
        captured = {name: outer.types[name] for name in graph.captures if name not in visible} if outer else {}
        self._given: dict[str, PartialType] = captured | graph.inputs
        self.types: dict[str, PartialType] = {n: PartialType(*x.type) for n, x in self._constants.items()} | self._given
        # By type too, since a layer between Ascend's quantisers is given another.
        protos = {(x.op_type, *x.output): x for x in original.node if standard.is_standard(x)}
        self._kept = {node: protos[key] for node in self._nodes if (key := (node.op_type, *node.outputs)) in protos}
        self._bodies: dict[SourceNode, Body] = {}
        self._older: dict[SourceNode, Older] = {}
        self._inner: dict[SourceNode, dict[str, Scope]] = {}
        self._lower_nodes(standard.declared_types(original.value_info) | graph.outputs)

    @contextmanager
    def _noting_refusal(self, node: SourceNode) -> Iterator[None]:
        try:
            yield
        except Unsupported as error:
            self.refusals.append(f"{node}: {str(error).removeprefix(f'{node}: ')}")

    def _lower_nodes(self, declared: Mapping[str, PartialType]) -> None:
        """Types come from our own inference, and from ONNX's or the file's where that finds no rank."""
        registry.resolve([node for node in self._nodes if node not in self._kept])
        known = [node for node in self._nodes if not registry.unregistered([node])]
        calls = dict(zip(known, registry.resolve(known), strict=True))
        inferred = infer_types(list(calls.values()), self._given, self._constants)
        for node in self._nodes:
            found = {name: inferred.get(name, PartialType()) for name in node.outputs if name}
            with self._noting_refusal(node):
                if node not in self._kept:
                    self._bodies[node] = Body(calls[node], self.types, self._constants)
                    found = self._bodies[node].types
                else:
                    self._enter_subgraphs(node)
                    if any(type_.shape is None and not type_.containers for type_ in found.values()):
                        by_onnx = standard.types_by_onnx(self._alone(node))
                        found = {name: _completed(type_, by_onnx[name]) for name, type_ in found.items()}
            for name, type_ in found.items():
                self.types[name] = _completed(type_, declared.get(name, PartialType()), extents=False)
            if self._goes_down and node in self._kept and not (node.domain or node.subgraphs):
                with self._noting_refusal(node):
                    self._take_down(node, calls.get(node))

    def _take_down(self, node: SourceNode, call: Call | None) -> None:
        """The same operator if the opset has it in a form that will do, and otherwise its lowering."""
        assert self._fixed is not None
        try:
            self._older[node] = Older(self._kept[node], self._opsets[""], self._fixed, self.types, self._constants)
        except Unsupported as lack:
            if call is None:
                raise
            try:
                self._bodies[node] = Body(call, self.types, self._constants)
            except Unsupported as error:
                raise Unsupported(f"{lack}, and {str(error).removeprefix(f'{node}: ')}") from None

    def _enter_subgraphs(self, node: SourceNode) -> None:
        proto = self._kept[node]
        if node.subgraphs and (self._goes_down or not all(map(standard.is_standard, standard.with_nested(proto)))):
            originals = {x.name: x.g for x in proto.attribute}
            try:
                inner = {
                    name: Scope(x, originals[name], self._opsets, self._fixed, self)
                    for name, x in node.subgraphs.items()
                }
            except InvalidModel as error:
                raise error._at(str(node)) from None
            self._inner[node] = inner

    def _alone(self, node: SourceNode) -> onnx.ModelProto:
        return standard.alone(self._kept[node], self._opsets, self.types, self._constants)

    def write(self, op: Builder) -> tuple[list[onnx.NodeProto], set[str]]:
        """The nodes at the builder's opset, and the names that they and the graph's interface mention."""
        written = []
        for node in self._nodes:
            op.scope = node.label
            with self._noting_refusal(node):
                self._write_node(op, node)
                if self._fixed is not None and (least := op.needed) > self._fixed:
                    op.needed = self._fixed
                    raise Unsupported(f"it needs opset {least}")
            written += op.take_nodes()
        needed, live = {*self._graph.outputs, *self._graph.inputs}, []
        for proto in reversed(written):
            if not needed.isdisjoint(proto.output):
                live.append(proto)
                needed |= standard.names_in(proto)
        return live[::-1], needed

    def _write_node(self, op: Builder, node: SourceNode) -> None:
        if node in self._bodies:
            renamed: dict[str, str] = {}
            for name, wire in self._bodies[node].write(op).items():
                if wire.name in renamed or not any(wire.name in proto.output for proto in op.nodes):
                    wire = op.add("Identity", [wire], [wire.dtype])[0]
                renamed[wire.name] = name
            for proto in op.nodes:
                standard.rename(proto, renamed)
        elif node in self._older:
            self._older[node].write(op)
        elif node in self._inner:  # later opsets only let control flow take more types, so the node needs no raising
            proto = copy.deepcopy(self._kept[node])
            for attribute in proto.attribute:
                if attribute.name in self._inner[node]:
                    self._inner[node][attribute.name]._replace_nodes(op, attribute.g)
            op.nodes.append(proto)
        elif node in self._kept and standard.changes(self._kept[node], self._opsets[""], op.opset):
            standard.write_raised(op, self._alone(node))
        elif node in self._kept:
            op.nodes.append(self._kept[node])

    def _replace_nodes(self, op: Builder, subgraph: onnx.GraphProto) -> None:
        nodes, needed = self.write(op)
        for field in ("node", "initializer", "sparse_initializer", "value_info"):
            subgraph.ClearField(field)
        subgraph.node.extend(nodes)
        constants = self._graph.constants.items()
        subgraph.initializer.extend(numpy_helper.from_array(x, name) for name, x in constants if name in needed)

    def output_type(self, name: str) -> PartialType:
        """A symbolic extent takes the file's name for it, since inference may have assumed that two are equal."""
        type_ = self.types[name]
        numbers = type_.shape and tuple(dim if isinstance(dim, int) else None for dim in type_.shape)
        return _completed(type_._replace(shape=numbers), self._graph.outputs[name])


def _completed(type_: PartialType, other: PartialType, extents: bool = True) -> PartialType:
    """`type_`, with what it leaves unknown taken from `other`: the rank, and the extents too if asked."""
    shape = type_.shape
    if other.shape is not None and shape is None:
        shape = (None,) * len(other.shape)
    if extents and shape is not None and other.shape is not None and len(shape) == len(other.shape):
        shape = tuple(fallback if dim is None else dim for dim, fallback in zip(shape, other.shape, strict=True))
    return PartialType(type_.dtype or other.dtype, shape, type_.containers or other.containers)
