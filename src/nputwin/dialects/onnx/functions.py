"""Standard operators that have no definition here, written as the function that ONNX defines them by."""

from inspect import Parameter, Signature
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from nputwin.dialects.onnx.reader import read_function
from nputwin.dialects.onnx.schema import dialect
from nputwin.dialects.operator import Subgraph
from nputwin.dialects.registry import bind_graph
from nputwin.graph.source import SourceNode
from nputwin.lang.checks import RuleBroken, require
from nputwin.lang.tensor import Tensor

_ANNOTATIONS = {
    "INT": int, "FLOAT": float, "STRING": str, "TENSOR": np.ndarray,
    "INTS": list[int], "FLOATS": list[float], "STRINGS": list[str],
}  # fmt: skip


def define_by_functions() -> None:
    """Call this after every other definition: it fills in the versions that they leave."""
    first = {op_type: versions[0].since for op_type, versions in dialect.operators.items()}
    for schema in onnx.defs.get_all_schemas_with_history():
        is_defined = schema.since_version >= first.get(schema.name, 1 << 30)
        if not schema.domain and not is_defined and (schema.has_function or schema.has_context_dependent_function):  # type: ignore[attr-defined]
            _define(schema)


def _define(schema: Any) -> None:
    def lowering(*operands: Tensor | None, node: SourceNode, **attributes: Any) -> Subgraph:
        return bind_graph(read_function(*_body(schema, node, operands)))

    inputs = [
        Parameter(x.name, Parameter.VAR_POSITIONAL)
        if x.option.name == "Variadic"
        else Parameter(
            x.name, Parameter.POSITIONAL_ONLY, default=None if x.option.name == "Optional" else Parameter.empty
        )
        for x in schema.inputs
    ]
    attributes = [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            default=Parameter.empty if x.required else None,
            annotation=_ANNOTATIONS.get(x.type.name),
        )
        for name, x in sorted(schema.attributes.items())
    ]
    node = Parameter("node", Parameter.KEYWORD_ONLY, annotation=SourceNode)
    # ONNX lets a required input follow an optional one, which Python's own check of a signature does not.
    lowering.__signature__ = Signature([*inputs, *attributes, node], __validate_parameters__=False)  # type: ignore[attr-defined]
    dialect.operator(schema.name, since=schema.since_version, outputs=None)(lowering)


def _body(
    schema: Any, node: SourceNode, operands: tuple[Tensor | None, ...]
) -> tuple[onnx.FunctionProto, SourceNode, list[AttributeProto]]:
    """The newest body that the node's opset allows, or else the oldest, with the attributes that it refers to."""
    proto = helper.make_node(node.op_type, node.inputs, node.outputs)
    for name, value in node.attributes.items():
        stored = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        stored = stored.encode("utf-8", "replace") if isinstance(stored, str) else stored
        proto.attribute.append(helper.make_attribute(name, stored, attr_type=int(schema.attributes[name].type)))
    versions = schema.all_function_opset_versions
    version = max((x for x in versions if x <= node.version), default=min(versions))
    if version in schema.function_opset_versions:
        data = schema.get_function_with_opset_version(version)
    else:
        types = [_type_proto(x) for x in operands] + [b""] * (len(node.inputs) - len(operands))
        try:
            data = schema.get_context_dependent_function_with_opset_version(version, proto.SerializeToString(), types)
        except (RuntimeError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise RuleBroken(str(error)) from None
    function = onnx.FunctionProto.FromString(data)
    require(function.node, "the standard defines no result for these inputs and attributes")
    defaults = [x.default_value for x in schema.attributes.values() if x.default_value.type]
    return function, node, [*defaults, *proto.attribute]


def _type_proto(x: Tensor | None) -> bytes:
    if x is None:
        return b""
    shape = [dim if isinstance(dim, int) else None for dim in x.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype.numpy), shape).SerializeToString()
