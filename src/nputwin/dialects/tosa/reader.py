"""Reading a `.tosa` file into a source graph."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import eq
from typing import Any, NamedTuple

from nputwin.dialects import flatbuffer, torch_modules
from nputwin.dialects.flatbuffer import Unreadable
from nputwin.dialects.tosa import schema
from nputwin.dialects.tosa.rules import BLOCK_SCALED, UNPREDICTABLE, Mode, TosaNode
from nputwin.dialects.tosa.signatures import check_signature
from nputwin.dialects.tosa.tensors import BLOCK, MX_ELEMENTS, UNKNOWN, Declared, scale_of, unpack
from nputwin.errors import Error, InvalidModel, UnpredictableModel, Unsupported
from nputwin.formats.dtypes import Array
from nputwin.graph import limits
from nputwin.graph.source import SourceGraph
from nputwin.graph.types import PartialType

_SUBGRAPHS = ("then_graph", "else_graph", "cond_graph", "body_graph")


class Variable(NamedTuple):
    """State that outlives a run. The graph takes it as one input, and gives it back as one output."""

    names: tuple[str, str]
    """The tensor's, and the variable's own."""
    before: str
    after: str


@dataclass(eq=False)
class TosaGraph(SourceGraph):
    declared: dict[str, Declared] = field(default_factory=dict)
    parameters: Sequence[str] = ()
    results: Sequence[str] = ()
    """With `parameters`, the block's own outputs and inputs in order, without the variables."""
    variables: list[Variable] = field(default_factory=list)
    has_custom: bool = False


def read_tosa(data: memoryview, mode: Mode, is_json: bool = False) -> TosaGraph:
    """Constants are views of `data`."""
    if not is_json and data[4:8] != schema.IDENTIFIER:
        raise Unreadable("is not a TOSA flatbuffer: its bytes 4 to 7 are not 'TOSA'")
    root = (flatbuffer.decode_json if is_json else flatbuffer.decode)(data, schema.GRAPH)
    if root["version"] is None:
        raise Unreadable("is corrupt: it has no version")
    major, minor, patch, is_draft = root["version"].values()
    if (major, minor) != (1, 0) and (major, minor, is_draft) != (1, 1, True):
        found = f"{major}.{minor}.{patch}{' draft' * is_draft}"
        raise Unsupported(f"is of TOSA {found}, but only 1.0 and the draft of 1.1 are supported")
    blocks = {block["name"]: block for region in root["regions"] for block in region["blocks"]}
    graph = _Block(_File(data, blocks, mode, minor == 1, {}), ("main",)).read()
    limits.check_graph(graph)
    graph.has_custom = any(entry["op"] == "CUSTOM" for block in blocks.values() for entry in block["operators"])
    graph.sort()
    return graph


class _File(NamedTuple):
    data: memoryview
    blocks: dict[str, Any]
    mode: Mode
    is_draft: bool
    graphs: dict[tuple[str, int], TosaGraph]
    """By block and depth. Blocks that each name the next twice would otherwise be read billions of times."""

    def require_draft(self, feature: str) -> None:
        if not self.is_draft:
            raise InvalidModel(f"{feature} belongs to the draft of TOSA 1.1, but the file is marked 1.0")


class _Block:
    def __init__(self, file: _File, path: tuple[str, ...]) -> None:
        if path[-1] not in file.blocks:
            raise InvalidModel(f"the file has no block {path[-1]!r}")
        self._file, self._path, self._block, self._mode = file, path, file.blocks[path[-1]], file.mode
        self._graph = TosaGraph({}, {}, [], parameters=self._block["inputs"], results=self._block["outputs"])
        self._stored: dict[str, memoryview] = {}
        self._latest: dict[str, str] = {}
        """For each variable, the name of the value that it holds after the operators read so far."""

    def read(self) -> TosaGraph:
        block, graph = self._block, self._graph
        for entry in block["operators"]:
            if entry["op"] in schema.DRAFT_OPERATORS:
                self._file.require_draft(f"the operator {entry['op']}")
        for shape in block["shapes"]:
            self._declare(shape["name"], Declared("SHAPE", (shape["rank"],)), shape["data"])
        for tensor in block["tensors"]:
            self._read_tensor(tensor)
        graph.parameters, graph.results = self._with_scales(graph.parameters), self._with_scales(graph.results)
        if len(set(graph.parameters)) < len(graph.parameters):
            raise InvalidModel(f"block {block['name']!r} lists an input twice")
        graph.inputs = {name: self._type(name) for name in graph.parameters}
        for tensor in block["tensors"]:
            if tensor["variable"]:
                self._add_variable(tensor["name"], tensor["variable_name"])
        for entry in block["operators"]:
            self._read_operator(entry)
        self._add_outputs()
        written = {name for node in graph.nodes for name in node.outputs} | graph.inputs.keys() | graph.constants.keys()
        for name in (*(name for node in graph.nodes for name in node.inputs), *graph.outputs):
            if name not in written:  # a block sees nothing of the one around it
                raise InvalidModel(f"nothing in block {block['name']!r} writes {name!r}")
        return graph

    def _declare(self, name: str, declared: Declared, stored: memoryview) -> None:
        if not name or name in self._graph.declared:
            raise InvalidModel(f"block {self._path[-1]!r} needs a name of its own for the tensor {name!r}")
        self._graph.declared[name], self._stored[name] = declared, stored

    def _read_tensor(self, tensor: dict[str, Any]) -> None:
        name, level = tensor["name"], self._mode.level
        declared = Declared(tensor["type"], tuple(tensor["shape"]), tensor["scale_type"] != "UNKNOWN")
        if declared.element in schema.DRAFT_TYPES:
            self._file.require_draft(f"tensor {name!r}: the type {declared.element}")
        elif declared.element not in schema.TYPES:
            raise InvalidModel(f"tensor {name!r} has no valid type: {declared.element}")
        if tensor["is_unranked"] or UNKNOWN in declared.shape or declared.is_scaled:
            self._file.require_draft(f"tensor {name!r}: an unknown shape or a block scale")
        if tensor["is_unranked"]:
            raise Unsupported(f"tensor {name!r} has no rank; Arm's infer_shapes writes a file that has")
        if any(extent < 1 and extent != UNKNOWN for extent in declared.shape):
            raise InvalidModel(f"tensor {name!r} is {declared}, but every extent must be at least 1")
        if len(declared.shape) > level.rank:  # the specification calls this unpredictable, but Arm's model an error
            raise InvalidModel(f"tensor {name!r} is {declared}, but level {level.name} limits ranks to {level.rank}")
        if declared.size >> level.log2_size or declared.size_bytes >> (level.log2_size + 1):
            raise UnpredictableModel(f"tensor {name!r}: {UNPREDICTABLE}{declared} is too large for level {level.name}")
        try:
            limits.check_shape([abs(extent) for extent in declared.shape])
        except Error as error:
            raise error._at(f"tensor {name!r}") from None
        self._declare(name, declared, self._data(tensor, ""))
        if declared.is_scaled:
            _check_scaled(tensor, declared)
            self._declare(scale_of(name), declared.scales, self._data(tensor, "scale_"))

    def _data(self, tensor: dict[str, Any], prefix: str) -> memoryview:
        stored, start, size = (tensor[prefix + part] for part in ("data", "offset", "size"))
        if start > 1:  # large data follows the flatbuffer, whose own offsets have 32 bits
            stored = self._file.data[start : start + size]
            if len(stored) < size:
                raise Unreadable(f"is truncated or corrupt: the data of tensor {tensor['name']!r} lies outside it")
        return stored

    def _with_scales(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(x for name in names for x in (name, scale_of(name))[: 1 + self._declared(name).is_scaled])

    def _declared(self, name: str) -> Declared:
        if name not in self._graph.declared:
            raise InvalidModel(f"block {self._path[-1]!r} declares no tensor {name!r}")
        return self._graph.declared[name]

    def _type(self, name: str) -> PartialType:
        declared = self._declared(name)
        return PartialType(self._mode.held_as(declared), declared.extents)

    def _value(self, name: str) -> Array:
        declared = self._declared(name)
        return self._mode.held(unpack(self._stored[name], declared, f"tensor {name!r}"), declared)

    def _alias(self, name: str, suffix: str) -> str:
        """A new name for a value of the tensor's type."""
        self._declare(alias := f"{name}:{suffix}", self._declared(name), self._stored[name])
        return alias

    def _copy(self, source: str, name: str) -> None:
        types = [self._declared(source)]
        node = TosaNode("tosa", "IDENTITY", (source,), (name,), input_types=types, output_types=types, mode=self._mode)
        self._graph.nodes.append(node)

    def _add_variable(self, name: str, variable_name: str) -> None:
        graph = self._graph
        if len(self._path) > 1:
            raise Unsupported(f"variable {name!r} is in block {self._path[-1]!r}, but only 'main' may have variables")
        self._latest[name] = before = name if name in graph.inputs else self._alias(name, "before")
        if before != name and len(self._stored[name]):
            graph.constants[before] = self._value(name)
        graph.inputs[before] = self._type(name)
        graph.variables.append(Variable((name, variable_name), before, self._alias(name, "after")))

    def _read_operator(self, entry: dict[str, Any]) -> None:
        node = TosaNode("tosa", entry["op"], tuple(entry["inputs"]), tuple(entry["outputs"]), mode=self._mode)
        node.is_draft = self._file.is_draft
        node.module = torch_modules.of_tosa_location(entry["location"]["text"]) if entry["location"] else ""
        try:
            if node.op_type not in schema.NUMBERS:
                raise InvalidModel("is not an operator of TOSA")
            node.input_types, node.output_types = (list(map(self._declared, x)) for x in (node.inputs, node.outputs))
            if node.op_type in schema.ATTRIBUTES:
                if entry["attribute"] is None or entry["attribute_type"] != schema.NUMBERS[node.op_type]:
                    raise InvalidModel("lacks its attributes")
                node.attributes = entry["attribute"].copy()
            check_signature(node)
            level = self._mode.level
            if max(len(node.inputs) - (node.op_type == "COND_IF"), len(node.outputs)) > level.tensors:
                raise UnpredictableModel(f"{UNPREDICTABLE}level {level.name} limits a list to {level.tensors} tensors")
            node.attributes = {name: self._attribute(node, name, value) for name, value in node.attributes.items()}
            self._list_scales(node)
            _check_blocks(node)
            self._add(node)
        except Error as error:
            raise error._at(str(node)) from None

    def _list_scales(self, node: TosaNode) -> None:
        if not any(x.is_scaled for x in (*node.input_types, *node.output_types)):
            return
        node.version, node.inputs, node.outputs = BLOCK_SCALED, *map(self._with_scales, (node.inputs, node.outputs))
        node.input_types, node.output_types = (list(map(self._declared, x)) for x in (node.inputs, node.outputs))

    def _attribute(self, node: TosaNode, name: str, value: Any) -> Any:
        if name in ("min_val", "max_val"):
            number = unpack(value, node.input_types[0]._replace(shape=()), name)
            return float(number) if node.input_types[0].dtype.is_float else int(number)
        if name in _SUBGRAPHS:
            if value in self._path:
                raise Unsupported(f"block {value!r} is within itself")
            if len(self._path) > (level := self._mode.level).nesting:
                raise InvalidModel(f"level {level.name} limits the nesting of blocks to {level.nesting}")
            limits.NESTING.check(len(self._path), "blocks are nested")
            if (key := (value, len(self._path))) not in self._file.graphs:
                self._file.graphs[key] = _Block(self._file, (*self._path, value)).read()
            return self._file.graphs[key]
        return bytes(value) if name == "implementation_attrs" else value

    def _add(self, node: TosaNode) -> None:
        graph, latest = self._graph, self._latest
        if node.op_type.startswith("VARIABLE"):
            (name,) = node.inputs if node.op_type == "VARIABLE_READ" else node.outputs
            if name not in latest:
                raise InvalidModel(f"tensor {name!r} is not marked as a variable")
        if node.op_type == "VARIABLE":
            return
        if node.op_type == "ASSERT_EQUAL_SHAPE":  # only a node with an output is ever lowered
            node.outputs, node.output_types = (f"assertion:{len(graph.nodes)}",), node.input_types[:1]
            self._declare(node.label, node.input_types[0], memoryview(b""))
        node.inputs = tuple(latest.get(name, name) for name in node.inputs)
        position = f"{len(graph.nodes)}.{len(graph.constants)}"
        latest.update({name: self._alias(name, position) for name in node.outputs if name in latest})
        node.outputs = tuple(latest.get(name, name) for name in node.outputs)
        if node.op_type not in ("CONST", "CONST_SHAPE"):
            graph.nodes.append(node)
        elif node.label in graph.inputs or node.label in graph.constants:
            raise InvalidModel(f"writes {node.label!r}, which already has a value")
        else:
            graph.constants |= {name: self._value(name) for name in node.outputs}

    def _add_outputs(self) -> None:
        graph, names = self._graph, list[str]()
        for position, name in enumerate(graph.results):
            source = self._latest.get(name, name)
            if name in names or (source != name and name in graph.inputs):
                name = self._alias(name, f"output {position}")
            if name != source:
                self._copy(source, name)
            names.append(name)
        graph.results = names
        for (name, _), _, after in graph.variables:
            self._copy(self._latest[name], after)
        graph.outputs = {name: self._type(name) for name in (*names, *(x.after for x in graph.variables))}


def _check_scaled(tensor: dict[str, Any], declared: Declared) -> None:
    role = f"tensor {tensor['name']!r} is {declared}"
    if declared.element not in MX_ELEMENTS or (tensor["scale_type"], tensor["block_shape"]) != ("FP8UE8M0", BLOCK):
        raise InvalidModel(f"{role}, but only {', '.join(MX_ELEMENTS)} have blocks, of {BLOCK} with an FP8UE8M0 scale")
    if not declared.shape or (declared.extents[-1] or 0) % BLOCK:
        raise InvalidModel(f"{role}, but its last extent must be a multiple of {BLOCK}")
    if tensor["variable"]:
        raise Unsupported(f"{role}, but a variable cannot be block-scaled")


def _check_blocks(node: TosaNode) -> None:
    """The tensors that pass between a node and its blocks must be declared alike on both sides."""

    def check(role: str, found: Sequence[Declared], expected: Sequence[Declared]) -> None:
        if len(found) != len(expected) or not all(map(Declared.may_be if node.is_dynamic else eq, found, expected)):
            shown = (", ".join(map(str, types)) for types in (expected, found))
            raise InvalidModel("{} must be ({}), not ({})".format(role, *shown))

    def check_condition(role: str, found: Sequence[Declared]) -> None:
        if [(x.element, x.size) for x in found] != [("BOOL", 1)]:
            raise InvalidModel(f"{role} must be one BOOL of one element, not ({', '.join(map(str, found))})")

    passed = node.input_types
    if node.op_type == "COND_IF":
        check_condition("the condition", passed[:1])
        passed = passed[1:]
    elif node.op_type == "WHILE_LOOP":
        check("the outputs", node.output_types, passed)
    for name, block in node.attributes.items():
        if name in _SUBGRAPHS:
            check(f"the inputs of {name}", [block.declared[x] for x in block.parameters], passed)
            results = [block.declared[x] for x in block.results]
            if name == "cond_graph":
                check_condition("the output of cond_graph", results)
            else:
                check(f"the outputs of {name}", results, node.output_types)
