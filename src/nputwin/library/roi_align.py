"""RoiAlign: bilinear samples, evenly spread in each bin of each region of `[N, C, H, W]`.

A region has an image, and a start and a bin's size along each of the two axes. These are vectors, and x is wide.
A sample more than one pixel outside the image is 0. No `samples` means one for each pixel of a bin.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nputwin.errors import LimitExceeded
from nputwin.formats.dtypes import Array
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.tensor import Tensor, cast
from nputwin.library import spatial
from nputwin.library.resample import LINEAR, warp

_FARTHEST = 2.0**31
_MOST_SAMPLES = 1 << 24
"""In one region and channel. Only a region far larger than any image has more."""


def with_corners_checked(images: Tensor, corners: Tensor) -> Tensor:
    """`images`, whose use checks the scaled corners `[R, 4]`."""
    is_finite = fn.reduce("and", abs(corners) < _FARTHEST, 1)
    return fn.checked(images, is_finite, "a region's scaled corners must be finite and below 2**31")


def means(
    x: Tensor, images: Tensor, starts: Sequence[Tensor], steps: Sequence[Tensor], bins: Sequence[int], samples: int
) -> Tensor:
    """`[R, C, *bins]`."""
    if not samples:  # their number depends on the data
        return _in_numpy(_adaptive_mean, x, images, starts, steps, bins)
    _require_few(bins, (samples, samples))
    grid = (images.shape[0], bins[0], samples, bins[1], samples)
    places, are_inside = [], []
    for axis, start, step, extent in zip((1, 3), starts, steps, x.shape[2:], strict=True):
        cell, sample = (cast(fn.coordinates(grid, each), x.dtype) for each in (axis, axis + 1))
        start, step = (fn.unsqueeze(each, 1, 2, 3, 4) for each in (start, step))
        place = start + cell * step + (sample + 0.5) * step / samples
        places.append(fn.clip(place, 0, extent - 1))
        are_inside.append((place >= -1) & (place <= extent))
    found = warp(spatial.channels_last(x), places, LINEAR, "edge", images=fn.unsqueeze(images, 1, 2, 3, 4))
    return spatial.channels_first(fn.mean(fn.where((are_inside[0] & are_inside[1])[..., None], found, 0), (2, 4)))


def maxima(
    x: Tensor, images: Tensor, starts: Sequence[Tensor], steps: Sequence[Tensor], bins: Sequence[int], samples: int
) -> Tensor:
    """The same for the greatest of the samples' weighted corners, as in ONNX's tests, and not of their sums."""
    return _in_numpy(partial(_maximum, samples=samples), x, images, starts, steps, bins)


def rotated(
    levels: Sequence[Tensor],
    chosen: Tensor,
    images: Tensor,
    boxes: Tensor,
    bins: Sequence[int],
    samples: int,
    mode: str,
) -> Tensor:
    """The "avg" or "max" of each bin's samples, for `boxes` of (x, y, width, height, radians) on `chosen` levels."""

    def each_region(chosen: Array, images: Array, boxes: Array, *levels: Array) -> Array:
        y = np.zeros((len(images), levels[0].shape[1], *bins), levels[0].dtype)
        pixels = [np.ascontiguousarray(level.transpose(0, 2, 3, 1)) for level in levels]
        for region, (level, image, box) in enumerate(zip(chosen, images, boxes.tolist(), strict=True)):
            if (found := _rotated_samples(pixels[level][image], box, bins, samples)).size:
                y[region] = (found.max((1, 3)) if mode == "max" else found.mean((1, 3))).transpose(2, 0, 1)
        return y

    result = TensorType(levels[0].dtype, (images.shape[0], levels[0].shape[1], *bins))
    return fn.call(each_region, [chosen, images, boxes, *levels], [result])[0]


def _rotated_samples(pixels: Array, box: Sequence[float], bins: Sequence[int], samples: int) -> Array:
    """`[bin, sample, bin, sample, C]` from `[H, W, C]`."""
    x, y, width, height, angle = box
    counts = [samples or max(math.ceil(size / cells), 0) for size, cells in zip((height, width), bins, strict=True)]
    _require_few((*bins, pixels.shape[2]), counts)
    down, across = (
        (((np.arange(cells * count) + 0.5) / max(cells * count, 1) - 0.5) * size).reshape(cells, count)
        for size, cells, count in zip((height, width), bins, counts, strict=True)
    )
    down, cos, sin = down[:, :, None, None], math.cos(angle), math.sin(angle)
    rows, row_weights = _taps_at(y + down * cos - across * sin, pixels.shape[0])
    columns, column_weights = _taps_at(x + down * sin + across * cos, pixels.shape[1])
    weights = (row_weights[..., None] * column_weights[..., None, :]).astype(pixels.dtype)
    return np.einsum("...yx,...yxc->...c", weights, pixels[rows[..., None], columns[..., None, :]])


def _require_few(bins: Sequence[int], samples: Sequence[int]) -> None:
    if (count := math.prod(bins) * math.prod(samples)) > _MOST_SAMPLES:
        raise LimitExceeded(f"a region needs {count:,} samples, and may have at most {_MOST_SAMPLES:,}")


def _in_numpy(
    pool: Callable[..., Array],
    x: Tensor,
    images: Tensor,
    starts: Sequence[Tensor],
    steps: Sequence[Tensor],
    bins: Sequence[int],
) -> Tensor:
    def each_region(x: Array, images: Array, *geometry: Array) -> Array:
        y = np.zeros((len(images), x.shape[1], *bins), x.dtype)
        for region, (image, numbers) in enumerate(zip(images, np.stack(geometry, 1).tolist(), strict=True)):
            y[region] = pool(x[image], numbers[:2], numbers[2:], bins)
        return y

    result = TensorType(x.dtype, (images.shape[0], x.shape[1], *bins))
    return fn.call(each_region, [x, images, *starts, *steps], [result])[0]


def _taps(start: float, gap: float, numbers: Array, extent: int) -> tuple[Array, Array]:
    """The two pixels that each numbered sample reads along an axis, and their weights, on a new last axis."""
    return _taps_at(start + (numbers + 0.5) * gap, extent)


def _taps_at(places: Array, extent: int) -> tuple[Array, Array]:
    low, share = np.divmod(np.clip(places, 0, extent - 1), 1)
    weights = np.stack([1 - share, share], -1) * ((places >= -1) & (places <= extent))[..., None]
    return np.stack([low, np.minimum(low + 1, extent - 1)], -1).astype(np.int64), weights


def _adaptive_mean(image: Array, starts: Sequence[float], steps: Sequence[float], bins: Sequence[int]) -> Array:
    """Bilinear weights factor by axis, so a region is a product of three matrices."""
    (rows, down), (columns, across) = map(_bin_weights, starts, steps, bins, image.shape[1:])
    return down @ image[:, rows[:, None], columns] @ across.T


def _bin_weights(start: float, step: float, count: int, extent: int) -> tuple[Array, Array]:
    """The pixels that a region reads along an axis, and each one's weight in each bin."""
    weights, samples = np.zeros((count, extent)), math.ceil(step)
    if samples > 0:
        gap = step / samples  # only the samples near the image are listed, however large the region is
        numbers = np.arange(*(int(np.clip((edge - start) / gap, 0, count * samples)) for edge in (-3, extent + 2)))
        read, shares = _taps(start, gap, numbers, extent)
        np.add.at(weights, (numbers[:, None] // samples, read), shares / samples)
    pixels = np.flatnonzero(weights.any(0))
    return pixels, weights[:, pixels]


def _maximum(image: Array, starts: Sequence[float], steps: Sequence[float], bins: Sequence[int], samples: int) -> Array:
    counts = [samples or max(math.ceil(step), 0) for step in steps]
    _require_few(bins, counts)
    if 0 in counts:
        return np.zeros((len(image), *bins), image.dtype)
    (rows, down), (columns, across) = (
        _taps(start, step / count, np.arange(cells * count).reshape(cells, count), extent)
        for start, step, count, cells, extent in zip(starts, steps, counts, bins, image.shape[1:], strict=True)
    )
    weights = np.multiply.outer(down, across).astype(image.dtype)
    terms = (
        image[:, read[..., None, None, None], columns] * shares for read, shares in zip(rows, weights, strict=True)
    )
    return np.stack([each.max((1, 2, 4, 5)) for each in terms], 1)
