"""Likely causes of a fault. Each is a test on the wrong elements, and is named only if it accounts for them."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nputwin.compare.error_model.rounding import coarsest, limits_of, rounded
from nputwin.compare.metrics import errors_of, index_of
from nputwin.compare.results import Cause
from nputwin.formats import dtypes
from nputwin.formats.casts import cast
from nputwin.formats.dtypes import Array, DType
from nputwin.formats.floats import Rounding

_MOST = 0.95
"""The share of the wrong elements that a cause must account for."""
_SAMPLE = 2048
_BLOCKS = (16, 32, 8, 64, 128, 256)
"""Lengths in which devices cut an axis. Ascend's cube has 16 elements a side."""
_DIRECTED: dict[Rounding, str] = {"trunc": "toward zero", "floor": "down", "ceil": "up"}


class Evidence(NamedTuple):
    """Arrays of one shape, the numbers in float64."""

    observed: Array
    expected: Array
    tolerance: Array
    wrong: Array
    storage: DType
    replay: Callable[[float], Array | None]
    """The expected tensor, had each step within the span given this for what float16 cannot hold."""

    def fits(self, other: Array) -> bool:
        """Whether the wrong elements would be right, were `other` expected."""
        slack = np.nan_to_num(self.tolerance + 4 * limits_of(dtypes.float16).spacing * abs(other), posinf=0)
        return _mostly((errors_of(self.observed, other) <= slack)[self.wrong])


def _mostly(holds: Array) -> bool:
    return bool(holds.size and holds.mean() >= _MOST)


def _sample(size: int) -> Array:
    return np.arange(size) if size <= _SAMPLE else np.random.default_rng(0).integers(0, size, _SAMPLE)


def explain(evidence: Evidence) -> list[Cause]:
    with np.errstate(all="ignore"):
        found = [*_range(evidence), *_first_nan(evidence)]
        for test in (_swapped_axes, _one_step, _narrower, _flushed, _clipped, _factor):
            found = found or list(test(evidence))
        return [*found, *(list(_one_line(evidence)) or _tail(evidence.wrong))]


def _range(evidence: Evidence) -> Iterator[Cause]:
    if not evidence.storage.is_float:
        return
    observed, expected = evidence.observed[evidence.wrong], evidence.expected[evidence.wrong]
    for dtype in dict.fromkeys((evidence.storage, dtypes.float16)):
        _, normal, largest = limits_of(dtype)
        is_beyond = abs(expected) >= largest
        reach = f"values reach {abs(expected).max():.6g}, and {dtype} ends at {largest:.6g}"
        if _mostly(is_beyond & ~np.isfinite(observed)):
            yield Cause("overflow", f"{dtype} overflow: {reach}")
            return
        if _mostly(is_beyond & (abs(observed) == largest)):
            yield Cause("saturation", f"{dtype} saturation: {reach}")
            return
        if _mostly((abs(expected) < normal) & (expected != 0) & (observed == 0)):
            yield Cause("underflow", f"{dtype} underflow: values below {normal:.3g} became zero")
            return
    for kind, limit in (("overflow", np.inf), ("saturation", limits_of(dtypes.float16).largest)):
        other = evidence.replay(limit)
        if other is not None and not np.array_equal(other, evidence.expected, True) and evidence.fits(other):
            yield Cause(kind, f"float16 {kind} in an intermediate result: computing so gives the device's values")
            return
    if _mostly(np.isinf(observed)):
        yield Cause(
            "overflow", f"an overflow: there are infinities where at most {abs(expected).max():.6g} is expected"
        )


def _first_nan(evidence: Evidence) -> Iterator[Cause]:
    is_new = np.isnan(evidence.observed) & evidence.wrong
    if is_new.any():
        first = list(index_of(int(is_new.argmax()), is_new.shape))
        yield Cause("nan", f"NaN arises here: in {is_new.sum()} of {is_new.size} elements, first at {first}")


def swapped_axes(observed: Array, expected: Array, tolerance: Array) -> Iterator[Cause]:
    """Whether the elements are right, but in the order of another layout. Only the sizes need be equal."""
    axes = [axis for axis, extent in enumerate(expected.shape) if extent > 1]
    if observed.size != expected.size or not 2 <= len(axes) <= 5:
        return
    places = _sample(expected.size)
    seen = observed.reshape(-1)[places]

    def misfits(order: list[int]) -> int:
        ours, slack = (x.transpose(order).flat[places] for x in (expected, tolerance))
        return int((errors_of(seen, ours) > slack).sum())

    unmoved = list(range(expected.ndim))
    at_first = misfits(unmoved)
    for moved in itertools.permutations(axes):
        order = [dict(zip(axes, moved, strict=True)).get(axis, axis) for axis in unmoved]
        if misfits(order) < (1 - _MOST) * at_first:
            yield Cause("swapped_axes", f"swapped axes: the values are right, but lie as if transposed by {order}")
            return


def _swapped_axes(evidence: Evidence) -> Iterator[Cause]:
    return swapped_axes(evidence.observed, evidence.expected, evidence.tolerance)


def _one_step(evidence: Evidence) -> Iterator[Cause]:
    storage = evidence.storage
    observed, expected = evidence.observed[evidence.wrong], evidence.expected[evidence.wrong]
    steps = observed - expected
    if storage.format is not None and storage.bits <= 8:
        ladder = np.unique(storage.format.values)
        steps = np.searchsorted(ladder, observed) - np.searchsorted(ladder, expected)
    elif not storage.is_integer:
        return
    if (abs(steps) == 1).all():
        leanings = {"low": steps < 0, "high": steps > 0, "nearer to zero": steps * expected < 0}
        leaning = next((f", always {name}" for name, holds in leanings.items() if holds.all()), "")
        yield Cause("rounding_mode", f"another rounding mode: every wrong element is off by one step{leaning}")


def directed_rounding(observed: Array, expected: Array, storage: DType) -> tuple[Cause, Array] | None:
    """Such a device is never a whole ulp out, so no tolerance finds it. Also gives the elements that it changes."""
    places = _sample(expected.size)
    seen, exact = observed.flat[places], expected.flat[places]  # flattening a channels-last image would copy it
    with np.errstate(all="ignore"):
        sides = np.sign(seen - exact)[np.isfinite(exact) & np.isfinite(seen)]
        leaning = max(abs(sides.sum()), abs(np.nansum(np.sign((seen - exact) * exact))))
    if leaning < max(16, np.count_nonzero(sides) / 2):
        return None
    nearest = rounded(exact, storage)
    for mode, direction in _DIRECTED.items():
        directed = cast(exact, dtypes.float64, storage, mode).astype(np.float32)
        agrees, tells = seen == directed, directed != nearest
        if tells.sum() >= 16 and _mostly(agrees) and _mostly(agrees[tells]):
            text = f"another rounding mode: results are rounded {direction} to {storage}, not to the nearest"
            return Cause("rounding_mode", text), observed != rounded(expected, storage)
    return None


def _narrower(evidence: Evidence) -> Iterator[Cause]:
    observed, expected = evidence.observed, evidence.expected
    for dtype in (dtypes.bfloat16, dtypes.float16):
        if evidence.storage not in dtypes.FLOATS or coarsest(evidence.storage, dtype) is evidence.storage:
            return
        is_near = np.linalg.norm(observed - expected) < 16 * limits_of(dtype).spacing * np.linalg.norm(expected)
        if is_near and (rounded(observed, dtype) == observed).all():
            text = f"the device computed this in {dtype}: every value is one. If that is meant, pass --as {dtype}"
            yield Cause("narrow_precision", text)
            return


def _flushed(evidence: Evidence) -> Iterator[Cause]:
    sizes = abs(evidence.expected)
    greatest = sizes[evidence.wrong].max()
    is_small = (sizes <= greatest) & (sizes > 0)
    if is_small.sum() >= 8 and greatest < sizes.max() and not evidence.observed[is_small | evidence.wrong].any():
        yield Cause("underflow", f"underflow: every value up to {greatest:.3g} became zero")


def _clipped(evidence: Evidence) -> Iterator[Cause]:
    least, greatest = float(evidence.observed.min()), float(evidence.observed.max())
    observed, expected = evidence.observed[evidence.wrong], evidence.expected[evidence.wrong]
    is_low, is_high = (observed == least) & (expected < least), (observed == greatest) & (expected > greatest)
    if least < greatest and observed.size > 1 and (is_low | is_high).all():
        ends = " and ".join(f"{end:.6g}" for end, cut in ((least, is_low), (greatest, is_high)) if cut.any())
        yield Cause("saturation", f"saturation: the values are clipped at {ends}")


def _factor(evidence: Evidence) -> Iterator[Cause]:
    observed, expected = evidence.observed.reshape(-1), evidence.expected.reshape(-1)
    if evidence.wrong.sum() < 8:
        return
    if evidence.storage.is_integer:
        yield from _requantised(observed, expected, evidence.storage)
        return
    factor, offset = observed @ expected / (expected @ expected), np.mean(observed - expected)
    for kind, text, other in (
        ("scale", f"a wrong scale: every value is {factor:.6g} times the expected one", factor * expected),
        ("offset", f"a wrong offset: every value is the expected one plus {offset:.6g}", expected + offset),
    ):
        rest, spacing = abs(observed - other), limits_of(evidence.storage).spacing
        slack = evidence.tolerance.reshape(-1) * max(1, abs(factor)) + 4 * spacing * abs(other)
        is_most = np.linalg.norm(rest) < np.linalg.norm(observed - expected) / 4  # truncation is a bias, but no more
        if is_most and (rest > slack).sum() <= (1 - _MOST) * evidence.wrong.sum():
            yield Cause(kind, text)
            return


def _requantised(observed: Array, expected: Array, storage: DType) -> Iterator[Cause]:
    """Whether the codes that neither side saturated lie on one line."""
    least, greatest = storage.limits
    is_free = (np.minimum(observed, expected) > least) & (np.maximum(observed, expected) < greatest)
    if is_free.sum() < 8 or np.ptp(ours := expected[is_free]) < 8:
        return
    if np.ptp(shifts := observed[is_free] - ours) == 0 and shifts[0]:
        yield Cause("zero_point", f"a wrong zero point: every code is the expected one plus {shifts[0]:.0f}")
        return
    factor, offset = np.polyfit(ours, observed[is_free], 1)
    if _mostly(abs(observed[is_free] - factor * ours - offset) <= (1 + abs(factor)) / 2) and abs(shifts).max() > 2:
        yield Cause("scale", f"a wrong scale: the codes are {factor:.4g} times as far apart as expected")


def _one_line(evidence: Evidence) -> Iterator[Cause]:
    """One channel or row. The last one alone may as well be a tail block, if the axis ends one past a block."""
    wrong, count = evidence.wrong, int(evidence.wrong.sum())
    for axis, extent in enumerate(wrong.shape):
        places = np.flatnonzero(np.moveaxis(wrong, axis, -1).reshape(-1, extent).any(0))
        if len(places) == 1 and count > 2 and (count - 1) * np.log10(extent) > 4:
            if places[0] == extent - 1 and places[0] % min(_BLOCKS) == 0:
                return
            yield Cause("one_channel", f"one channel or row: only index {places[0]} of axis {axis} is wrong")
            errors = (evidence.observed - evidence.expected).take(places[0], axis)
            slack = evidence.tolerance.take(places[0], axis)
            if abs(offset := float(np.median(errors))) > 2 * np.median(slack) and _mostly(
                abs(errors - offset) <= slack
            ):
                yield Cause("bias", f"its bias is wrong, or saturated its integer type: all are off by {offset:.4g}")
            return


def _tail(wrong: Array) -> Iterator[Cause]:
    """The wrong elements must be too many to lie in the last block by chance."""
    count = int(wrong.sum())
    views = [(f"axis {axis}", np.moveaxis(wrong, axis, -1)) for axis in reversed(range(wrong.ndim))]
    for name, view in (*views, ("the flattened tensor", wrong.reshape(-1))):
        extent = view.shape[-1]
        first = int(view.reshape(-1, extent).any(0).argmax())
        for block in sorted(_BLOCKS, key=lambda block: first - (extent - 1) // block * block):
            start = (extent - 1) // block * block
            is_filled = 2 * view.reshape(-1, extent)[:, start:].any(0).sum() > extent - start
            if 0 < start <= first and is_filled and ((extent - start) / extent) ** count < 1e-4:
                text = f"a bad tail block: only the last {extent - start} of {extent} along {name} are wrong"
                yield Cause("tail_block", text)
                return
