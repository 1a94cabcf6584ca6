"""Writing a formula's code at one position of a loop nest. It does not know the nest, nor how wide a vector is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from nputwin.formats import dtypes
from nputwin.jit.casts import cast
from nputwin.jit.function import Index, Strip
from nputwin.jit.memory import Pointer
from nputwin.jit.vector import Vector, intrinsic, lane_numbers, select
from nputwin.kernels.arithmetic import OPERATIONS
from nputwin.kernels.family import Address, RowTable, TiledFunction, Word
from nputwin.kernels.formula import Formula, Instruction, Place

_SOON_BYTES = 256


class Point:
    """The values of a formula where some axes have a position, and at most one axis has a strip of positions.

    A value that does not change along the strip is a scalar. Values are written once, and inner points inherit them.
    """

    def __init__(self, k: TiledFunction, formula: Formula) -> None:
        """The point outside all loops, where the tiling data is read."""
        self.k, self.formula = k, formula
        self.values: dict[int, Vector] = {}
        self.position: dict[int, Vector] = {}
        self.strip, self.strip_axis = Strip(k.constant(0), 1), -1
        places = [step.place for step in formula.instructions if step.place] + [place for _, place in formula.stores]
        for stride in {stride: None for place in places for stride in place.strides if isinstance(stride, Word)}:
            k.read(stride)  # later reads of the word reuse this one
        self._starts: dict[Place, Any] = {
            place: k.pointer(place.start) if isinstance(place.start, Address) else k.index(k.number(place.start))
            for place in places
        }
        for number, step in enumerate(formula.instructions):
            if step.op == "literal":
                self.value(number)

    def at(self, position: Mapping[int, Vector]) -> Point:
        inner = object.__new__(Point)
        inner.__dict__.update(self.__dict__, values=dict(self.values), position={**self.position, **position})
        return inner

    def along(self, axis: int, strip: Strip) -> Point:
        inner = self.at({axis: strip.start})
        if strip.lanes > 1:
            inner.strip, inner.strip_axis = strip, axis
        return inner

    def hoist(self, roots: Iterable[int]) -> None:
        """Write here whatever `roots` need that is already determined, so that inner loops do not repeat it."""
        waiting: set[int] = set()
        for number in self.formula.reached_from(roots, self.values):
            step = self.formula.instructions[number]
            if number in self.values:
                continue
            if step.op == "reduce" or not waiting.isdisjoint(step.operands):
                waiting.add(number)
            elif self.formula.axes[number] <= self.position.keys():
                self.value(number)

    def value(self, number: int) -> Vector:
        if number not in self.values:
            step = self.formula.instructions[number]
            self.values[number] = self._compute(step, *map(self.value, step.operands))
        return self.values[number]

    def store(self, number: int, place: Place, past_caches: Vector | None = None) -> None:
        pointer, stride = self.locate(place)
        if (
            past_caches is not None and isinstance(stride, int) and stride == 1 and pointer.dtype.itemsize > 1
        ):  # whole lines
            value = self.value(number).splat(self.strip.lanes)
            for bypasses in self.k.branches(past_caches & (pointer.address & 15).equals(0)):
                (pointer.store_past_caches if bypasses else pointer.store)(value)
            return
        # Only an axis of extent 1 has no stride, and then the strip has one position.
        pointer.store_strip(self.strip, self.value(number), 1 if isinstance(stride, int) and stride == 0 else stride)

    def prefetch(self, load: Instruction, ahead: Index | None = None) -> None:
        """Ask for the lines of a dense strip that lies so many elements further on; by default, of one due soon."""
        assert load.place is not None
        pointer = self.locate(load.place)[0]
        for first in range(0, self.strip.lanes, 64 // load.dtype.itemsize):
            (pointer + (_SOON_BYTES // load.dtype.itemsize if ahead is None else ahead) + first).prefetch(ahead is None)

    def locate(self, place: Place) -> tuple[Any, Index]:
        """Where the strip starts, and its stride. Outer axes are added first, so that they are hoisted."""
        k, offset = self.k, self.k.constant(0)
        for axis, position in self.position.items():
            if (stride := place.strides[axis]) != 0:
                offset += (
                    k.row_offset(stride, position) if isinstance(stride, RowTable) else position * k.number(stride)
                )
        along_strip = place.strides[self.strip_axis] if self.strip_axis >= 0 else 0
        assert not isinstance(along_strip, RowTable)
        return self._starts[place] + offset, k.number(along_strip)

    def _compute(self, step: Instruction, *operands: Vector) -> Vector:
        attributes = dict(step.attributes)
        if step.op == "literal":
            bits = self.k.read(step.word) if step.word else self.k.constant(attributes["bits"])
            return _from_bits(bits.to(dtypes.unsigned_like(step.dtype)), step)
        if step.place is not None:
            start, stride = self.locate(step.place)
            moves = not (isinstance(stride, int) and stride == 0)
            if step.op == "index":
                return start + self._lane_numbers() * stride if moves else start
            if attributes.get("is_byte_table") and operands[0].lanes > 1 and "avx512vbmi" in self.k.target.features:
                return _from_byte_table(start, operands[0].to(dtypes.uint8))
            if operands and operands[0].lanes > 1:
                return start.gather(self.strip, operands[0] + self._lane_numbers() * stride if moves else operands[0])
            start, aligned = (start + operands[0], False) if operands else (start, self.k.aligns_strips)
            return start.load_strip(self.strip, stride, aligned) if moves else start.load()
        if step.op == "cast":
            return cast(operands[0], step.dtype, self.k.target, attributes["rounding"], attributes["saturate"])
        if step.op == "bitcast":
            return _from_bits(operands[0].to(dtypes.uint8) if operands[0].dtype is dtypes.bool_ else operands[0], step)
        if step.op == "check":
            self._check(step, *operands)
            return operands[0]
        if step.op == "bound":
            index, extent = operands
            wrapped = select(index < 0, index + extent, index) if attributes["wrap"] else index
            self._check(step, index, wrapped.to(dtypes.uint64) < extent.to(dtypes.uint64))
            return wrapped
        return OPERATIONS[step.op][0](*operands, *[self.k.target] * (step.op == "multiply_short"))

    def _lane_numbers(self) -> Vector:
        return lane_numbers(self.k.builder, self.strip.lanes)

    def _check(self, step: Instruction, found: Vector, holds: Vector) -> None:
        assert step.word is not None
        fails = ~holds if holds.lanes == 1 or self.strip.existing is None else ~holds & self.strip.mask()
        with self.k.when(fails if fails.lanes == 1 else fails.lane_bits().differs(0), likely=False):
            first = select(fails, self._lane_numbers(), self.strip.lanes) if fails.lanes > 1 else None
            lane = 0 if first is None else first.fold(OPERATIONS["minimum"][0])
            self.k.fail(step.word, found.lane(lane))


def _from_byte_table(table: Pointer, codes: Vector) -> Vector:
    """Each half of the table is two registers, from which one instruction picks."""
    wide, halves = codes.shuffle([lane % codes.lanes for lane in range(64)]), []
    for start in (0, 128):
        low, high = ((table + first).load_fixed(64) for first in (start, start + 64))
        picked = intrinsic(wide.builder, "x86.avx512.vpermi2var.qi.512", [], low.ir.type, low.ir, wide.ir, high.ir)
        halves.append(low.like(picked).shuffle(range(codes.lanes)))
    return select(codes < 128, *halves)


def _from_bits(bits: Vector, step: Instruction) -> Vector:
    return bits.differs(0) if step.dtype is dtypes.bool_ else bits.bitcast(step.dtype)
