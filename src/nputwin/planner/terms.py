"""Writing a nest's nodes as the terms of one fused expression."""

from functools import reduce

from nputwin.formats import dtypes
from nputwin.graph.core import Node, Value
from nputwin.graph.dims import Dim
from nputwin.kernels.group import Access, Anchor, Group, Term
from nputwin.planner.fusion import Nest
from nputwin.planner.indexing import Affine, IndexMap, access_at, through_view
from nputwin.planner.layouts import Layouts

_CODE_ATTRIBUTES = ("rounding", "saturate", "combine", "number", "dtype")
"""The attributes that a term's code depends on."""


def group_of(nest: Nest, layouts: Layouts) -> Group:
    writer, rank = _Writer(nest, layouts), len(nest.extents)
    stores = tuple((writer.value(x, index), access_at(layout, place, rank)) for x, index, layout, place in nest.stores)
    anchor = nest.anchor and Anchor(nest.anchor[0], tuple(map(layouts.of, nest.anchor[0].inputs)))
    group = Group(tuple(nest.extents), nest.inner, tuple(writer.terms), stores, anchor, tuple(reversed(nest.nodes)))
    if nest.anchor is None:
        return group
    node, index = nest.anchor
    return group.with_axes([entry.factors[0][0] if entry.factors else None for entry in index], node.output.shape, 0)


def _cannot_miss(indices: Value, extent: Dim) -> bool:
    """Whether the table has an entry for every value of the type that the indices were cast from."""
    maker = indices.producer
    source = maker.inputs[0].dtype if maker is not None and maker.op == "cast" else indices.dtype
    return source.kind == "uint" and source.limits[1] < int(extent)


class _Writer:
    def __init__(self, nest: Nest, layouts: Layouts) -> None:
        self._nest, self._layouts = nest, layouts
        self.terms: list[Term] = []
        self._numbers: dict[tuple[Value, IndexMap], int] = {}

    def _add(self, term: Term) -> int:
        self.terms.append(term)
        return len(self.terms) - 1

    def value(self, value: Value, index: IndexMap) -> int:
        while value in self._layouts.of_views and value.producer is not None:
            if (inner := through_view(value.producer, index)) is None:
                break
            value, index = value.producer.inputs[0], inner
        if (term := self._numbers.get((value, index))) is None:
            node = value.producer
            is_computed_here = node is not None and node in self._nest.nodes
            term = self._compute(node, index) if node and is_computed_here else self._load(value, index)
            self._numbers[value, index] = term
        return term

    def _load(self, value: Value, index: IndexMap, *offset: int) -> int:
        access = access_at(self._layouts.of(value), index, len(self._nest.extents))
        return self._add(Term("load", value.dtype, offset, access=access))

    def _index(self, index: Affine) -> int:
        access = access_at(Access(None, 0, (1,)), (index,), len(self._nest.extents))
        return self._add(Term("index", dtypes.int64, access=access))

    def _extent(self, dim: Dim) -> int:
        return self._index(Affine(dim))

    def _int64(self, op: str, *operands: int) -> int:
        return self._add(Term(op, dtypes.int64, operands))

    def _compute(self, node: Node, index: IndexMap) -> int:
        if self._nest.anchor is not None and node is self._nest.anchor[0]:
            return self._add(Term("anchor", node.output.dtype))
        if node.op == "iota":
            return self._index(index[0])
        if node.op == "extents":
            return self._pick_extent(node.attributes["dims"], index[0])
        if node.op == "gather":
            return self._gather(node, index)
        index = self._nest.reduced_index(node, index) if node.op == "reduce" else index
        operands = tuple([self.value(value, index) for value in node.inputs])
        attributes = tuple([item for item in node.attributes.items() if item[0] in _CODE_ATTRIBUTES])
        return self._add(Term(node.op, node.output.dtype, operands, attributes, node=node))

    def _pick_extent(self, dims: tuple[Dim, ...], index: Affine) -> int:
        picked = self._extent(dims[0])
        for number, dim in enumerate(dims[1:], 1):
            matches = self._add(Term("equal", dtypes.bool_, (self._index(index), self._extent(number))))
            picked = self._int64("where", matches, self._extent(dim), picked)
        return picked

    def _gather(self, node: Node, index: IndexMap) -> int:
        table, *indices = node.inputs
        if table.is_constant and len(table.shape) == 1 and _cannot_miss(indices[0], table.shape[0]):
            number = self._load(table, (Affine(),), self.value(indices[0], index))
            if table.dtype.itemsize == 1 and table.dtype.is_integer and table.shape == (256,):
                self.terms[number] = self.terms[number]._replace(attributes=(("is_byte_table", True),))
            return number
        rank, wrap, offsets = len(indices[0].shape), (("wrap", node.attributes["wrap"]),), []
        for value, extent, stride in zip(indices, table.shape, self._layouts.of(table).strides, strict=False):
            operands = (self.value(value, index[:rank]), self._extent(extent))
            checked = self._add(Term("bound", dtypes.int64, operands, wrap, node=node))
            offsets.append(self._int64("multiply", checked, self._extent(stride)))
        offset = reduce(lambda a, b: self._int64("add", a, b), offsets)
        return self._load(table, (*[Affine()] * len(indices), *index[rank:]), offset)
