"""Typed scalars and vectors in generated code, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType

Like: TypeAlias = "Vector | float"

_I32 = ir.IntType(32)


def llvm_type(dtype: DType, lanes: int = 1) -> Any:
    """A narrow type is held as its code, and a bool as one bit."""
    if dtype.is_float and not dtype.is_narrow:
        element = ir.FloatType() if dtype.bits == 32 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype is dtypes.bool_ else 8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _suffix(type_: Any) -> str:
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{_suffix(type_.element)}"
    return f"p{type_.addrspace}" if isinstance(type_, ir.PointerType) else type_.intrinsic_name


def intrinsic(builder: Any, name: str, overloads: Sequence[Any], result: Any, *arguments: Any) -> Any:
    full = ".".join(["llvm", name, *map(_suffix, overloads)])
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.module.globals.get(full) or ir.Function(builder.module, signature, full), arguments)


def constant(builder: Any, number: float, dtype: DType, lanes: int = 1) -> Vector:
    """For a narrow type, `number` is the code."""
    element = ir.Constant(llvm_type(dtype), float(number) if dtype.is_float and not dtype.is_narrow else int(number))
    return Vector(
        builder, element if lanes == 1 else ir.Constant(llvm_type(dtype, lanes), [element] * lanes), dtype, lanes
    )


def _operator(floats: str, signed: str, unsigned: str = "", reflected: bool = False) -> Callable[..., Vector]:
    def operate(x: Vector, y: Like) -> Vector:
        a, b = unify(y, x) if reflected else unify(x, y)
        name = floats if a.dtype.is_float else unsigned or signed if a.dtype.kind == "uint" else signed
        return a.like(getattr(a.builder, name)(a.ir, b.ir))

    return operate


def _comparison(relation: str) -> Callable[..., Vector]:
    def compare(x: Vector, y: Like) -> Vector:
        a, b = unify(x, y)
        on_floats = "fcmp_unordered" if relation == "!=" else "fcmp_ordered"
        name = on_floats if a.dtype.is_float else "icmp_signed" if a.dtype.kind == "int" else "icmp_unsigned"
        return a.like(getattr(a.builder, name)(relation, a.ir, b.ir), dtypes.bool_)

    return compare


class Vector:
    """`lanes` values of one type; one lane is a scalar. A scalar or a number that meets a vector is repeated.

    Nothing is contracted or reordered. `//` and `%` round toward zero, and need a divisor that cannot trap.
    """

    __slots__ = ("builder", "dtype", "ir", "lanes")

    def __init__(self, builder: Any, value: Any, dtype: DType, lanes: int = 1) -> None:
        self.builder, self.ir, self.dtype, self.lanes = builder, value, dtype, lanes

    __add__, __sub__, __mul__ = _operator("fadd", "add"), _operator("fsub", "sub"), _operator("fmul", "mul")
    __radd__, __rsub__, __rmul__ = __add__, _operator("fsub", "sub", reflected=True), __mul__
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", reflected=True)
    __floordiv__, __mod__ = _operator("", "sdiv", "udiv"), _operator("", "srem", "urem")
    __rfloordiv__ = _operator("", "sdiv", "udiv", reflected=True)
    __and__, __or__, __xor__ = _operator("", "and_"), _operator("", "or_"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Vector:
        return self.like(self.builder.fneg(self.ir)) if self.dtype.is_float else 0 - self

    def __invert__(self) -> Vector:
        return self ^ (1 if self.dtype is dtypes.bool_ else -1)

    def __abs__(self) -> Vector:
        return call("fabs", self) if self.dtype.is_float else select(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("a value of generated code has no truth value in Python")

    def like(self, value: Any, dtype: DType | None = None) -> Vector:
        return Vector(self.builder, value, dtype or self.dtype, self.lanes)

    def filled(self, number: float, dtype: DType | None = None) -> Vector:
        return constant(self.builder, number, dtype or self.dtype, self.lanes)

    def splat(self, lanes: int) -> Vector:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1
        empty = ir.Constant(llvm_type(self.dtype, lanes), ir.Undefined)
        first = Vector(self.builder, self.builder.insert_element(empty, self.ir, _I32(0)), self.dtype, lanes)
        return first.shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: Vector | None = None) -> Vector:
        """Lanes picked by number; those of `other` follow this vector's."""
        if len(order) == 1:
            return self.lane(order[0])
        mask = ir.Constant(ir.VectorType(_I32, len(order)), list(order))
        second = self if other is None else other
        return Vector(self.builder, self.builder.shuffle_vector(self.ir, second.ir, mask), self.dtype, len(order))

    def lane(self, number: int | Vector) -> Vector:
        if self.lanes == 1:
            return self
        index = _I32(number) if isinstance(number, int) else number.ir
        return Vector(self.builder, self.builder.extract_element(self.ir, index), self.dtype)

    def bitcast(self, dtype: DType) -> Vector:
        return self.like(self.builder.bitcast(self.ir, llvm_type(dtype, self.lanes)), dtype)

    def reinterpreted(self, dtype: DType) -> Vector:
        """The same bits as lanes of another size."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return Vector(self.builder, self.builder.bitcast(self.ir, llvm_type(dtype, lanes)), dtype, lanes)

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
        return self.like(getattr(self.builder, name)(self.ir, llvm_type(dtype, self.lanes)), dtype)

    def lane_bits(self) -> Vector:
        """A vector of bools as the low bits of an integer, lane 0 lowest."""
        packed = self.builder.bitcast(self.ir, ir.IntType(self.lanes))
        return Vector(self.builder, self.builder.zext(packed, ir.IntType(64)), dtypes.int64)

    def fold(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """Combine the lanes by halving: the same order on every processor."""
        x = self
        while x.lanes > 1:
            half = x.lanes // 2
            x = combine(x.shuffle(range(half)), x.shuffle(range(half, 2 * half)))
        return x


def unify(*operands: Like) -> list[Vector]:
    vectors = [x for x in operands if isinstance(x, Vector)]
    first, lanes = vectors[0], max(x.lanes for x in vectors)
    assert all(x.dtype is first.dtype for x in vectors), [x.dtype for x in vectors]
    return [
        x.splat(lanes) if isinstance(x, Vector) else constant(first.builder, x, first.dtype, lanes) for x in operands
    ]


def lane_numbers(builder: Any, lanes: int, dtype: DType = dtypes.int64) -> Vector:
    return Vector(builder, ir.Constant(llvm_type(dtype, lanes), list(range(lanes)) if lanes > 1 else 0), dtype, lanes)


def call(name: str, *operands: Like) -> Vector:
    """An LLVM intrinsic whose operands and result have one type, such as `sqrt` or `copysign`."""
    first, *_ = vectors = unify(*operands)
    return first.like(intrinsic(first.builder, name, [first.ir.type], first.ir.type, *(x.ir for x in vectors)))


def fma(a: Like, b: Like, c: Like) -> Vector:
    """`a * b + c`; for floats with one rounding."""
    x, y, z = unify(a, b, c)
    return call("fma", x, y, z) if x.dtype.is_float else x * y + z


def select(condition: Vector, a: Like, b: Like) -> Vector:
    x, y = unify(a, b)
    lanes = max(condition.lanes, x.lanes)
    x, y = x.splat(lanes), y.splat(lanes)
    return x.like(x.builder.select(condition.ir, x.ir, y.ir))


def if_every_lane(condition: Vector, then: Callable[[], Vector], otherwise: Callable[[], Vector]) -> Vector:
    """A branch, so only one of the two is computed."""
    builder, ends = condition.builder, []
    with builder.if_else(condition.lane_bits().equals((1 << condition.lanes) - 1).ir, likely=True) as arms:
        for arm, compute in zip(arms, (then, otherwise), strict=True):
            with arm:
                ends.append((compute(), builder.block))
    merged = builder.phi(ends[0][0].ir.type)
    for value, block in ends:
        merged.add_incoming(value.ir, block)
    return ends[0][0].like(merged)


def at_most(x: Like, limit: Like) -> Vector:
    """The lesser of the two; `x` if either is NaN. One instruction, where IEEE's minimum takes several."""
    a, b = unify(x, limit)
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
