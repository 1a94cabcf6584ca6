"""A group's fused expression, freed of its extents and buffers so that one kernel serves them all."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

from nputwin.errors import Error
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph.bindings import Bindings
from nputwin.graph.core import Node
from nputwin.graph.dims import Shape
from nputwin.kernels.arithmetic import OPERATIONS
from nputwin.kernels.family import Address, Fault, RowTable, Tiling, Word
from nputwin.kernels.group import Access, Group, Term
from nputwin.kernels.row_tables import RowTables
from nputwin.ops.data_movement import index_out_of_range
from nputwin.ops.elementwise import broken_check, literal

_VECTOR_STRIDES = (0, 1, -1, 2)
"""Strides along the vectorised axis that have faster code than any other."""


class Place(NamedTuple):
    """An `Access` in terms of tiling data. `start` is a plain number for an index."""

    start: Address | Word | int
    strides: tuple[RowTable | Word | int, ...]

    def axes(self) -> frozenset[int]:
        return frozenset(axis for axis, stride in enumerate(self.strides) if stride != 0)


class Instruction(NamedTuple):
    """A `Term` in terms of tiling data. `word` holds a float literal's bits, or the number of a check's fault."""

    op: str
    dtype: DType
    operands: tuple[int, ...]
    attributes: tuple[tuple[str, Any], ...]
    place: Place | None
    word: Word | None


@dataclass(frozen=True)
class Formula:
    instructions: tuple[Instruction, ...]
    stores: tuple[tuple[int, Place], ...]
    inner: frozenset[int]

    @cached_property
    def axes(self) -> list[frozenset[int]]:
        """The axes along which each instruction's value changes."""
        found: list[frozenset[int]] = []
        everywhere = frozenset(range(len(self.stores[0][1].strides)))
        for op, _, operands, _, place, _ in self.instructions:
            axes = frozenset[int]().union(*(found[operand] for operand in operands), place.axes() if place else ())
            found.append(axes - self.inner if op == "reduce" else everywhere if op == "anchor" else axes)
        return found

    def reached_from(self, roots: Iterable[int], known: Mapping[int, object] | Sequence[int] = ()) -> list[int]:
        """The instructions that `roots` need, in order. The search includes but does not pass those in `known`."""
        needed = set(roots)
        for number in range(len(self.instructions) - 1, -1, -1):
            if number in needed and number not in known:
                needed.update(self.instructions[number].operands)
        return sorted(needed)

    def streams(self, axis: int) -> list[Instruction]:
        """The loads that are dense along this axis and move along all others, so that they come from far away."""
        everywhere = frozenset[int]().union(*(place.axes() for _, place in self.stores), *self.axes)
        return [
            step
            for step, axes in zip(self.instructions, self.axes, strict=True)
            if step.op == "load" and step.place and step.place.strides[axis] == 1 and axes == everywhere
            if not any(axis in self.axes[operand] for operand in step.operands)
        ]

    @cached_property
    def cost(self) -> int:
        """Rough vector instructions for one position, memory traffic included."""
        return 4 * len(self.stores) + sum(OPERATIONS.get(step.op, (None, 4))[1] for step in self.instructions)


_formula = lru_cache(maxsize=256)(Formula)
"""Equal formulas share what has been worked out about them."""


def describe(group: Group, tiling: Tiling, vector_axis: int, rows: RowTables | None = None) -> Formula:
    """Move everything that need not be compiled in to the tiling data. The axes of `rows` become one."""
    # Accesses that move alike, such as the taps of a window, share their strides and so the arithmetic on them.
    shared: dict[Shape, tuple[RowTable | Word | int, ...]] = {}
    leading = len(rows.extents) if rows else 0
    known = [_VECTOR_STRIDES if axis == vector_axis else (0,) for axis in range(leading, len(group.extents))]

    def place(access: Access) -> Place:
        buffer, offset, strides = access
        if strides not in shared:
            table = [rows.table_for(strides)] if rows and leading else []
            shared[strides] = (*table, *map(tiling.stride, strides[leading:], known))
        start = tiling.stride(offset) if buffer is None else tiling.address(buffer, offset)
        return Place(start, shared[strides])

    def instruction(term: Term) -> Instruction:
        word, attributes = None, term.attributes
        if term.op == "literal":
            bits = literal(**dict(attributes)).view(f"i{term.dtype.itemsize}").item()
            word, attributes = (tiling.word(bits), ()) if term.dtype.is_float and bits else (None, (("bits", bits),))
        elif term.op == "check":
            word, attributes = tiling.word(Fault(partial(_broken_check, term.node))), ()
        elif term.op == "bound":
            word = tiling.word(Fault(partial(bad_index, term.node, group.terms[term.operands[1]].access)))
        return Instruction(term.op, term.dtype, term.operands, attributes, term.access and place(term.access), word)

    rank = len(known) + bool(leading)
    instructions = tuple(map(instruction, group.terms))
    stores = tuple((term, place(access)) for term, access in group.stores)
    return _formula(instructions, stores, frozenset(range(rank - group.inner, rank)))


def _broken_check(node: Node | None, found: int, bindings: Bindings) -> Error:
    assert node is not None
    found = found % 2**64 if node.output.dtype is dtypes.uint64 else found
    return broken_check(found, **node.attributes)._at(str(node.source or ""))


def bad_index(node: Node | None, extent: Access | None, found: int, bindings: Bindings) -> Error:
    assert node is not None and extent is not None
    return index_out_of_range(found, bindings(extent.offset))._at(str(node.source or ""))
