"""Choosing the layers of a quantised model to return to float32. Each one's harm is measured alone."""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache

import onnx
from onnx import version_converter

from nputwin.dialects.readers import read_model
from nputwin.errors import InvalidInput
from nputwin.formats import dtypes
from nputwin.repair.floats.mixed import ports_of, with_stored_constants
from nputwin.repair.floats.switches import survey
from nputwin.repair.integers.layers import Graph, Layers
from nputwin.repair.integers.splice import Splice
from nputwin.repair.scores import Feed, Metric, Model, Samples
from nputwin.repair.search import Group, Layer, Repair, Search
from nputwin.repair.trials import Trial, Trials

_PROBES = 8
"""Samples that a layer's harm is measured on."""
_EXPLAINED = 5
"""Causes are sought for so many of the most harmful layers, and for those that are kept."""


def root_mean_square(errors: Sequence[float]) -> float:
    return math.hypot(*errors) / math.sqrt(len(errors))


def _opset(model: onnx.ModelProto) -> int:
    return max((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), default=0)


class IntegerSearch(Search):
    margins = (1, 0.85, 0.7, 0.5, 0.25)
    ranks_always = drops_needless = True

    def __init__(
        self,
        model: onnx.ModelProto,
        feeds: Sequence[Feed],
        metric: Metric,
        threads: int | None,
        quantised: onnx.ModelProto,
    ) -> None:
        if _opset(model) != (opset := _opset(quantised)):
            try:
                model = version_converter.convert_version(model, opset)
            except (RuntimeError, version_converter.ConvertError) as error:
                raise InvalidInput(f"it cannot be written at the quantised model's opset, {opset}: {error}") from None
        ours, theirs = (Graph(with_stored_constants(x).graph) for x in (model, quantised))
        if ours.inputs != theirs.inputs:
            raise InvalidInput(f"it takes {sorted(ours.inputs)}, but the quantised model takes {sorted(theirs.inputs)}")
        original, self.threads = Model(graph := read_model(model), threads), threads
        self._modules = {name: node.module for node in graph.nodes for name in node.outputs}
        layers = Layers(ours, theirs, original.types, Model(quantised, threads).types)
        if not layers.layers:
            raise InvalidInput(
                "no quantised layer of the other model can be paired with it, by a tensor's or a node's name"
            )
        self.samples, self._layers = Samples(original, feeds, metric), layers.layers
        self._splice, self.members = Splice(model, quantised, layers), frozenset(range(len(layers.layers)))
        self._loaded = lru_cache(1)(self._load)
        found = survey(model, ports_of(model, original.floats, dtypes.float16), feeds[:1], threads)
        self.products = {
            number: sum(
                found.arithmetic[place] for place in found.products.intersection(ours.behind(pair.name, layers.pairs))
            )
            for number, (_, pair) in enumerate(layers.layers)
        }

    def errors(self, trial: Trial) -> list[float]:
        return self.samples.errors(self._loaded(trial.narrow, trial.rounds_weights), trial.samples, trial.limit)

    def _load(self, narrow: Sequence[int], rounds_weights: bool) -> Model:
        return Model(self._splice.write(set(narrow), rounds_weights), self.threads)

    def _harms(self, trials: Trials, layers: Sequence[int], rounds_weights: bool = True) -> dict[int, float]:
        found = trials.errors([Trial((x,), self.samples.seen[:_PROBES], None, rounds_weights) for x in layers])
        return dict(zip(layers, map(root_mean_square, found), strict=True))

    def rank(self, trials: Trials, worst_first: Sequence[int], bound: float) -> list[Group]:
        return sorted(
            (Group(x, [layer]) for layer, x in self._harms(trials, sorted(self.members)).items()), reverse=True
        )

    def wide_with(self, groups: Sequence[Group]) -> Collection[int]:
        return {group.members[0] for group in groups}

    def write(self, wide: Collection[int]) -> onnx.ModelProto:
        return self._splice.write(self.members.difference(wide))

    def explain(self, repair: Repair, trials: Trials, kept: Sequence[Group], ranking: Sequence[Group]) -> None:
        """The squares of the errors from weights and from activations add up, roughly."""
        by_activations = self._harms(trials, sorted(self.wide_with([*kept, *ranking[:_EXPLAINED]])), False)
        for group in ranking:
            (node, pair), reason = self._layers[group.members[0]], f"alone it gives an error of {group.harm:.2g}"
            if group.harm > 0 and (harm := by_activations.get(group.members[0])) is not None:
                share = (harm / group.harm) ** 2
                cause = "weights" if share < 1 / 3 else "activations" if share > 2 / 3 else "weights and activations"
                reason += f", from its {cause}"
            name = node.name.removesuffix("_quant") or pair.name
            repair.ranking.append(Layer(name, node.op_type, self._modules.get(pair.name, ""), reason))
            repair.kept += repair.ranking[-1:] * (group in kept)
