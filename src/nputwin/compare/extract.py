"""A node or a span as a test case in ONNX's test-data layout."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from nputwin.compare.sources.dumps.npy import held_type
from nputwin.dialects import registry
from nputwin.errors import InvalidInput, Unsupported
from nputwin.export import lower_model
from nputwin.export.files import create_model
from nputwin.export.standard import value_info
from nputwin.files import create, staging_in
from nputwin.formats.casts import cast
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType
from nputwin.lowering.inference import infer_types

_PRODUCER = "nputwin case"
_DATA = "test_data_set_0"
_OWN_FILE = re.compile(r"model\.onnx(\.data)?|(observed|input|output)_[0-9]+\.pb")
_MOST_INLINE_BYTES = 1 << 30
_IR_VERSION_WITH_WEIGHTS_APART = 4
_DEFAULT_OPSET = 18


def save_case(
    folder: Path,
    graph: SourceGraph,
    nodes: Sequence[SourceNode],
    inputs: Mapping[str, Array],
    expected: Mapping[str, Array],
    observed: Mapping[str, Array],
) -> None:
    """Write `nodes`, which are in order, as a model whose outputs are `expected`, in place of any earlier case.

    `inputs` and `expected` are rounded to the model's types, and what the nodes do not read is left out. `observed`
    is saved as it is. ONNX nodes stay as the model has them; those of another format are written in standard ONNX.
    """
    written = {name for node in nodes for name in node.outputs}
    read = dict.fromkeys(name for node in nodes for name in node.reads if name not in written)
    fed = [name for name in read if name not in graph.constants or (name in inputs and name in graph.inputs)]
    results = [name for name in expected if name in written]
    if missing := [name for name in fed if name not in inputs]:
        raise InvalidInput(f"{folder}: the case cannot be saved without a value for {missing[0]!r}")
    if not results:
        raise InvalidInput(f"{folder}: the case cannot be saved without an expected output")

    dtypes = _model_types(graph)
    arrays = {name: _as_type(name, inputs[name], dtypes.get(name)) for name in fed}
    arrays |= {name: _as_type(name, expected[name], dtypes.get(name)) for name in results}
    types = {name: PartialType(held_type(x, dtypes.get(name)), x.shape) for name, x in arrays.items()}
    constants = {name: graph.constants[name] for name in read if name not in fed}
    case = SourceGraph({x: types[x] for x in fed}, {x: types[x] for x in results}, list(nodes), constants, graph.origin)
    model = _model(case) if type(graph) is SourceGraph else lower_model(case)
    model.producer_name = _PRODUCER

    tensors = {f"{_DATA}/input_{number}.pb": (name, arrays[name]) for number, name in enumerate(fed)}
    for number, name in enumerate(results):
        tensors[f"{_DATA}/output_{number}.pb"] = name, arrays[name]
        if name in observed:
            tensors[f"observed_{number}.pb"] = name, observed[name]
    _write(folder, model, tensors, sum(x.nbytes for x in constants.values()) > _MOST_INLINE_BYTES)


def _model_types(graph: SourceGraph) -> dict[str, DType | None]:
    calls = [registry.bind(node, operator) for node in graph.nodes if (operator := registry.find(node))]
    inferred = infer_types(calls, graph.inputs, registry.constant_values(graph.constants))
    return {name: type_.dtype for types in (graph.outputs, inferred) for name, type_ in types.items() if type_.dtype}


def _as_type(name: str, array: Any, dtype: DType | None) -> Array:
    if array is None or isinstance(array, list):
        raise Unsupported(f"a case holds only tensors, and {name!r} is a sequence or an optional")
    return array if dtype is None else cast(array, held_type(array, dtype), dtype)


def _model(case: SourceGraph) -> onnx.ModelProto:
    versions: dict[str, int] = {}
    graph = _graph(case, "case", versions)
    opsets = [helper.make_opsetid(*entry) for entry in ({"": _DEFAULT_OPSET} | versions).items()]
    ir_version = max(helper.find_min_ir_version_for(opsets, True), _IR_VERSION_WITH_WEIGHTS_APART)
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)


def _graph(graph: SourceGraph, name: str, versions: dict[str, int]) -> onnx.GraphProto:
    """Adds the opsets that it uses to `versions`."""
    nodes = []
    for node in graph.nodes:
        versions[node.domain] = max(node.version, versions.get(node.domain, 1))
        nodes.append(helper.make_node(node.op_type, node.inputs, node.outputs, node.name, domain=node.domain))
        nodes[-1].attribute.extend(_attribute(node, key, versions) for key in node.attributes)
    inputs, outputs = ([_value_info(*entry) for entry in x.items()] for x in (graph.inputs, graph.outputs))
    weights = [numpy_helper.from_array(array, key) for key, array in graph.constants.items()]
    return helper.make_graph(nodes, name, inputs, outputs, weights)


def _value_info(name: str, type_: PartialType) -> onnx.ValueInfoProto:
    return value_info(name, type_) if type_.dtype else helper.make_empty_tensor_value_info(name)


def _attribute(node: SourceNode, name: str, versions: dict[str, int]) -> onnx.AttributeProto:
    def convert(item: Any) -> Any:
        match item:
            case SourceGraph():
                return _graph(item, name, versions)
            case PartialType():
                return value_info(name, item).type
            case str():
                return item.encode(errors="surrogateescape")
        return numpy_helper.from_array(item) if hasattr(item, "dtype") else item

    value = node.attributes[name]
    if not isinstance(value, list):
        return helper.make_attribute(name, convert(value))
    kind: Any = None
    if not value:  # an empty list no longer shows what it was a list of
        is_standard = onnx.defs.has(node.op_type, node.version, node.domain)
        schema: Any = onnx.defs.get_schema(node.op_type, node.version, node.domain) if is_standard else None
        declared = schema.attributes if schema else {}
        kind = declared[name].type.value if name in declared else onnx.AttributeProto.INTS
    return helper.make_attribute(name, list(map(convert, value)), attr_type=kind)


def _write(folder: Path, model: onnx.ModelProto, tensors: Mapping[str, tuple[str, Array]], is_large: bool) -> None:
    with staging_in(folder, "the case") as staging:
        earlier = [*folder.glob(f"{_DATA}/*"), *folder.iterdir()]
        if (folder / "model.onnx").exists() and not _is_case(folder / "model.onnx"):
            raise InvalidInput(f"{folder}: holds a model.onnx that is not an earlier case's; name another folder")
        (staging / _DATA).mkdir()
        create_model(model, staging / "model.onnx", is_large)
        for file, (name, array) in tensors.items():
            create(staging / file, numpy_helper.from_array(array, name).SerializeToString())
        # The model goes first and comes last, so that a case with a model is whole.
        for path in sorted(earlier, key=lambda path: path.name != "model.onnx"):
            if _OWN_FILE.fullmatch(path.name):
                path.unlink()
        (folder / _DATA).mkdir(exist_ok=True)
        for file in (*tensors, *["model.onnx.data"] * is_large, "model.onnx"):
            os.replace(staging / file, folder / file)


def _is_case(path: Path) -> bool:
    """By the model's first bytes, which hold its IR version and its producer."""
    with path.open("rb") as file:
        return _PRODUCER.encode() in file.read(32)
