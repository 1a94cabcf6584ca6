"""Reading an ONNX file into a source graph."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from onnx import external_data_helper, numpy_helper

from nputwin.dialects.onnx.schema import dtype_of
from nputwin.errors import Error, InvalidInput, InvalidModel, Unsupported
from nputwin.formats.dtypes import Array
from nputwin.graph.dims import Dim, symbol
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType


def read_onnx(model: object) -> SourceGraph:
    """`model` is a path, a file's bytes or a `ModelProto`. Only a path can have external data."""
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    try:
        graph = _read_model(_parse(path or model), None if path is None else str(path.absolute().parent))
        graph.sort()
    except Error as error:
        raise error._at(str(path or "")) from None
    graph.origin = str(path or "")
    return graph


def _parse(model: object) -> onnx.ModelProto:
    if isinstance(model, onnx.ModelProto):
        return model
    if not isinstance(model, Path | bytes | bytearray | memoryview):
        raise InvalidInput(f"model must be a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
    try:
        # NumPy reads into huge pages, which halves the time to load a large file.
        data: Any = np.fromfile(model, np.uint8).data if isinstance(model, Path) else bytes(model)
        return onnx.ModelProto.FromString(data)
    except OSError as error:
        raise InvalidInput(f"cannot be read: {error.strerror}") from None
    except DecodeError:
        raise InvalidModel("is not a whole ONNX model: it is truncated, corrupt or of another format") from None


def _read_model(model: onnx.ModelProto, folder: str | None) -> SourceGraph:
    if not model.HasField("graph") or not model.opset_import:
        raise InvalidModel("is not a whole ONNX model: it has no graph or no opset imports")
    proto = model.graph
    if not proto.output:
        raise InvalidModel("the graph has no outputs")
    if proto.sparse_initializer:
        raise Unsupported(f"initializer {proto.sparse_initializer[0].values.name!r} is sparse, which is not supported")
    versions = {_domain(entry.domain): entry.version for entry in model.opset_import}
    inputs, outputs = ({x.name: _read_type(x) for x in listed} for listed in (proto.input, proto.output))
    graph = SourceGraph(inputs, outputs, [], {x.name: _read_tensor(x, folder) for x in proto.initializer})
    if model.ir_version < 4:  # such files had to list every weight as an input
        graph.inputs = {name: declared for name, declared in inputs.items() if name not in graph.constants}
    for entry in proto.node:
        domain = _domain(entry.domain)
        node = SourceNode(domain, entry.op_type, tuple(entry.input), tuple(entry.output), {}, entry.name)
        try:
            if not domain and domain not in versions:
                raise InvalidModel("the model does not import an opset of the default domain")
            node.version = versions.get(domain, 1)
            node.attributes = {attribute.name: _read_attribute(attribute, folder) for attribute in entry.attribute}
        except Error as error:
            raise error._at(str(node)) from None
        is_constant = node.qualified_type == "Constant" and len(node.outputs) == len(node.attributes) == 1
        is_new = is_constant and node.outputs[0] not in inputs and node.outputs[0] not in graph.constants
        if is_new and entry.attribute[0].type == onnx.AttributeProto.TENSOR:
            graph.constants[node.outputs[0]] = node.attributes[entry.attribute[0].name]
        else:
            graph.nodes.append(node)
    return graph


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _read_type(info: onnx.ValueInfoProto) -> PartialType:
    kind = info.type.WhichOneof("value")
    if kind not in (None, "tensor_type"):
        raise Unsupported(f"{info.name!r} is a {kind.removesuffix('_type')}, and only tensors are supported")
    tensor = info.type.tensor_type
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    return PartialType(dtype, tuple(map(_read_dim, tensor.shape.dim)) if tensor.HasField("shape") else None)


def _read_dim(dim: Any) -> "Dim | None":
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return symbol(dim.dim_param) if dim.dim_param else None


def _read_tensor(tensor: onnx.TensorProto, folder: str | None) -> Array:
    try:
        dtype_of(tensor.data_type)
        if any(dim < 0 for dim in tensor.dims):
            raise InvalidModel(f"its shape {list(tensor.dims)} has a negative extent")
        if external_data_helper.uses_external_data(tensor):
            if folder is None:
                raise InvalidModel("its data is in another file, so the model must be loaded by its path")
            stored, tensor = tensor, onnx.TensorProto()  # the copy takes the bytes, so that they are not held twice
            tensor.CopyFrom(stored)
        return numpy_helper.to_array(tensor, folder or "")
    except (Error, ValueError, TypeError, OSError, onnx.checker.ValidationError) as error:
        raise InvalidModel(f"tensor {tensor.name!r} cannot be read: {error}") from None


def _read_attribute(attribute: onnx.AttributeProto, folder: str | None) -> Any:
    def convert(item: Any) -> Any:
        if isinstance(item, onnx.TensorProto):
            return _read_tensor(item, folder)
        return item.decode(errors="surrogateescape") if isinstance(item, bytes) else item

    try:
        value = onnx.helper.get_attribute_value(attribute)
    except ValueError as error:
        raise InvalidModel(f"attribute {attribute.name!r} cannot be read: {error}") from None
    return list(map(convert, value)) if isinstance(value, list) else convert(value)
