"""Typed scalars and vectors in generated code, with Python's operators."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeAlias

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.jit.ir import Builder, Operand

Like: TypeAlias = "Vector | float"

_FOLDED: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
}
_RIGHT_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "and": -1, "sdiv": 1}
_LARGEST_FOLDED = 1 << 31


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def llvm_type(dtype: DType, lanes: int = 1) -> str:
    """A narrow type is held as its code, and a bool as one bit."""
    if dtype.is_float and not dtype.is_narrow:
        return vector_type("float" if dtype.bits == 32 else "double", lanes)
    return vector_type(f"i{1 if dtype is dtypes.bool_ else 8 * dtype.itemsize}", lanes)


@cache
def _suffix(type_: str) -> str:
    if type_.startswith("<"):
        lanes, element = type_.strip("<>").split(" x ")
        return f"v{lanes}{_suffix(element)}"
    if type_.startswith("ptr"):
        return f"p{type_.removeprefix('ptr addrspace(').rstrip(')') if ' ' in type_ else 0}"
    return {"float": "f32", "double": "f64"}.get(type_, type_)


def intrinsic(builder: Builder, name: str, overloads: Sequence[str], result: str, *arguments: Operand) -> Operand:
    return builder.call(result, ".".join(["llvm", name, *map(_suffix, overloads)]), *arguments)


def i32(number: int) -> Operand:
    return Operand("i32", str(number))


def constant(builder: Builder, number: float, dtype: DType, lanes: int = 1) -> Vector:
    """For a narrow type, `number` is the code."""
    known = None
    if dtype.is_float and not dtype.is_narrow:  # LLVM spells a float32 as the float64 that equals it
        exact = struct.unpack("f", struct.pack("f", number))[0] if dtype.bits == 32 else number
        text = f"0x{struct.pack('>d', exact).hex()}"
    else:
        text = str(int(number))
        known = int(number) if lanes == 1 and dtype is dtypes.int64 and abs(int(number)) < _LARGEST_FOLDED else None
    text = text if lanes == 1 else f"splat ({llvm_type(dtype)} {text})"
    return Vector(builder, Operand(llvm_type(dtype, lanes), text, 0, known), dtype, lanes)


def _listed(element: str, numbers: Sequence[int]) -> Operand:
    return Operand(f"<{len(numbers)} x {element}>", f"<{', '.join([f'{element} {n}' for n in numbers])}>")


def _folded(name: str, a: Vector, b: Vector) -> Vector | None:
    """Index arithmetic that needs no instruction. A loop's known bounds then stay known."""
    x, y = a.ir.number, b.ir.number
    if x is not None and y is not None and name in _FOLDED:
        return a.filled(_FOLDED[name](x, y))
    if name == "sub" and a.ir is b.ir:
        return a.filled(0)
    if x is not None and name in ("add", "mul"):
        a, b, y = b, a, x
    if y is not None and y == _RIGHT_IDENTITIES.get(name):
        return a
    return b if y == 0 and name in ("mul", "and") else None


def _operator(floats: str, signed: str, unsigned: str = "", reflected: bool = False) -> Callable[..., Vector]:
    def operate(x: Vector, y: Like) -> Vector:
        a, b = unify(y, x) if reflected else unify(x, y)
        name = floats if a.dtype.is_float else unsigned or signed if a.dtype.kind == "uint" else signed
        if (result := _folded(name, a, b)) is not None:
            return result
        left, right = a.ir, b.ir
        text, may_trap = f"{name} {left.typed}, {right.name}", signed in ("sdiv", "srem")
        return a.like(a.builder.expression(left.type, text, left, right, may_trap=may_trap))

    return operate


def _comparison(relation: str) -> Callable[..., Vector]:
    def compare(x: Vector, y: Like) -> Vector:
        a, b = unify(x, y)
        if a.dtype.is_float:
            prefix = "fcmp u" if relation == "ne" else "fcmp o"
        else:
            prefix = "icmp " if relation in ("eq", "ne") else "icmp s" if a.dtype.kind == "int" else "icmp u"
        text = f"{prefix}{relation} {a.ir.typed}, {b.ir.name}"
        return a.like(a.builder.expression(vector_type("i1", a.lanes), text, a.ir, b.ir), dtypes.bool_)

    return compare


class Vector:
    """`lanes` values of one type; one lane is a scalar. A scalar or a number that meets a vector is repeated.

    Nothing is contracted or reordered. `//` and `%` round toward zero, and need a divisor that cannot trap.
    """

    __slots__ = ("builder", "dtype", "ir", "lanes")

    def __init__(self, builder: Builder, value: Operand, dtype: DType, lanes: int = 1) -> None:
        self.builder, self.ir, self.dtype, self.lanes = builder, value, dtype, lanes

    __add__, __sub__, __mul__ = _operator("fadd", "add"), _operator("fsub", "sub"), _operator("fmul", "mul")
    __radd__, __rsub__, __rmul__ = __add__, _operator("fsub", "sub", reflected=True), __mul__
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", reflected=True)
    __floordiv__, __mod__ = _operator("", "sdiv", "udiv"), _operator("", "srem", "urem")
    __rfloordiv__ = _operator("", "sdiv", "udiv", reflected=True)
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("lt"), _comparison("le"), _comparison("gt"), _comparison("ge")
    equals, differs = _comparison("eq"), _comparison("ne")

    def __neg__(self) -> Vector:
        if not self.dtype.is_float:
            return 0 - self
        return self.like(self.builder.expression(self.ir.type, f"fneg {self.ir.typed}", self.ir))

    def __invert__(self) -> Vector:
        return self ^ (1 if self.dtype is dtypes.bool_ else -1)

    def __abs__(self) -> Vector:
        return call("fabs", self) if self.dtype.is_float else select(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("a value of generated code has no truth value in Python")

    def like(self, value: Operand, dtype: DType | None = None) -> Vector:
        return Vector(self.builder, value, dtype or self.dtype, self.lanes)

    def filled(self, number: float, dtype: DType | None = None) -> Vector:
        return constant(self.builder, number, dtype or self.dtype, self.lanes)

    def splat(self, lanes: int) -> Vector:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1
        empty = Vector(self.builder, Operand(llvm_type(self.dtype, lanes), "poison"), self.dtype, lanes)
        return empty.with_lane(0, self).shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: Vector | None = None) -> Vector:
        """Lanes picked by number; those of `other` follow this vector's."""
        if len(order) == 1:
            return self.lane(order[0])
        if list(order) == list(range(self.lanes)):
            return self
        second, type_ = (
            Operand(self.ir.type, "poison") if other is None else other.ir,
            llvm_type(self.dtype, len(order)),
        )
        text = f"shufflevector {self.ir.typed}, {second.typed}, {_listed('i32', order).typed}"
        return Vector(self.builder, self.builder.expression(type_, text, self.ir, second), self.dtype, len(order))

    def lane(self, number: int | Vector) -> Vector:
        if self.lanes == 1:
            return self
        index = i32(number) if isinstance(number, int) else number.ir
        text = f"extractelement {self.ir.typed}, {index.typed}"
        return Vector(self.builder, self.builder.expression(llvm_type(self.dtype), text, self.ir, index), self.dtype)

    def with_lane(self, number: int, element: Vector) -> Vector:
        text = f"insertelement {self.ir.typed}, {element.ir.typed}, i32 {number}"
        return self.like(self.builder.expression(self.ir.type, text, self.ir, element.ir))

    def bitcast(self, dtype: DType) -> Vector:
        return self.like(convert(self.builder, "bitcast", self.ir, llvm_type(dtype, self.lanes)), dtype)

    def reinterpreted(self, dtype: DType) -> Vector:
        """The same bits as lanes of another size."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return Vector(self.builder, convert(self.builder, "bitcast", self.ir, llvm_type(dtype, lanes)), dtype, lanes)

    def to(self, dtype: DType) -> Vector:
        """The processor's own conversion between types that are not narrow. A float must fit an integer target."""
        source = self.dtype
        if dtype is dtypes.bool_:
            return self.differs(0)
        width = 1 if source is dtypes.bool_ else source.bits
        if source.is_float == dtype.is_float and width == dtype.bits:
            return self.like(self.ir, dtype)
        if source.is_float and dtype.is_float:
            name = "fpext" if dtype.bits > width else "fptrunc"
        elif source.is_float:
            name = "fptosi" if dtype.kind == "int" else "fptoui"
        elif dtype.is_float:
            name = "sitofp" if source.kind == "int" else "uitofp"
        else:
            name = "trunc" if dtype.bits < width else "sext" if source.kind == "int" else "zext"
        return self.like(convert(self.builder, name, self.ir, llvm_type(dtype, self.lanes)), dtype)

    def lane_bits(self) -> Vector:
        """A vector of bools as the low bits of an integer, lane 0 lowest."""
        packed = convert(self.builder, "bitcast", self.ir, f"i{self.lanes}")
        return Vector(self.builder, convert(self.builder, "zext", packed, "i64"), dtypes.int64)

    def fold(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """Combine the lanes by halving: the same order on every processor."""
        x = self
        while x.lanes > 1:
            half = x.lanes // 2
            x = combine(x.shuffle(range(half)), x.shuffle(range(half, 2 * half)))
        return x


def convert(builder: Builder, instruction: str, x: Operand, type_: str) -> Operand:
    return x if x.type == type_ else builder.expression(type_, f"{instruction} {x.typed} to {type_}", x)


def unify(*operands: Like) -> list[Vector]:
    vectors = [x for x in operands if isinstance(x, Vector)]
    first, lanes = vectors[0], 1
    for x in vectors:
        assert x.dtype is first.dtype, [x.dtype for x in vectors]
        lanes = x.lanes if x.lanes > lanes else lanes
    return [
        x.splat(lanes) if isinstance(x, Vector) else constant(first.builder, x, first.dtype, lanes) for x in operands
    ]


def lane_numbers(builder: Builder, lanes: int, dtype: DType = dtypes.int64) -> Vector:
    if lanes == 1:
        return constant(builder, 0, dtype)
    return Vector(builder, _listed(llvm_type(dtype), range(lanes)), dtype, lanes)


def call(name: str, *operands: Like) -> Vector:
    """An LLVM intrinsic whose operands and result have one type, such as `sqrt` or `copysign`."""
    first, *_ = vectors = unify(*operands)
    type_, arguments = first.ir.type, [x.ir for x in vectors]
    return first.like(first.builder.call(type_, f"llvm.{name}.{_suffix(type_)}", *arguments, is_pure=True))


def fma(a: Like, b: Like, c: Like) -> Vector:
    """`a * b + c`; for floats with one rounding."""
    x, y, z = unify(a, b, c)
    return call("fma", x, y, z) if x.dtype.is_float else x * y + z


def select(condition: Vector, a: Like, b: Like) -> Vector:
    x, y = unify(a, b)
    lanes = max(condition.lanes, x.lanes)
    x, y = x.splat(lanes), y.splat(lanes)
    text = f"select {condition.ir.typed}, {x.ir.typed}, {y.ir.typed}"
    return x.like(x.builder.expression(x.ir.type, text, condition.ir, x.ir, y.ir))


def if_every_lane(condition: Vector, then: Callable[[], Vector], otherwise: Callable[[], Vector]) -> Vector:
    """A branch, so only one of the two is computed."""
    builder, every = condition.builder, condition.lane_bits().equals((1 << condition.lanes) - 1)
    ends = [(then() if holds else otherwise(), builder.block) for holds in builder.arms(every.ir, likely=True)]
    first, incoming = ends[0][0], ", ".join(f"[{value.ir.name}, %{block.label}]" for value, block in ends)
    return first.like(builder.instruction(first.ir.type, f"phi {first.ir.type} {incoming}"))


def at_most(x: Like, limit: Like) -> Vector:
    """The lesser of the two; `x` if either is NaN. One instruction, where IEEE's minimum takes several."""
    a, b = unify(x, limit)
    if a.dtype.kind == "int" and a.ir.number is not None and b.ir.number is not None:
        return a if a.ir.number < b.ir.number else b
    return select(b < a, b, a)


def at_least(x: Like, limit: Like) -> Vector:
    a, b = unify(x, limit)
    return select(b > a, b, a)


def join(parts: Sequence[Vector]) -> Vector:
    """One vector from a power-of-two number of equal ones."""
    while len(parts) > 1:
        parts = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def transpose(rows: Sequence[Vector]) -> list[Vector]:
    """The columns of a square block whose side is a power of two."""
    rows, size = list(rows), len(rows)
    distance = 1
    while distance < size:  # swap the off-diagonal blocks of this size
        upper = [lane if not lane & distance else size + lane - distance for lane in range(size)]
        for row in (row for row in range(size) if not row & distance):
            a, b = rows[row], rows[row + distance]
            rows[row], rows[row + distance] = a.shuffle(upper, b), a.shuffle([lane + distance for lane in upper], b)
        distance *= 2
    return rows
