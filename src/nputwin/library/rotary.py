"""Rotary position embedding."""

from nputwin.lang import functions as fn
from nputwin.lang.tensor import Tensor


def rotate_pairs(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """`x * cos + turned * sin`, where each pair (a, b) of the even last axis is turned to (-b, a).

    A pair is two neighbours if `interleaved`, else one element from each half. cos and sin broadcast to x.
    """
    *leading, width = x.shape
    split, axis = ((width // 2, 2), -1) if interleaved else ((2, width // 2), -2)
    pairs, cos, sin = (part.broadcast_to(x.shape).reshape(*leading, *split) for part in (x, cos, sin))
    partner, first = fn.flip(pairs, axis), fn.equal(fn.arange(2), 0)
    turned = fn.where(first if interleaved else first[:, None], -partner, partner)
    return (pairs * cos + turned * sin).reshape(*x.shape)
