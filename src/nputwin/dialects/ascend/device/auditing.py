"""Judging a model's nodes by the limits that only a device has."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from nputwin.dialects.ascend.common import dialect
from nputwin.dialects.ascend.device.limits import LIMITS
from nputwin.dialects.operator import Call
from nputwin.formats.dtypes import Array
from nputwin.graph.types import PartialType

_COMMON_OPSET = 18


class Finding(NamedTuple):
    node: str
    operator: str
    verdict: Literal["broken", "unknown"]
    chips: str
    limit: str
    found: str


class _Unknown(Exception):
    """Only a run can tell."""


class Facts:
    """What a limit may ask about one node. Inputs go by position. Whatever it asks about is noted for the report."""

    def __init__(self, call: Call, types: Mapping[str, PartialType], constants: Mapping[str, Array]) -> None:
        self._call, self._types, self._constants = call, types, constants
        self.seen: dict[str, str] = {}

    def has(self, position: int) -> bool:
        name = "".join(self._call.node.inputs[position : position + 1])
        is_present = bool(name) and (name not in self._constants or self._constants[name].size > 0)
        self.seen.setdefault(f"input {position}", f"input {position} is {repr(name) if is_present else 'absent'}")
        return is_present

    def dtype(self, position: int) -> str:
        return str(self._known(self._type(position).dtype, "the element type is unknown"))

    def rank(self, position: int) -> int:
        return len(self._shape(position))

    def extent(self, position: int, axis: int) -> int:
        """0 for an axis that the input lacks."""
        shape = self._shape(position)
        dim = self._known(shape[axis], "the extent is symbolic") if -len(shape) <= axis < len(shape) else 0
        return self._known(dim if isinstance(dim, int) else None, f"the extent {dim} is symbolic")

    def same_extent(self, first: int, second: int, axis: int) -> bool:
        """Along a negative axis. One symbol is known to equal itself."""
        a, b = (self._shape(position)[axis:][:1] for position in (first, second))
        return (None not in a and a == b) or self.extent(first, axis) == self.extent(second, axis)

    def is_written(self, attribute: str) -> bool:
        is_there = attribute in self._call.node.attributes
        self.seen.setdefault(attribute, f"{attribute} is {'written' if is_there else 'absent'}")
        return is_there

    def __getitem__(self, attribute: str) -> Any:
        """An attribute as the operator reads it."""
        value = self._call.attributes.get(attribute, self._call.operator.attributes[attribute].default)
        self.seen[attribute] = f"{attribute} is {f'{value:.7g}' if isinstance(value, float) else repr(value)}"
        return value

    @property
    def op_type(self) -> str:
        self.seen["op_type"] = f"the node is {self._call.node.qualified_type}"
        return self._call.node.qualified_type

    def _type(self, position: int) -> PartialType:
        name = self._call.node.inputs[position]
        found = self._types.get(name, PartialType())
        self.seen[f"input {position}"] = f"{name!r} is {found}"
        return found

    def _shape(self, position: int) -> Any:
        return self._known(self._type(position).shape, "the rank is unknown")

    @staticmethod
    def _known(fact: Any, otherwise: str) -> Any:
        if fact is None:
            raise _Unknown(f"{otherwise}, so this cannot be judged")
        return fact


def _integers_for_floats(call: Call) -> Iterator[Finding]:
    """CANN's plug-ins pass over an attribute of another type, and keep the default, or 0 where there is none."""
    for name, value in call.node.attributes.items():
        if call.operator.takes_as_float(name, value):
            default = call.operator.attributes[name].default
            if value != (used := default if isinstance(default, float) else 0):
                limit = f"CANN's ONNX plug-in reads {name} only as a FLOAT, and uses {used:g} for an INT"
                found = f"{name} is the INT {value}"
                yield Finding(call.node.label, call.node.qualified_type, "broken", "all", limit, found)


def audit(calls: Sequence[Call], types: Mapping[str, PartialType], constants: Mapping[str, Array]) -> Iterator[Finding]:
    """Each limit that a node breaks, or might break in some run."""
    if newer := [call.node for call in calls if call.node.domain == "" and call.node.version > _COMMON_OPSET]:
        rule = f"many of CANN's ONNX plug-ins register opsets up to {_COMMON_OPSET}; export at that opset"
        yield Finding(newer[0].label, newer[0].op_type, "unknown", "all", rule, f"the opset is {newer[0].version}")
    for call in (call for call in calls if call.operator.dialect is dialect):
        yield from _integers_for_floats(call)
        for limit in LIMITS.get(call.node.op_type, ()):
            facts, doubts = Facts(call, types, constants), []
            try:
                if limit.holds(facts):
                    continue
            except _Unknown as doubt:
                doubts.append(str(doubt))
            found = "; ".join([*facts.seen.values(), *doubts])
            verdict: Literal["broken", "unknown"] = "unknown" if doubts else "broken"
            yield Finding(call.node.label, call.node.qualified_type, verdict, limit.chips, limit.rule, found)


def without_limits(calls: Sequence[Call]) -> int:
    """How many nodes have no rule that they could be held to."""
    return sum(call.operator.dialect is not dialect or call.node.op_type not in LIMITS for call in calls)
