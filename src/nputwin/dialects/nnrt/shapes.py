"""Operations that read, change or make a shape."""

import itertools
from collections.abc import Sequence

from nputwin.dialects.nnrt.operations import LONGEST_LIST, integer, integers, operation, real
from nputwin.dialects.nnrt.tensors import as_declared_index, writes_of
from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, may_be_at_most, may_equal, product
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, require
from nputwin.lang.static import dims_of, ints_of
from nputwin.lang.tensor import Tensor, as_tensor, cast

_ANY_NUMBER, _TWO_OR_MORE = range(1, LONGEST_LIST + 1), range(2, LONGEST_LIST + 1)


def extents_of(shape: Tensor) -> list[Dim]:
    extents = dims_of(shape)
    require(all(may_be_at_most(0, extent) for extent in extents), "an extent cannot be negative", extents=extents)
    return extents


def one_element(**named: Tensor) -> Tensor:
    """The tensor as a scalar, whatever its rank."""
    ((name, x),) = named.items()
    require(may_equal(x.size, 1), f"{name} must have one element", **named)
    return x.reshape()


@operation("SHAPE", 27, "stored")
def shape_(x: Tensor, *, node: SourceNode) -> Tensor:
    return as_declared_index(fn.from_dims(x.shape), node)


@operation("RANK", 98, "stored")
def rank(x: Tensor, *, node: SourceNode) -> Tensor:
    return as_declared_index(as_tensor(x.rank, dtypes.int64), node)


@operation("RESHAPE", 45)
def reshape(x: Tensor, shape: Tensor) -> Tensor:
    return x.reshape(*dims_of(shape))


@operation("FLATTEN", 64, axis=integer(79))
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    require(-x.rank <= axis <= x.rank, f"axis must be in [{-x.rank}, {x.rank}]", x=x, axis=axis)
    return x.reshape(product(x.shape[:axis]), product(x.shape[axis:]))


@operation("TRANSPOSE", 41)
def transpose(x: Tensor, permutation: Tensor) -> Tensor:
    return x.transpose(*ints_of(permutation))


@operation("EXPAND_DIMS", 13)
def expand_dims(x: Tensor, axis: Tensor) -> Tensor:
    return fn.unsqueeze(x, *ints_of(one_element(axis=axis)))


@operation("UNSQUEEZE", 55, axis=integer(77))
def unsqueeze(x: Tensor, *, axis: int) -> Tensor:
    return fn.unsqueeze(x, axis)


@operation("SQUEEZE", 35, axis=integers(52))
def squeeze(x: Tensor, *, axis: Sequence[int] = ()) -> Tensor:
    """With no axis, all of extent 1 are dropped."""
    return fn.squeeze(x, *axis or (each for each, extent in enumerate(x.shape) if int(extent) == 1))


@operation("CONCAT", 7, inputs=_TWO_OR_MORE, axis=integer(10))
def concat(*parts: Tensor, axis: int = 0) -> Tensor:
    return fn.concat(parts, axis)


@operation("STACK", 36, inputs=_TWO_OR_MORE, axis=integer(53))
def stack(*parts: Tensor, axis: int = 0) -> Tensor:
    return fn.concat([fn.unsqueeze(part, axis) for part in parts], axis)


@operation("SPLIT", 32, outputs=_ANY_NUMBER, axis=integer(49), output_num=integer(50), size_splits=integers(51))
def split(
    x: Tensor, *, axis: int = 0, output_num: int = 0, size_splits: Sequence[int] = (), node: SourceNode
) -> list[Tensor]:
    """One of the sizes may be -1, for whatever remains."""
    count, extent = len(node.outputs), x.shape[checked_axis(axis, x.rank, x=x)]
    require(output_num in (0, count), f"output_num must be {count}, the number of outputs", output_num=output_num)
    sizes = [extent - sum(size_splits) - 1 if size == -1 else size for size in size_splits] or [extent // count] * count
    fits = size_splits.count(-1) <= 1 and all(may_be_at_most(1, size) for size in sizes)
    rule = "the sizes must be positive and add up to the axis's extent"
    require(fits and may_equal(sum(sizes), extent), rule, x=x, axis=axis, sizes=sizes)
    return [fn.narrow(x, axis, end - size, size) for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)]


@operation("UNSTACK", 57, outputs=_ANY_NUMBER, axis=integer(78))
def unstack(x: Tensor, *, axis: int = 0, node: SourceNode) -> list[Tensor]:
    rows, count = fn.move_axis(x, axis, 0), len(node.outputs)
    require(may_equal(rows.shape[0], count), f"the axis must have extent {count}, one for each output", x=x, axis=axis)
    return [rows[row] for row in range(count)]


@operation("TILE", 40, dims=integers(128))
def tile(x: Tensor, multiples: Tensor, *, dims: Sequence[int] = (0,)) -> Tensor:
    """The header describes `dims` as it does `multiples`, which decides."""
    counts = extents_of(multiples)
    require(len(counts) >= x.rank, "multiples must have an entry for each axis", x=x, multiples=counts)
    pairs = list(zip(counts, (1,) * (len(counts) - x.rank) + x.shape, strict=True))
    copies = x.reshape(*(n for _, extent in pairs for n in (1, extent))).broadcast_to(
        [n for pair in pairs for n in pair]
    )
    return copies.reshape(*map(product, pairs))


@operation("BROADCAST_TO", 69, shape=integers(87))
def broadcast_to(x: Tensor, *, shape: Sequence[int]) -> Tensor:
    """An extent of -1 keeps x's."""
    own = (-1,) * (len(shape) - x.rank) + x.shape
    extents = [found if wanted == -1 else wanted for wanted, found in zip(shape, own, strict=False)]
    require(all(may_be_at_most(1, n) for n in extents), "an extent must be positive, or -1 for x's", x=x, shape=shape)
    return x.broadcast_to(extents)


@operation("FILL", 14)
def fill(value: Tensor, shape: Tensor) -> Tensor:
    return one_element(value=value).broadcast_to(extents_of(shape))


@operation("CONSTANT_OF_SHAPE", 68, data_type=integer(85), value=real(86, size=None, is_list=True))
def constant_of_shape(
    shape: Tensor, *, data_type: int = 0, value: Sequence[float] = (0.0,), node: SourceNode
) -> Tensor:
    """`data_type` goes to the driver untranslated, so the output's declared type decides."""
    require(len(value) == 1, "value must have one element", value=value)
    (declared,), number = writes_of(node), as_tensor(value[0], dtypes.float32)
    number = number if declared.quantisation else cast(number, declared.dtype or dtypes.float32)
    return number.broadcast_to(extents_of(shape))


@operation("RANGE", 66, "stored", start=integer(82), limit=integer(83), delta=integer(84))
def range_(x: Tensor, *, start: int = 0, limit: int = 0, delta: int = 1, node: SourceNode) -> Tensor:
    """x gives only the element type, where the output declares none."""
    length = -((start - limit) // delta) if delta else 0
    require(length > 0, "steps of delta must lead from start toward limit", start=start, limit=limit, delta=delta)
    (declared,) = writes_of(node)
    return cast(
        fn.arange(length) * delta + start, dtypes.float32 if declared.quantisation else declared.dtype or x.dtype
    )
