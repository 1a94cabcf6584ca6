"""BLAS levels 2 and 3. `a[i, j]` is row i and column j, in whichever order the array is stored."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.runtime.fast_path import FastPath
from nputwin.sip.arguments import COMPLEX, REAL, SipError, operands, option, scalar
from nputwin.sip.calling import (
    fast_path_for,
    fast_paths,
    floats,
    from_packed,
    in_memory_order,
    packed,
    pairs,
    run,
    update,
)
from nputwin.sip.vectors import scale

A = TypeVar("A")
X = TypeVar("X")

OPERATIONS = ("N", "T", "C")


def _is_lower(routine: str, uplo: str) -> bool:
    return bool(option(routine, ("L", "U"), uplo=uplo) == "L")


def _stored(a: Array, trans: str) -> tuple[Array, bool]:
    """a as it lies in memory, and whether the routine needs the transpose of that."""
    a, is_transpose = in_memory_order(a)
    return a, is_transpose != (trans != "N")


def _scalars(routine: str, alpha: complex, beta: complex, target: str, given: object) -> tuple[Array, Array]:
    factors = scalar(routine, COMPLEX, alpha=alpha), scalar(routine, COMPLEX, beta=beta)
    if factors[1] and given is None:
        raise SipError(f"{routine}: beta must be 0 when there is no {target}, not {beta!r}")
    return factors


def cgemv(a: Any, x: Any, y: Any = None, *, alpha: complex = 1, beta: complex = 0, trans: str = "N") -> Any:
    """`y = alpha * op(a) @ x + beta * y`. A beta of 0 does not read y."""
    axes = "mn n m" if option("cgemv", OPERATIONS, trans=trans) == "N" else "mn m n"
    if y is None:
        (a, x), target = operands("cgemv", COMPLEX, axes[:-2], a=a, x=x), None
    else:
        a, x, target = operands("cgemv", COMPLEX, axes, "y", a=a, x=x, y=y)
    (a, transposed), factors = _stored(a, trans), _scalars("cgemv", alpha, beta, "y", y)
    inputs = [x, factors[0], *([target, factors[1]] if factors[1] and target is not None else [])]
    result = from_packed(run("Gemv", floats(a), *map(packed, inputs), transposed=transposed, conjugate=trans == "C"))
    if target is None:
        return result
    target[...] = result
    return y


def cgerc(alpha: complex, x: Any, y: Any, a: A) -> A:
    """`a += alpha * outer(x, conj(y))`."""
    x, y, matrix = operands("cgerc", COMPLEX, "m n mn", "a", x=x, y=y, a=a)
    matrix, transposed = in_memory_order(matrix)
    if factor := scalar("cgerc", COMPLEX, alpha=alpha):
        work = floats(matrix)
        update([work], "Gerc", work, *map(packed, (factor, x, y)), transposed=transposed)
        if not matrix.flags.c_contiguous:
            matrix[...] = work.view(np.complex64)
    return a


def _symmetric_update(routine: str, alpha: float, uplo: str, a: A, **vectors: Any) -> A:
    matrix, *others = operands(routine, REAL, "nn" + " n" * len(vectors), "a", a=a, **vectors)
    matrix, transposed = in_memory_order(matrix)
    lower = _is_lower(routine, uplo) != transposed
    if factor := scalar(routine, REAL, alpha=alpha):
        update([matrix], "Syr", matrix, factor, *others, lower=lower)
    return a


def ssyr(alpha: float, x: Any, a: A, *, uplo: str = "U") -> A:
    """`a += alpha * outer(x, x)`, in one triangle."""
    return _symmetric_update("ssyr", alpha, uplo, a, x=x)


def ssyr2(alpha: float, x: Any, y: Any, a: A, *, uplo: str = "U") -> A:
    """`a += alpha * (outer(x, y) + outer(y, x))`, in one triangle."""
    return _symmetric_update("ssyr2", alpha, uplo, a, x=x, y=y)


def _trmv(routine: str, dtype: str, a: Any, x: Any, uplo: str, trans: str, diag: str) -> Any:
    # A pass over the matrix pushes Python's code out of the caches, so a repeated call runs little of it.
    is_plain = type(a) is type(x) is np.ndarray and type(uplo) is type(trans) is type(diag) is str and x.flags.writeable
    key = (routine, uplo, trans, diag, a.dtype, a.shape, a.strides, x.dtype, x.shape) if is_plain else None
    if path := fast_paths.get(key):
        path((a, x))
        return x
    matrix, vector = operands(routine, dtype, "nn n", "x", a=a, x=x)
    stored, transposed = _stored(matrix, option(routine, OPERATIONS, trans=trans))
    lower, unit = _is_lower(routine, uplo) == (trans == "N"), option(routine, ("N", "U"), diag=diag) == "U"
    options = {"lower": lower, "unit": unit, "transposed": transposed, "conjugate": trans == "C"}
    again = fast_path_for("Trmv", inputs := [floats(stored), packed(vector)], options)
    vector[...] = from_packed(again(inputs)[0])
    if key is not None and matrix is a:
        fast_paths.add(key, partial(_trmv_again, again, stored is not a))
    return x


def _trmv_again(again: FastPath, is_by_columns: bool, given: Sequence[Array]) -> list[Array]:
    a, x = given
    x[...] = from_packed(again([floats(a.T if is_by_columns else a), packed(x)])[0])
    return [x]


def strmv(a: Any, x: X, *, uplo: str = "U", trans: str = "N", diag: str = "N") -> X:
    """`x = op(triangle(a)) @ x`. With a `diag` of "U", the diagonal is taken to be ones."""
    return _trmv("strmv", REAL, a, x, uplo, trans, diag)


def ctrmv(a: Any, x: X, *, uplo: str = "U", trans: str = "N", diag: str = "N") -> X:
    """`x = op(triangle(a)) @ x`. With a `diag` of "U", the diagonal is taken to be ones."""
    return _trmv("ctrmv", COMPLEX, a, x, uplo, trans, diag)


def strmm(
    a: Any, b: Any, *, alpha: float = 1, side: str = "L", uplo: str = "U", trans: str = "N", diag: str = "N"
) -> Array:
    """`alpha * op(triangle(a)) @ b` as a new matrix, or with b in front for a `side` of "R"."""
    on_left = option("strmm", ("L", "R"), side=side) == "L"
    a, b = operands("strmm", REAL, "mm mn" if on_left else "nn mn", a=a, b=b)
    option("strmm", ("N",), diag=diag)
    (a, transposed_a), (b, transposed_b) = _stored(a, option("strmm", OPERATIONS, trans=trans)), in_memory_order(b)
    options = {"lower": _is_lower("strmm", uplo) == (trans == "N"), "on_left": on_left}
    factor = scalar("strmm", REAL, alpha=alpha)
    return run("Trmm", a, b, factor, transposed_a=transposed_a, transposed_b=transposed_b, **options)


def cgemm(
    a: Any, b: Any, c: Any = None, *, alpha: complex = 1, beta: complex = 0, transa: str = "N", transb: str = "N"
) -> Any:
    """`c = alpha * op(a) @ op(b) + beta * c`. A beta of 0 does not read c."""
    left = "mk" if option("cgemm", OPERATIONS, transa=transa) == "N" else "km"
    right = "kn" if option("cgemm", OPERATIONS, transb=transb) == "N" else "nk"
    factor, weight = _scalars("cgemm", alpha, beta, "c", c)
    if c is None:
        a, b = operands("cgemm", COMPLEX, f"{left} {right}", a=a, b=b)
        order: Any = "F" if _stored(a, transa)[1] and _stored(b, transb)[1] else "C"
        c = result = np.empty((a.shape[left.index("m")], b.shape[right.index("n")]), np.complex64, order)
    else:
        a, b, result = operands("cgemm", COMPLEX, f"{left} {right} mn", "c", a=a, b=b, c=c)
    result, is_transpose = in_memory_order(result)
    if is_transpose:  # the transpose of a product is that of the transposes, in the other order
        a, b, transa, transb = b.T, a.T, transb, transa
    (a, transposed_a), (b, transposed_b) = _stored(a, transa), _stored(b, transb)
    options = {"transposed_a": transposed_a, "transposed_b": transposed_b}
    options |= {"conjugate_a": transa == "C", "conjugate_b": transb == "C"}

    is_direct = result.flags.c_contiguous and not any(np.may_share_memory(result, x) for x in (a, b))
    work = result if is_direct else result.copy()
    if weight and weight != 1:
        scale(work, weight)
    sums = floats(work)
    update([sums], "Gemm", pairs(a), pairs(b), packed(factor), *([sums] if weight else []), **options)
    if work is not result:
        result[...] = work
    return c
