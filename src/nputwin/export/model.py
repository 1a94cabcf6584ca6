"""A whole model in standard ONNX."""

import os
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped,unused-ignore]
from onnx import helper, numpy_helper

from nputwin.dialects.readers import read_model
from nputwin.errors import Error, InvalidInput, InvalidModel, Unsupported
from nputwin.export import standard
from nputwin.export.builder import OLDEST_OPSET, Builder
from nputwin.export.scope import Scope
from nputwin.graph.source import SourceGraph

_DEFAULT_OPSET = 18
"""For a model that has none: the first in which every writer but a few needs no later one."""

_IR_VERSION_WITH_WEIGHTS_APART = 4


def lower_model(model: object, opset: int | None = None) -> onnx.ModelProto:
    """`model` is a `SourceGraph`, or what a session takes. `Unsupported` names each node that ONNX cannot hold."""
    if opset is not None and not OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
        raise InvalidInput(f"--opset must be from {OLDEST_OPSET} to {onnx.defs.onnx_opset_version()}, not {opset}")
    graph = model if isinstance(model, SourceGraph) else read_model(model)
    try:
        is_onnx = graph is not model and type(graph) is SourceGraph  # other readers give a graph of their own kind
        return _write(graph, _original(model) if is_onnx else onnx.ModelProto(), opset)
    except Error as error:
        raise error._at(graph.origin) from None


def _original(model: object) -> onnx.ModelProto:
    """The file as it was written, for its nodes and metadata."""
    original = onnx.ModelProto()
    if isinstance(model, str | os.PathLike):
        try:
            original = onnx.load(Path(model), format="protobuf", load_external_data=False)
            del original.graph.initializer[:]
            onnx.load_external_data_for_model(original, str(Path(model).absolute().parent))
        except (DecodeError, onnx.checker.ValidationError, TypeError, ValueError, OSError) as error:
            raise Unsupported(f"the onnx package cannot read it to copy its nodes: {error}") from None
    elif isinstance(model, onnx.ModelProto):
        original.CopyFrom(model)
    elif isinstance(model, bytes | bytearray | memoryview):
        original.ParseFromString(bytes(model))
    _require_text(original)
    for entry in (*original.opset_import, *original.graph.node):
        if entry.domain == "ai.onnx":
            entry.domain = ""
    return original


def _require_text(message: Any) -> None:
    """Protobuf reads a string that is not UTF-8 as bytes, and will not write it."""
    for field, value in message.ListFields():
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE):
            for item in [value] if isinstance(value, str | bytes | Message) else value:
                if isinstance(item, bytes):
                    raise InvalidModel(f"the {field.name} {item!r:.80} is not UTF-8 text, so it cannot be written")
                if isinstance(item, Message):
                    _require_text(item)


def _write(source: SourceGraph, original: onnx.ModelProto, fixed: int | None) -> onnx.ModelProto:
    versions = {"": _DEFAULT_OPSET} | {entry.domain: entry.version for entry in original.opset_import}
    scope, opset = Scope(source, original.graph, versions, fixed), fixed or versions[""]
    taken = {*scope.types, *(name for node in original.graph.node for name in standard.names_in(node))}
    taken.update(node.name for node in source.nodes)
    while True:
        nodes, needed = scope.write(op := Builder(opset, taken, fixed is not None))
        if op.needed == opset:
            break
        opset = op.needed
    if scope.refusals:
        heading = f"cannot be written in standard ONNX{f' at opset {fixed}' if fixed else ''}"
        raise Unsupported("\n  ".join([heading, *dict.fromkeys(scope.refusals)]))

    inputs = [standard.value_info(name, type_) for name, type_ in source.inputs.items()]
    outputs = [standard.value_info(name, scope.output_type(name)) for name in source.outputs]
    graph = helper.make_graph(nodes, original.graph.name or "main", inputs, outputs)
    domains = {inner.domain for node in nodes for inner in standard.with_nested(node)} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(x, versions.get(x, 1)) for x in sorted(domains))]
    ir_version = max(helper.find_min_ir_version_for(opsets, True), _IR_VERSION_WITH_WEIGHTS_APART)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version, producer_name="nputwin")
    model.domain, model.model_version = original.domain, original.model_version
    model.doc_string, model.graph.doc_string = original.doc_string, original.graph.doc_string
    model.metadata_props.extend(original.metadata_props)
    for name, array in (source.constants | op.constants).items():
        if name in needed:
            model.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, name))
    return model
