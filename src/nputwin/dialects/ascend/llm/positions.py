"""The forms of rotary position embedding that serving uses."""

from collections.abc import Sequence

import numpy as np

from nputwin.dialects.ascend.common import FLOATS, INDICES, dialect, require_rank
from nputwin.graph.dims import may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_broadcast_to, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, constant, round_to, widen
from nputwin.library.rotary import rotate_pairs


def rotate_interleaved(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    fits = x.rank and may_equal(x.shape[-1] % 2, 0) and all(may_broadcast_to(y.shape, x.shape) for y in (cos, sin))
    require(fits, "the last extent must be even, and cos and sin must broadcast to it", x=x, cos=cos, sin=sin)
    halves = fn.move_axis(x.reshape(*x.shape[:-1], x.shape[-1] // 2, 2), -1, -2).reshape(*x.shape)
    return rotate_pairs(halves, widen(cos), widen(sin), interleaved=False)


@dialect.operator("InterleaveRope")
def interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Put the even channels before the odd ones, and then apply `NPURotaryMul` by halves.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_interleave_rope.md
    """
    require_dtype(FLOATS, x=x, cos=cos, sin=sin)
    return round_to(rotate_interleaved(widen(x), cos, sin), x.dtype)


def _sections(sizes: Sequence[int], half: int, is_interleaved: bool) -> Tensor:
    """For each frequency, the row of the positions that it follows."""
    require(sum(sizes) == half and min(sizes) >= 0, "mrope_section must add up to half a row of the cache", sizes=sizes)
    if not is_interleaved:
        return constant(np.repeat(np.arange(len(sizes)), sizes))
    turn, row = np.divmod(np.arange(half), len(sizes))
    return constant(np.where(turn < np.array(sizes)[row], row, 0))


@dialect.operator("RopeWithSinCosCache", outputs=("query", "key"))
def rope_with_sin_cos_cache(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    cos_sin_cache: Tensor,
    *,
    head_size: int,
    mrope_section: Sequence[int] = (),
    rotary_mode: str = "half",
    cache_mode: str = "default",
) -> tuple[Tensor, ...]:
    """Turn the first channels of each head by the cache's row at each token's position: its cosines, then its sines.

    With several rows of positions, `mrope_section` gives each its share of the frequencies, in runs or interleaved.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_mrope.py
    """
    require_choice(("half", "interleave", "interleaved"), rotary_mode=rotary_mode)
    require_choice(("default", "interleave"), cache_mode=cache_mode)
    require_dtype(FLOATS, query=query, key=key, cos_sin_cache=cos_sin_cache)
    require_dtype(INDICES, positions=positions)
    require_rank(2, "[positions, rotated channels]", cos_sin_cache=cos_sin_cache)
    width = int(cos_sin_cache.shape[1])
    require(
        width % 2 == 0 and 0 < width <= head_size,
        "a row of the cache must be even, and fit a head",
        head_size=head_size,
    )
    table = widen(cos_sin_cache).reshape(cos_sin_cache.shape[0], 2, width // 2).transpose(0, 2, 1)
    if positions.rank == 2 and any(mrope_section):
        require(may_equal(positions.shape[0], len(mrope_section)), "positions must have a row for each section")
        places = fn.gather(positions, _sections(mrope_section, width // 2, cache_mode == "interleave")).transpose(1, 0)
    else:
        places = positions.reshape(positions.size, 1)
    angles, tokens = fn.gather(table, places, fn.arange(width // 2), wrap=False), places.shape[0]
    pairs = (tokens, 2, width // 2) if rotary_mode == "half" else (tokens, width // 2, 2)
    cos, sin = (
        fn.unsqueeze(angles[..., part], 1 + (rotary_mode != "half")).broadcast_to(pairs).reshape(tokens, 1, width)
        for part in (0, 1)
    )

    def turned(x: Tensor) -> Tensor:
        fits = may_be_at_most(1, tokens) and may_equal(x.size % (tokens * head_size), 0)
        require(fits, "query and key must have whole heads for each position", it=x, positions=positions)
        by_head = widen(x).reshape(tokens, -1, head_size)
        rotated = rotate_pairs(by_head[..., :width], cos, sin, rotary_mode != "half")
        return round_to(fn.concat([rotated, by_head[..., width:]], 2), x.dtype).reshape(*x.shape)

    return turned(query), turned(key)
