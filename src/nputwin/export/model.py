"""A whole model in standard ONNX: standard nodes stay, and each other node gives way to its lowering."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from nputwin.dialects import registry
from nputwin.dialects.files import read_model
from nputwin.dialects.inference import infer_types
from nputwin.errors import Error, Unsupported
from nputwin.export import standard
from nputwin.export.body import Body
from nputwin.export.builder import Builder
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType

_DEFAULT_OPSET = 18
"""For a model that has none: the first in which every writer but a few needs no later one."""

_IR_VERSION_WITH_WEIGHTS_APART = 4


def lower_model(model: object) -> onnx.ModelProto:
    """`model` is a `SourceGraph`, or what a session takes. `Unsupported` names each node that ONNX cannot hold."""
    graph = model if isinstance(model, SourceGraph) else read_model(model)
    try:
        is_onnx = graph is not model and type(graph) is SourceGraph  # other readers give a graph of their own kind
        return _Export(graph, _original(model) if is_onnx else onnx.ModelProto()).write()
    except Error as error:
        raise error._at(graph.origin) from None


def _original(model: object) -> onnx.ModelProto:
    """The file as it was written, for its nodes and metadata."""
    original = onnx.ModelProto()
    if isinstance(model, str | os.PathLike):
        original = onnx.load(Path(model), format="protobuf", load_external_data=False)
        del original.graph.initializer[:]
        onnx.load_external_data_for_model(original, str(Path(model).absolute().parent))
    elif isinstance(model, onnx.ModelProto):
        original.CopyFrom(model)
    elif isinstance(model, bytes | bytearray | memoryview):
        original.ParseFromString(bytes(model))
    for entry in (*original.opset_import, *original.graph.node):
        if entry.domain == "ai.onnx":
            entry.domain = ""
    return original


class _Export:
    def __init__(self, graph: SourceGraph, original: onnx.ModelProto) -> None:
        self._graph, self._original = graph, original
        self._opsets = {"": _DEFAULT_OPSET} | {entry.domain: entry.version for entry in original.opset_import}
        self._constants = registry.constant_values({n: x for n, x in graph.constants.items() if n not in graph.inputs})
        self._refusals: list[str] = []
        # By type too, since the reader gives another to a layer between Ascend's quantisers.
        protos = {(x.op_type, *x.output): x for x in original.graph.node if standard.is_standard(x)}
        self._kept = {node: protos[key] for node in graph.nodes if (key := (node.op_type, *node.outputs)) in protos}
        self._nodes = graph.nodes_for(graph.outputs)
        self._bodies: dict[SourceNode, Body] = {}
        self._types = {name: PartialType(*x.type) for name, x in self._constants.items()} | graph.inputs
        self._lower_nodes()

    @contextmanager
    def _noting_refusal(self, node: SourceNode) -> Iterator[None]:
        try:
            yield
        except Unsupported as error:
            self._refusals.append(f"{node}: {error}")

    def _lower_nodes(self) -> None:
        """Types come from our own inference, and from ONNX's or the file's where that finds no rank."""
        registry.resolve([node for node in self._nodes if node not in self._kept])
        known = [node for node in self._nodes if not registry.unregistered([node])]
        calls = dict(zip(known, registry.resolve(known), strict=True))
        inferred = infer_types(list(calls.values()), self._graph.inputs, self._constants)
        declared = standard.declared_types(self._original.graph.value_info) | self._graph.outputs
        for node in self._nodes:
            found = {name: inferred.get(name, PartialType()) for name in node.outputs if name}
            with self._noting_refusal(node):
                if node not in self._kept:
                    self._bodies[node] = Body(calls[node], self._types, self._constants)
                    found = self._bodies[node].types
                else:
                    _require_standard_subgraphs(self._kept[node])
                    if any(type_.shape is None and not type_.containers for type_ in found.values()):
                        by_onnx = standard.types_by_onnx(self._alone(node))
                        found = {name: _completed(type_, by_onnx[name]) for name, type_ in found.items()}
            for name, type_ in found.items():
                self._types[name] = _completed(type_, declared.get(name, PartialType()), extents=False)

    def _alone(self, node: SourceNode) -> onnx.ModelProto:
        return standard.alone(self._kept[node], self._opsets, self._types, self._constants)

    def write(self) -> onnx.ModelProto:
        taken = {*self._types, *(name for proto in self._kept.values() for name in standard.names_in(proto))}
        taken.update(node.name for node in self._nodes)
        op = Builder(self._opsets[""], taken)
        written = self._write_bodies(op)
        while op.needed > op.opset:
            op = Builder(op.needed, taken)
            written = self._write_bodies(op)
        for node in self._kept.keys() & self._nodes:
            written[node] = [self._kept[node]]
        for node in self._nodes:
            if node in self._kept and standard.changes(self._kept[node], self._opsets[""], op.opset):
                op.scope = node.label
                with self._noting_refusal(node):
                    standard.write_raised(op, self._alone(node))
                    written[node] = op.take_nodes()
        if self._refusals:
            raise Unsupported("\n  ".join(["cannot be written in standard ONNX", *dict.fromkeys(self._refusals)]))
        return self._assemble([proto for node in self._nodes for proto in written[node]], op)

    def _write_bodies(self, op: Builder) -> dict[SourceNode, list[onnx.NodeProto]]:
        written = {}
        for node, body in self._bodies.items():
            op.scope, renamed = node.label, dict[str, str]()
            with self._noting_refusal(node):
                for name, wire in body.write(op).items():
                    if wire.name in renamed or not any(wire.name in proto.output for proto in op.nodes):
                        wire = op.add("Identity", [wire], [wire.dtype])[0]
                    renamed[wire.name] = name
            written[node] = op.take_nodes()
            for proto in written[node]:
                standard.rename(proto, renamed)
        return written

    def _assemble(self, nodes: list[onnx.NodeProto], op: Builder) -> onnx.ModelProto:
        source, original = self._graph, self._original
        needed, live = {*source.outputs, *source.inputs}, []
        for proto in reversed(nodes):
            if not needed.isdisjoint(proto.output):
                live.append(proto)
                needed |= standard.names_in(proto)
        inputs = [standard.value_info(name, type_) for name, type_ in source.inputs.items()]
        outputs = [standard.value_info(name, self._output_type(name)) for name in source.outputs]
        graph = helper.make_graph(live[::-1], original.graph.name or "main", inputs, outputs)
        domains = {"", *(inner.domain for proto in live for inner in standard.with_nested(proto))}
        versions = self._opsets | {"": op.opset}
        opsets = [helper.make_opsetid(domain, versions.get(domain, 1)) for domain in sorted(domains)]
        ir_version = max(helper.find_min_ir_version_for(opsets, True), _IR_VERSION_WITH_WEIGHTS_APART)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version, producer_name="nputwin")
        model.domain, model.model_version = original.domain, original.model_version
        model.doc_string, model.graph.doc_string = original.doc_string, original.graph.doc_string
        model.metadata_props.extend(original.metadata_props)
        for name, array in (source.constants | op.constants).items():
            if name in needed:
                model.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, name))
        return model

    def _output_type(self, name: str) -> PartialType:
        """A symbolic extent takes the file's name for it, since inference may have assumed that two are equal."""
        type_ = self._types[name]
        numbers = type_.shape and tuple(dim if isinstance(dim, int) else None for dim in type_.shape)
        return _completed(type_._replace(shape=numbers), self._graph.outputs[name])


def _require_standard_subgraphs(node: onnx.NodeProto) -> None:
    for inner in standard.with_nested(node):
        if not standard.is_standard(inner):
            raise Unsupported(f"its subgraph holds {inner.op_type}, and only the main graph's nodes are lowered")


def _completed(type_: PartialType, other: PartialType, extents: bool = True) -> PartialType:
    """`type_`, with what it leaves unknown taken from `other`: the rank, and the extents too if asked."""
    shape = type_.shape
    if other.shape is not None and shape is None:
        shape = (None,) * len(other.shape)
    if extents and shape is not None and other.shape is not None and len(shape) == len(other.shape):
        shape = tuple(fallback if dim is None else dim for dim, fallback in zip(shape, other.shape, strict=True))
    return PartialType(type_.dtype or other.dtype, shape, type_.containers or other.containers)
