"""Operators on text."""

import itertools
import operator
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from nputwin.dialects.onnx.schema import dialect
from nputwin.errors import InvalidInput
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice
from nputwin.lang.tensor import Tensor, broadcast, constant, widen


def mapped(function: Callable[..., Any], dtype: DType, *operands: Tensor) -> Tensor:
    """Call a Python function on each element of the broadcast operands."""

    def on_arrays(*arrays: Array) -> Array:
        results = map(function, *(x.flat for x in arrays))
        return np.fromiter(results, dtype.numpy, arrays[0].size).reshape(arrays[0].shape)

    alike = broadcast(*operands)
    return fn.call(on_arrays, alike, [TensorType(dtype, alike[0].shape)])[0]


def from_numbers(x: Tensor) -> Tensor:
    """A float gets the fewest digits that read back as it does, and no exponent."""

    def spell(number: Any) -> str:
        if not x.dtype.is_float:
            return str(int(number))
        text = np.format_float_positional(number, trim="-")
        return "NaN" if text == "nan" else text.upper()

    return mapped(spell, dtypes.string, widen(x))


def to_numbers(x: Tensor, dtype: DType) -> Tensor:
    """`dtype` is float64, or an integer type, for which a fraction is dropped."""

    def read(text: str) -> float:
        try:
            if dtype.is_float:
                return float(text)
            number, (least, greatest) = Decimal(text), dtype.limits
            if least - 1 < number < greatest + 1:
                return int(number)
        except (ValueError, ArithmeticError):
            pass
        raise InvalidInput(f"the string {text!r:.60} is not a number{'' if dtype.is_float else f' that {dtype} holds'}")

    return mapped(read, dtype, x)


@dialect.operator("StringConcat")
def string_concat(x: Tensor, y: Tensor) -> Tensor:
    return mapped(operator.add, dtypes.string, x, y)


@dialect.operator("StringSplit", outputs=("y", "z"), eager=True)
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    rows: list[list[str]]
    if delimiter:
        rows = [text.split(delimiter, maxsplit) if text else [] for text in x.flat]
    else:
        rows = [text.strip().split(None, maxsplit) for text in x.flat]
    width = max(map(len, rows), default=0)
    parts = np.array([row + [""] * (width - len(row)) for row in rows], object)
    return parts.reshape(*x.shape, width), np.array(list(map(len, rows)), np.int64).reshape(x.shape)


@dialect.operator("StringNormalizer", eager=True)
def string_normalizer(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: bool = False,
    locale: str = "",
    stopwords: list[str] | None = None,
) -> Array:
    """Cases are Unicode's, whatever the locale."""
    changes: dict[str, Callable[[str], str]] = {"LOWER": str.lower, "UPPER": str.upper, "NONE": str}
    require_choice(changes, case_change_action=case_change_action)
    require(x.ndim >= 1 and x.shape[:-1] in ((), (1,)), f"x must be [words] or [1, words], not {list(x.shape)}")
    key = changes["NONE" if is_case_sensitive else "LOWER"]
    dropped = set(map(key, stopwords or ()))
    words = [changes[case_change_action](word) for word in x.flat if key(word) not in dropped]
    return np.array(words or [""], object).reshape(*x.shape[:-1], -1)


def _grams(pool: Sequence[Any], starts: Sequence[int]) -> list[tuple[Any, ...]]:
    """The pool holds all 1-grams, then all 2-grams, and so on; `starts` says where."""
    grams: list[tuple[Any, ...]] = []
    for size, (start, stop) in enumerate(itertools.pairwise([*starts, len(pool)]), 1):
        is_whole = 0 <= start <= stop <= len(pool) and (stop - start) % size == 0
        require(is_whole, "ngram_counts must divide the pool into whole n-grams", ngram_counts=starts, pool=len(pool))
        grams += (tuple(pool[at : at + size]) for at in range(start, stop, size))
    return grams


@dialect.operator("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None = None,
    pool_strings: list[str] | None = None,
    weights: list[float] | None = None,
) -> Tensor:
    require_choice(("TF", "IDF", "TFIDF"), mode=mode)
    require(x.rank in (1, 2), "x must be a vector or a matrix", x=x)
    pool, unfit = (pool_strings, pool_int64s) if x.dtype is dtypes.string else (pool_int64s, pool_strings)
    require(pool and not unfit, "exactly one pool must be given, of x's kind", x=x)
    lengths = {"min_gram_length": min_gram_length, "max_gram_length": max_gram_length, "max_skip_count": max_skip_count}
    fits = 1 <= min_gram_length <= max_gram_length and max_skip_count >= 0
    require(fits, "the lengths must be positive and in order, and the skip count not negative", **lengths)
    grams = _grams(pool or (), ngram_counts)
    fits = 0 < len(grams) == len(ngram_indexes) == len(weights or grams) and min(ngram_indexes) >= 0
    require(fits, "each n-gram must have an index that is not negative, and any weight", ngram_indexes=ngram_indexes)
    columns, width = dict(zip(grams, ngram_indexes, strict=True)), max(ngram_indexes) + 1

    def count(tokens: Array) -> Array:
        counts = np.zeros((*tokens.shape[:-1], width), np.float32)
        for found, row in zip(np.atleast_2d(counts), np.atleast_2d(tokens).tolist(), strict=True):
            for size in range(min_gram_length, min(max_gram_length, len(ngram_counts)) + 1):
                for step in range(1, min(max_skip_count, len(row)) + 2 if size > 1 else 2):
                    for gram in zip(*(row[place * step :] for place in range(size)), strict=False):
                        if gram in columns:
                            found[columns[gram]] += 1
        return counts

    counts = fn.call(count, [x], [TensorType(dtypes.float32, (*x.shape[:-1], width))])[0]
    factors = np.ones(width, np.float32)
    factors[ngram_indexes] = weights or 1
    return counts if mode == "TF" else (fn.minimum(counts, 1) if mode == "IDF" else counts) * constant(factors)
