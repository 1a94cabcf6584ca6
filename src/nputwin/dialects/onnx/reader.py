"""Reading an ONNX file into a source graph."""

import io
import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nputwin.dialects import registry, torch_modules
from nputwin.dialects.onnx import wire
from nputwin.dialects.onnx.schema import dtype_of
from nputwin.dialects.onnx.weights import Weights
from nputwin.errors import Error, InvalidInput, InvalidModel
from nputwin.formats.dtypes import Array
from nputwin.graph import limits
from nputwin.graph.dims import Dim, symbol
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType

_Functions = dict[tuple[str, str, str], onnx.FunctionProto]


def read_onnx(model: object) -> SourceGraph:
    """`model` is a path, a file's bytes or a `ModelProto`. Only a path can have external data."""
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    try:
        with limits.within_resources():
            proto, taken = _parse(path or model)
            graph = _read_model(proto, weights := Weights(path, taken))
            graph.files = sorted(weights.locations)
            limits.check_graph(graph)
            graph.sort()
        if any(node.op_type == "AscendQuant" for node in graph.nodes):
            from nputwin.dialects.ascend.quant.integer_layers import (
                retarget_integer_layers,  # other models need none of Ascend
            )

            retarget_integer_layers(graph)
    except Error as error:
        raise error._at(str(path or "")) from None
    graph.origin, graph.metadata = str(path or ""), _metadata(proto)
    return graph


def _metadata(model: onnx.ModelProto) -> dict[str, Any]:
    return {
        "producer_name": _text(model.producer_name),
        "domain": _text(model.domain),
        "model_version": model.model_version if model.HasField("model_version") else None,
        "doc_string": _text(model.doc_string),
        "graph_name": _text(model.graph.name),
        "graph_doc_string": _text(model.graph.doc_string),
        "metadata_props": {_text(entry.key): _text(entry.value) for entry in model.metadata_props},
    }


def _parse(model: object) -> tuple[onnx.ModelProto, dict[bytes, Array]]:
    if isinstance(model, onnx.ModelProto):
        return model, {}
    if isinstance(model, bytes | bytearray | memoryview):
        return wire.parse(io.BytesIO(bytes(model)))
    if not isinstance(model, Path):
        raise InvalidInput(f"model must be a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
    try:
        with model.open("rb") as file:
            return wire.parse(file if file.seekable() else io.BytesIO(file.read()))
    except OSError as error:
        raise InvalidInput(f"cannot be read: {error.strerror}") from None


def _read_model(model: onnx.ModelProto, weights: Weights) -> SourceGraph:
    if not model.HasField("graph") or not model.opset_import:
        raise InvalidModel("is not a whole ONNX model: it has no graph or no opset imports")
    if not model.graph.output:
        raise InvalidModel("the graph has no outputs")
    functions = {(_domain(x.domain), x.name, x.overload): x for x in model.functions}
    count = _expanded_count(model.graph.node, functions, {}) if functions else len(model.graph.node)
    limits.NODES.check(count, "with its functions written out, the model has" if functions else "the model has")
    # Files before IR version 4 had to list every weight as an input.
    return _Scope(_versions(model), weights, functions).graph(model.graph, has_defaults=model.ir_version >= 4)


def _expanded_count(
    nodes: Iterable[onnx.NodeProto], functions: _Functions, counts: dict[object, int], depth: int = 0
) -> int:
    """A few functions that each call the next twice make billions of nodes, so count before making any."""
    total = 0
    for node in nodes:
        key = (_domain(node.domain), node.op_type, node.overload)
        if key in functions and key not in counts:
            limits.CALL_DEPTH.check(depth + 1, "functions call each other")
            counts[key] = 0  # a function that calls itself is refused by name later
            defaults = _nodes_in(functions[key].attribute_proto)
            counts[key] = _expanded_count([*functions[key].node, *defaults], functions, counts, depth + 1)
        total += 1 + counts.get(key, 0) + _expanded_count(_nodes_in(node.attribute), functions, counts, depth)
    return total


def _nodes_in(attributes: Iterable[onnx.AttributeProto]) -> list[onnx.NodeProto]:
    return [node for attribute in attributes for graph in (attribute.g, *attribute.graphs) for node in graph.node]


def read_function(
    function: onnx.FunctionProto, node: SourceNode, attributes: Iterable[onnx.AttributeProto]
) -> SourceGraph:
    """The function as `node` calls it. The graph's inputs are those that the node has."""
    pairs = zip(function.input, node.inputs, strict=False)
    inputs = {formal: PartialType() for formal, actual in pairs if actual}
    names = {formal: "" for formal in function.input if formal not in inputs}
    scope = _Scope(_versions(function), Weights(), {}, names, node_prefix=f"{node.label}/")
    scope.attributes = scope.read_attributes(attributes)
    outputs = [
        formal if actual else f"{formal}:absent" for formal, actual in zip(function.output, node.outputs, strict=False)
    ]
    placeholders = {name: np.empty(0) for name in outputs if name not in function.output}
    graph = SourceGraph(inputs, dict.fromkeys(outputs, PartialType()), [], placeholders)
    scope.add_nodes(function.node, graph)
    return graph


@dataclass
class _Scope:
    """What nodes' names and attributes mean: in the model itself, or in one call of a function."""

    versions: dict[str, int]
    weights: Weights
    functions: _Functions
    names: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    value_prefix: str = ""
    node_prefix: str = ""
    callers: tuple[onnx.FunctionProto, ...] = ()

    def _name(self, name: str) -> str:
        name = name if isinstance(name, str) else _text(name)
        return self.names.get(name, name and self.value_prefix + name)

    def graph(self, proto: onnx.GraphProto, has_defaults: bool = False) -> SourceGraph:
        constants = {self._name(x.name): self.weights.dense(x) for x in proto.initializer}
        constants |= {self._name(x.values.name): self.weights.sparse(x) for x in proto.sparse_initializer}
        inputs = {self._name(x.name): _read_type(x.type) for x in proto.input}
        graph = SourceGraph({n: x for n, x in inputs.items() if has_defaults or n not in constants}, {}, [], constants)
        self.add_nodes(proto.node, graph)
        for position, output in enumerate(proto.output):
            name = self._name(output.name)
            if name in graph.outputs:
                graph.nodes.append(_copy(name, name := f"{name}:{position}"))
            graph.outputs[name] = _read_type(output.type)
        return graph

    def add_nodes(self, entries: Iterable[onnx.NodeProto], graph: SourceGraph) -> None:
        unnamed_count = itertools.count()
        for position, entry in enumerate(entries):
            domain = _domain(entry.domain)
            inputs, outputs = tuple(map(self._name, entry.input[:])), tuple(map(self._name, entry.output[:]))
            unnamed = next(filter(None, entry.output), "") if self.node_prefix else ""
            name = self.node_prefix + _text(entry.name or unnamed)
            node = SourceNode(domain, _text(entry.op_type), inputs, outputs, {}, name)
            node.module = torch_modules.of_onnx_node(name, entry.metadata_props)
            node.ordinals = None if name else (next(unnamed_count), position)
            try:
                if not domain and domain not in self.versions:
                    raise InvalidModel("the model does not import an opset of the default domain")
                node.version, node.attributes = self.versions.get(domain, 1), self.read_attributes(entry.attribute)
                function = self.functions.get((domain, entry.op_type, entry.overload))
                if function is not None and registry.find(node) is None:
                    self._inline(function, node, graph)
                elif (data := _stored(node)) is None or outputs[0] in graph.inputs or outputs[0] in graph.constants:
                    graph.nodes.append(node)
                else:
                    graph.constants[outputs[0]] = data
            except Error as error:
                raise error._at(str(node)) from None

    def _inline(self, function: onnx.FunctionProto, node: SourceNode, graph: SourceGraph) -> None:
        if any(function is caller for caller in self.callers):
            raise InvalidModel("the function calls itself")
        limits.CALL_DEPTH.check(len(self.callers) + 1, "functions call each other")
        if len(node.inputs) > len(function.input) or len(node.outputs) > len(function.output):
            raise InvalidModel(f"may have at most {len(function.input)} inputs and {len(function.output)} outputs")
        names = dict(zip_longest(map(_text, function.input), node.inputs, fillvalue=""))
        for formal, actual in zip(map(_text, function.output), node.outputs, strict=False):
            if actual and names.setdefault(formal, actual) != actual:
                graph.nodes.append(_copy(names[formal], actual))
        _Scope(
            self.versions | _versions(function),
            self.weights,
            self.functions,
            names,
            self.read_attributes(function.attribute_proto) | node.attributes,
            f"{next(filter(None, node.outputs), node.label)}/{node.op_type}:",
            f"{node.label}/",
            (*self.callers, function),
        ).add_nodes(function.node, graph)

    def read_attributes(self, entries: Iterable[onnx.AttributeProto]) -> dict[str, Any]:
        if not entries:
            return {}
        found = {
            x.name: self.attributes.get(_text(x.ref_attr_name)) if x.ref_attr_name else self._value(x) for x in entries
        }
        return {_text(name): value for name, value in found.items() if value is not None}

    def _value(self, attribute: onnx.AttributeProto) -> Any:
        try:
            value = onnx.helper.get_attribute_value(attribute)
        except ValueError as error:
            raise InvalidModel(f"attribute {attribute.name!r} cannot be read: {error}") from None
        return list(map(self._convert, value)) if isinstance(value, list) else self._convert(value)

    def _convert(self, item: Any) -> Any:
        match item:
            case onnx.TensorProto():
                return self.weights.dense(item)
            case onnx.SparseTensorProto():
                return self.weights.sparse(item)
            case onnx.GraphProto():
                return self.graph(item)
            case onnx.TypeProto():
                return _read_type(item)
        return item.decode(errors="surrogateescape") if isinstance(item, bytes) else item


def _stored(node: SourceNode) -> Array | None:
    """The tensor of a well-formed Constant."""
    if node.op_type != "Constant" or node.domain or not len(node.outputs) == len(node.attributes) == 1:
        return None
    return next((value for value in node.attributes.values() if isinstance(value, np.ndarray)), None)


def _copy(source: str, target: str) -> SourceNode:
    return SourceNode("", "Identity", (source,), (target,), version=onnx.defs.onnx_opset_version())


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else _text(name)


def _text(name: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _versions(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in proto.opset_import}


def _read_type(proto: onnx.TypeProto) -> PartialType:
    kind = proto.WhichOneof("value") or "tensor_type"
    if kind in ("sequence_type", "optional_type"):
        inner = _read_type(getattr(proto, kind).elem_type)
        return inner._replace(containers=(kind.removesuffix("_type"), *inner.containers))
    if kind != "tensor_type":  # refused only if it is fed, so that the operators which use it are named first
        return PartialType(containers=(kind.removesuffix("_type"),))
    tensor = proto.tensor_type
    limits.RANK.check(len(tensor.shape.dim), "a declared type has")
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    return PartialType(dtype, tuple(map(_read_dim, tensor.shape.dim)) if tensor.HasField("shape") else None)


def _read_dim(dim: Any) -> "Dim | None":
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return symbol(_text(dim.dim_param)) if dim.dim_param else None
