"""Choosing the nodes that stay in float32 beside a 16-bit type.

Those whose values come near the end of the range are kept first. The squares of the other nodes' effects on the outputs
add up, roughly, so each is measured with all other nodes wide: by groups, of which the most harmful are split.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nputwin.compare.error_model.rounding import limits_of
from nputwin.dialects.readers import read_model
from nputwin.errors import InvalidInput
from nputwin.formats.dtypes import DType
from nputwin.repair.floats import mixed
from nputwin.repair.floats.mixed import Ports
from nputwin.repair.floats.switches import Switchable, survey
from nputwin.repair.scores import Feed, Metric, Model, Samples
from nputwin.repair.search import Group, Layer, Repair, Search
from nputwin.repair.trials import Trial, Trials

_ROUNDS, _SPLITS = 30, 4
"""In each round so many groups are halved."""
_SLIGHT = 0.15
"""A group whose harm is a smaller share of the bound is not split."""
_PROBES = 2
"""Samples that a group's harm is measured on."""


class FloatSearch(Search):
    """The members are places of nodes. It changes `model`."""

    margins = (0.7, 0.6, 0.5, 0.25, 0.1)

    def __init__(
        self,
        model: onnx.ModelProto,
        feeds: Sequence[Feed],
        metric: Metric,
        threads: int | None,
        storage: DType,
        headroom: float,
    ) -> None:
        self._model, self._storage, self.threads = mixed.with_stored_constants(model), storage, threads
        graph = read_model(model)
        self._modules = {node.label: node.module for node in graph.nodes}
        original, most = Model(graph, threads), limits_of(storage).largest / headroom
        self.samples, floats = Samples(original, feeds, metric), original.floats
        del graph, original
        if not (ports := mixed.ports_of(model, floats, storage)):
            raise InvalidInput(f"no node computes in float32 and could do so in {storage}")
        found = survey(model, ports, seen := [feeds[number] for number in self.samples.seen], threads)
        self._rescaled = _rescale(model, found.reach, found.products, most)
        if self._rescaled:
            floats |= {name for node in model.graph.node for name in (*node.input, *node.output) if "_scaled" in name}
            found = survey(model, ports := mixed.ports_of(model, floats, storage), seen, threads)
        self._ports, self._arithmetic, self.members = ports, found.arithmetic, frozenset(ports)
        self.products = {place: found.arithmetic[place] for place in found.products}
        self._too_large = _too_large(model, ports, found.reach, most)

    @cached_property
    def _switchable(self) -> Switchable:
        return Switchable(self._model, self._ports, self._storage, self.threads)

    def errors(self, trial: Trial) -> list[float]:
        return self.samples.errors(lambda feed: self._switchable(feed, trial.narrow), trial.samples, trial.limit)

    def rank(self, trials: Trials, worst_first: Sequence[int], bound: float) -> list[Group]:
        def measured(parts: list[list[int]]) -> list[Group]:
            found = trials.errors([Trial(tuple(part), tuple(worst_first[:_PROBES])) for part in parts])
            return [Group(max(errors), part) for errors, part in zip(found, parts, strict=True)]

        free = sorted(self.members - self._too_large.keys())
        kinds = ([place for place in free if (place in self.products) == is_product] for is_product in (True, False))
        groups = measured(list(filter(None, kinds)))
        for _ in range(_ROUNDS):
            worst = sorted((x for x in groups if len(x.members) > 1 and x.harm > _SLIGHT * bound), reverse=True)[
                :_SPLITS
            ]
            halves = [half.tolist() for x in worst for half in np.array_split(x.members, 2)]
            groups = [x for x in groups if x not in worst] + measured(halves)
        return sorted(groups, key=lambda x: -(x.harm**2) / (1 + sum(self._arithmetic[place] for place in x.members)))

    def wide_with(self, groups: Sequence[Group]) -> Collection[int]:
        chosen = {*self._too_large, *(place for group in groups for place in group.members)}
        return mixed.with_movers(self._model, self._ports, chosen)

    def write(self, wide: Collection[int]) -> onnx.ModelProto:
        narrow = {place: x for place, x in self._ports.items() if place not in wide}
        return mixed.write_mixed(self._model, narrow, self._storage)

    def explain(self, repair: Repair, trials: Trials, kept: Sequence[Group], ranking: Sequence[Group]) -> None:
        reasons = dict(self._too_large)
        for harm, places in sorted(kept, reverse=True):
            what = "it" if len(places) == 1 else f"it and {len(places) - 1} more"
            reasons |= dict.fromkeys(places, f"rounding {what} gives an error of {harm:.2g}")
        for place in (*reasons, *sorted(set(self.wide_with(kept)) - reasons.keys())):
            node = self._model.graph.node[place]
            name, reason = node.name or node.output[0], reasons.get(place, "it moves a wide result")
            repair.kept.append(Layer(name, node.op_type, self._modules.get(name, ""), reason))
        repair.rescaled, repair.added = self._rescaled, {x.node for x in repair.kept} - self._modules.keys()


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


def _too_large(
    model: onnx.ModelProto, ports: Mapping[int, Ports], reach: Mapping[str, float], most: float
) -> dict[int, str]:
    reasons = {}
    for place, (inputs, outputs) in ports.items():
        name = max([*(model.graph.node[place].input[at] for at in inputs), *outputs], key=reach.__getitem__)
        if reach[name] > most:
            reasons[place] = f"{name!r} reaches {reach[name]:.6g}"
    return reasons
