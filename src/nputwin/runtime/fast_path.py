"""Skipping every check and look-up for a call that is like an earlier one, since they outweigh a short kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nputwin.formats.dtypes import Array

FastPath = Callable[..., list[Array]]
"""Repeats a run. It takes the inputs in order, and perhaps an array or None for each output, to write into."""


def call_key(items: Sequence[Any], *others: object) -> object:
    """What checks and plans depend on. None unless every item is a plain array."""
    parts = [*others]
    for x in items:
        if type(x) is not np.ndarray:
            return None
        parts += x.dtype, x.shape
    return tuple(parts)
