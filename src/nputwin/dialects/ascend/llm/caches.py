"""Writing tokens into paged caches of keys and values, and reading them back."""

from nputwin.dialects.ascend.common import FLOATS, INDICES, dialect, plus, require_absent, require_rank, require_shape
from nputwin.dialects.ascend.llm.positions import rotate_interleaved
from nputwin.dialects.ascend.quant.parameters import COUNTS, along, quantise, row_groups
from nputwin.formats import dtypes
from nputwin.graph.dims import may_be_at_most, may_equal, product
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import norms

_FRACTAL_BYTES = 32


def _written(slots: Tensor, tokens: Tensor, places: Tensor) -> Tensor:
    """Rows `[slots, width]`, with each token at its place. One whose place is negative is dropped."""
    count = slots.shape[0]
    places = cast(places, dtypes.int64).reshape(tokens.shape[0])
    places = fn.where(places < 0, count, fn.checked(places, places < count, "a slot must lie inside the cache"))
    writer = fn.scatter(fn.full((count + 1,), -1, dtypes.int64), fn.arange(places.shape[0]), places, wrap=False)
    writer = fn.narrow(writer, 0, 0, count)
    return fn.where(writer[:, None] >= 0, fn.gather(tokens, fn.maximum(writer, 0)), slots)


@dialect.operator("ScatterPaCache")
def scatter_pa_cache(key: Tensor, key_cache: Tensor, slot_mapping: Tensor, *, cache_mode: str = "Norm") -> Tensor:
    """The cache `[P, S, N, D]`, with token t of `[T, N, D]` at slot `slot_mapping[t]` of its P * S.

    A negative slot drops its token. In the mode PA_NZ the cache is `[P, N * D / L, S, L]`.

    Source: Ascend/op-plugin: test/test_custom_ops/test_scatter_pa_kv_cache.py
    Refused: the compressed modes.
    """
    require_choice(("Norm", "PA_NZ"), cache_mode=cache_mode)
    require_dtype([key_cache.dtype], key=key)
    require_dtype(INDICES, slot_mapping=slot_mapping)
    require_rank(4, "[P, S, N, D] or [P, N * D / L, S, L]", key_cache=key_cache)
    require(key.rank >= 2 and may_be_at_most(1, key.shape[0]), "key must have a row for each of its tokens", key=key)
    require_shape(key.shape[:1], "an entry for each token", slot_mapping=slot_mapping)
    order = (0, 2, 1, 3) if cache_mode == "PA_NZ" else (0, 1, 2, 3)
    cache, width = key_cache.transpose(*order), product(key.shape[1:])
    fits = may_equal(product(cache.shape[2:]), width)
    require(
        fits, "a slot of the cache must have the size of a token", key=key, key_cache=key_cache, cache_mode=cache_mode
    )
    slots = _written(cache.reshape(product(cache.shape[:2]), width), key.reshape(key.shape[0], width), slot_mapping)
    return slots.reshape(*cache.shape).transpose(*order)


@dialect.operator("GatherPaCache")
def gather_pa_cache(
    key_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    key: Tensor,
    seq_offset: Tensor | None = None,
    *,
    is_seq_lens_cumsum: bool = False,
) -> Tensor:
    """`key`, with its first rows replaced by the `seq_lens` tokens of each sequence's pages, laid end to end.

    A sequence starts at the page that holds its `seq_offset`. A page that does not exist gives zeros.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_gather_pa_kv_cache.py
    Refused: a cache in the layout PA_NZ.
    """
    require_dtype(INDICES, block_tables=block_tables, seq_lens=seq_lens, seq_offset=seq_offset)
    require_dtype([key_cache.dtype], key=key)
    require_rank(4, "[P, S, N, D]", key_cache=key_cache)
    require_rank(2, "[B, pages]", block_tables=block_tables)
    require_rank(1, "[B], or [B + 1] if it is cumulative", seq_lens=seq_lens)
    require_shape((*key.shape[:1], *key_cache.shape[2:]), "the shape [T, N, D]", key=key)
    counts, (pages, size, *_) = seq_lens[1:] - seq_lens[:-1] if is_seq_lens_cumsum else seq_lens, key_cache.shape
    require_shape(counts.shape, "an entry for each sequence", seq_offset=seq_offset)
    rows = row_groups(counts, key.shape[:1], COUNTS, "seq_lens")
    sequence = rows.runs[:, 0]
    place = fn.arange(key.shape[0]) - fn.gather(rows.ends - rows.counts, sequence)
    entry = (
        place / size
        if seq_offset is None
        else place / size + cast(fn.gather(seq_offset, sequence), dtypes.int64) / size
    )
    page = cast(fn.gather(block_tables, sequence, fn.clip(entry, 0, block_tables.shape[1] - 1)), dtypes.int64)
    exists = (entry < block_tables.shape[1]) & (page >= 0) & (page < pages)
    tokens = fn.gather(key_cache, fn.where(exists, page, 0), place - place / size * size)
    return fn.where(rows.covered[..., None], fn.where(exists[:, None, None], tokens, 0), key)


def _stored(name: str, x: Tensor, cache: Tensor, scale: Tensor | None, offset: Tensor | None) -> Tensor:
    require_dtype(FLOATS if scale is None else [dtypes.int8], **{f"the cache of {name}": cache})
    if scale is None:
        require_absent("needs a scale", **{f"{name}_offset": offset})
        return round_to(x, cache.dtype)
    shift = None if offset is None else along(f"{name}_offset", offset, x)
    return quantise(plus(x * widen(along(f"{name}_scale", scale, x)), shift), dtypes.int8, "rint")


def _cached(cache: Tensor, x: Tensor, index: Tensor, mode: str) -> Tensor:
    batch, _, length, width = x.shape
    index, size = cast(index, dtypes.int64), cache.shape[2 if mode == "Norm" else 1]
    require(may_equal(product(cache.shape[1:]), size * width), "a cache must have one head", cache=cache, token=x)
    if mode == "Norm":
        require_shape((batch, length), "the shape [B, S]", index=index)
        index = fn.checked(index, index < size, "a slot must lie inside the cache")
        index = fn.where(index < 0, -1, index + fn.arange(batch)[:, None] * size)
    elif "BLK" in mode:  # An entry gives the first slot of a whole page of tokens.
        first = fn.take(index.reshape(batch, -1), fn.arange(length) / size, 1)
        index = fn.where(first < 0, -1, first / size * size + fn.arange(length) - fn.arange(length) / size * size)
    lanes = _FRACTAL_BYTES // cache.dtype.itemsize if "NZ" in mode else width
    pages = cache.reshape(cache.shape[0], width // lanes, size, lanes)
    tokens = x.reshape(batch * length, width)
    return scatter_pa_cache(tokens, pages, index.reshape(batch * length), cache_mode="PA_NZ").reshape(*cache.shape)


@dialect.operator("KvRmsNormRopeCache", outputs=("k_cache", "ckv_cache", "k_rope", "c_kv"))
def kv_rms_norm_rope_cache(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: Tensor,
    ckv_cache: Tensor,
    k_rope_scale: Tensor | None = None,
    c_kv_scale: Tensor | None = None,
    k_rope_offset: Tensor | None = None,
    c_kv_offset: Tensor | None = None,
    v: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    cache_mode: str = "Norm",
) -> tuple[Tensor, ...]:
    """Normalise the channels of `kv` that gamma covers, turn the rest as `InterleaveRope` does, and cache both.

    With `v`, all of `kv` is normalised and its first channels are turned, and `v` is the other part. A cache with a
    scale is int8. `index` gives each token's slot, or in the BLK modes each page's first.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_kv_rms_norm_rope_cache.py
    """
    require_choice(("Norm", "PA", "PA_BNSD", "PA_NZ", "PA_BLK_BNSD", "PA_BLK_NZ"), cache_mode=cache_mode)
    require_dtype(FLOATS, kv=kv, gamma=gamma, cos=cos, sin=sin, v=v)
    require_dtype(INDICES, index=index)
    require_rank(4, "[B, 1, S, D]", kv=kv, cos=cos, k_cache=k_cache, ckv_cache=ckv_cache, v=v)
    require_rank(1, "[D]", gamma=gamma)
    width = gamma.shape[0] + cos.shape[3] if v is None else gamma.shape[0]
    require_shape((kv.shape[0], 1, kv.shape[2], width), "one head, of gamma's channels and cos's", kv=kv)
    latent = widen(kv[..., : gamma.shape[0]])
    latent = latent * norms.reciprocal_rms(latent, [-1], epsilon) * widen(gamma)
    if v is None:
        key = rotate_interleaved(widen(kv[..., gamma.shape[0] :]), cos, sin)
    else:
        turned = rotate_interleaved(latent[..., : cos.shape[3]], cos, sin)
        key, latent = fn.concat([turned, latent[..., cos.shape[3] :]], 3), widen(v)
    return (
        _cached(k_cache, _stored("k_rope", key, k_cache, k_rope_scale, k_rope_offset), index, cache_mode),
        _cached(ckv_cache, _stored("c_kv", latent, ckv_cache, c_kv_scale, c_kv_offset), index, cache_mode),
        round_to(key, kv.dtype),
        round_to(latent, kv.dtype),
    )
