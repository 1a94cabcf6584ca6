"""Products and inverses of batches of matrices. Names that start with `h` take float16, and round once."""

from typing import Any

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.sip.arguments import COMPLEX, HALF_COMPLEX, REAL, SipError, array_of, complex_type, operands, option
from nputwin.sip.calling import from_pairs, pairs, run
from nputwin.sip.matrices import OPERATIONS


def _products(a: Array, b: Array, **options: bool) -> Array:
    result = run("Gemm", pairs(a), pairs(b), **options)
    return from_pairs(result.reshape(*result.shape[:-1], -1, 2))


def _gemv(routine: str, dtype: str, a: Any, x: Any, trans: str) -> Array:
    is_plain = option(routine, OPERATIONS, trans=trans) == "N"
    a, x = operands(routine, dtype, "bmn bn" if is_plain else "bmn bm", a=a, x=x)
    return _products(a, x[:, :, None], transposed_a=not is_plain, conjugate_a=trans == "C")[:, :, 0]


def cgemv_batched(a: Any, x: Any, *, trans: str = "N") -> Array:
    """`op(a[i]) @ x[i]` for each i."""
    return _gemv("cgemv_batched", COMPLEX, a, x, trans)


def hcgemv_batched(a: Any, x: Any, *, trans: str = "N") -> Array:
    """`op(a[i]) @ x[i]` for each i, in complex32."""
    return _gemv("hcgemv_batched", HALF_COMPLEX, a, x, trans)


def cgemm_batched(a: Any, b: Any) -> Array:
    """`a[i] @ b[i]` for each i."""
    return _products(*operands("cgemm_batched", COMPLEX, "bmk bkn", a=a, b=b))


def hcgemm_batched(a: Any, b: Any) -> Array:
    """`a[i] @ b[i]` for each i, in complex32."""
    return _products(*operands("hcgemm_batched", HALF_COMPLEX, "bmk bkn", a=a, b=b))


def interp_with_coeff(x: Any, coefficient: Any) -> Array:
    """`coefficient[i] @ x[i]` for each i, in complex64 or complex32."""
    x = array_of("interp_with_coeff", "x", x)
    return _products(*operands("interp_with_coeff", complex_type(x), "bmr brn", coefficient=coefficient, x=x))


def _inverses(routine: str, dtype: str, a: Any) -> Array:
    (a,) = operands(routine, dtype, "bnn", a=a)
    wide = a.astype(np.float32, order="C") if a.dtype == np.float16 else a
    try:
        result = np.linalg.inv(from_pairs(wide) if dtype == HALF_COMPLEX else wide)
    except np.linalg.LinAlgError:
        raise SipError(f"{routine}: a holds a singular matrix") from None
    with np.errstate(over="ignore"):
        return (pairs(result) if dtype == HALF_COMPLEX else result).astype(a.dtype, copy=False)


def cmatinv_batched(a: Any) -> Array:
    """The inverse of each complex64 matrix."""
    return _inverses("cmatinv_batched", COMPLEX, a)


def hcmatinv_batched(a: Any) -> Array:
    """The inverse of each complex32 matrix."""
    return _inverses("hcmatinv_batched", HALF_COMPLEX, a)


def smatinv_batched(a: Any) -> Array:
    """The inverse of each float32 matrix."""
    return _inverses("smatinv_batched", REAL, a)


def hsmatinv_batched(a: Any) -> Array:
    """The inverse of each float16 matrix."""
    return _inverses("hsmatinv_batched", "float16", a)
