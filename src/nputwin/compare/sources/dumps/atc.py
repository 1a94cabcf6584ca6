"""ATC's graph as JSON (`atc --mode=1`), which ties the device's operators to the model's nodes."""

import re
import reprlib
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from nputwin.compare.sources.dumps.device import format_name
from nputwin.compare.sources.dumps.layouts import Layout
from nputwin.compare.sources.dumps.names import Names, as_on_device, unique_by
from nputwin.compare.sources.dumps.stored import read_json
from nputwin.errors import InvalidInput

_T = TypeVar("_T")
_Edge = tuple[str, int]
"""An operator's name, and which of its outputs."""

_KINDS = {str: "a string", int: "an integer", list: "a list", dict: "an object"}
_CONVERSIONS = ("Cast", "TransData")
_CONSTANTS = ("Const", "Constant")


class Tie(NamedTuple):
    value: str | None
    layout: Layout
    order: int
    """The place in the device's graph of the operator that wrote it."""


class _Operator(NamedTuple):
    name: str
    kind: str
    inputs: list[_Edge]
    outputs: list[dict[str, Any]]
    sources: list[str] | None
    """The nodes that it was made from: none if ATC inserted it, and None if it is the node of its own name."""

    @property
    def nodes(self) -> set[str]:
        return {self.name} if self.sources is None else set(self.sources)

    @property
    def labels(self) -> set[str]:
        return {_label(description, 0)[0] for description in self.outputs}


def _ends_a_chain(operator: _Operator, sharers: list[_Operator]) -> bool:
    """Whether one node was split into kernels that each feed another of them, with this one the last."""
    read = {name for kernel in (operator, *sharers) for name, _ in kernel.inputs}
    is_split = all(len(kernel.nodes) == 1 and kernel.name in read for kernel in sharers)
    return is_split and len(operator.nodes) == 1 and operator.name not in read


def _field(parent: object, key: str, kind: type[_T], default: _T | None = None) -> _T:
    if not isinstance(parent, dict):
        raise InvalidInput(f"is not ATC's graph: what should hold {key!r} is not an object")
    value = default if parent.get(key) is None else parent[key]
    if type(value) is not kind:
        found = "is missing" if value is None else f"must be {_KINDS[kind]}, not {reprlib.repr(value)}"
        raise InvalidInput(f"is not ATC's graph: {key!r} {found}")
    return value


def _items(parent: object, key: str, kind: type[_T]) -> list[_T]:
    return [_field({key: item}, key, kind) for item in _field(parent, key, list, [])]


def _attributes(parent: object) -> dict[str, Any]:
    return {_field(entry, "key", str): entry.get("value") for entry in _items(parent, "attr", dict)}


def _attribute(attributes: dict[str, Any], key: str, tag: str, default: _T) -> _T:
    return _field(_field(attributes, key, dict, {}), tag, type(default), default)


def _read_operator(entry: dict[str, Any]) -> _Operator:
    inputs = []
    for edge in _items(entry, "input", str):
        name, _, index = edge.rpartition(":")
        if not re.fullmatch("[0-9]{1,9}", index):
            break  # control edges come last, and whether a dump counts an absent input is not documented
        inputs.append((name, int(index)))
    attributes, key = _attributes(entry), "_datadump_original_op_names"
    sources = [x for x in _items(_attribute(attributes, key, "list", {}), "s", str) if x] if key in attributes else None
    outputs = _items(entry, "output_desc", dict)
    return _Operator(_field(entry, "name", str), _field(entry, "type", str), inputs, outputs, sources)


def _label(description: dict[str, Any], index: int) -> tuple[str, int]:
    """The node that ATC names for an output, if any, and which of that node's outputs."""
    attributes = _attributes(description)
    node = _attribute(attributes, "_datadump_origin_name", "s", "")
    return node, _attribute(attributes, "_datadump_origin_output_index", "i", index) if node else index


def _layout(description: dict[str, Any]) -> Layout:
    attributes = _attributes(description)
    origin = _attribute(attributes, "_datadump_origin_format", "s", "")
    origin = format_name(origin) or format_name(_attribute(attributes, "origin_format", "s", ""))
    shape = tuple(_items(_attribute(attributes, "origin_shape", "list", {}), "i", int))
    known = shape if min(shape, default=-1) >= 0 and len(shape) <= 8 else None
    return Layout(format_name(_field(description, "layout", str, "")), origin, known, True)


class AtcGraph:
    def __init__(self, path: Path, names: Names) -> None:
        root = read_json(path)
        entries = [entry for graph in _field(root, "graph", list) for entry in _items(graph, "op", dict)]
        self._operators = {operator.name: operator for operator in map(_read_operator, entries)}
        self._on_device = unique_by(as_on_device, self._operators)
        self.path, self._names, self._ties = path, names, dict[_Edge, Tie]()
        self._readers: dict[str, set[str]] = {name: {""} for name in names.graph.outputs}
        for node in names.graph.nodes:
            for name in node.reads:
                self._readers.setdefault(name, set()).add(node.atc_name or node.label)

        operators = self._operators.values()
        kernels = [op for op in operators if op.kind not in _CONSTANTS]
        self._workers: dict[str, list[_Operator]] = {}
        """For each node, the kernels that do its work, in order."""
        for kernel in kernels:
            for label in kernel.nodes:
                self._workers.setdefault(label, []).append(kernel)
        self._orders = {operator.name: order for order, operator in enumerate(operators)}
        # An operator that ATC adds to finish a node's work, such as a transpose, is named after the node.
        helpers = (op for op in operators if op.sources is None and not names.outputs(op.name))
        unfinished = {edge for op in helpers for edge in op.inputs if op.name.startswith(f"{edge[0]}_")}
        for kernel in kernels:  # a constant's label names the node that it was folded from, not what it holds
            implied = self._implied(kernel)
            for index, description in enumerate(kernel.outputs):
                origin, position = _label(description, index)
                if origin:
                    value = None if self._is_early(kernel, origin) else names.output(origin, position)
                else:
                    is_implied = index < len(implied) and (kernel.name, index) not in unfinished
                    value = implied[index] or None if is_implied else None
                self._ties[kernel.name, index] = Tie(value, _layout(description), self._orders[kernel.name])
        # What ATC inserts to change a type or a layout has the same value on both sides.
        conversions = [
            (op.inputs[0], (op.name, 0))
            for op in operators
            if op.kind in _CONVERSIONS and op.sources == [] and op.inputs
        ]
        for source, target in (*conversions, *(pair[::-1] for pair in reversed(conversions))):
            if source in self._ties and target in self._ties and self._ties[target].value is None:
                self._ties[target] = self._ties[target]._replace(value=self._ties[source].value)
        if not any(tie.value for tie in self._ties.values()):
            raise InvalidInput(f"none of its {len(operators)} operators comes from a node of the model")

    def _is_early(self, operator: _Operator, node: str) -> bool:
        """Whether it has a node's label, though it only prepares for a later kernel that computes the node."""
        later = [x for x in self._workers.get(node, ()) if self._orders[x.name] > self._orders[operator.name]]
        if node in operator.nodes:  # a fused kernel also lists the nodes that its pattern only looked at
            later = [x for x in later if x.kind not in _CONVERSIONS and (x.nodes == {node} or node in x.labels)]
        return bool(later)

    def _implied(self, operator: _Operator) -> tuple[str, ...]:
        """The outputs of an operator that ends the work of its nodes, for when it does not name them."""
        sources = operator.nodes
        sharers = [x for source in sources for x in self._workers[source] if x is not operator]
        if sharers and not _ends_a_chain(operator, sharers):
            return ()
        written = [name for source in sources for name in self._names.outputs(source)]
        if len(sources) == 1:
            return tuple(written)
        leaving = [name for name in written if not self._readers.get(name, sources) <= sources]
        is_known = all(map(self._names.outputs, sources))
        return tuple(leaving) if is_known and len(leaving) == len(operator.outputs) == 1 else ()

    def tie(self, operator: str, role: str, position: int) -> Tie | None:
        """For one of a dumped operator's tensors. Its name may be spelt as in a file's name."""
        found = self._operators.get(operator) or self._operators.get(self._on_device.get(operator) or "")
        if found is None or (role == "input" and position >= len(found.inputs)):
            return None
        return self._ties.get(found.inputs[position] if role == "input" else (found.name, position))
