"""Level 1: reductions of vectors, and elementwise updates. Each makes one pass over memory."""

from collections.abc import Callable

from nputwin.dialects.sip.common import BLOCK, Numbers, by_blocks, dialect, require_vectors, total
from nputwin.formats import dtypes
from nputwin.graph.dims import may_differ
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_dtype
from nputwin.lang.tensor import Tensor, broadcast, cast, emit

_IMAGINARY_SIGN = 1 << 63


@dialect.operator("Sdot")
def sdot(x: Tensor, y: Tensor) -> Tensor:
    """The inner product of two float32 vectors."""
    require_dtype([dtypes.float32], x=x, y=y)
    require_vectors(x, y)
    return emit("dot", x, y)


def _times(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype is y.dtype is dtypes.uint64:
        return emit("complex_multiply", *broadcast(x, y))
    return (Numbers.of(x) * Numbers.of(y)).stored_as(x.dtype)


def _plus(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype is y.dtype is dtypes.uint64:
        return emit("complex_add", *broadcast(x, y))
    return (Numbers.of(x) + Numbers.of(y)).stored_as(y.dtype)


def _summed(term: Callable[..., Tensor], *vectors: Tensor) -> Tensor:
    """Memory gives several streams faster than one, so the vectors' halves are read side by side."""
    (length,), dtype, count = vectors[0].shape, vectors[0].dtype, len(vectors)

    def both(*parts: Tensor) -> Tensor:
        return Numbers.of(_plus(term(*parts[:count]), term(*parts[count:]))).sum().stored_as(dtype)

    halves = [fn.narrow(x, 0, start, length // 2) for start in (0, length // 2) for x in vectors]
    odd = Numbers.of(term(*(fn.narrow(x, 0, length // 2 * 2, length % 2)[None] for x in vectors))).sum()
    return total(fn.concat([by_blocks(both, halves), odd.stored_as(dtype)], 0)).stored_as(dtype)


@dialect.operator("Cdot")
def cdot(x: Tensor, y: Tensor, *, conjugate: bool = False) -> Tensor:
    """The inner product of two packed complex64 vectors, with x conjugated if asked."""
    require_dtype([dtypes.uint64], x=x, y=y)
    require_vectors(x, y)
    return _summed(lambda x, y: _times(x ^ _IMAGINARY_SIGN if conjugate else x, y), x, y)


@dialect.operator("Asum")
def asum(x: Tensor) -> Tensor:
    """The sum of the magnitudes of float32 elements."""
    require_dtype([dtypes.float32], x=x)
    return _summed(abs, x.reshape(x.size))


@dialect.operator("Nrm2")
def nrm2(x: Tensor) -> Tensor:
    """The Euclidean norm of float32 elements. No square overflows or vanishes, since they are float64."""
    require_dtype([dtypes.float32], x=x)

    def block(x: Tensor) -> Tensor:
        wide = cast(x, dtypes.float64)
        return fn.reduce_sum(wide * wide, -1)

    return cast(fn.sqrt(fn.reduce_sum(by_blocks(block, [x.reshape(x.size)]))), x.dtype)


@dialect.operator("Iamax")
def iamax(x: Tensor) -> Tensor:
    """Where `abs(real) + abs(imaginary)` is first greatest, counted from 1. Only the best block is read again."""
    require(x.rank == 1 and may_differ(x.size, 0), "x must be a vector with at least one element", x=x)

    def magnitude(x: Tensor) -> Tensor:
        first, *others = Numbers.of(x).map(abs).parts
        return sum(others, first)

    start = fn.arg_extreme("maximum", by_blocks(lambda x: fn.reduce_max(magnitude(x), -1), [x]), 0) * BLOCK
    best = fn.gather(x, fn.minimum(start + fn.arange(BLOCK), x.size - 1), wrap=False)
    return cast(start + fn.arg_extreme("maximum", magnitude(best), 0) + 1, dtypes.int32)


@dialect.operator("Mul")
def mul(x: Tensor, y: Tensor) -> Tensor:
    """`x * y` with broadcasting, in x's type. Each is float32 or packed complex."""
    return _times(x, y)


@dialect.operator("Axpy")
def axpy(alpha: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`alpha * x + y`. Each is float32 or packed complex."""
    return _plus(_times(x, alpha), y)


@dialect.operator("Copy")
def copy(x: Tensor) -> Tensor:
    return emit("copy", x)


def _in_one_pass(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Make the second result read the first, so that one kernel stores both and each may replace an input."""
    bits = dtypes.unsigned_like(first.dtype)
    return first, fn.bitcast(fn.bitcast(second, bits) | (fn.bitcast(first, bits) & 0), second.dtype)


@dialect.operator("Swap", outputs=("x", "y"))
def swap(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    require_dtype([dtypes.float32, dtypes.uint64], x=x, y=y)
    require_vectors(x, y)
    return _in_one_pass(emit("copy", y), x)


@dialect.operator("Rot", outputs=("x", "y"))
def rot(x: Tensor, y: Tensor, c: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
    """A plane rotation of float32 elements."""
    require_dtype([dtypes.float32], x=x, y=y, c=c, s=s)
    require(may_match(x.shape, y.shape), "x and y must have one shape", x=x, y=y)
    return _in_one_pass(c * x + s * y, c * y - s * x)
