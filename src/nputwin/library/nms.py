"""Greedy non-maximum suppression, on NumPy arrays."""

import numpy as np

from nputwin.formats.dtypes import Array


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
