"""Tiling a repeated layer once: groups that differ only in their buffers get the same launches."""

from collections.abc import Callable

from nputwin.graph.core import Value, exact_key
from nputwin.kernels.family import Launch, Tiling
from nputwin.kernels.group import Access, Group

_NAMING_A_NODE = ("check", "bound")


class Repeats:
    """For groups without an anchor, whose tiling reads no constant's elements, and whose faults name no node."""

    def __init__(self) -> None:
        self._known: dict[object, tuple[str, list[Launch], list[Value]]] = {}

    def launches(self, group: Group, tile: Callable[[Group], tuple[str, list[Launch]]]) -> tuple[str, list[Launch]]:
        """`tile` gives a family's name and its launches."""
        if group.anchor is not None or any(term.op in _NAMING_A_NODE for term in group.terms):
            return tile(group)
        key, buffers = _form(group)
        if key not in self._known:
            name, launches = tile(group)
            self._known[key] = name, launches, buffers
            return name, launches
        name, launches, earlier = self._known[key]
        renamed = dict(zip(earlier, buffers, strict=True))
        tilings = (Tiling([renamed[x] if isinstance(x, Value) else x for x in each.tiling.words]) for each in launches)
        return name, [Launch(each.routine, tiling, *each[2:]) for each, tiling in zip(launches, tilings, strict=True)]


def _form(group: Group) -> tuple[object, list[Value]]:
    """All that tiling depends on, with numbers for the buffers, and the buffers."""
    numbers: dict[Value, int] = {}

    def place(access: Access) -> object:
        buffer, offset, strides = access
        return buffer and (numbers.setdefault(buffer, len(numbers)), buffer.type), offset, strides

    terms = [(*x[:3], x.attributes and exact_key(x.attributes), x.access and place(x.access)) for x in group.terms]
    stores = [(term, place(access)) for term, access in group.stores]
    return (group.extents, group.inner, *terms, *stores), list(numbers)
