"""From the order in which a device keeps a tensor's elements to the model's."""

import itertools
import math
import operator
from typing import NamedTuple

import numpy as np

from nputwin.errors import InvalidInput, Unsupported
from nputwin.formats.dtypes import Array

_Shape = tuple[int, ...]

_CHANNELS_LAST = {"NHWC": 4, "NDHWC": 5}
_CHANNELS_FIRST = {"NCHW": 4, "NCDHW": 5}
_CHANNEL_BLOCKS = {"NC1HWC0": (0, 1, 4, 2, 3), "NDC1HWC0": (0, 2, 5, 1, 3, 4)}
"""The axes in the order N, C1, C0, then the spatial ones."""

_BLOCK_SIZES = (8, 16, 32)


class Layout(NamedTuple):
    """What is known of how a tensor is stored, in CANN's names for formats."""

    name: str = ""
    """Empty where the dump does not say."""
    origin: str = ""
    """The format that the device takes the model's own tensor to have."""
    shape: _Shape | None = None
    """The shape without padding, where the dump records it."""
    on_device: bool = False
    is_converted: bool = False
    """A tool has changed the layout since, so the device's graph no longer describes it."""


def to_logical(array: Array, layout: Layout, shape: _Shape | None) -> Array:
    """Undo the layout. A tensor that is not of the model's `shape` even then keeps its own, for the caller to judge."""
    if not layout.name and shape is not None:
        layout = layout._replace(name=_evident(array, layout, shape))
    name = layout.name
    if name == "FRACTAL_Z" and layout.origin in ("HWCN", "NHWC"):
        raise Unsupported(f"is laid out as FRACTAL_Z from {layout.origin}, and only that from NCHW can be read")
    if name in (*_CHANNEL_BLOCKS, "FRACTAL_NZ", "FRACTAL_Z"):
        candidates = [x for x in (layout.shape, shape) if x is not None]
        if not candidates:
            raise InvalidInput(f"is padded as {name}, and neither the dump nor the model gives its true shape")
        unblocked = next((x for true in candidates if (x := _unblocked(array, name, true)) is not None), None)
        if unblocked is None:
            raise InvalidInput(f"has the shape {list(array.shape)}, which is not {list(candidates[-1])} as {name}")
        array = unblocked
    elif name not in ("", "ND", "NCL", *_CHANNELS_FIRST, *_CHANNELS_LAST):
        raise Unsupported(f"is laid out as {name}, which cannot be read; convert it to NCHW or ND first")

    # ATC labels tensors of any rank NCHW or NHWC, and then means nothing by it.
    is_last, wants_last = (_CHANNELS_LAST.get(x) == array.ndim for x in (name, layout.origin))
    if is_last and not wants_last:
        moved = np.moveaxis(array, -1, 1)
        array = array if not layout.origin and array.shape == shape != moved.shape else moved
    elif wants_last and (name in _CHANNEL_BLOCKS or name in _CHANNELS_FIRST):
        array = np.moveaxis(array, 1, -1)
    if shape is not None and (layout.on_device or name):
        if _has_padded_channels(array.shape, shape) and layout.shape in (None, shape):
            array = array[:, : shape[1]]
        elif _regroups(array.shape, shape):
            array = array.reshape(shape)
    return np.asarray(array, order="C")


def _evident(array: Array, layout: Layout, shape: _Shape) -> str:
    """The layout that the shapes alone prove. Outside a device's own files, moved axes are a fault, not a layout."""
    stored = array.shape
    if stored == shape or (layout.on_device and _regroups(stored, shape) and array.ndim <= len(shape)):
        return ""
    fitting = [name for name in (*_CHANNEL_BLOCKS, "FRACTAL_NZ") if _is_blocked(array, name, shape)]
    if len(fitting) > 1:
        first, second = (_unblocked(array, name, shape) for name in fitting[:2])
        assert first is not None and second is not None
        if first.tobytes() != second.tobytes():
            raise InvalidInput(f"may be {' or '.join(fitting)}; ATC's graph JSON would say which")
    if fitting:
        return fitting[0]
    if layout.on_device and len(stored) == len(shape) == 4:
        moved = (stored[0], stored[3], *stored[1:3])
        return "NHWC" if moved == shape or _has_padded_channels(moved, shape) else ""
    return ""


def _is_blocked(array: Array, name: str, shape: _Shape) -> bool:
    if array.ndim <= max(len(shape), 3) or array.shape[-1] not in _BLOCK_SIZES:
        return False
    if name == "FRACTAL_NZ" and array.shape[-2] != 16:
        return False
    unblocked = _unblocked(array, name, shape)
    return unblocked is not None and _regroups(unblocked.shape, shape)


def _unblocked(array: Array, name: str, shape: _Shape) -> Array | None:
    """Join the blocks and cut off their padding; None if they do not hold just a tensor of this shape."""
    count = math.prod(shape)
    if array.ndim < 4 or not array.size or not count:
        return None if array.size or count else np.empty(shape, array.dtype)
    if name == "FRACTAL_NZ":
        *batch, column_blocks, row_blocks, height, width = array.shape
        columns = shape[-1] if shape else 1
        rows, rest = divmod(count // columns, math.prod(batch))
        if rest or (-(-rows // height), -(-columns // width)) != (row_blocks, column_blocks):
            return None
        return np.moveaxis(array, -4, -2).reshape(*batch, row_blocks * height, -1)[..., :rows, :columns]
    if name == "FRACTAL_Z":
        return _filters(array, shape)
    if array.ndim != len(_CHANNEL_BLOCKS[name]):
        return None
    array = array.transpose(_CHANNEL_BLOCKS[name])
    images, blocks, width, *spatial = array.shape
    channels, rest = divmod(count, images * math.prod(spatial))
    if rest or -(-channels // width) != blocks:
        return None
    return array.reshape(images, -1, *spatial)[:, :channels]


def _filters(array: Array, shape: _Shape) -> Array | None:
    """FRACTAL_Z keeps filters [N, C, H, W] as [C1 * H * W, N1, N0, C0]."""
    if array.ndim != 4 or len(shape) < 2:
        return None
    (filters, channels), taps = shape[:2], math.prod(shape[2:])
    rows, filter_blocks, height, width = array.shape
    if (rows, filter_blocks) != (-(-channels // width) * taps, -(-filters // height)):
        return None
    array = array.reshape(-1, taps, filter_blocks * height, width).transpose(2, 0, 3, 1)
    return array.reshape(len(array), -1, taps)[:filters, :channels].reshape(shape)


def _has_padded_channels(stored: _Shape, shape: _Shape) -> bool:
    """msprobe's conversion from NC1HWC0 leaves the last block whole."""
    if not (len(stored) == len(shape) == 4 and stored[0] == shape[0] and stored[2:] == shape[2:]):
        return False
    return any(stored[1] == -(-shape[1] // size) * size for size in _BLOCK_SIZES)


def _regroups(stored: _Shape, shape: _Shape) -> bool:
    """Whether one shape is the other with neighbouring axes merged, apart from axes of one element."""
    first, second = ({1, *itertools.accumulate(x, operator.mul)} for x in (stored, shape))
    return math.prod(stored) == math.prod(shape) and (first <= second or second <= first)
