"""Paged caches of keys and values, and rotary embedding from a table. Most write their arguments in place."""

from typing import Any

import numpy as np

from nputwin.errors import Unsupported
from nputwin.npu.calling import PLAIN_RUNNERS, call, is_writable, like, operator_runner, overwrite
from nputwin.npu.forwarding import forward, forward_arrays
from nputwin.npu.kinds import Ints, Written
from nputwin.runtime.arrays import as_array

__all__ = [
    "_npu_reshape_and_cache",
    "_npu_rotary_embedding",
    "npu_apply_rotary_pos_emb",
    "npu_gather_pa_kv_cache",
    "npu_interleave_rope",
    "npu_kv_rmsnorm_rope_cache",
    "npu_mrope",
    "npu_scatter_nd_update_",
    "npu_scatter_pa_cache",
    "npu_scatter_pa_kv_cache",
]


def _scatter(caller: str, slots: Any, mode: str, **pairs: tuple[Any, Any]) -> None:
    """No cache is written unless all can be."""
    if np.ndim(slots) == 1 and not len(slots):
        return
    updates: list[tuple[Any, ...]] = []
    for name, (x, cache) in pairs.items():
        pages, part, places = _touched(f"{name}_cache", cache, slots, mode)
        inputs = {name: x, f"{name}_cache": part, "slots": places}
        updates.append((name, cache, pages, *call(caller, "ScatterPaCache", inputs, 1, cache_mode=str(mode))))
    for name, cache, pages, array in updates:
        if pages is None:
            overwrite(f"{name}_cache", cache, array)
        else:
            cache[pages] = like(cache, array)


def _touched(name: str, cache: Any, slots: Any, mode: str) -> tuple[list[int] | None, Any, Any]:
    """The pages that the slots lie in, a cache of just those, and the slots in that. Or None, and both as they are."""
    held, places = as_array(cache, name), as_array(slots, "slots")
    if operator_runner.get() in PLAIN_RUNNERS and is_writable(cache) and held.ndim == 4 and places.dtype.kind == "i":
        size = held.shape[2 if mode == "PA_NZ" else 1]
        if 0 <= places.max(initial=-1) < len(held) * size and not getattr(cache, "requires_grad", False):
            pages = np.unique(places[places >= 0] // size)
            moved = np.where(places < 0, -1, np.searchsorted(pages, places // size) * size + places % size)
            return pages.tolist(), held[pages], moved.astype(places.dtype)
    return None, cache, slots


def _refuse_compression(caller: str, *arguments: Any) -> None:
    if any(x is not None for x in arguments):
        raise Unsupported(f"{caller}: compress_lens, its offsets and seq_lens are not supported")


def _is_by_token(key: Any, cache: Any) -> bool:
    return np.shape(cache)[2:] == np.shape(key)[1:]


def npu_scatter_pa_kv_cache(
    key: Any,
    value: Any,
    key_cache: Written,
    value_cache: Written,
    slot_mapping: Any,
    *,
    compress_lens: Any = None,
    compress_seq_offsets: Any = None,
    seq_lens: Any = None,
    cache_mode: str | None = "PA_NZ",
) -> None:
    """Write each token's key and value at its slot. A cache `[P, S, N, D]` is taken as such in any mode."""
    _refuse_compression("npu_scatter_pa_kv_cache", compress_lens, compress_seq_offsets, seq_lens)
    is_fractal = np.shape(key_cache)[1:2] + np.shape(key_cache)[3:] == np.shape(key)[1:]
    mode = "Norm" if _is_by_token(key, key_cache) and not is_fractal else cache_mode or "PA_NZ"
    _scatter("npu_scatter_pa_kv_cache", slot_mapping, mode, key=(key, key_cache), value=(value, value_cache))


def npu_scatter_pa_cache(
    key: Any,
    slot_mapping: Any,
    *,
    compress_lens: Any = None,
    compress_seq_offset: Any = None,
    seq_lens: Any = None,
    key_cache: Written,
) -> Any:
    """`npu_scatter_pa_kv_cache` for one cache, which is returned."""
    _refuse_compression("npu_scatter_pa_cache", compress_lens, compress_seq_offset, seq_lens)
    _scatter("npu_scatter_pa_cache", slot_mapping, "Norm", key=(key, key_cache))
    return key_cache


def _npu_reshape_and_cache(
    key: Any,
    value: Any,
    key_cache: Written,
    value_cache: Written,
    slot_indices: Any,
) -> None:
    """`npu_scatter_pa_kv_cache`, in the mode that the caches' shapes show."""
    mode = "Norm" if _is_by_token(key, key_cache) else "PA_NZ"
    _scatter("_npu_reshape_and_cache", slot_indices, mode, key=(key, key_cache), value=(value, value_cache))


def npu_gather_pa_kv_cache(
    key_cache: Any,
    value_cache: Any,
    block_tables: Any,
    seq_lens: Any,
    key: Written,
    value: Written,
    *,
    seq_offset: Any = None,
    is_seq_lens_cumsum: bool = False,
) -> None:
    """Read each sequence's keys and values from its pages into `key` and `value`."""
    for name, cache, target in (("key", key_cache, key), ("value", value_cache, value)):
        inputs = {f"{name}_cache": cache, "block_tables": block_tables, "seq_lens": seq_lens, name: target}
        inputs["seq_offset"] = seq_offset
        (y,) = call("npu_gather_pa_kv_cache", "GatherPaCache", inputs, 1, is_seq_lens_cumsum=bool(is_seq_lens_cumsum))
        overwrite(name, target, y)


def npu_kv_rmsnorm_rope_cache(
    kv: Any,
    gamma: Any,
    cos: Any,
    sin: Any,
    index: Any,
    k_cache: Written,
    ckv_cache: Written,
    *,
    k_rope_scale: Any = None,
    c_kv_scale: Any = None,
    k_rope_offset: Any = None,
    c_kv_offset: Any = None,
    v: Any = None,
    epsilon: float = 1e-5,
    cache_mode: str = "Norm",
    is_output_kv: bool = False,
) -> tuple[Any, Any, Any, Any]:
    """Normalise and turn the parts of `kv` and cache them. It returns both caches, and both parts."""
    keys, latents, *parts = forward_arrays(npu_kv_rmsnorm_rope_cache, "KvRmsNormRopeCache", locals(), is_output_kv=None)
    caches = overwrite("k_cache", k_cache, keys), overwrite("ckv_cache", ckv_cache, latents)
    return *caches, like(kv, parts[0]), like(kv, parts[1])


def npu_scatter_nd_update_(self: Written, indices: Any, updates: Any) -> Any:
    """`npu_scatter_nd_update`, in place."""
    (y,) = call(
        "npu_scatter_nd_update_", "NPUScatterNdUpdate", {"self": self, "indices": indices, "updates": updates}, 1
    )
    return overwrite("self", self, y)


def npu_interleave_rope(x: Any, cos: Any, sin: Any) -> Any:
    """Rotary embedding of neighbouring channels, with the result's even channels before its odd ones."""
    return forward(npu_interleave_rope, "InterleaveRope", locals())


def npu_apply_rotary_pos_emb(
    query: Written,
    key: Written,
    cos: Any,
    sin: Any,
    layout: str = "BSND",
    rotary_mode: str = "half",
) -> tuple[Any, Any]:
    """`npu_rotary_mul` of the query and of the key, in place."""

    def turned(name: str, x: Any) -> Any:
        inputs = {name: x, "cos": cos, "sin": sin}
        return overwrite(
            name, x, *call("npu_apply_rotary_pos_emb", "NPURotaryMul", inputs, 1, rotary_mode=str(rotary_mode))
        )

    return turned("query", query), turned("key", key)


def npu_mrope(
    positions: Any,
    query: Any,
    key: Any,
    cos_sin_cache: Any,
    head_size: int,
    *,
    mrope_section: Ints = None,
    rotary_mode: str | None = "half",
    cache_mode: str | None = "default",
) -> tuple[Any, Any]:
    """Rotary embedding from a table of cosines and sines, with one position for each token or several."""
    return forward(npu_mrope, "RopeWithSinCosCache", locals())


def _npu_rotary_embedding(
    positions: Any,
    query: Written,
    key: Written,
    head_size: int,
    cos_sin_cache: Any,
    is_neox_style: bool,
) -> None:
    """`npu_mrope` with one position for each token, in place."""
    inputs = {"positions": positions, "query": query, "key": key, "cos_sin_cache": cos_sin_cache}
    options = {"head_size": int(head_size), "rotary_mode": "half" if is_neox_style else "interleave"}
    turned = call("_npu_rotary_embedding", "RopeWithSinCosCache", inputs, 2, **options)
    for name, array in zip(("query", "key"), turned, strict=True):
        overwrite(name, inputs[name], array)
