"""Choosing the nodes to keep wide.

Those whose values come near the end of the range are kept first. The squares of the other nodes' effects on the outputs
add up, roughly, so each is measured with all other nodes wide: by groups, of which the most harmful are split. Groups
are then kept in the order of harm for their arithmetic, and bisection finds how many of them are enough.
"""

import heapq
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nputwin.compare.error_model.rounding import limits_of
from nputwin.compare.metrics import Metrics, measure
from nputwin.errors import InvalidInput
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.repair import mixed
from nputwin.repair.mixed import Ports
from nputwin.repair.trials import Feed, Model, Survey, Switchable, survey

Outputs = Mapping[str, Array]
Metric = Callable[[Outputs, Outputs, Feed], float]
"""From the float32 outputs, the mixed model's and the sample, to an error."""

_MARGINS = (0.7, 0.5, 0.25)
"""Shares of the bound that the search aims at, since other samples and other engines give other errors."""
_MOST_SPLITS = 120
_PROBES = 2
"""Samples that a group's harm is measured on."""
_HELD_OUT = 4
"""One sample in so many is only used to check the result."""


class Score(NamedTuple):
    error: float
    cosine: float
    top1: float
    """The share of rows whose largest element is in the same place."""


@dataclass
class Repair:
    model: onnx.ModelProto
    kept: dict[int, str]
    """The reason for each node that stays wide, by its place in `source`."""
    source: onnx.ModelProto
    narrow_share: float
    """Of the multiplications in matmuls and convolutions."""
    searched: Score
    checked: Score
    rescaled: dict[str, int] = field(default_factory=dict)


def _measured(ours: Array, theirs: Array) -> Metrics:
    return measure(np.asarray(ours, np.float64), np.asarray(theirs, np.float64), dtypes.float32)


def relative_l2(expected: Outputs, found: Outputs, sample: Feed) -> float:
    def one(ours: Array, theirs: Array) -> float:
        if ours.shape != theirs.shape:
            return math.inf
        return _measured(ours, theirs).relative_l2

    return max(one(found[name], x) for name, x in expected.items())


def _score(run: Model, feeds: Sequence[Feed], golden: Sequence[Outputs], metric: Metric) -> Score:
    errors, cosines, agreements = [], [1.0], []
    for feed, expected in zip(feeds, golden, strict=True):
        errors.append(_finite(metric(expected, found := run(feed), feed)))
        for ours, theirs in ((found[name], x) for name, x in expected.items() if x.shape == found[name].shape):
            if ours.dtype.kind == "f" and ours.size and ours.ndim:
                cosines.append(_measured(ours, theirs).cosine)
                agreements.append(np.mean(ours.argmax(-1) == theirs.argmax(-1)))
    return Score(max(errors), float(np.min(cosines)), float(np.mean(agreements or [1])))


def _finite(error: float) -> float:
    return float(error) if math.isfinite(error) else math.inf


def _rescale(
    model: onnx.ModelProto, reach: Mapping[str, float], places: Collection[int], most: float
) -> dict[str, int]:
    """A matmul whose result is too large gets smaller weights, and its result is scaled back in float32."""
    graph, suffix, done = model.graph, mixed.fresh_suffix(model, "_scaled"), {}
    weights = {x.name: x for x in graph.initializer}
    for place in sorted(places, reverse=True):
        node = graph.node[place]
        if node.op_type != "MatMul" or node.input[1] not in weights or reach[name := node.output[0]] <= most:
            continue
        if reach[node.input[0]] <= most:
            done[node.name or name] = power = math.ceil(math.log2(max(reach[name], reach[node.input[1]]) / most))
            smaller = numpy_helper.to_array(weights[node.input[1]]) * np.float32(2.0**-power)
            node.input[1], node.output[0], factor = f"{name}{suffix}.weights", name + suffix, f"{name}{suffix}.factor"
            graph.initializer.append(numpy_helper.from_array(smaller, node.input[1]))
            graph.initializer.append(numpy_helper.from_array(np.array(2.0**power, np.float32), factor))
            graph.node.insert(
                place + 1, helper.make_node("Mul", [name + suffix, factor], [name], f"{name}{suffix}.back")
            )
    return done


def _by_harm(
    harm_of: Callable[[Sequence[int]], float], found: Survey, free: Sequence[int]
) -> list[tuple[float, list[int]]]:
    """Groups of nodes with their effects, in the order in which to keep them."""
    kinds = ([place for place in free if (place in found.products) == is_product] for is_product in (True, False))
    waiting, done = [(-harm_of(group), group) for group in kinds if group], []
    heapq.heapify(waiting)
    for _ in range(_MOST_SPLITS):
        while waiting and len(waiting[0][1]) == 1:
            done.append(heapq.heappop(waiting))
        for half in np.array_split(heapq.heappop(waiting)[1], 2) if waiting else ():
            heapq.heappush(waiting, (-harm_of(half.tolist()), half.tolist()))
    groups = [(-harm, group) for harm, group in (*done, *waiting)]
    return sorted(groups, key=lambda pair: -(pair[0] ** 2) / (1 + sum(found.arithmetic[place] for place in pair[1])))


def repair(
    model: onnx.ModelProto,
    feeds: Sequence[Feed],
    storage: DType,
    bound: float,
    headroom: float,
    metric: Metric = relative_l2,
    threads: int | None = None,
) -> Repair:
    """The last attempt, whose `checked` error is within the bound if any attempt's was. It changes `model`."""
    original, most = Model(mixed.with_stored_constants(model), threads), limits_of(storage).largest / headroom
    golden, held_out = list(map(original, feeds)), range(len(feeds))[::-_HELD_OUT]
    seen = [number for number in range(len(feeds)) if number not in held_out]
    floats = {name for name, x in original.types.items() if x.dtype is dtypes.float32 and not x.containers}
    if not (ports := mixed.ports_of(model, floats, storage)):
        raise InvalidInput(f"no node computes in float32 and could do so in {storage}")
    del original
    found = survey(model, ports, [feeds[n] for n in seen], threads)
    if rescaled := _rescale(model, found.reach, found.products, most):
        floats |= {name for node in model.graph.node for name in (*node.input, *node.output) if "_scaled" in name}
        ports = mixed.ports_of(model, floats, storage)
        found = survey(model, ports, [feeds[n] for n in seen], threads)
    too_large = _too_large(model, ports, found.reach, most)
    trial = Switchable(model, ports, storage, threads)

    def error_of(narrow: Collection[int], number: int) -> float:
        return _finite(metric(golden[number], trial(feeds[number], narrow), feeds[number]))

    def wide_with(groups: Sequence[tuple[float, list[int]]]) -> dict[int, str]:
        reasons = {
            x: f"rounding {'it' if len(group) == 1 else f'it and {len(group) - 1} more'} gives an error of {harm:.2g}"
            for harm, group in groups
            for x in group
        }
        moved = dict.fromkeys(sorted(mixed.with_movers(model, ports, {*too_large, *reasons})), "it moves a wide result")
        return moved | reasons | too_large

    def worst_of(numbers: Sequence[int], narrow: Collection[int]) -> float:
        return max(error_of(narrow, number) for number in numbers)

    ranking: list[tuple[float, list[int]]] = []
    for aim in (margin * bound for margin in _MARGINS):
        errors = {number: error_of(ports.keys() - wide_with([]), number) for number in seen}
        worst_first, low = sorted(seen, key=errors.__getitem__, reverse=True), 0
        if errors[worst_first[0]] > aim:
            free, probes = [place for place in ports if place not in too_large], worst_first[:_PROBES]
            ranking = ranking or _by_harm(partial(worst_of, probes), found, free)
            low, high = 1, len(ranking)
            while low < high:
                narrow = ports.keys() - wide_with(ranking[: (middle := (low + high) // 2)])
                is_enough = all(error_of(narrow, number) <= aim for number in worst_first)
                low, high = (low, middle) if is_enough else (middle + 1, high)
        kept = wide_with(ranking[:low])
        written = mixed.write_mixed(model, {place: x for place, x in ports.items() if place not in kept}, storage)
        run = Model(written, threads)
        scores = [_score(run, [feeds[n] for n in part], [golden[n] for n in part], metric) for part in (seen, held_out)]
        if max(score.error for score in scores) <= bound:
            break
    total = sum(found.arithmetic[place] for place in found.products)
    share = 1 - sum(found.arithmetic[place] for place in found.products & kept.keys()) / max(total, 1)
    return Repair(written, kept, model, share, scores[0], scores[1], rescaled)


def _too_large(
    model: onnx.ModelProto, ports: Mapping[int, Ports], reach: Mapping[str, float], most: float
) -> dict[int, str]:
    reasons = {}
    for place, (inputs, outputs) in ports.items():
        name = max([*(model.graph.node[place].input[at] for at in inputs), *outputs], key=reach.__getitem__)
        if reach[name] > most:
            reasons[place] = f"{name!r} reaches {reach[name]:.6g}"
    return reasons
