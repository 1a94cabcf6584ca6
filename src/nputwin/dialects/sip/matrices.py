"""Levels 2 and 3. A matrix comes as it lies in memory, with `transposed` set if the routine wants its transpose."""

from nputwin.dialects.sip.common import Numbers, dialect
from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_end_with, may_match, require, require_dtype
from nputwin.lang.tensor import Tensor, cast, emit, round_to, widen
from nputwin.ops.blas2 import Band


def _oriented(a: Tensor, transposed: bool, axis: int = -1) -> Tensor:
    return fn.move_axis(a, axis, axis - 1) if transposed else a


def _positions(length: Dim) -> Tensor:
    return cast(fn.arange(length), dtypes.int32)  # as wide as a float, so that a comparison needs no packing


def _triangle(length: Dim, lower: bool) -> Tensor:
    rows, columns = _positions(length)[:, None], _positions(length)
    return columns <= rows if lower else rows <= columns


def _pairs(real: Tensor, imaginary: Tensor) -> Tensor:
    """Vectors of complex numbers as the floats that they are in memory."""
    is_first = fn.equal(fn.arange(2), 0)
    return fn.where(is_first, real[..., None], imaginary[..., None]).reshape(*real.shape[:-1], 2 * real.shape[-1])


def _stacked(*vectors: Tensor) -> Tensor:
    return fn.concat([vector[None] for vector in vectors], 0)


def _band(lower: bool, diagonal: bool = True, parts: int = 1) -> Band:
    """A triangle of a matrix as it lies in memory, whose elements have so many floats."""
    return Band(parts, None, parts * diagonal) if lower else Band(parts, parts * (not diagonal), None)


def _times_vector(a: Tensor, x: Numbers, transposed: bool, conjugate: bool, band: Band) -> Numbers:
    """A complex matrix is floats, two for each column. It meets two real vectors, so that it is read as it lies."""
    require_dtype([dtypes.float32], a=a)
    fits = a.rank == 2 and may_match(x.parts[0].shape, (a.shape[0] if transposed else a.shape[1] // len(x.parts),))
    require(fits, "a must be a matrix with a column for each element of x", a=a, x=x.parts[0])
    x = x.conjugate(conjugate)  # conj(a) x is the conjugate of a conj(x)

    def product(*vectors: Tensor) -> Tensor:
        sums = emit("band_product", a, _stacked(*vectors), down=transposed, band=band)
        return fn.reduce_sum(sums, 0) if transposed else sums

    if len(x.parts) == 1:
        return Numbers((product(*x.parts)[0],))
    real, imaginary = x.parts
    if transposed:
        sums = product(real, imaginary)
        by_real, by_imaginary = (
            fn.narrow(sums[n], 0, 0, a.shape[1] // 2 * 2).reshape(a.shape[1] // 2, 2) for n in (0, 1)
        )
        parts = (by_real[:, 0] - by_imaginary[:, 1], by_real[:, 1] + by_imaginary[:, 0])
    else:
        require(may_equal(a.shape[1], 2 * real.shape[0]), "a complex matrix must have two floats for each column", a=a)
        sums = product(_pairs(real, -imaginary), _pairs(imaginary, real))
        parts = (sums[0], sums[1])
    return Numbers(parts).conjugate(conjugate)


@dialect.operator("Gemv")
def gemv(
    a: Tensor, x: Tensor, alpha: Tensor, y: Tensor | None = None, beta: Tensor | None = None, *,
    transposed: bool = False, conjugate: bool = False,
) -> Tensor:  # fmt: skip
    """`alpha * a @ x + beta * y`. a is floats, and the others are float32 or packed complex."""
    require((y is None) == (beta is None), "y and beta must be given together")
    result = _times_vector(a, Numbers.of(x), transposed, conjugate, Band()) * Numbers.of(alpha)
    return (result if y is None or beta is None else result + Numbers.of(y) * Numbers.of(beta)).stored_as(x.dtype)


@dialect.operator("Trmv")
def trmv(
    a: Tensor, x: Tensor, *, lower: bool, unit: bool = False, transposed: bool = False, conjugate: bool = False
) -> Tensor:
    """A triangle of a, taken after any transposing, times x. a is floats, and x is float32 or packed complex."""
    vector = Numbers.of(x)
    sums = _times_vector(a, vector, transposed, conjugate, _band(lower != transposed, not unit, len(vector.parts)))
    require(may_match(sums.parts[0].shape, x.shape), "a must be square", a=a)
    return (sums + vector if unit else sums).stored_as(x.dtype)


def _updated(a: Tensor, down: Tensor, across: Tensor, band: Band) -> Tensor:
    require_dtype([dtypes.float32], a=a, down=down, across=across)
    fits = down.rank == across.rank == 2 and may_match(a.shape, (down.shape[1], across.shape[1]))
    require(fits, "a must have a row or a column for each element of the vectors", a=a)
    return emit("band_update", a, down, across, band=band)


@dialect.operator("Gerc")
def gerc(a: Tensor, alpha: Tensor, x: Tensor, y: Tensor, *, transposed: bool = False) -> Tensor:
    """`a + alpha * outer(x, conj(y))`, laid out as a is. a is floats, and the others are packed complex64."""
    require_dtype([dtypes.uint64], x=x, y=y)
    left, right = Numbers.of(x) * Numbers.of(alpha), Numbers.of(y).conjugate()
    down, (real, imaginary) = (right.parts, left.parts) if transposed else (left.parts, right.parts)
    return _updated(a, _stacked(*down), _stacked(_pairs(real, imaginary), _pairs(-imaginary, real)), Band())


@dialect.operator("Syr")
def syr(a: Tensor, alpha: Tensor, x: Tensor, y: Tensor | None = None, *, lower: bool) -> Tensor:
    """a with `alpha * outer(x, x)` added to one triangle; given y, `alpha * (outer(x, y) + outer(y, x))`."""
    vectors = [x] if y is None else [x, y]
    return _updated(a, alpha * _stacked(*vectors), _stacked(*reversed(vectors)), _band(lower))


@dialect.operator("Trmm")
def trmm(
    a: Tensor, b: Tensor, alpha: Tensor, *, lower: bool, on_left: bool = True, transposed_a: bool = False,
    transposed_b: bool = False,
) -> Tensor:  # fmt: skip
    """`alpha` times the product of b and a triangle of a, taken after any transposing."""
    require_dtype([dtypes.float32], a=a, b=b, alpha=alpha)
    require(a.rank == b.rank == 2 and may_equal(*a.shape), "a and b must be matrices, and a square", a=a, b=b)
    a, b = (
        _oriented(fn.where(_triangle(a.shape[0], lower != transposed_a), a, 0), transposed_a),
        _oriented(b, transposed_b),
    )
    return alpha * (fn.matmul(a, b) if on_left else fn.matmul(b, a))


@dialect.operator("Gemm")
def gemm(
    a: Tensor, b: Tensor, alpha: Tensor | None = None, c: Tensor | None = None, *, transposed_a: bool = False,
    transposed_b: bool = False, conjugate_a: bool = False, conjugate_b: bool = False,
) -> Tensor:  # fmt: skip
    """`alpha * a @ b + c` for batches of complex pairs, as one real product. c and the result are `[..., m, 2n]`.

    a is read as `[m, 2k]`. Each row of b becomes two: itself for a's real parts, and i times itself for the others.
    """
    require_dtype([dtypes.float32, dtypes.float16], a=a, b=b)
    are_pairs = all(x.rank >= 3 and may_end_with(x.shape, (2,)) for x in (a, b))
    require(are_pairs, "a and b must be matrices of pairs", a=a, b=b)
    a, b = _oriented(a, transposed_a, -2), widen(_oriented(b, transposed_b, -2))
    factor = Numbers((b[..., 0], b[..., 1])).conjugate(conjugate_b)
    real, imaginary = (factor if alpha is None else factor * Numbers.of(alpha)).parts
    turned = (imaginary, -real) if conjugate_a else (-imaginary, real)
    # Selected, not concatenated, so that one kernel writes it.
    is_first = fn.equal(fn.arange(2), 0)
    rows = [fn.where(is_first, x[..., None, :, None], y[..., None, :, None]) for x, y in ((real, imaginary), turned)]
    *batch, depth, columns, _ = b.shape
    expanded = fn.where(is_first[:, None, None], *rows).reshape(*batch, 2 * depth, 2 * columns)
    product = fn.matmul(widen(a).reshape(*a.shape[:-2], 2 * a.shape[-2]), expanded)
    return round_to(product if c is None else product + widen(c), a.dtype)
