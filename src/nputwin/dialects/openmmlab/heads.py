"""The small operators of detection heads."""

from typing import Any

import numpy as np

from nputwin.dialects.ascend.vision.boxes import require_layout
from nputwin.dialects.openmmlab import dialect
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_choice
from nputwin.lang.tensor import Tensor, cast, round_to, widen


@dialect.operator("Mark")
def mark(x: Tensor, **labels: Any) -> Tensor:
    """x unchanged. mmdeploy cuts a model into parts at these nodes."""
    return x


@dialect.operator("GatherTopk")
def gather_topk(x: Tensor, indices: Tensor) -> Tensor:
    """Along the last axis of `indices`, whose other axes lead x too."""
    fits = 1 <= indices.rank <= x.rank and may_match(indices.shape[:-1], x.shape[: indices.rank - 1])
    require(fits, "all but the last axis of indices must lead x", x=x, indices=indices)
    return fn.gather(x, *fn.indices_along(indices, -1))


@dialect.operator("GridPriorsTRT")
def grid_priors(base_anchors: Tensor, rows: Tensor, columns: Tensor, *, stride_h: int, stride_w: int) -> Tensor:
    """The base anchors moved to each cell of a feature map, row by row. `rows` and `columns` give only lengths."""
    require_layout(("A", 4), base_anchors=base_anchors)
    require(rows.rank == columns.rank == 1, "rows and columns must be vectors", rows=rows, columns=columns)
    down, across = (
        fn.arange(rows.size)[:, None, None, None] * stride_h,
        fn.arange(columns.size)[:, None, None] * stride_w,
    )
    anchors = widen(base_anchors)
    anchors = anchors + cast(fn.where(fn.equal(fn.arange(4) & 1, 0), across, down), anchors.dtype)
    return round_to(anchors, base_anchors.dtype).reshape(rows.size * columns.size * base_anchors.shape[0], 4)


@dialect.operator("MMCVCornerPool")
def corner_pool(x: Tensor, *, mode: int) -> Tensor:
    """CornerNet's running maximum toward the top (0), the bottom (1), the left (2) or the right (3)."""
    require_layout(("N", "C", "H", "W"), x=x)
    require_choice(range(4), mode=mode)
    axis, is_backward = 2 + mode // 2, mode % 2 == 0
    lines = widen(fn.flip(x, axis) if is_backward else x)
    (y,) = fn.call(lambda values: np.maximum.accumulate(values, axis), [lines], [lines.value.type])
    return round_to(fn.flip(y, axis) if is_backward else y, x.dtype)
