"""AscendSiP's routines against OpenBLAS. Each contestant's result is checked before it is timed."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import blas

from benchmarks.timing import US, Result, interleave
from nputwin import sip

LENGTH, ORDER, PRODUCT_ORDER = 1 << 23, 4096, 1024
SHORT, REPEATS = 4096, 1000

TURN = 0.6 + 0.8j
"""Of modulus 1, so that data which is scaled again and again stays in range."""


def real(*shape: int) -> np.ndarray:
    """By columns, which SciPy takes with no copy."""
    return np.random.default_rng(shape).standard_normal(shape[::-1], np.float32).T


def complex_(*shape: int) -> np.ndarray:
    return real(2, *shape).T.view(np.complex64)[..., 0].T


def against_blas(
    case: str, ours: Callable[..., Any], theirs: Callable[..., Any], *operands: np.ndarray, limit: float = 1.1
) -> Result:
    """Each contestant has its own copy of the operands, which it may update in place."""
    contestants = {
        name: partial(function, *(x.copy(order="K") for x in operands))
        for name, function in ((US, ours), ("OpenBLAS", theirs))
    }
    actual, expected = (np.asarray(contestant()) for contestant in contestants.values())
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=1e-2 * abs(expected).max() if expected.dtype.kind != "i" else 0
    )
    return Result(case, interleave(contestants), limit)


def sip_level_1(threads: int) -> Iterator[Result]:
    (x, y), (z, w) = real(LENGTH, 2).T, complex_(LENGTH, 2).T
    both = {"overwrite_x": True, "overwrite_y": True}
    for name, ours, theirs, *operands in [
        ("sdot", sip.sdot, blas.sdot, x, y),
        ("cdotu", sip.cdotu, blas.cdotu, z, w),
        ("cdotc", sip.cdotc, blas.cdotc, z, w),
        ("sasum", sip.sasum, blas.sasum, x),
        ("scasum", sip.scasum, blas.scasum, z),
        ("snrm2", sip.snrm2, blas.snrm2, x),
        ("scnrm2", sip.scnrm2, blas.scnrm2, z),
        ("isamax", sip.isamax, lambda x: blas.isamax(x) + 1, x),
        ("icamax", sip.icamax, lambda z: blas.icamax(z) + 1, z),
        ("sscal", partial(sip.sscal, -1), partial(blas.sscal, -1), x),
        ("csscal", partial(sip.csscal, -1), partial(blas.csscal, -1, overwrite_x=True), z),
        ("cscal", partial(sip.cscal, TURN), partial(blas.cscal, TURN), z),
        ("scopy", sip.scopy, blas.scopy, x, y),
        ("ccopy", sip.ccopy, blas.ccopy, z, w),
        ("sswap", sip.sswap, blas.sswap, x, y),
        ("cswap", sip.cswap, blas.cswap, z, w),
        ("caxpy", partial(sip.caxpy, TURN), partial(blas.caxpy, a=TURN), z, w),
        ("csrot", partial(sip.csrot, c=0.6, s=0.8), partial(blas.csrot, c=0.6, s=0.8, **both), z, w),
    ]:
        yield against_blas(f"{name}, {LENGTH:,} elements", ours, theirs, *operands)


def sip_level_2(threads: int) -> Iterator[Result]:
    s, a, (x, y), (z, w) = real(ORDER, ORDER), complex_(ORDER, ORDER), real(ORDER, 2).T, complex_(ORDER, 2).T
    cases: list[tuple[Any, ...]] = [
        ("cgerc", partial(sip.cgerc, TURN, z, w), lambda a: blas.cgerc(TURN, z, w, a=a, overwrite_a=True), a),
        ("ssyr", partial(sip.ssyr, 0.5, x), lambda s: blas.ssyr(0.5, x, a=s, overwrite_a=True), s),
        ("ssyr2", partial(sip.ssyr2, 0.5, x, y), lambda s: blas.ssyr2(0.5, x, y, a=s, overwrite_a=True), s),
    ]
    for code, trans in enumerate("NT"):
        cases.append((f"cgemv {trans}", partial(sip.cgemv, trans=trans), partial(blas.cgemv, 1, trans=code), a, z))
        for name, matrix, vector in (("strmv", s, x), ("ctrmv", a, z)):
            ours, theirs = partial(getattr(sip, name), trans=trans), partial(getattr(blas, name), trans=code)
            cases.append((f"{name} {trans}", lambda a, x, f=ours: f(a, x.copy()), theirs, matrix, vector))
    for name, ours, theirs, *operands in cases:
        yield against_blas(f"{name}, {ORDER}×{ORDER}", ours, theirs, *operands)


def cgemm(threads: int) -> Iterator[Result]:
    a, case = complex_(PRODUCT_ORDER, PRODUCT_ORDER), f"cgemm, {PRODUCT_ORDER}×{PRODUCT_ORDER}×{PRODUCT_ORDER}"
    yield against_blas(case, sip.cgemm, partial(blas.cgemm, 1), a, a[::-1].copy(order="F"), limit=1.2)


def sip_call(threads: int) -> Iterator[Result]:
    x, y = real(SHORT, 2).T
    np.testing.assert_allclose(sip.sdot(x, y), np.dot(x, y), atol=1e-3)

    def repeat(function: Callable[..., Any]) -> None:
        for _ in range(REPEATS):
            function(x, y)

    times = interleave({US: partial(repeat, sip.sdot), "NumPy": partial(repeat, np.dot)})
    yield Result(f"{REPEATS:,} calls of sdot on {SHORT:,} elements", times, 5)
