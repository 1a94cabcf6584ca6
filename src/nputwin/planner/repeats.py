"""Tiling a repeated layer once: groups that differ only in their buffers get the same launches."""

from collections.abc import Callable, Mapping, Sequence

from nputwin.graph.core import Value, exact_key
from nputwin.kernels.family import Launch, Tiling
from nputwin.kernels.group import Access, Group

_NAMING_A_NODE = ("check", "bound")
_MOST_FORMS = 256

_Template = tuple[Launch, list[tuple[int, int]]]
"""With the position of each buffer among its words, and that buffer's number."""


class Repeats:
    """For groups without an anchor, whose tiling reads no constant's elements, and whose faults name no node."""

    def __init__(self) -> None:
        self._known: dict[object, tuple[str, list[_Template]]] = {}

    def launches(self, group: Group, tile: Callable[[Group], tuple[str, list[Launch]]]) -> tuple[str, list[Launch]]:
        """`tile` gives a family's name and its launches."""
        if group.anchor is not None or any(term.op in _NAMING_A_NODE for term in group.terms):
            return tile(group)
        key, numbers = _form(group)
        if (known := self._known.get(key)) is None:
            if len(self._known) >= _MOST_FORMS:
                self._known.clear()
            name, launches = tile(group)
            self._known[key] = name, [_template(launch, numbers) for launch in launches]
            return name, launches
        buffers = list(numbers)
        return known[0], [_filled(template, buffers) for template in known[1]]


def _template(launch: Launch, numbers: Mapping[Value, int]) -> _Template:
    """It holds no buffer, so that weights can be freed."""
    words = launch.tiling.words
    places = [(position, numbers[x]) for position, x in enumerate(words) if isinstance(x, Value)]
    return launch._replace(tiling=Tiling([0 if isinstance(x, Value) else x for x in words])), places


def _filled(template: _Template, buffers: Sequence[Value]) -> Launch:
    (routine, tiling, *sizes), places = template
    words = tiling.words.copy()
    for position, number in places:
        words[position] = buffers[number]
    return Launch(routine, Tiling(words), *sizes)


def _form(group: Group) -> tuple[object, dict[Value, int]]:
    """All that tiling depends on, with numbers for the buffers, and those numbers."""
    numbers: dict[Value, int] = {}

    def place(access: Access) -> object:
        buffer, offset, strides = access
        return buffer and (numbers.setdefault(buffer, len(numbers)), buffer.type), offset, strides

    terms = [(*x[:3], x.attributes and exact_key(x.attributes), x.access and place(x.access)) for x in group.terms]
    stores = [(term, place(access)) for term, access in group.stores]
    return (group.extents, group.inner, *terms, *stores), numbers
