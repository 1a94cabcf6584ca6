"""The checks that ONNX's own operator schemas state, made once for every operator."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx

from nputwin.dialects.operator import Dialect
from nputwin.errors import InvalidModel, Unsupported
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph.source import SourceNode
from nputwin.graph.types import type_name
from nputwin.lang.checks import RuleBroken, one_of


@cache
def dtype_of(code: int) -> DType:
    """The element type for a `TensorProto.DataType`."""
    try:
        return dtypes.as_dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise InvalidModel(f"{code} is not the number of an ONNX element type") from None


@cache
def _schema(op_type: str, version: int) -> Any:
    if version > onnx.defs.onnx_opset_version():
        newest = onnx.defs.onnx_opset_version()
        raise Unsupported(f"opset {version} is newer than {newest}, the newest that the installed onnx package knows")
    try:
        return onnx.defs.get_schema(op_type, version, "")
    except onnx.defs.SchemaError:
        raise InvalidModel(f"opset {version} has no such operator") from None


@cache
def _output_dtypes(op_type: str, version: int, inputs: tuple[DType | None, ...], count: int) -> list[DType | None]:
    schema, bound = _schema(op_type, version), dict[str, DType]()
    for position, dtype in enumerate(inputs):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        if dtype is None or dtype.coded:  # a vendor's format is a type like any other, as far as the operator can go
            continue
        if type_name(dtype) not in formal.types:
            allowed = [other for other in dtypes.BY_NAME.values() if _is_among(other, formal.types)]
            expected = one_of(allowed) if allowed else "a sequence or an optional"
            raise RuleBroken(f"input {position} ({formal.name}) must be {expected} at opset {version}")
        if formal.is_homogeneous and bound.setdefault(formal.type_str, dtype) is not dtype:
            raise RuleBroken(f"input {position} ({formal.name}) must be {bound[formal.type_str]} as the one before it")
    outputs = [schema.outputs[min(position, len(schema.outputs) - 1)] for position in range(count)]
    only = [[d for d in dtypes.BY_NAME.values() if _is_among(d, x.types)] if len(x.types) == 1 else [] for x in outputs]
    return [bound.get(x.type_str, next(iter(fixed), None)) for x, fixed in zip(outputs, only, strict=True)]


def _is_among(dtype: DType, names: set[str]) -> bool:
    try:
        return type_name(dtype) in names
    except (AttributeError, ValueError, KeyError):  # the installed onnx or ml_dtypes is older than this format
        return False


@cache
def _counts(op_type: str, version: int) -> tuple[range, range, frozenset[str]]:
    schema = _schema(op_type, version)
    inputs, outputs = range(schema.min_input, schema.max_input + 1), range(schema.min_output, schema.max_output + 1)
    return inputs, outputs, frozenset(schema.attributes)


class _Standard(Dialect):
    def check_node(self, node: SourceNode) -> None:
        inputs, outputs, attributes = _counts(node.op_type, node.version)
        for role, count, allowed in (("inputs", len(node.inputs), inputs), ("outputs", len(node.outputs), outputs)):
            if count not in allowed:
                bound = f"at least {allowed[0]}" if count < allowed[0] else f"at most {allowed[-1]}"
                raise InvalidModel(f"has {count} {role}, but must have {bound} at opset {node.version}")
        for name in node.attributes.keys() - attributes:
            raise InvalidModel(f"has no attribute {name!r} at opset {node.version}")

    def check_dtypes(self, node: SourceNode, inputs: Sequence[DType | None]) -> Sequence[DType | None]:
        return _output_dtypes(node.op_type, node.version, tuple(inputs), len(node.outputs))


dialect = _Standard("onnx", ("",))

unofficial = Dialect("microsoft", dialect.domains, operators=dialect.operators)
"""For what ONNX Runtime runs in the default domain, although the standard has no schema for it there."""
