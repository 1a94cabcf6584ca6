"""Levels 2 and 3. A matrix comes as it lies in memory, with `transposed` set if the routine wants its transpose."""

import itertools
from collections.abc import Sequence

from nputwin.dialects.sip.common import Numbers, by_blocks, dialect, total
from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, may_be_at_most, may_equal
from nputwin.ops import functions as fn
from nputwin.ops.checks import may_end_with, may_match, require, require_dtype
from nputwin.ops.tensor import Tensor, cast, round_to, widen

_STREAMS = 32
"""Rows that are read side by side when sums run down the columns: no more than a prefetcher follows."""

_PANELS = 8
_LEAST_PANELLED = 512


def _oriented(a: Tensor, transposed: bool, axis: int = -1) -> Tensor:
    return fn.move_axis(a, axis, axis - 1) if transposed else a


def _require_fit(a: Tensor, x: Tensor, square: bool = False) -> None:
    fits = a.rank == 2 and may_match(a.shape[1:], x.shape) and (not square or may_equal(*a.shape))
    require(fits, f"a must be a {'square ' * square}matrix with a column for each element of x", a=a, x=x)


def _positions(length: Dim) -> Tensor:
    return cast(fn.arange(length), dtypes.int32)  # as wide as a float, so that a comparison needs no packing


def _triangle(length: Dim, lower: bool) -> Tensor:
    rows, columns = _positions(length)[:, None], _positions(length)
    return columns <= rows if lower else rows <= columns


def _times_vector(a: Tensor, x: Tensor, transposed: bool, conjugate: bool, ordered: Sequence[Tensor] = ()) -> Numbers:
    """Given two `ordered` tensors, only the terms where the first is less count; the rest may be NaN."""

    def sums(a: Tensor, x: Tensor, *ordered: Tensor) -> Numbers:
        terms = Numbers.of(a).conjugate(conjugate) * Numbers.of(x)
        return (terms.map(lambda term: fn.where(ordered[0] < ordered[1], term, 0)) if ordered else terms).sum()

    if not transposed:
        return sums(a, x, *ordered)
    operands = [operand.broadcast_to(a.shape) for operand in (a, x, *ordered)]
    return total(by_blocks(lambda *blocks: sums(*blocks).stored_as(a.dtype), operands, _STREAMS))


@dialect.operator("Gemv")
def gemv(
    a: Tensor, x: Tensor, alpha: Tensor, y: Tensor | None = None, beta: Tensor | None = None, *,
    transposed: bool = False, conjugate: bool = False,
) -> Tensor:  # fmt: skip
    """`alpha * a @ x + beta * y`. Each is float32 or packed complex."""
    _require_fit(a := _oriented(a, transposed), x)
    require((y is None) == (beta is None), "y and beta must be given together")
    result = _times_vector(a, x, transposed, conjugate) * Numbers.of(alpha)
    return (result if y is None or beta is None else result + Numbers.of(y) * Numbers.of(beta)).stored_as(a.dtype)


@dialect.operator("Trmv")
def trmv(
    a: Tensor, x: Tensor, *, lower: bool, unit: bool = False, transposed: bool = False, conjugate: bool = False
) -> Tensor:
    """A triangle of a, taken after any transposing, times x. Rows go in panels, which skip most of the other half."""
    _require_fit(a := _oriented(a, transposed), x, square=True)
    (length,), results = x.shape, []
    count, positions = 1 if may_be_at_most(length, _LEAST_PANELLED - 1) else _PANELS, _positions(length)
    for top, bottom in itertools.pairwise([*(length // count * panel for panel in range(count)), length]):
        rows, columns = (top, bottom - top), (0, bottom) if lower else (top, length - top)
        row, column = fn.narrow(positions, 0, *rows)[:, None], fn.narrow(positions, 0, *columns)
        ordered = (column, row + int(not unit)) if lower else (row - int(not unit), column)
        panel = fn.narrow(fn.narrow(a, 0, *rows), 1, *columns)
        sums = _times_vector(panel, fn.narrow(x, 0, *columns), transposed, conjugate, ordered)
        results.append((sums + Numbers.of(fn.narrow(x, 0, *rows)) if unit else sums).stored_as(a.dtype))
    return fn.concat(results, 0)


@dialect.operator("Gerc")
def gerc(a: Tensor, alpha: Tensor, x: Tensor, y: Tensor, *, transposed: bool = False) -> Tensor:
    """`a + alpha * outer(x, conj(y))` in packed complex64, laid out as a is."""
    _require_fit(_oriented(a, transposed), y)
    _require_fit(_oriented(a, not transposed), x)
    left, right = Numbers.of(x) * Numbers.of(alpha), Numbers.of(y).conjugate()
    down, across = (right, left) if transposed else (left, right)
    return (Numbers.of(a) + down.map(lambda part: part[:, None]) * across).stored_as(a.dtype)


@dialect.operator("Syr")
def syr(a: Tensor, alpha: Tensor, x: Tensor, y: Tensor | None = None, *, lower: bool) -> Tensor:
    """a with `alpha * outer(x, x)` added to one triangle; given y, `alpha * (outer(x, y) + outer(y, x))`."""
    require_dtype([dtypes.float32], a=a, alpha=alpha, x=x, y=y)
    _require_fit(a, x, square=True)
    scaled = (alpha * x)[:, None]
    change = scaled * x if y is None else scaled * y + (alpha * y)[:, None] * x
    return fn.where(_triangle(a.shape[0], lower), a + change, a)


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
