"""Holding each call's dumped results to what its own dumped inputs give."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nputwin.compare import causes
from nputwin.compare.error_map import error_map
from nputwin.compare.error_model.rounding import Arithmetic, Estimate, coarsest, limits_of
from nputwin.compare.error_model.tolerances import Judgement, judge
from nputwin.compare.metrics import measure, range_of
from nputwin.compare.results import Cause, Fault, Result, Row
from nputwin.compare.sources.observations import numbers_of
from nputwin.errors import Error, InvalidInput, Unsupported
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.msprobe.dump import Call, NotDumped
from nputwin.runtime.arrays import as_array

_MOST_EXPLAINED = 20
_MORE = 'To have values judged, dump with "task": "tensor"; "list" or "scope" limits that to the calls in doubt.'
_MAKES_INFINITIES = (
    "full",
    "full_like",
    "masked_fill",
    "masked_fill_",
    "where",
    "fill_",
    "scalar_tensor",
    "npu_top_k_top_p",
)


class Failure(NamedTuple):
    call: Call
    output: int
    judgement: Judgement


def _dtype(described: dict[str, Any]) -> DType | None:
    return dtypes.BY_NAME.get(str(described.get("dtype")).removeprefix("torch."))


def _row(call: Call, position: int, described: dict[str, Any], note: str = "") -> Row:
    shape = tuple(described["shape"]) if isinstance(described.get("shape"), list) else ()
    names = call.name, f"{call.namespace}.{call.function}", f"{call.name}.output.{position}"
    return Row(
        *names, str(_dtype(described) or ""), shape, "unchecked", note=note, module=call.module, source=call.source
    )


def _extremes(described: Sequence[dict[str, Any]]) -> list[float]:
    """A statistic that is not finite may be written as a string."""
    found = (x.get(key) for x in described for key in ("Max", "Min"))
    return [float(x) for x in found if isinstance(x, float) or x in ("inf", "-inf", "nan")]


def _by_statistics(call: Call, row: Row, described: dict[str, Any]) -> None:
    """Minus infinity is how masks are written, so only NaN and plus infinity count."""
    given, made = _extremes(call.described("input_args") + call.described("input_kwargs")), _extremes([described])
    is_new = given and all(x < math.inf for x in given) and not all(x < math.inf for x in made)
    if is_new and call.is_forward and call.function not in _MAKES_INFINITIES:
        reach = max((abs(x) for x in given if math.isfinite(x)), default=0)
        kind, text = (
            ("nan", "NaN arises here") if any(map(math.isnan, made)) else ("overflow", f"{row.precision} overflow")
        )
        row.verdict, row.fault = "fault", Fault(0, None, [Cause(kind, f"{text}: its inputs reach {reach:.6g}")], [], [])


def _with_ties(call: Call, observed: Array, ours: Estimate) -> Estimate:
    """Where several elements are the extreme, the index of any is right."""
    (x, *rest), options = call.arguments()
    axis, values = rest[0] if rest else options.get("dim"), x.double().numpy()
    values, axis = (values.reshape(-1), 0) if axis is None or not values.ndim else (values, axis)
    shape = np.take(values, [0], axis).shape
    theirs, own = (
        np.take_along_axis(values, y.reshape(shape).clip(0, values.shape[axis] - 1), axis)
        for y in (observed, ours.value)
    )
    return Estimate(
        np.where((theirs == own).reshape(observed.shape), observed.clip(0, values.shape[axis] - 1), ours.value)
    )


def _judged(row: Row, array: Array, ours: Estimate, arithmetic: Arithmetic, explains: bool) -> Judgement:
    dtype = dtypes.as_dtype(array.dtype)
    observed, storage = numbers_of(array, dtype), arithmetic.storage if dtype in dtypes.FLOATS else dtype
    if dtype is dtypes.float32:  # the sum of two masks
        ours = ours._replace(value=np.where(ours.value < -limits_of(dtype).largest, -np.inf, ours.value))
    judgement = judge(observed, ours, dtype, arithmetic)
    row.own, row.excess, row.verdict = measure(observed, judgement.expected, storage), judgement.excess, "ok"
    row.range = range_of(observed)
    if (wrong := judgement.wrong) is not None:
        evidence = causes.Evidence(observed, judgement.expected, judgement.tolerance(), wrong, storage, lambda _: None)
        found = causes.explain(evidence) if explains else []
        row.verdict, row.fault = (
            "fault",
            Fault(int(wrong.sum()), judgement.worst(wrong), found, [], [], judgement.histogram(), error_map(wrong)),
        )
    return judgement


def _estimates(call: Call, arithmetic: Arithmetic, count: int) -> tuple[Sequence[Estimate | None], str]:
    """With the reason for any that is None."""
    try:
        from nputwin.msprobe.recompute import recompute
    except ModuleNotFoundError:
        raise Unsupported("msprobe saves tensors with PyTorch; install nputwin with its extra 'torch'") from None
    try:
        with warnings.catch_warnings(action="ignore"):
            estimates = recompute(call, arithmetic)
        if len(estimates) == count:
            return estimates, "it is an index that a tie could change, or is packed"
        reason = "it has other results than the dump holds"
    except NotDumped as error:
        reason = str(error)
    except (Error, RuntimeError, TypeError, ValueError, IndexError, AssertionError, MemoryError) as error:
        if isinstance(error, Error) and str(call.folder) in str(error):
            raise
        reason = (
            f"it cannot be computed from its dumped arguments: {str(error).splitlines()[0][:100] if str(error) else ''}"
        )
    return [None] * count, reason


def _rows(call: Call, explains: bool) -> Iterator[tuple[Row, Failure | None]]:
    outputs = call.described("output")
    if not outputs:
        yield _row(call, 0, {}, "the dump holds no result of it"), None
        return
    estimates: Sequence[Estimate | None] = [None] * len(outputs)
    reason = "only statistics of its tensors were dumped"
    floats = map(_dtype, (*outputs, *call.described("input_args")[:1] * (call.function != "float")))
    arithmetic = Arithmetic(coarsest(dtypes.float64, *floats))
    if all("data_name" in x for x in outputs):
        estimates, reason = _estimates(call, arithmetic, len(outputs))
    for position, (described, ours) in enumerate(zip(outputs, estimates, strict=True)):
        row = _row(call, position, described, reason * (ours is None))
        if ours is None:
            _by_statistics(call, row, described)
            yield row, None
            continue
        array = as_array(call.tensor(described), row.tensor)
        if array.shape != ours.value.shape:
            text = f"another shape: {list(array.shape)} in place of {list(ours.value.shape)}"
            row.verdict, row.fault = "fault", Fault(array.size, None, [Cause("shape", text)], [], [])
            yield row, None
            continue
        ours = _with_ties(call, array, ours) if call.function in ("argmax", "argmin") else ours
        judgement = _judged(row, array, ours, arithmetic, explains)
        yield row, Failure(call, position, judgement) if row.fault else None


def judge_calls(
    calls: Sequence[Call], label: str, track: Callable[[Sequence[Call]], Iterable[Call]] = iter
) -> tuple[Result, Failure | None]:
    """With the first call whose values are wrong."""
    result, first, faults = Result(label, "float64", len(calls), [], []), None, 0
    for call in track(calls):
        for row, failure in _rows(call, faults < _MOST_EXPLAINED):
            result.rows.append(row)
            first, faults = first or failure, faults + bool(row.fault)
    if not any(call.described("output") for call in calls):
        raise InvalidInput(f'{label}: no call has a dumped result; dump with "data_mode": ["all"]')
    if any("statistics" in row.note for row in result.rows):
        result.remarks.append(f"Statistics show only where an infinity or a NaN first arises. {_MORE}")
    return result, first
