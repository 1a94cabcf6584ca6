"""Greedy non-maximum suppression."""

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.types import TensorType
from nputwin.ops.core import define


def survivors(corners: Array, scores: Array, is_eligible: Array, most_overlap: float, most: int) -> Array:
    """The indices of at most `most` boxes by falling score, none with an IoU above `most_overlap` with an earlier one.

    `corners` is `[boxes, 4]`, two opposite corners in either order. Of equal scores the lower index is first.
    """
    low, high = np.minimum(corners[:, :2], corners[:, 2:]), np.maximum(corners[:, :2], corners[:, 2:])
    waiting, kept = np.flatnonzero(is_eligible), list[int]()
    waiting = waiting[np.argsort(-scores[waiting], kind="stable")]
    with np.errstate(all="ignore"):  # two boxes with no area overlap by NaN, which suppresses neither
        areas = np.prod(high - low, 1)
        while waiting.size and len(kept) < most:
            kept.append(best := waiting[0])
            waiting = waiting[1:]
            sides = np.minimum(high[waiting], high[best]) - np.maximum(low[waiting], low[best])
            shared = np.prod(np.maximum(sides, 0), 1)
            waiting = waiting[~(shared / (areas[waiting] + areas[best] - shared) > most_overlap)]
    return np.array(kept, np.int64)


@define("suppress", "other", lambda corners, scores, eligible, overlap, places: TensorType(dtypes.int64, places.shape))
def suppress(corners: Array, scores: Array, is_eligible: Array, most_overlap: Array, places: Array) -> Array:
    """The survivors of each image and class, and then -1. `places` only gives the shape, [images, classes, most]."""
    result = np.full(places.shape, -1, np.int64)
    for at in map(tuple, np.argwhere(is_eligible.any(-1))):
        kept = survivors(corners[at[0]], scores[at], is_eligible[at], most_overlap.item(), places.shape[2])
        result[at][: len(kept)] = kept
    return result
