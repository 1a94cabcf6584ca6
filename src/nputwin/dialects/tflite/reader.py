"""A `.tflite` file as a source graph.

A session keeps no state. So a variable becomes an input whose default is its first value, and an output with
`NEXT` after its name. Inside branches and loops, all variables are passed in and out.
"""

from dataclasses import dataclass, field
from typing import Any

from nputwin.dialects import flatbuffer, registry
from nputwin.dialects.tflite import schema
from nputwin.dialects.tflite.operators import ARITHMETICS, TfliteNode, dialect
from nputwin.dialects.tflite.tensors import Declared, declare, stored_elements
from nputwin.errors import Error, InvalidInput, InvalidModel, Unsupported
from nputwin.formats.dtypes import Array
from nputwin.graph import limits
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType, TensorType
from nputwin.lang.checks import one_of

NEXT = ":next"
_STATES = {"SVDF": (4,), "RNN": (4,), "UNIDIRECTIONAL_SEQUENCE_RNN": (4,), "LSTM": (18, 19)}
_STATES["UNIDIRECTIONAL_SEQUENCE_LSTM"] = _STATES["LSTM"]
"""The inputs that an operator overwrites. Their new values become its further outputs."""
_BODIES = {
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "WHILE": ("cond_subgraph_index", "body_subgraph_index"),
    "STABLEHLO_COMPOSITE": ("decomposition_subgraph_index",),
}


@dataclass(eq=False)
class TfliteGraph(SourceGraph):
    tensors: dict[int, Declared] = field(default_factory=dict)
    """By their index in the file."""
    variables: list[str] = field(default_factory=list)


def _entry(entries: list[Any], index: int, role: str) -> Any:
    if not 0 <= index < len(entries):
        raise InvalidModel(f"refers to {role} {index}, but there are {len(entries)}")
    return entries[index]


class File:
    def __init__(self, data: memoryview, arithmetic: str | None = None) -> None:
        if arithmetic not in (None, *ARITHMETICS):
            raise InvalidInput(f"arithmetic must be {one_of(ARITHMETICS)}, not {arithmetic!r}")
        if data[4:8] != schema.IDENTIFIER:
            raise InvalidModel("is not a TFLite model: it lacks the identifier TFL3")
        self.data, self.arithmetic, self.root = (
            data,
            arithmetic or ARITHMETICS[0],
            flatbuffer.decode(data, schema.MODEL),
        )
        self.signatures = {entry["signature_key"]: entry for entry in self.root["signature_defs"]}
        self.resources: dict[str, Array] = {}
        """The first values of the variables that `VAR_HANDLE` names."""
        self.node_count = 0
        if any(code["custom_code"] == "ethos-u" for code in self.root["operator_codes"]):
            raise Unsupported("Vela has compiled it into commands for an Ethos-U; give the model that Vela was given")
        for number, subgraph in enumerate(self.root["subgraphs"]):
            _Scope(self, number).find_resources(subgraph)

    def subgraph_index(self, signature: str | None) -> int:
        if signature is not None and signature not in self.signatures:
            raise InvalidInput(f"has no signature {signature!r}; it has {list(self.signatures)}")
        return 0 if signature is None else int(self.signatures[signature]["subgraph_index"])

    def graph(self, signature: str | None = None) -> TfliteGraph:
        self.node_count = 0
        return _Scope(self, self.subgraph_index(signature)).read_main()

    def op_type(self, entry: dict[str, Any]) -> str:
        code = _entry(self.root["operator_codes"], entry["opcode_index"], "operator code")
        number = max(code["deprecated_builtin_code"], code["builtin_code"])
        name = schema.OPERATORS[number] if 0 <= number < len(schema.OPERATORS) else f"operator {number}"
        return (
            code["custom_code"] if name == "CUSTOM" else "STABLEHLO_COMPOSITE" if number == schema.COMPOSITE else name
        )

    def outside(self, offset: int, size: int) -> memoryview:
        """Files over 2 GB keep their buffers after the FlatBuffer."""
        if offset + size > len(self.data):
            raise InvalidModel(f"is truncated: a buffer ends at byte {offset + size:,} of {len(self.data):,}")
        return self.data[offset : offset + size]


def read_tflite(data: memoryview, arithmetic: str | None = None, signature: str | None = None) -> TfliteGraph:
    return File(data, arithmetic).graph(signature)


class _Scope:
    """One use of a subgraph. `current` has the name under which each tensor's latest value is known."""

    def __init__(self, file: File, number: int, depth: int = 0) -> None:
        limits.NESTING.check(depth, "its subgraphs are nested to a depth of")
        self._file, self._depth, self._subgraph = file, depth, _entry(file.root["subgraphs"], number, "subgraph")
        self._graph, self._taken = TfliteGraph({}, {}, []), set(file.resources)
        self._current: dict[int | str, str] = {name: name for name in file.resources}
        self._handles: dict[int, str] = {}

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "'"
        self._taken.add(name)
        return name

    def _is_handle(self, index: int) -> bool:
        return index != -1 and _entry(self._subgraph["tensors"], index, "tensor")["type"] == "RESOURCE"

    def _declared(self, index: int) -> Declared:
        """A tensor's constant or variable joins the graph when it is first met."""
        if index not in self._graph.tensors:
            entry, graph = _entry(self._subgraph["tensors"], index, "tensor"), self._graph
            declared = graph.tensors[index] = declare(entry, self._fresh(entry["name"] or f"tensor_{index}"))
            buffer = _entry(self._file.root["buffers"], entry["buffer"], "buffer") if entry["buffer"] else None
            data = buffer and (
                self._file.outside(buffer["offset"], buffer["size"]) if buffer["offset"] > 1 else buffer["data"]
            )
            self._current[index] = declared.name
            if entry["is_variable"]:
                graph.constants[declared.name] = declared.zeros()
                graph.variables.append(declared.name)
            elif index not in self._subgraph["inputs"] and (
                data or entry["sparsity"] or (0 in declared.shape and index not in self._written)
            ):
                graph.constants[declared.name] = stored_elements(entry, declared, memoryview(data or b""))
        return self._graph.tensors[index]

    @property
    def _written(self) -> set[int]:
        return {index for entry in self._subgraph["operators"] for index in entry["outputs"]}

    def _name(self, index: int) -> str:
        return "" if index == -1 else self._declared(index) and self._current[index]

    def _resource(self, index: int) -> str:
        if index not in self._handles:
            raise InvalidModel(f"tensor {index} must be the result of a VAR_HANDLE")
        return self._handles[index]

    def find_resources(self, subgraph: dict[str, Any]) -> None:
        """A variable starts as zeros, or as the constant that the subgraph of a CALL_ONCE assigns to it."""
        file = self._file
        callers = (x for graph in file.root["subgraphs"] for x in graph["operators"] if file.op_type(x) == "CALL_ONCE")
        indices = ((x["builtin_options"] or {}).get("init_subgraph_index", -1) for x in callers)
        is_first = any(_entry(file.root["subgraphs"], index, "subgraph") is subgraph for index in indices)
        for entry in subgraph["operators"]:
            op_type, tensors = file.op_type(entry), [*entry["inputs"], *entry["outputs"], -1, -1]
            if op_type == "VAR_HANDLE":
                self._handles[tensors[0]] = _variable_name(entry)
            elif op_type in ("READ_VARIABLE", "ASSIGN_VARIABLE") and tensors[0] in self._handles:
                declared, name = self._declared(tensors[1]), self._handles[tensors[0]]
                if is_first and declared.name not in self._graph.constants:
                    raise Unsupported(f"the variable {name!r} starts as something other than a constant")
                if is_first or name not in file.resources:
                    file.resources[name] = self._graph.constants[declared.name] if is_first else declared.zeros()

    def read_main(self) -> TfliteGraph:
        graph = self._read([])
        graph.constants |= self._file.resources
        latest = {self._graph.tensors[x].name if isinstance(x, int) else x: name for x, name in self._current.items()}
        graph.variables += self._file.resources
        for name in graph.variables:
            graph.inputs[name] = PartialType(*TensorType.of(graph.constants[name]))
            graph.nodes.append(SourceNode("tflite", "READ_VARIABLE", (latest[name],), (name + NEXT,)))
            graph.outputs[name + NEXT] = PartialType()
        graph.sort()
        return graph

    def _read(self, handles: list[str]) -> TfliteGraph:
        graph, inputs = self._graph, self._subgraph["inputs"]
        self._handles = dict(zip(filter(self._is_handle, inputs), handles, strict=False))
        graph.inputs = {self._name(x): self._declared(x).type for x in inputs if not self._is_handle(x)}
        for number, entry in enumerate(self._subgraph["operators"]):
            self._file.node_count += 1
            limits.NODES.check(self._file.node_count, "the model has at least")
            try:
                self._add(entry)
            except Error as error:
                raise error._at(f"operator {number} ({self._file.op_type(entry)})") from None
        for index in (x for x in self._subgraph["outputs"] if not self._is_handle(x)):
            self._give(self._name(index), PartialType(self._declared(index).dtype))
        return graph

    def _give(self, name: str, type_: PartialType) -> None:
        if name in self._graph.outputs:  # a subgraph may give one tensor twice
            self._graph.nodes.append(SourceNode("tflite", "READ_VARIABLE", (name,), (name := self._fresh(name),)))
        self._graph.outputs[name] = type_

    def _body(self, index: int, handles: list[str], gives_variables: bool) -> SourceGraph:
        inner = _Scope(self._file, index, self._depth + 1)
        graph = inner._read(handles)
        for name, first in self._file.resources.items():
            graph.inputs[name] = PartialType(*TensorType.of(first))
            if gives_variables:
                inner._give(inner._current[name], PartialType())
        if graph.variables:
            raise Unsupported(f"the state {graph.variables[0]!r} lies inside a branch or a loop")
        return graph

    def _add(self, entry: dict[str, Any]) -> None:
        op_type, inputs, outputs = self._file.op_type(entry), entry["inputs"], entry["outputs"]
        options = dict(entry["builtin_options"] or entry["builtin_options_2"] or self._custom_options(entry))
        if op_type == "VAR_HANDLE":
            self._handles |= dict.fromkeys(outputs, _variable_name(entry))
        if op_type == "ASSIGN_VARIABLE":
            self._current[self._resource(_entry(inputs, 0, "input"))] = self._name(_entry(inputs, 1, "input"))
        if op_type in ("VAR_HANDLE", "ASSIGN_VARIABLE", "CALL_ONCE"):
            return
        handles = [self._resource(x) for x in inputs if self._is_handle(x)]
        self._handles |= dict(zip(filter(self._is_handle, outputs), handles, strict=False))
        inputs, outputs = ([x for x in listed if not self._is_handle(x)] for listed in (inputs, outputs))
        read, written = list(map(self._name, inputs)), [self._declared(x).name for x in outputs]
        states: list[int | str] = [inputs[n] for n in _STATES.get(op_type, ()) if n < len(inputs) and inputs[n] != -1]
        if op_type == "READ_VARIABLE":
            read = [self._current.get(name, "") for name in handles]
        for name in _BODIES.get(op_type, ()):
            body = self._body(options.pop(name, -1), handles, gives_variables=not name.startswith("cond"))
            options[name.removesuffix("_index")] = body
        if op_type in _BODIES:
            states = [*self._file.resources]
            read += (self._current[name] for name in states)
        for state in states:
            self._current[state] = self._fresh(self._current[state])
            written.append(self._current[state])
        node = TfliteNode("tflite", op_type, tuple(read), tuple(written), options, arithmetic=self._file.arithmetic)
        node.input_types = [None if x == -1 else self._declared(x) for x in inputs]
        node.output_types, node.intermediates = (
            list(map(self._declared, x)) for x in (outputs, entry["intermediates"])
        )
        if (operator := registry.find(node)) is not None and operator.dialect is dialect:
            node.attributes = {name: value for name, value in options.items() if name in operator.attributes}
        self._graph.nodes.append(node)

    def _custom_options(self, entry: dict[str, Any]) -> dict[str, Any]:
        """A FlexBuffer's map becomes attributes. Options in any other form are the attribute `custom_options`."""
        offset, size = entry["large_custom_options_offset"], entry["large_custom_options_size"]
        if not (data := bytes(self._file.outside(offset, size) if offset > 1 else entry["custom_options"])):
            return {}
        found = flatbuffer.decode_flexible_map(data)
        return {"custom_options": data} if found is None else found


def _variable_name(entry: dict[str, Any]) -> str:
    options = entry["builtin_options"] or {}
    return "/".join(filter(None, (options.get("container"), options.get("shared_name")))) or "variable"
