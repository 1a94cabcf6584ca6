"""Exact sums of products of small integers, several to each int32 lane, in each processor's own instructions."""

from nputwin.formats import dtypes
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, intrinsic

_PAIRS = {4: "x86.sse2.pmadd.wd", 8: "x86.avx2.pmadd.wd", 16: "x86.avx512.pmaddw.d.512"}
_BYTES = {4: "x86.ssse3.pmadd.ub.sw.128", 8: "x86.avx2.pmadd.ub.sw", 16: "x86.avx512.pmaddubs.w.512"}


def sums_of_pairs(a: Vector, b: Vector) -> Vector:
    """On x86. Each lane of a and b holds two int16."""
    return _applied(_PAIRS[a.lanes], a, *(x.reinterpreted(dtypes.int16) for x in (a, b)))


def add_int16x2(a: Vector, b: Vector, total: Vector, target: Target) -> Vector:
    """Each lane of a and b holds two int16. Add both of their products to `total`."""
    if target.has_vnni:
        return _applied(f"x86.avx512.vpdpwssd.{32 * a.lanes}", total, total, a, b)
    if target.is_x86:
        return _pinned(total + sums_of_pairs(a, b), target)
    halves = [x.reinterpreted(dtypes.int16) for x in (a, b)]
    for first in (0, 1):  # each is one `smlal` on Arm
        x, y = (half.shuffle(range(first, half.lanes, 2)).to(dtypes.int32) for half in halves)
        total = _pinned(total + x * y, target)
    return total


def add_int8x4(a: Vector, b: Vector, total: Vector, target: Target) -> Vector:
    """Each lane of a holds four of the target's `byte_input`, and of b four int8 within its `largest_byte_weight`."""
    if target.is_arm:
        return _applied("aarch64.neon.sdot.v4i32.v16i8", total, total, *(x.reinterpreted(dtypes.int8) for x in (b, a)))
    if target.has_vnni:
        return _applied(f"x86.avx512.vpdpbusd.{32 * a.lanes}", total, total, a, b)
    ones = total.filled(0x10001)
    pairs = _applied(_BYTES[a.lanes], ones.reinterpreted(dtypes.int16), *(x.reinterpreted(dtypes.int8) for x in (a, b)))
    return add_int16x2(pairs.reinterpreted(dtypes.int32), ones, total, target)


def _applied(name: str, like: Vector, *operands: Vector) -> Vector:
    return like.like(intrinsic(like.builder, name, [], like.ir.type, *(x.ir for x in operands)))


def _pinned(x: Vector, target: Target) -> Vector:
    """One register's value, computed here and now. LLVM would regroup integer sums until they spill."""
    if not (target.is_x86 or target.is_arm):
        return x
    constraint = "=v,0" if target.is_x86 else "=w,0"
    return x.like(x.builder.assembly(x.ir.type, "", constraint, x.ir))
