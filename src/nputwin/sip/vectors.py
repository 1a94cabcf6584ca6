"""BLAS level 1, and elementwise products."""

from typing import Any, TypeVar

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.sip.arguments import COMPLEX, HALF_COMPLEX, REAL, array_of, complex_type, operands, scalar
from nputwin.sip.calling import from_packed, in_memory_order, packed, pairs, reduced, run, update

X = TypeVar("X")
Y = TypeVar("Y")


def _number(result: Array) -> Any:
    return result[()]


def sdot(x: Any, y: Any) -> np.float32:
    """The inner product of two float32 vectors."""
    return reduced("sdot", "Sdot", REAL, x, y)[()]


def cdotu(x: Any, y: Any) -> np.complex64:
    """`sum(x * y)`."""
    return _number(from_packed(reduced("cdotu", "Cdot", COMPLEX, x, y)))


def cdotc(x: Any, y: Any) -> np.complex64:
    """`sum(conj(x) * y)`."""
    return _number(from_packed(reduced("cdotc", "Cdot", COMPLEX, x, y, conjugate=True)))


def sasum(x: Any) -> np.float32:
    """`sum(abs(x))`."""
    return reduced("sasum", "Asum", REAL, x)[()]


def scasum(x: Any) -> np.float32:
    """`sum(abs(x.real) + abs(x.imag))`."""
    return _number(run("Asum", pairs(*operands("scasum", COMPLEX, "n", x=x))))


def snrm2(x: Any) -> np.float32:
    """The Euclidean norm of a float32 vector."""
    return reduced("snrm2", "Nrm2", REAL, x)[()]


def scnrm2(x: Any) -> np.float32:
    """The Euclidean norm of a complex64 vector."""
    return _number(run("Nrm2", pairs(*operands("scnrm2", COMPLEX, "n", x=x))))


def isamax(x: Any) -> np.int32:
    """Where `abs(x)` is first greatest, counted from 1."""
    return reduced("isamax", "Iamax", REAL, x)[()]


def icamax(x: Any) -> np.int32:
    """Where `abs(x.real) + abs(x.imag)` is first greatest, counted from 1."""
    return reduced("icamax", "Iamax", COMPLEX, x)[()]


def scale(x: Array, alpha: Array) -> None:
    view = packed(x) if alpha.dtype.kind == "c" else pairs(x)
    update([view], "Mul", view, packed(alpha))


def sscal(alpha: float, x: X) -> X:
    """`x *= alpha`."""
    scale(operands("sscal", REAL, "n", "x", x=x)[0], scalar("sscal", REAL, alpha=alpha))
    return x


def csscal(alpha: float, x: X) -> X:
    """`x *= alpha`, for a complex x and a real alpha."""
    scale(operands("csscal", COMPLEX, "n", "x", x=x)[0], scalar("csscal", REAL, alpha=alpha))
    return x


def cscal(alpha: complex, x: X) -> X:
    """`x *= alpha`."""
    scale(operands("cscal", COMPLEX, "n", "x", x=x)[0], scalar("cscal", COMPLEX, alpha=alpha))
    return x


def _copy(routine: str, dtype: str, x: Any, y: Y) -> Y:
    source, target = map(packed, operands(routine, dtype, "n n", "y", x=x, y=y))
    update([target], "Copy", source)
    return y


def scopy(x: Any, y: Y) -> Y:
    """`y[:] = x`."""
    return _copy("scopy", REAL, x, y)


def ccopy(x: Any, y: Y) -> Y:
    """`y[:] = x`."""
    return _copy("ccopy", COMPLEX, x, y)


def _swap(routine: str, dtype: str, x: X, y: Y) -> tuple[X, Y]:
    views = list(map(packed, operands(routine, dtype, "n n", "x y", x=x, y=y)))
    update(views, "Swap", *views)
    return x, y


def sswap(x: X, y: Y) -> tuple[X, Y]:
    """Exchange the elements of x and y."""
    return _swap("sswap", REAL, x, y)


def cswap(x: X, y: Y) -> tuple[X, Y]:
    """Exchange the elements of x and y."""
    return _swap("cswap", COMPLEX, x, y)


def caxpy(alpha: complex, x: Any, y: Y) -> Y:
    """`y += alpha * x`. An alpha of 0 leaves y as it is, whatever x holds."""
    source, target = map(packed, operands("caxpy", COMPLEX, "n n", "y", x=x, y=y))
    if factor := scalar("caxpy", COMPLEX, alpha=alpha):
        update([target], "Axpy", packed(factor), source, target)
    return y


def csrot(x: X, y: Y, c: float, s: float) -> tuple[X, Y]:
    """`x, y = c * x + s * y, c * y - s * x`, in place."""
    views = list(map(pairs, operands("csrot", COMPLEX, "n n", "x y", x=x, y=y)))
    update(views, "Rot", *views, scalar("csrot", REAL, c=c), scalar("csrot", REAL, s=s))
    return x, y


def _product(x: Array, y: Array) -> Array:
    if x.ndim == 2 and x.dtype.kind == "c" and in_memory_order(x)[1]:
        return from_packed(run("Mul", packed(x.T), packed(y.T))).T
    return from_packed(run("Mul", packed(x), packed(y)))


def colwise_mul(mat: Any, vec: Any) -> Array:
    """`mat * vec[:, None]`."""
    matrix, vector = operands("colwise_mul", COMPLEX, "mn m", mat=mat, vec=vec)
    return _product(matrix, vector[:, None])


def complex_mat_dot(x: Any, y: Any) -> Array:
    """`x * y` for two matrices: elementwise, despite its name."""
    return _product(*operands("complex_mat_dot", COMPLEX, "mn mn", x=x, y=y))


def mul(x: Any, y: Any) -> Array:
    """`x * y` for two complex64 or complex32 arrays of one shape."""
    x = array_of("mul", "x", x)
    dtype = complex_type(x)
    axes = "abcdefgh"[: max(x.ndim - (dtype == HALF_COMPLEX), 1)]
    return _product(*operands("mul", dtype, f"{axes} {axes}", x=x, y=y))
