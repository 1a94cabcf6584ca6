"""Branches and loops."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nputwin.dialects.onnx.schema import dialect
from nputwin.dialects.operator import Subgraph
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph import dims
from nputwin.graph.core import exact_key
from nputwin.graph.dims import Dim
from nputwin.graph.types import PartialType
from nputwin.lang import functions as fn
from nputwin.lang import loops
from nputwin.lang.checks import checked_axis, require
from nputwin.lang.static import constant_of, scalar_of
from nputwin.lang.tensor import Tensor, constant

_FOR_EVER = 2**62


def _either(a: PartialType, b: PartialType, rule: str) -> PartialType:
    """What holds for a value of one type or the other."""
    is_alike = a.dtype is b.dtype and ("sequence" in a.containers) == ("sequence" in b.containers)
    require(is_alike or a.dtype is None or b.dtype is None, rule, one=a, other=b)
    shape = None
    if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
        shape = tuple(x if exact_key(x) == exact_key(y) else None for x, y in zip(a.shape, b.shape, strict=True))
    return PartialType(a.dtype or b.dtype, shape, max(a.containers, b.containers, key=len))


def _if_types(condition: PartialType, *, then_branch: Subgraph, else_branch: Subgraph) -> list[PartialType]:
    return branch_types(then_branch(), else_branch())


def branch_types(first: Sequence[PartialType], second: Sequence[PartialType]) -> list[PartialType]:
    require(len(first) == len(second), "the branches must have as many outputs", then=len(first), other=len(second))
    return [_either(a, b, "the branches' outputs must have one type") for a, b in zip(first, second, strict=True)]


@dialect.operator("If", outputs=None, infer=_if_types)
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> Subgraph:
    require(isinstance(condition, Tensor), "the condition must be a tensor")
    require(not then_branch.graph.inputs and not else_branch.graph.inputs, "a branch takes no inputs")
    return then_branch if scalar_of(condition) else else_branch


def iterated_types(
    body: Subgraph, before: Sequence[PartialType], states: Sequence[PartialType], after: Sequence[PartialType] = ()
) -> tuple[list[PartialType], list[PartialType]]:
    """The types that the states have in every iteration, and those of the body's other outputs."""
    count, rule = len(states), "a carried value must keep its type"
    require(None not in (*states, *after), "only the first inputs may be absent")
    require(len(body.graph.outputs) >= count, f"the body must have at least {count} outputs")
    while True:
        results = body(*before, *states, *after)
        merged = [_either(a, b, rule) for a, b in zip(states, results, strict=False)]
        if exact_key(list(map(tuple, merged))) == exact_key(list(map(tuple, states))):
            require(not any(x.containers for x in results[count:]), "an output that is stacked must be a tensor")
            return [x._replace(containers=y.containers) for x, y in zip(merged, results, strict=False)], results[count:]
        states = merged


def _with_axis(x: PartialType, axis: int, length: "Dim | None") -> PartialType:
    if x.shape is None:
        return x
    axis = checked_axis(axis, len(x.shape) + 1, "an output's axis", output=x)
    return x._replace(shape=(*x.shape[:axis], length, *x.shape[axis:]))


def _stacked(body: Subgraph, rows: Sequence[Sequence[Array]], start: int) -> list[Array]:
    """The body's outputs from `start` on, given their values in each iteration."""
    results = []
    for column, (name, declared) in enumerate(list(body.graph.outputs.items())[start:]):
        parts, found = [row[column] for row in rows], body.outputs[start + column]
        shapes = list(dict.fromkeys(x.shape for x in parts))
        require(len(shapes) <= 1, f"the body's output {name!r} must keep its shape", shapes=shapes)
        shape = [dim if isinstance(dim, int) else 0 for dim in (declared if found.shape is None else found).shape or ()]
        results.append(np.stack(parts) if parts else np.empty((0, *shape), (found.dtype or dtypes.float32).numpy))
    return results


def _only(x: Array, role: str) -> Any:
    require(isinstance(x, np.ndarray) and x.size == 1, f"{role} must have one element", shape=np.shape(x))
    return x.item()


def _loop_types(
    limit: PartialType | None, condition: PartialType | None, *states: PartialType, body: Subgraph
) -> list[PartialType]:
    first = PartialType(dtypes.bool_, ()) if condition is None else condition
    (_, *final), scanned = iterated_types(body, [PartialType(dtypes.int64, _counter_shape(body))], [first, *states])
    return [*final, *(_with_axis(x, 0, None) for x in scanned)]


def _counter_shape(body: Subgraph) -> tuple[int, ...]:
    """A scalar, unless the body declares a vector of one, as some exporters do."""
    return (1,) * len(next(iter(body.graph.inputs.values()), PartialType()).shape or ())


def _step_of(body: Subgraph, *arguments: Tensor) -> list[Tensor]:
    for x, declared in zip(arguments, body.graph.inputs.values(), strict=True):
        require(declared.dtype in (None, x.dtype) and not declared.containers, "the body must declare what it is given")
    return body(*arguments)


def _is_true(condition: Tensor) -> bool:
    return (known := constant_of(condition)) is not None and bool(known.all())


def _loop_in_plan(
    limit: Tensor | None = None, condition: Tensor | None = None, *states: Tensor, body: Subgraph
) -> list[Tensor]:
    """If it stacks outputs, its condition must be true throughout, or else their length would depend on data."""
    first = constant(np.array(True)) if condition is None else condition
    count = _FOR_EVER if limit is None else dims.maximum(scalar_of(limit), 0)
    stacks = len(body.graph.outputs) > 1 + len(states)
    require(first.dtype is dtypes.bool_ and dims.may_equal(first.size, 1), "the condition must be one bool")
    require(len(body.graph.inputs) == 2 + len(states) <= len(body.graph.outputs) + 1, "the body must suit the states")

    def step(number: Tensor, old: list[Tensor], elements: list[Tensor]) -> list[Tensor]:
        goes_on, *results = _step_of(body, number.reshape(*_counter_shape(body)), *[first] * stacks, *old)
        require(not stacks or _is_true(goes_on), "the condition must stay true")
        return results if stacks else [goes_on.reshape(*first.shape), *results]

    if not stacks:
        return loops.loop(step, count, [first, *states], stops=True)[1:]
    require(limit is not None and _is_true(first) and dims.may_be_at_most(1, count), "there must be a first step")
    return loops.loop(step, count, states)


@dialect.operator("Loop", outputs=None, eager=True, infer=_loop_types, as_loop=_loop_in_plan)
def loop(limit: Array | None = None, condition: Array | None = None, *initial: Any, body: Subgraph) -> tuple[Any, ...]:
    """Without a condition input the standard ignores the body's, but ONNX Runtime heeds it, and so do we."""
    states, rows, shape = [np.array(True) if condition is None else condition, *initial], [], _counter_shape(body)
    for iteration in itertools.count() if limit is None else range(_only(limit, "the trip count")):
        if not _only(states[0], "the condition"):
            break
        results = body(np.full(shape, iteration, np.int64), *states)
        states, scanned = results[: len(states)], results[len(states) :]
        if scanned:
            rows.append(scanned)
    return *states[1:], *_stacked(body, rows, len(states))


def _for_each(count: int, entries: list[int] | None, name: str) -> list[int]:
    require(entries is None or len(entries) == count, f"{name} must have {count} entries", **{name: entries})
    require(name.endswith("axes") or set(entries or ()) <= {0, 1}, "a direction must be 0 or 1", **{name: entries})
    return entries or [0] * count


def _split(inputs: Sequence[Any], num_scan_inputs: int) -> tuple[list[Any], list[Any]]:
    fits = 1 <= num_scan_inputs <= len(inputs)
    require(fits, f"num_scan_inputs must be from 1 to {len(inputs)}", num_scan_inputs=num_scan_inputs)
    return list(inputs[:-num_scan_inputs]), list(inputs[-num_scan_inputs:])


def _without_axis(x: PartialType, axis: int) -> tuple[PartialType, "Dim | None"]:
    require(not x.containers, "the inputs must be tensors", found=x)
    if x.shape is None:
        return x, None
    axis = checked_axis(axis, len(x.shape), "an input's axis", input=x)
    return x._replace(shape=x.shape[:axis] + x.shape[axis + 1 :]), x.shape[axis]


def _scan_types(*inputs: PartialType, body: Subgraph, num_scan_inputs: int, **lists: list[int]) -> list[PartialType]:
    states, scanned = _split(inputs, num_scan_inputs)
    axes = _for_each(len(scanned), lists.get("scan_input_axes"), "scan_input_axes")
    elements, lengths = zip(*map(_without_axis, scanned, axes), strict=True)
    final, results = iterated_types(body, [], states, elements)
    axes = _for_each(len(results), lists.get("scan_output_axes"), "scan_output_axes")
    return [*final, *(_with_axis(x, axis, lengths[0]) for x, axis in zip(results, axes, strict=True))]


def _scan_in_plan(*inputs: Tensor, body: Subgraph, num_scan_inputs: int, **lists: list[int]) -> list[Tensor]:
    def arranged(tensors: Sequence[Tensor], side: str) -> Iterator[tuple[Tensor, int, int]]:
        names = (f"scan_{side}_axes", f"scan_{side}_directions")
        return zip(tensors, *(_for_each(len(tensors), lists.get(name), name) for name in names), strict=True)

    states, scanned = _split(inputs, num_scan_inputs)
    moved = ((fn.move_axis(x, axis, 0), back) for x, axis, back in arranged(scanned, "input"))
    scanned = [fn.flip(x, 0) if back else x for x, back in moved]
    count = scanned[0].shape[0]
    require(all(dims.may_equal(x.shape[0], count) for x in scanned) and dims.may_be_at_most(1, count), "one length")
    require(len(body.graph.inputs) == len(inputs) and len(body.graph.outputs) >= len(states), "the body must suit")
    results = loops.loop(lambda number, old, elements: _step_of(body, *old, *elements), count, states, scanned)
    stacks = arranged(results[len(states) :], "output")
    return [*results[: len(states)], *(fn.move_axis(fn.flip(x, 0) if back else x, 0, axis) for x, axis, back in stacks)]


@dialect.operator("Scan", since=9, outputs=None, eager=True, infer=_scan_types, as_loop=_scan_in_plan)
def scan(
    *inputs: Array,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> tuple[Array, ...]:
    states, scanned = _split(inputs, num_scan_inputs)
    axes = _for_each(len(scanned), scan_input_axes, "scan_input_axes")
    directions = _for_each(len(scanned), scan_input_directions, "scan_input_directions")
    scanned = [
        np.moveaxis(x, axis, 0)[:: 1 - 2 * back] for x, axis, back in zip(scanned, axes, directions, strict=True)
    ]
    lengths, rows = list(map(len, scanned)), []
    require(len(set(lengths)) == 1, "the scanned inputs must have one length", lengths=lengths)
    for step in range(lengths[0]):
        results = body(*states, *(x[step, ...] for x in scanned))
        states = results[: len(states)]
        rows.append(results[len(states) :])
    stacks = _stacked(body, rows, len(states))
    axes = _for_each(len(stacks), scan_output_axes, "scan_output_axes")
    directions = _for_each(len(stacks), scan_output_directions, "scan_output_directions")
    return *states, *(
        np.moveaxis(x[:: 1 - 2 * back], 0, checked_axis(axis, x.ndim, "an output's axis"))
        for x, axis, back in zip(stacks, axes, directions, strict=True)
    )


def _batched_types(
    lengths: PartialType | None, *inputs: PartialType, body: Subgraph, num_scan_inputs: int, **rest: object
) -> list[PartialType]:
    elements, sizes = zip(*(_without_axis(x, 0) for x in inputs), strict=True)
    return [_with_axis(x, 0, sizes[0]) for x in _scan_types(*elements, body=body, num_scan_inputs=num_scan_inputs)]


@dialect.operator("Scan", since=8, outputs=None, eager=True, infer=_batched_types)
def scan_batches(
    lengths: Array | None = None,
    *inputs: Array,
    body: Subgraph,
    num_scan_inputs: int,
    directions: list[int] | None = None,
) -> tuple[Array, ...]:
    """Axis 0 is a batch, whose sequences may be shorter than axis 1. Outputs are padded with zeros."""
    states, scanned = _split(inputs, num_scan_inputs)
    batch, longest = scanned[0].shape[:2]
    fits = all(len(x) == batch for x in states) and all(x.shape[:2] == (batch, longest) for x in scanned)
    require(
        fits and batch, "the inputs must share one batch, not empty, and one length", shapes=[x.shape for x in inputs]
    )
    lengths = np.full(batch, longest) if lengths is None else lengths
    fits = lengths.shape == (batch,) and ((lengths >= 1) & (lengths <= longest)).all()
    require(fits, f"sequence_lens must be {batch} numbers from 1 to {longest}", sequence_lens=lengths.tolist())
    rows = []
    for entry, length in enumerate(lengths):
        own = [*(x[entry, ...] for x in states), *(x[entry, :length] for x in scanned)]
        results = scan(*own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
        padded = (np.pad(x, [(0, longest - length)] + [(0, 0)] * (x.ndim - 1)) for x in results[len(states) :])
        rows.append([*results[: len(states)], *padded])
    return tuple(_stacked(body, rows, 0))
