"""Ranking the modules of a quantised model that is not ONNX, as ExecuTorch's TOSA files are.

A module's own error is what the quantised model gives, less what the float module makes of the same inputs. That is
added to the float model's tensor, and followed to the outputs.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from nputwin.compare.interpreter import Stepper
from nputwin.compare.sources.second_model import of_second_model
from nputwin.errors import InvalidInput
from nputwin.formats.precision import Precision
from nputwin.graph.source import SourceGraph
from nputwin.repair.integers.search import root_mean_square
from nputwin.repair.scores import Feed, Metric, Model, Samples
from nputwin.repair.search import Layer

_PROBES = 4


def rank_modules(
    graph: SourceGraph, quantised: SourceGraph, feeds: Sequence[Feed], metric: Metric, threads: int | None
) -> list[Layer]:
    stepper, feeds = Stepper(graph), feeds[:_PROBES]
    samples, found = Samples(Model(graph, threads), feeds, metric), []
    for feed in feeds:
        computed, bits = of_second_model(stepper, quantised, feed, Precision())
        if bits is None or not computed.arrays:
            raise InvalidInput(f"{quantised.origin} has no quantised tensor that can be paired with one of its own")
        found.append(computed.arrays)
    names = [name for name in stepper.writers if all(name in arrays for arrays in found)]

    def part(given: Collection[str], wanted: Collection[str]) -> Model:
        inputs, outputs = ({name: stepper.types[name] for name in x} for x in (given, wanted))
        nodes = [node for node in stepper.nodes if inputs.keys().isdisjoint(node.outputs)]
        return Model(replace(graph, inputs=graph.inputs | inputs, outputs=outputs, nodes=nodes), threads)

    golden, harms = list(map(part((), names), feeds)), {}
    for name in names:
        others = [x for x in names if x != name]
        module, rest, errors = part(others, [name]), part([name], graph.outputs), []
        for number, (feed, arrays) in enumerate(zip(feeds, found, strict=True)):
            own = arrays[name] - module(feed | {x: arrays[x] for x in others})[name]
            errors.append(samples.error(number, rest(feed | {name: golden[number][name] + own})))
        harms[stepper.writers[name]] = root_mean_square(errors)
    ranked = sorted(harms.items(), key=lambda pair: -pair[1])
    return [Layer(x.label, x.qualified_type, x.module, f"alone it gives an error of {harm:.2g}") for x, harm in ranked]
