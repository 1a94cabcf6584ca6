"""The core operator that calls a Python function on NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nputwin.errors import InvalidModel
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.types import TensorType
from nputwin.ops.core import define


def _declared(
    *operands: TensorType, dtypes: tuple[DType, ...], shapes: tuple[Any, ...], **rest: object
) -> list[TensorType]:
    return list(map(TensorType, dtypes, shapes))


@define("call", "other", _declared)
def call(
    *operands: Array, function: Callable[..., Any], dtypes: tuple[DType, ...], shapes: tuple[tuple[int, ...], ...]
) -> list[Array]:
    """Call `function` on read-only operands. It returns an array or a tuple of them, of the declared types."""
    views = [operand.view() for operand in operands]
    for view in views:
        view.flags.writeable = False
    returned = function(*views)
    results = [np.asarray(result) for result in (returned if isinstance(returned, tuple | list) else [returned])]
    if [(x.dtype, x.shape) for x in results] != [(d.numpy, shape) for d, shape in zip(dtypes, shapes, strict=True)]:
        found = ", ".join(f"{x.dtype}{list(x.shape)}" for x in results)
        declared = ", ".join(map(str, map(TensorType, dtypes, shapes)))
        raise InvalidModel(f"the function returned {found}, but its type rule gave {declared}")
    return results
