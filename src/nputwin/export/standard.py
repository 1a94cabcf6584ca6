"""The nodes that are standard ONNX already, and so stay."""

from collections.abc import Iterable, Iterator, Mapping

import onnx
from onnx import helper, numpy_helper, version_converter

from nputwin.dialects import registry
from nputwin.dialects.onnx.schema import dtype_of
from nputwin.errors import Unsupported
from nputwin.export.builder import Builder, element_type
from nputwin.graph.core import Value
from nputwin.graph.source import SourceNode
from nputwin.graph.types import PartialType

_CONTAINERS = {"sequence": helper.make_sequence_type_proto, "optional": helper.make_optional_type_proto}

_SMALL = 1024
"""The most elements of a constant that a shape could depend on."""


def is_standard(node: onnx.NodeProto) -> bool:
    """Whether ONNX defines the operator, and the user has not given its name another meaning."""
    domain = "" if node.domain == "ai.onnx" else node.domain
    operator = registry.find(SourceNode(domain, node.op_type, (), ()))
    return onnx.defs.has(node.op_type, domain) and (operator is None or operator.dialect.name != "custom")


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def with_nested(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    yield node
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from with_nested(inner)


def names_in(node: onnx.NodeProto) -> set[str]:
    """Every value that the node or its subgraphs mention."""
    names = {name for inner in with_nested(node) for name in (*inner.input, *inner.output)}
    for graph in (graph for inner in with_nested(node) for graph in subgraphs(inner)):
        names.update(x.name for listed in (graph.input, graph.output, graph.initializer) for x in listed)
    return names - {""}


def value_info(name: str, type_: PartialType) -> onnx.ValueInfoProto:
    try:
        proto = helper.make_tensor_type_proto(element_type(type_.dtype) if type_.dtype else 0, type_.plain_shape)
        for kind in reversed(type_.containers):
            if kind not in _CONTAINERS:
                raise Unsupported(f"it is a {kind}; only tensors, sequences and optionals are supported")
            proto = _CONTAINERS[kind](proto)
    except Unsupported as error:
        raise error._at(repr(name)) from None
    return helper.make_value_info(name, proto)


def alone(
    node: onnx.NodeProto, opsets: Mapping[str, int], types: Mapping[str, PartialType], constants: Mapping[str, Value]
) -> onnx.ModelProto:
    """A model of this one node, for ONNX's own tools."""
    read = sorted(name for name in names_in(node) - set(node.output) if name in types)
    known = {name: constants[name].data for name in read if name in constants}
    small = {name: data for name, data in known.items() if data is not None and data.size <= _SMALL}
    inputs = [value_info(name, types[name]) for name in read if name not in small]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "node", inputs, outputs, [numpy_helper.from_array(small[x], x) for x in small])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()])


def declared_types(infos: Iterable[onnx.ValueInfoProto]) -> dict[str, PartialType]:
    """Only extents that are numbers are kept."""
    types = {}
    for info in infos:
        tensor = info.type.tensor_type
        shape = tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim)
        dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
        types[info.name] = PartialType(dtype, shape if tensor.HasField("shape") else None)
    return types


def types_by_onnx(model: onnx.ModelProto) -> dict[str, PartialType]:
    try:
        return declared_types(onnx.shape_inference.infer_shapes(model).graph.output)
    except onnx.shape_inference.InferenceError as error:
        raise Unsupported(f"ONNX cannot infer its types: {error}") from None


def changes(node: onnx.NodeProto, old: int, new: int) -> bool:
    """Whether the operator, or one in its subgraphs, was redefined after opset `old` and by opset `new`."""
    op_types = (inner.op_type for inner in with_nested(node) if not inner.domain)
    return old != new and any(onnx.defs.get_schema(op_type, new, "").since_version > old for op_type in op_types)


def write_raised(op: Builder, model: onnx.ModelProto) -> None:
    """Write a model from `alone` at the builder's opset, with the same meaning."""
    try:
        graph = version_converter.convert_version(model, op.opset).graph
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        reason = str(error).rpartition("failed: ")[2].strip()
        raise Unsupported(f"it cannot be raised to opset {op.opset}, which other nodes need: {reason}") from None
    old = names_in(model.graph.node[0])
    added = {x.name: numpy_helper.to_array(x) for x in graph.initializer if x.name not in old}
    made = [*added, *(name for node in graph.node for name in node.output if name and name not in old)]
    renamed = {name: op.fresh("raised") for name in made}
    op.constants |= {renamed[name]: array for name, array in added.items()}
    for node in graph.node:
        rename(node, renamed)
        op.nodes.append(node)


def rename(node: onnx.NodeProto, renamed: Mapping[str, str]) -> None:
    for inner in with_nested(node):
        for names in (inner.input, inner.output):
            names[:] = [renamed.get(name, name) for name in names]
