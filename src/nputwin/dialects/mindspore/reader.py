"""Reading a `.ms` file into a source graph."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nputwin.dialects import flatbuffer
from nputwin.dialects.mindspore import schema
from nputwin.dialects.mindspore.weights import Table, channel_axis, real_weights, stored_array
from nputwin.dialects.nnrt.tensors import Declared, Node, Quantisation
from nputwin.errors import Error, InvalidModel, Unsupported
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.limits import check_graph, check_shape
from nputwin.graph.source import SourceGraph
from nputwin.graph.types import PartialType

CIPHERS = {b"\xd8\x5e\x3a\x7f": "AES-GCM", b"\xd9\x5e\x3a\x7f": "AES-CBC", b"\xda\x5e\x3a\x7f": "SM4-CBC"}
"""By the four bytes that an encrypted file starts with."""

_OPTIMISERS = ("Adam", "AdamWeightDecay", "ApplyMomentum", "SGD", "Conv2DBackpropFilterFusion")
_UNKNOWN_RANK = -2


def read_mindspore(data: memoryview) -> SourceGraph:
    if cipher := CIPHERS.get(bytes(data[:4])):
        raise Unsupported(f"is encrypted with {cipher}; convert the model again without an encryption key")
    if bytes(data[4:8]) == b"MSL1":
        raise Unsupported("is in the format of MindSpore Lite before 1.2 (MSL1); convert the model again")
    if data[4:8] != schema.IDENTIFIER:
        raise InvalidModel("is not a MindSpore Lite model, which has the identifier 'MSL2' at byte 4")
    root = flatbuffer.decode(data, schema.GRAPH)
    _require_one_inference_graph(root)
    graph = _Reader(root).graph()
    check_graph(graph)
    graph.sort()
    return graph


def _op_type(node: Table) -> str:
    number = node["primitive"]["value_type"] if node["primitive"] else 0
    return schema.PRIMITIVES[number] if number < len(schema.PRIMITIVES) else f"Primitive{number}"


def _require_one_inference_graph(root: Table) -> None:
    if root["is_obfuscated"]:
        raise Unsupported("is obfuscated, so only its maker's own runtime can read it")
    for node in root["nodes"]:
        if "Grad" in (op_type := _op_type(node)) or op_type in _OPTIMISERS:
            raise Unsupported(f"is a training graph, since node {node['name']!r} is {op_type}; export it for inference")
    if len(root["subgraphs"]) > 1:
        raise Unsupported(f"has {len(root['subgraphs'])} subgraphs, and MindSpore Lite's control flow is not supported")


def _unique(names: Sequence[str], stem: str, first: Sequence[int] = ()) -> list[str]:
    """An empty or repeated name gives way to one with the index. Those at `first` have the better claim to theirs."""
    given, owners, unique = set(names), dict[str, int](), []
    for index in [*first, *range(len(names))]:
        owners.setdefault(names[index], index)
    for index, name in enumerate(names):
        if not name or owners[name] != index:
            name = f"{name or stem}_{index}"
            while name in given:
                name += "_"
            given.add(name)
        unique.append(name)
    return unique


def _attributes(node: Table) -> dict[str, Any]:
    """An empty list is left out, and a list of pairs is flattened."""
    fields = (node["primitive"] or {}).get("value")
    if fields is None and _op_type(node) in schema.ATTRIBUTES:
        raise InvalidModel(f"node {node['name']!r} ({_op_type(node)}) has no table of attributes")
    return {
        name: [n for pair in value["data"] for n in pair["data"]] if isinstance(value, dict) else value
        for name, value in (fields or {}).items()
        if not name.startswith("_") and value not in (None, [])
    }


class _Reader:
    def __init__(self, root: Table) -> None:
        self._root, self._tensors = root, root["tensors"]
        self._main = main = root["subgraphs"][0] if root["subgraphs"] else root
        for owner, table in [("the graph", main), *((f"node {x['name']!r}", x) for x in root["nodes"])]:
            if (index := max(table["inputs"] + table["outputs"], default=-1)) >= len(self._tensors):
                raise InvalidModel(f"{owner} refers to tensor {index}, but there are only {len(self._tensors)}")
        if not main["outputs"]:
            raise InvalidModel("the graph has no outputs")
        self._names = _unique([x["name"] for x in self._tensors], "tensor", main["inputs"] + main["outputs"])
        self._computed = {*main["inputs"], *(index for node in root["nodes"] for index in node["outputs"])}
        self._constants: dict[int, Array] = {}

    def graph(self) -> SourceGraph:
        labels = _unique([node["name"] for node in self._root["nodes"]], "node")
        nodes = list(map(self._node, self._root["nodes"], labels))
        inputs = {self._names[index]: self._input_type(index) for index in self._main["inputs"]}
        # The runtime infers every other type anew, and the converter leaves many stale.
        outputs = {self._names[index]: PartialType() for index in self._main["outputs"]}
        for index in self._main["outputs"]:
            self._constant(index)
        return SourceGraph(inputs, outputs, [*nodes], {self._names[i]: array for i, array in self._constants.items()})

    @contextlib.contextmanager
    def _tensor(self, index: int) -> Iterator[Table]:
        try:
            yield self._tensors[index]
        except Error as error:
            raise error._at(f"tensor {self._names[index]!r}") from None

    def _input_type(self, index: int) -> PartialType:
        with self._tensor(index) as tensor:
            shape = tensor["dims"]
            if shape == [_UNKNOWN_RANK]:
                return PartialType(_dtype(tensor))
            if min(shape, default=0) < -1:
                raise InvalidModel(f"an extent cannot be below -1, as in {shape}")
            check_shape([abs(extent) for extent in shape])
            return PartialType(_dtype(tensor), tuple(None if extent == -1 else extent for extent in shape))

    def _constant(self, index: int) -> Array | None:
        if index not in self._computed and index not in self._constants:
            with self._tensor(index) as tensor:
                if tensor["external_data"]:
                    raise Unsupported("its data is in a separate file, which is not supported")
                if len(tensor["data"]) or 0 in tensor["dims"]:
                    self._constants[index] = stored_array(tensor, _dtype(tensor))
                elif not tensor["dims"]:  # an empty list of axes or extents
                    self._constants[index] = np.zeros(0, _dtype(tensor).numpy)
        return self._constants.get(index)

    def _node(self, node: Table, label: str) -> Node:
        op_type, attributes, reads, writes = _op_type(node), _attributes(node), node["inputs"], node["outputs"]
        if not writes:
            raise InvalidModel(f"node {label!r} ({op_type}) has no outputs")
        operands = list(map(self._constant, reads))
        is_half = any(self._dtype_of(index) is dtypes.float16 for index in reads + writes if index in self._computed)
        for position, (index, stored) in enumerate(zip(reads, operands, strict=True)):
            with self._tensor(index) as tensor:
                if stored is not None and node["quant_type"] in ("WEIGHT", "WEIGHT_QUANT", "DYNAMIC"):
                    axis = channel_axis(op_type, attributes, position, operands, self._root["version"])
                    self._constants[index] = real_weights(tensor, self._constants[index], axis)
                elif stored is not None and stored.dtype == np.float16 and not is_half:
                    self._constants[index] = stored.astype(np.float32)
        inputs, outputs = list(map(self._declared, reads)), list(map(self._declared, writes))
        if op_type == "DynamicQuant" or node["quant_type"] == "DYNAMIC":
            inputs, outputs = ([Declared(format=x.format) for x in tensors] for tensors in (inputs, outputs))
        if len(reads) == 3 and self._dtype_of(reads[2]) is dtypes.int32:
            inputs[2].quantisation = None  # a bias joins the sum of products, whatever its own parameters say
        read, written = (tuple(self._names[index] for index in indices) for indices in (reads, writes))
        declared: dict[str, Any] = {"declared_inputs": tuple(inputs), "declared_outputs": tuple(outputs)}
        return Node("mindspore", op_type, read, written, attributes, label, **declared)

    def _dtype_of(self, index: int) -> DType | None:
        return schema.DATA_TYPES.get(self._tensors[index]["data_type"])

    def _declared(self, index: int) -> Declared:
        """Only a tensor of quantised integers keeps its type, since a result is quantised to it."""
        tensor, dtype = self._tensors[index], self._dtype_of(index)
        parameters = tensor["quantisation"]
        is_dequantised = index in self._constants and self._constants[index].dtype.kind == "f"
        if not (parameters and parameters[0]["is_set"] and dtype and dtype.is_integer) or is_dequantised:
            return Declared(format=tensor["format"])
        quantisation = Quantisation(*(tuple(x[field] for x in parameters) for field in ("scale", "zero_point")))
        return Declared(dtype, quantisation=quantisation, format=tensor["format"])


def _dtype(tensor: Table) -> DType:
    if tensor["data_type"] not in schema.DATA_TYPES:
        raise Unsupported(f"has the TypeId {tensor['data_type']}, which is not a type of number")
    return schema.DATA_TYPES[tensor["data_type"]]
