"""Loads and stores in generated code. Nothing outside the elements asked for is ever touched."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.jit.function import Function, Index, Strip
from nputwin.jit.vector import Like, Vector, intrinsic, lane_numbers, llvm_type, unify

_I32 = ir.IntType(32)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """An array that starts on a cache line."""
    size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size_bytes + 63, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size_bytes].view(dtype).reshape(shape)


class Pointer:
    """The address of an element. Offsets and strides count elements."""

    def __init__(self, function: Function, value: Any, dtype: DType) -> None:
        self.function, self.ir, self.dtype = function, value, dtype
        self._stored = dtypes.uint8 if dtype is dtypes.bool_ else dtype
        self._builder = function.builder

    @classmethod
    def at(cls, function: Function, address: Vector, dtype: DType) -> Pointer:
        type_ = ir.PointerType(addrspace=function.address_space)
        return cls(function, function.builder.inttoptr(address.ir, type_), dtype)

    @classmethod
    def on_stack(cls, function: Function, dtype: DType, length: int) -> Pointer:
        stored = dtypes.uint8 if dtype is dtypes.bool_ else dtype
        return cls(function, function.stack_slot(ir.ArrayType(llvm_type(stored), length)), dtype)

    @property
    def address(self) -> Vector:
        return Vector(self._builder, self._builder.ptrtoint(self.ir, ir.IntType(64)), dtypes.int64)

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        moved = self._builder.gep(self.ir, [self.function.index(offset).ir], source_etype=llvm_type(self._stored))
        return Pointer(self.function, moved, self.dtype)

    def load(self, lanes: int = 1, aligned: bool = False) -> Vector:
        """`aligned` promises a multiple of the whole vector's size."""
        alignment = self.dtype.itemsize * (lanes if aligned else 1)
        return self._loaded(self._builder.load(self.ir, typ=llvm_type(self._stored, lanes), align=alignment), lanes)

    def load_fixed(self, lanes: int = 1) -> Vector:
        """An element that nothing changes while the function runs, so that the load can leave a loop that stores."""
        value = self.load(lanes)
        value.ir.set_metadata("invariant.load", self.function.module.add_metadata([]))
        return value

    def store(self, value: Vector, aligned: bool = False) -> None:
        alignment = self.dtype.itemsize * (value.lanes if aligned else 1)
        self._builder.store(self._storable(value).ir, self.ir, align=alignment)

    def store_past_caches(self, value: Vector) -> None:
        """Without first reading the line. The address is a multiple of 16, and an atomic operation must follow."""
        store = self._builder.store(self._storable(value).ir, self.ir, align=16)
        store.set_metadata("nontemporal", self.function.module.add_metadata([_I32(1)]))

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
            arguments = (self.ir, _I32(self.dtype.itemsize), strip.mask().ir, zeros)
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
            arguments = (stored, self.ir, _I32(self.dtype.itemsize), strip.mask().ir)
            intrinsic(self._builder, "masked.store", [stored.type, self.ir.type], ir.VoidType(), *arguments)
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
                element = (self + offsets.lane(lane)).load()
                result = result.like(self._builder.insert_element(result.ir, element.ir, _I32(lane)))
            return result
        staged, places = self._staged(result), self._staged(offsets.splat(strip.lanes))
        with self.function.loop(0, strip.existing) as position:
            (staged + position).store((self + (places + position).load()).load())
        return staged.load(strip.lanes)

    def prefetch(self, nearest: bool = False) -> None:
        """Ask for the cache line, into the first level or else the second. Any address is allowed."""
        arguments = (self.ir, _I32(0), _I32(3 if nearest else 2), _I32(1))
        intrinsic(self._builder, "prefetch", [self.ir.type], ir.VoidType(), *arguments)

    def atomic_load(self) -> Vector:
        loaded = self._builder.load_atomic(self.ir, "acquire", 8, typ=llvm_type(self.dtype))
        return Vector(self._builder, loaded, self.dtype)

    def atomic(self, operation: str, operand: Like) -> Vector:
        """Apply "add" or "xchg", and return the old value."""
        value = unify(self.function.constant(0, self.dtype), operand)[1]
        return value.like(self._builder.atomic_rmw(operation, self.ir, value.ir, "seq_cst"))

    def compare_and_swap(self, expected: Like, new: Like, order: str = "seq_cst") -> Vector:
        """Whether the value was `expected`, and so has been replaced."""
        _, old, value = unify(self.function.constant(0, self.dtype), expected, new)
        outcome = self._builder.cmpxchg(self.ir, old.ir, value.ir, order, order)
        return old.like(self._builder.extract_value(outcome, 1), dtypes.bool_)

    def _staged(self, value: Vector) -> Pointer:
        staged = Pointer.on_stack(self.function, value.dtype, value.lanes)
        staged.store(value)
        return staged

    def _loaded(self, value: Any, lanes: int) -> Vector:
        loaded = Vector(self._builder, value, self._stored, lanes)
        return loaded.differs(0) if self.dtype is dtypes.bool_ else loaded

    def _storable(self, value: Vector) -> Vector:
        assert value.dtype is self.dtype, (value.dtype, self.dtype)
        return value.to(dtypes.uint8) if self.dtype is dtypes.bool_ else value
