"""Deciding which nodes run together.

Nodes are visited from the last to the first, so all of a value's readers are known when its turn comes. A value is
computed inside its reader's loop nest if that repeats no work. If others read it too, the earliest reader also stores
it. Otherwise it gets a nest of its own. Fusion never changes a rounding, so it is only a matter of speed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from nputwin.formats.dtypes import DType
from nputwin.graph.bindings import estimate
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.dims import Dim, Shape, is_literal, product
from nputwin.kernels.arithmetic import why_not_compiled
from nputwin.kernels.group import Access
from nputwin.ops.core import CORE, beneath_views
from nputwin.planner.indexing import (
    Affine,
    IndexMap,
    access_at,
    along,
    axes_used,
    in_order,
    through_view,
    with_last,
)
from nputwin.planner.layouts import Layouts

_MOST_NODES = 96
"""In one nest. It bounds the time to compile a kernel, and the depth of the recursion that writes it."""

_WORTH_A_PASS = 4096
_MASK_OPERATORS = ("add", "subtract", "equal", "less", "less_equal", "and", "or", "not")
_DEEPEST_MASK = 6

Time = tuple[float, int]
"""A place in the order of steps: a node's position, and then that of a part of a concatenation."""
_time_of = attrgetter("time")


class Store(NamedTuple):
    value: Value
    index_map: IndexMap
    layout: Access
    place: IndexMap
    """The index into `layout`."""


@dataclass(eq=False)
class Nest:
    """A loop nest. It has no axis of extent 1, and its `inner` axes come last."""

    time: Time
    extents: list[Dim]
    inner: int = 0
    stores: list[Store] = field(default_factory=list)
    nodes: dict[Node, None] = field(default_factory=dict)
    anchor: tuple[Node, IndexMap] | None = None

    @property
    def outer(self) -> int:
        return len(self.extents) - self.inner

    def reduced_index(self, node: Node, index: IndexMap) -> IndexMap:
        """The index into a reduction's input, given that into its result."""
        inner, shape = iter(range(self.outer, len(self.extents))), node.inputs[0].shape
        is_reduced = (axis in node.attributes["axes"] and not is_literal(n, 1) for axis, n in enumerate(shape))
        return tuple(along(next(inner)) if reduced else entry for reduced, entry in zip(is_reduced, index, strict=True))


class Uncompiled(NamedTuple):
    """A node that runs as its NumPy reference."""

    time: Time
    node: Node
    reason: str


def fuse(layouts: Layouts, anchors: Mapping[str, bool], also_read: Mapping[Node, Value]) -> list[Nest | Uncompiled]:
    """The steps that compute the graph's outputs, in order. Some nodes' kernels read a value that is no operand."""
    fusion = _Fusion(layouts, anchors, _free_nodes(layouts.graph))
    for buffer in layouts.output_buffers:
        fusion.need_in_memory(buffer, (math.inf, 0))
    for position, node in reversed(list(enumerate(layouts.graph.nodes))):
        if node in also_read:
            fusion.need_in_memory(also_read[node], (position, 0))
        fusion.visit(node, position)
    return sorted(fusion.steps, key=_time_of)


class _Fusion:
    def __init__(self, layouts: Layouts, anchors: Mapping[str, bool], free: set[Node]) -> None:
        self._layouts, self._anchors, self._free = layouts, anchors, free
        self.steps: list[Nest | Uncompiled] = []
        self._readers: dict[Value, dict[Nest, dict[IndexMap, None]]] = defaultdict(dict)
        self._needed_by: dict[Value, Time] = {}

    def need_in_memory(self, value: Value, time: Time) -> None:
        self._needed_by[value] = min(time, self._needed_by.get(value, time))

    def _read(self, value: Value, nest: Nest, index: IndexMap) -> None:
        self._readers[value].setdefault(nest, {})[index] = None

    def visit(self, node: Node, position: int) -> None:
        if self._readers.keys().isdisjoint(node.outputs) and self._needed_by.keys().isdisjoint(node.outputs):
            return
        readers = self._readers.pop(node.output, {})
        if CORE[node.op].kind == "view":
            self._pass_through(node, readers)
        elif reason := why_not_compiled(node, self._anchors):
            self.steps.append(Uncompiled((position, 0), node, reason))
            for value in node.inputs:
                self.need_in_memory(value, (position, 0))
        elif node.op == "concat":
            self._concatenate(node, position)
        elif node.op == "pad":
            self._pad(node, position)
        elif node in self._free and node.output not in self._needed_by:
            for nest, indices in readers.items():
                self._include(node, nest, list(indices))
        elif not readers or not self._join_a_reader(node, readers):
            nest, index = self._new_nest(node.output, self._layouts.of(node.output), (position, 0))
            if node.op == "reduce":
                self._make_room_for_reduction(node, nest, index)
            self._include(node, nest, [index])

    def _pass_through(self, view: Node, readers: dict[Nest, dict[IndexMap, None]]) -> None:
        for nest, indices in readers.items():
            for index in indices:
                if (inner := through_view(view, index)) is None:
                    self.need_in_memory(view.output, nest.time)
                else:
                    self._read(view.inputs[0], nest, inner)
        if view.output in self._needed_by:
            self.need_in_memory(view.inputs[0], self._needed_by[view.output])

    def _new_nest(self, value: Value, layout: Access, time: Time, fills: Shape | None = None) -> tuple[Nest, IndexMap]:
        """A nest that stores a value, or that `fills` a region with a scalar."""
        shape = value.shape if fills is None else fills
        fast = self._layouts.fast_axes.get(layout.buffer) if layout.buffer else None
        store = Store(value, in_order(value.shape, fast), layout, in_order(shape, fast))
        extents = [shape[axis] for axis in with_last(len(shape), fast) if not is_literal(shape[axis], 1)]
        nest = Nest(time, extents, stores=[store])
        self.steps.append(nest)
        return nest, store.index_map

    def _pad(self, node: Node, position: int) -> None:
        """The input is computed straight into its place, after each border has been filled."""
        (x, filler), layout, shape = node.inputs, self._layouts.of(node.output), node.output.shape
        for axis, (before, after) in enumerate(node.attributes["amounts"]):
            for side, (start, length) in enumerate([(0, before), (before + x.shape[axis], after)]):
                if not is_literal(length, 0):
                    border = layout._replace(offset=layout.offset + start * layout.strides[axis])
                    region = (*x.shape[:axis], length, *shape[axis + 1 :])
                    self._read(filler, *self._new_nest(filler, border, (position, 2 * axis + side), region))
            layout = layout._replace(offset=layout.offset + before * layout.strides[axis])
        self._read(x, *self._new_nest(x, layout, (position, 2 * len(shape))))

    def _concatenate(self, node: Node, position: int) -> None:
        """Each part is computed straight into its place."""
        layout, axis = self._layouts.of(node.output), node.attributes["axis"]
        for number, part in enumerate(node.inputs):
            self._read(part, *self._new_nest(part, layout, (position, number)))
            layout = layout._replace(offset=layout.offset + part.shape[axis] * layout.strides[axis])

    def _include(self, node: Node, nest: Nest, indices: list[IndexMap]) -> None:
        nest.nodes[node] = None
        for index in indices:
            operands = node.inputs
            if node.op in self._anchors:
                nest.anchor, operands = (node, index), ()
                for value in node.inputs:
                    self.need_in_memory(value, nest.time)
            elif node.op == "gather":
                self.need_in_memory(operands[0], nest.time)
                operands, index = operands[1:], index[: len(operands[1].shape)]
            elif node.op == "reduce":
                index = nest.reduced_index(node, index)
            for value in operands:
                self._read(value, nest, index)

    def _join_a_reader(self, node: Node, readers: dict[Nest, dict[IndexMap, None]]) -> bool:
        value, nest = node.output, min(readers, key=_time_of)
        indices = list(readers[nest])
        extents = tuple(nest.extents)
        evaluations = sum([_evaluations(extents, index) for index in indices])
        if len(nest.nodes) >= _MOST_NODES or evaluations > estimate(value.type.size) * _repeats_allowed(node):
            return False
        covered = _axes_covered(value.shape, indices[0], extents) if len(indices) == 1 else None
        is_shared = len(readers) > 1 or value in self._needed_by
        if is_shared and (covered is None or self._needed_by.get(value, (math.inf, 0)) <= nest.time):
            return False
        if is_shared and covered == len(nest.extents) and not self._stores_vectors(value, indices[0], nest):
            return False
        if node.op in self._anchors:
            fits = self._anchors[node.op] and nest.anchor is None and not nest.inner
            if not (fits and covered == len(nest.extents) and _keeps_columns_last(indices[0], nest)):
                return False
        if is_shared and covered is not None and covered < len(nest.extents):  # it is stored once for each row
            if nest.anchor is not None or (nest.inner and covered != nest.outer):
                return False
            nest.inner = len(nest.extents) - covered
        if node.op == "reduce" and not (len(indices) == 1 and self._make_room_for_reduction(node, nest, indices[0])):
            return False
        if is_shared:
            nest.stores.append(Store(value, indices[0], self._layouts.of(value), indices[0]))
        self._include(node, nest, indices)
        return True

    def _stores_vectors(self, value: Value, index: IndexMap, nest: Nest) -> bool:
        """Whether the nest's last axis is the value's fast one. If not, a pass of its own is faster."""
        strides = access_at(self._layouts.of(value), index, len(nest.extents)).strides
        return not strides or is_literal(strides[-1], 1) or estimate(value.type.size) < _WORTH_A_PASS

    def _make_room_for_reduction(self, node: Node, nest: Nest, index: IndexMap) -> bool:
        """Make the reduced axes the nest's inner ones, if the result is used once for each row."""
        shape, used = node.inputs[0].shape, axes_used(index)
        reduced = [shape[axis] for axis in node.attributes["axes"] if not is_literal(shape[axis], 1)]
        if nest.anchor is not None or used != set(range(len(used))) or (nest.inner and len(used) != nest.outer):
            return False
        if len(used) == len(nest.extents):
            nest.extents += reduced
        elif nest.extents[len(used) :] != reduced:
            return False
        nest.inner = len(reduced)
        return True


def _free_nodes(graph: Graph) -> set[Node]:
    """Those that cost less to compute again for every reader than to store and load.

    They are numbers, widening casts, bytes less their zero point, and short integer formulas that are much larger
    than what they read, such as a causal mask made from two ranges.
    """
    free: set[Node] = set()
    read: dict[Value, tuple[int, int]] = {}  # the largest operand beneath a value, and the formula's depth

    def beneath(x: Value) -> tuple[int, int]:
        return read.get(x) or (estimate(x.type.size), 0)

    for node in graph.nodes:
        kind, value = CORE[node.op].kind, node.output
        if kind == "view":
            read[value] = beneath(node.inputs[0])
        elif node.op == "subtract" and _centres_bytes(node):
            free.add(node)
        elif node.op in _MASK_OPERATORS and not node.inputs[0].dtype.is_float:
            largest, depth = map(max, zip(*map(beneath, node.inputs), strict=True))
            if 16 * largest <= estimate(value.type.size) and depth < _DEEPEST_MASK:
                read[value] = (largest, depth + 1)
                free.add(node)
        elif kind == "source" or (node.op == "cast" and _widens_cheaply(node.inputs[0].dtype, value.dtype)):
            free.add(node)
    return free


def _centres_bytes(node: Node) -> bool:
    cast, zero_point = node.inputs[0].producer, beneath_views(node.inputs[1])
    is_widened = cast is not None and cast.op == "cast" and cast.inputs[0].dtype.bits == 8
    return is_widened and node.output.dtype.is_integer and is_literal(zero_point.type.size, 1)


def _widens_cheaply(source: DType, target: DType) -> bool:
    return target.itemsize > source.itemsize and not (source.is_narrow and source.bits < 16)


def _repeats_allowed(node: Node) -> int:
    """Both halves of a rotary pair read each element, and a rounding is cheaper than a pass over memory."""
    return 2 if node.op == "cast" else 1


@lru_cache(maxsize=1024)
def _evaluations(extents: Shape, index: IndexMap) -> int:
    """About how often a nest computes a value that it reads at this index."""
    return estimate(product(extents[: max(axes_used(index), default=-1) + 1]))


@lru_cache(maxsize=1024)
def _axes_covered(shape: Shape, index: IndexMap, extents: Shape) -> int | None:
    """n, if a nest's first n axes visit each element of a value of this shape exactly once."""
    axes = []
    for extent, (offset, factors) in zip(shape, index, strict=True):
        if not is_literal(extent, 1):
            if offset != 0 or len(factors) != 1 or factors[0][1] != 1 or extents[factors[0][0]] != extent:
                return None
            axes.append(factors[0][0])
    return len(axes) if sorted(axes) == list(range(len(axes))) else None


def _keeps_columns_last(index: IndexMap, nest: Nest) -> bool:
    return index[-1] in (Affine(), along(len(nest.extents) - 1))
