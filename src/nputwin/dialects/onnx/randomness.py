"""Random numbers. These operators are eager, so that no plan takes a draw for a constant."""

import math
import struct
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from nputwin.dialects.onnx.schema import dialect, dtype_of
from nputwin.errors import LimitExceeded
from nputwin.formats import casts, dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.limits import require_memory
from nputwin.graph.source import SourceNode
from nputwin.lang.checks import one_of, require

_STREAMS: "WeakKeyDictionary[SourceNode, np.random.Generator]" = WeakKeyDictionary()


def _stream(node: SourceNode, seed: float | None) -> "np.random.Generator":
    """A seeded node's runs continue one stream, which starts afresh in each session."""
    if seed is None:
        return np.random.default_rng()
    if node not in _STREAMS:
        _STREAMS[node] = np.random.default_rng(list(struct.pack("<f", seed)))
    return _STREAMS[node]


def _result_type(code: int | None, like: Array | None, allowed: Sequence[DType]) -> DType:
    dtype = dtypes.as_dtype(like.dtype) if code is None and like is not None else dtype_of(code or 1)
    require(dtype in allowed, f"dtype must be {one_of(allowed)}, not {dtype}")
    return dtype


def _draws(stream: "np.random.Generator", method: str, shape: Sequence[int]) -> Array:
    require(min(shape, default=0) >= 0, f"the shape {list(shape)} has a negative extent")
    require_memory(8 * math.prod(shape), f"drawing the shape {list(shape)} needs")
    try:
        return getattr(stream, method)(tuple(shape))
    except (MemoryError, ValueError):
        raise LimitExceeded(f"an array of shape {list(shape)} does not fit in memory") from None


@dialect.operator("RandomNormal", "RandomNormalLike", eager=True)
def random_normal(
    like: Array | None = None,
    *,
    shape: list[int] | None = None,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    node: SourceNode,
) -> Array:
    draws = _draws(_stream(node, seed), "standard_normal", _shape(like, shape))
    return casts.cast(np.asarray(draws * scale + mean), dtypes.float64, _result_type(dtype, like, dtypes.FLOATS))


@dialect.operator("RandomUniform", "RandomUniformLike", eager=True)
def random_uniform(
    like: Array | None = None,
    *,
    shape: list[int] | None = None,
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    node: SourceNode,
) -> Array:
    result = _result_type(dtype, like, dtypes.FLOATS)
    draws = _draws(_stream(node, seed), "random", _shape(like, shape))
    values = casts.cast(np.asarray(draws * (high - low) + low), dtypes.float64, result)
    return np.where(values.astype(np.float64) == high, np.array(low).astype(values.dtype), values)  # rounded up to it


def _shape(like: Array | None, shape: list[int] | None) -> Sequence[int]:
    require(like is not None or shape is not None, "attribute 'shape' is required")
    return shape or () if like is None else like.shape


@dialect.operator("Bernoulli", eager=True)
def bernoulli(x: Array, *, dtype: int | None = None, seed: float | None = None, node: SourceNode) -> Array:
    numbers = [each for each in dtypes.BY_NAME.values() if each.is_integer and not each.is_narrow]
    result, chances = _result_type(dtype, x, [*dtypes.FLOATS, *numbers, dtypes.bool_]), x.astype(np.float64)
    require(((chances >= 0) & (chances <= 1)).all(), "a probability must be in [0, 1]")
    return np.asarray(_draws(_stream(node, seed), "random", x.shape) < chances).astype(result.numpy)


@dialect.operator("Multinomial", eager=True)
def multinomial(
    x: Array, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, node: SourceNode
) -> Array:
    result, logs = _result_type(dtype, None, (dtypes.int32, dtypes.int64)), x.astype(np.float64)
    require(x.ndim == 2, f"x must be [batch, classes], not of shape {list(x.shape)}")
    tops = logs.max(1, keepdims=True, initial=-np.inf)
    require(np.isfinite(tops).all(), "the greatest log-probability of each row must be finite")
    draws = _draws(_stream(node, seed), "random", (len(x), sample_size))
    totals = np.exp(logs - tops).cumsum(1)
    rows = [np.searchsorted(total, draw * total[-1], "right") for total, draw in zip(totals, draws, strict=True)]
    return np.array(rows, result.numpy).reshape(draws.shape)
