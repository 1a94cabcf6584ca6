"""Decoding a flatbuffer into dictionaries. Unlike the `flatbuffers` runtime, this checks every offset."""

import contextlib
import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nputwin.errors import InvalidModel


class Unreadable(InvalidModel):
    """The bytes hold no graph that could be judged."""


class Scalar(NamedTuple):
    code: str
    """As `struct` spells the type."""
    default: float = 0
    names: Mapping[str, int] = {}
    """In lower case, what JSON may write in place of a number."""


class Enum(NamedTuple):
    names: Sequence[str]
    code: str = "I"


class Vector(NamedTuple):
    element: Any


class Union(NamedTuple):
    """A table chosen by the field before it. An absent or unknown member is None."""

    members: Mapping[int, "Table"]


Table = Mapping[str, Any]
"""Fields in the schema's order. Each is one of the kinds above, `str`, `bytes` or a table."""


def decode(data: memoryview, root: Table) -> dict[str, Any]:
    """Absent fields take their defaults, and an absent table is None. Byte vectors are views of `data`."""
    return _Decoder(data).read(0, root, "the root")


def decode_json(data: memoryview, root: Table) -> dict[str, Any]:
    """The same from the strict JSON that `flatc` writes."""
    try:
        return _from_json(json.loads(bytes(data)), root, "the root")
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"is not a graph in strict JSON: {error}") from None


def decode_flexible_map(data: bytes) -> dict[str, Any] | None:
    """A FlexBuffer's map of numbers, strings and lists of numbers, or None if the bytes hold anything else."""
    from flatbuffers import flexbuffers

    def plain(item: Any) -> Any:
        is_list = item.IsVector or item.IsTypedVector or item.IsFixedTypedVector
        if item.IsMap or (
            is_list and (len(item) > len(data) or (item.IsVector and not all(x.IsNumeric for x in item.AsVector)))
        ):
            raise ValueError("nested values may refer to each other without end")
        return item.Value

    try:
        found = flexbuffers.GetRoot(data).AsMap
        return (
            {key.AsKey: plain(item) for key, item in zip(found.Keys, found.Values, strict=True)}
            if len(found) <= len(data)
            else None
        )
    except (ValueError, TypeError, IndexError, KeyError, OverflowError, struct.error):
        return None


def _from_json(item: Any, kind: Any, field: str) -> Any:
    if isinstance(kind, dict) and isinstance(item, dict):
        found: dict[str, Any] = {}
        for name, inner in kind.items():
            inner = inner.members.get(found[f"{name}_type"]) if isinstance(inner, Union) else inner
            is_present = inner is not None and name in item
            found[name] = _from_json(item[name], inner, f"field {name!r}") if is_present else _default(inner)
        return found
    if isinstance(kind, Vector) and isinstance(item, list):
        return [_from_json(entry, kind.element, field) for entry in item]
    if isinstance(item, str) and (kind is str or isinstance(kind, Enum)):
        return item
    with contextlib.suppress(TypeError, ValueError, struct.error):
        if kind is bytes and isinstance(item, list):
            return memoryview(bytes(item))
        if isinstance(kind, Scalar) and isinstance(item, str) and kind.names:
            return kind.names.get(item.lower(), kind.default)
        if isinstance(kind, Scalar) and isinstance(item, int):
            return struct.unpack(f"<{kind.code}", struct.pack(f"<{kind.code}", item))[0]
    raise ValueError(f"{field} cannot be {item!r:.60}")


_LAYOUTS = {code: struct.Struct(f"<{code}") for code in "?bBhHiIqQfd"}


class _Decoder:
    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._allowance = 8 * len(data)  # offsets may share a target, so a small file could decode without end

    def _span(self, start: int, size: int, field: str) -> memoryview:
        if start < 0 or start + size > len(self._data):
            raise Unreadable(f"is truncated or corrupt: {field} lies outside its {len(self._data)} bytes")
        return self._data[start : start + size]

    def _number(self, at: int, code: str, field: str) -> Any:
        self._spend(1)
        layout = _LAYOUTS[code]
        return layout.unpack(self._span(at, layout.size, field))[0]

    def _spend(self, work: int) -> None:
        self._allowance -= work
        if self._allowance < 0:
            raise Unreadable("is corrupt: its tables refer to each other more often than its size allows")

    def read(self, at: int, kind: Any, field: str) -> Any:
        if isinstance(kind, Scalar):
            return self._number(at, kind.code, field)
        if isinstance(kind, Enum):
            number = self._number(at, kind.code, field)
            return kind.names[number] if number < len(kind.names) else f"number {number}"
        at += self._number(at, "I", field)
        if isinstance(kind, dict):
            return self._table(at, kind, field)
        count = self._number(at, "I", field)
        if isinstance(kind, Vector):  # of numbers or offsets
            step = _LAYOUTS[kind.element.code].size if isinstance(kind.element, Scalar) else 4
            return [self.read(at + 4 + step * index, kind.element, field) for index in range(count)]
        span = self._span(at + 4, count, field)
        if kind is bytes:
            return span
        self._spend(count // 64)
        try:
            return str(span, "utf-8")
        except UnicodeDecodeError:
            raise Unreadable(f"is corrupt: {field} is not UTF-8 text") from None

    def _table(self, at: int, fields: Table, field: str) -> dict[str, Any]:
        layout = at - self._number(at, "i", field)
        count = min(len(fields), max(self._number(layout, "H", field) // 2 - 2, 0))
        offsets = struct.unpack(f"<{count}H", self._span(layout + 4, 2 * count, field))
        found: dict[str, Any] = {}
        for position, (name, kind) in enumerate(fields.items()):
            if isinstance(kind, Union):
                kind = kind.members.get(found[f"{name}_type"])
            is_present = kind is not None and position < count and offsets[position]
            found[name] = self.read(at + offsets[position], kind, f"field {name!r}") if is_present else _default(kind)
        return found


def _default(kind: Any) -> Any:
    if isinstance(kind, Scalar):
        return kind.default
    if isinstance(kind, Enum):
        return kind.names[0]
    return [] if isinstance(kind, Vector) else kind() if kind in (str, bytes) else None
