"""How a device holds floats, where that is not what the model's file says."""

from typing import NamedTuple

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.casts import cast
from nputwin.formats.dtypes import Array, DType


class Precision(NamedTuple):
    """Each node reads and writes float32 tensors through `storage`, and computes in float32 in between."""

    storage: DType | None = None
    """A narrower type, or None for what the file says."""
    saturate: bool = False
    """Whether a result that overflows its type becomes the largest finite value instead of infinity."""
    keep: frozenset[str] = frozenset()
    """The nodes that stay in float32, with all that is in their subgraphs."""

    def inside(self, node: str) -> "Precision":
        return self._replace(storage=None) if node in self.keep else self

    def rounded(self, x: Array) -> Array:
        """Floats as the device stores them, in float32 again."""
        with np.errstate(over="ignore"):
            x = np.asarray(x, np.float32)
        storage = self.storage or dtypes.float32
        return cast(x, dtypes.float32, storage, None, self.saturate).astype(np.float32)
