"""Skipping every check and look-up for a call that is like an earlier one, since they outweigh a short kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nputwin.formats.dtypes import Array

Shortcut = Callable[..., list[Array]]
"""It takes the inputs, and perhaps arrays to write the outputs into where they suit."""

_MOST = 64


class Shortcuts(dict[object, Shortcut]):
    @staticmethod
    def key(items: Sequence[Any], *others: object) -> object:
        """What checks and plans depend on. None unless every item is a plain array."""
        parts = [*others]
        for x in items:
            if type(x) is not np.ndarray:
                return None
            parts += x.dtype, x.shape
        return tuple(parts)

    def add(self, key: object, shortcut: Shortcut | None) -> None:
        if key is not None and shortcut is not None:
            if len(self) >= _MOST:
                self.clear()
            self[key] = shortcut
