"""Loads and stores in generated code. Nothing outside the elements asked for is ever touched."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.jit.function import Function, Index, Strip
from nputwin.jit.ir import Operand
from nputwin.jit.vector import Like, Vector, convert, i32, intrinsic, lane_numbers, llvm_type, unify


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """An array that starts on a cache line."""
    size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size_bytes + 63, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size_bytes].view(dtype).reshape(shape)


class Pointer:
    """The address of an element. Offsets and strides count elements."""

    def __init__(self, function: Function, value: Operand, dtype: DType) -> None:
        self.function, self.ir, self.dtype = function, value, dtype
        self._stored = dtypes.uint8 if dtype is dtypes.bool_ else dtype
        self._builder = function.builder

    @classmethod
    def at(cls, function: Function, address: Vector, dtype: DType) -> Pointer:
        type_ = f"ptr addrspace({function.address_space})" if function.address_space else "ptr"
        return cls(function, convert(function.builder, "inttoptr", address.ir, type_), dtype)

    @classmethod
    def on_stack(cls, function: Function, dtype: DType, length: int) -> Pointer:
        stored = dtypes.uint8 if dtype is dtypes.bool_ else dtype
        return cls(function, function.stack_slot(f"[{length} x {llvm_type(stored)}]"), dtype)

    @property
    def address(self) -> Vector:
        return Vector(self._builder, convert(self._builder, "ptrtoint", self.ir, "i64"), dtypes.int64)

    def __add__(self, offset: Index) -> Pointer:
        if (count := self.function.index(offset).ir).number == 0:
            return self
        text = f"getelementptr {llvm_type(self._stored)}, {self.ir.typed}, {count.typed}"
        return Pointer(self.function, self._builder.expression(self.ir.type, text, self.ir, count), self.dtype)

    def load(self, lanes: int = 1, aligned: bool = False) -> Vector:
        """`aligned` promises a multiple of the whole vector's size."""
        type_, alignment = llvm_type(self._stored, lanes), self.dtype.itemsize * (lanes if aligned else 1)
        return self._loaded(
            self._builder.instruction(type_, f"load {type_}, {self.ir.typed}, align {alignment}"), lanes
        )

    def load_fixed(self, lanes: int = 1) -> Vector:
        """An element that always exists and that nothing changes while the function runs, so its load leaves loops."""
        type_ = llvm_type(self._stored, lanes)
        text = f"load {type_}, {self.ir.typed}, align {self.dtype.itemsize}, !invariant.load !{{}}"
        return self._loaded(self._builder.expression(type_, text, self.ir), lanes)

    def store(self, value: Vector, aligned: bool = False) -> None:
        alignment = self.dtype.itemsize * (value.lanes if aligned else 1)
        self._builder.statement(f"store {self._storable(value).ir.typed}, {self.ir.typed}, align {alignment}")

    def store_past_caches(self, value: Vector) -> None:
        """Without first reading the line. The address is a multiple of 16, and an atomic operation must follow."""
        stored = self._storable(value).ir
        self._builder.statement(f"store {stored.typed}, {self.ir.typed}, align 16, !nontemporal !{{i32 1}}")

    def load_strip(self, strip: Strip, stride: Index = 1, aligned: bool = False) -> Vector:
        """The strip's elements, `stride` apart, from this one on. Lanes that do not exist are zero."""
        lanes, known = strip.lanes, stride if isinstance(stride, int) else None
        if lanes == 1 or (strip.existing is None and known == 1):
            return self.load(lanes, aligned)
        if strip.existing is None and known == -1:
            return (self + (1 - lanes)).load(lanes).shuffle(range(lanes - 1, -1, -1))
        if strip.existing is None and known == 2:  # the two loads overlap, so that the second ends at the last element
            order = [2 * lane + (2 * lane >= lanes) for lane in range(lanes)]
            return self.load(lanes).shuffle(order, (self + (lanes - 1)).load(lanes))
        if known == 1 and self.function.target.masks(self.dtype.itemsize):
            zeros = self.function.constant(0, self._stored, lanes).ir
            arguments = (self.ir, i32(self.dtype.itemsize), strip.mask().ir, zeros)
            overloads = [zeros.type, self.ir.type]
            return self._loaded(intrinsic(self._builder, "masked.load", overloads, zeros.type, *arguments), lanes)
        return self.gather(strip, lane_numbers(self._builder, lanes) * stride)

    def store_strip(self, strip: Strip, value: Vector, stride: Index = 1) -> None:
        value, is_dense = value.splat(strip.lanes), isinstance(stride, int) and stride == 1
        if strip.lanes == 1 or (strip.existing is None and is_dense):
            self.store(value, self.function.aligns_strips)
        elif strip.existing is None:
            for lane in range(strip.lanes):
                (self + stride * lane).store(value.lane(lane))
        elif is_dense and self.function.target.masks(self.dtype.itemsize):
            stored = self._storable(value).ir
            arguments = (stored, self.ir, i32(self.dtype.itemsize), strip.mask().ir)
            intrinsic(self._builder, "masked.store", [stored.type, self.ir.type], "void", *arguments)
        else:
            staged = self._staged(value)
            with self.function.loop(0, strip.existing) as position:
                (self + position * stride).store((staged + position).load())

    def gather(self, strip: Strip, offsets: Vector) -> Vector:
        """The element at each lane's offset. Lanes that do not exist are zero, and their offsets are not followed."""
        if strip.lanes == 1:
            return (self + offsets).load()
        result = self.function.constant(0, self.dtype, strip.lanes)
        if strip.existing is None:
            for lane in range(strip.lanes):
                result = result.with_lane(lane, (self + offsets.lane(lane)).load())
            return result
        staged, places = self._staged(result), self._staged(offsets.splat(strip.lanes))
        with self.function.loop(0, strip.existing) as position:
            (staged + position).store((self + (places + position).load()).load())
        return staged.load(strip.lanes)

    def prefetch(self, nearest: bool = False) -> None:
        """Ask for the cache line, into the first level or else the second. Any address is allowed."""
        arguments = (self.ir, i32(0), i32(3 if nearest else 2), i32(1))
        intrinsic(self._builder, "prefetch", [self.ir.type], "void", *arguments)

    def atomic_load(self) -> Vector:
        type_ = llvm_type(self.dtype)
        loaded = self._builder.instruction(type_, f"load atomic {type_}, {self.ir.typed} acquire, align 8")
        return Vector(self._builder, loaded, self.dtype)

    def atomic(self, operation: str, operand: Like) -> Vector:
        """Apply "add" or "xchg", and return the old value."""
        value = unify(self.function.constant(0, self.dtype), operand)[1]
        text = f"atomicrmw {operation} {self.ir.typed}, {value.ir.typed} seq_cst"
        return value.like(self._builder.instruction(value.ir.type, text))

    def compare_and_swap(self, expected: Like, new: Like, order: str = "seq_cst") -> Vector:
        """Whether the value was `expected`, and so has been replaced."""
        _, old, value = unify(self.function.constant(0, self.dtype), expected, new)
        text = f"cmpxchg {self.ir.typed}, {old.ir.typed}, {value.ir.typed} {order} {order}"
        outcome = self._builder.instruction(f"{{{old.ir.type}, i1}}", text)
        return old.like(self._builder.instruction("i1", f"extractvalue {outcome.typed}, 1"), dtypes.bool_)

    def _staged(self, value: Vector) -> Pointer:
        staged = Pointer.on_stack(self.function, value.dtype, value.lanes)
        staged.store(value)
        return staged

    def _loaded(self, value: Operand, lanes: int) -> Vector:
        loaded = Vector(self._builder, value, self._stored, lanes)
        return loaded.differs(0) if self.dtype is dtypes.bool_ else loaded

    def _storable(self, value: Vector) -> Vector:
        assert value.dtype is self.dtype, (value.dtype, self.dtype)
        return value.to(dtypes.uint8) if self.dtype is dtypes.bool_ else value
