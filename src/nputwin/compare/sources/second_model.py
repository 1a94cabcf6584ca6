"""A second model's tensors, paired with the first's: by PyTorch's module paths where both have them, or by name."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from nputwin.compare.interpreter import Stepper, varying_nodes
from nputwin.compare.sources import scales
from nputwin.compare.sources.observations import gather_inputs
from nputwin.compare.sources.runtimes import Computed, run_for, varying_names
from nputwin.errors import InvalidInput
from nputwin.formats import dtypes
from nputwin.formats.precision import Precision
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType

_QUANTISED = ("quant", "qlinear", "integer", "nbits", "rescale")
"""Parts of the names of operators that only a quantised model has."""
_LAYOUT = ("TRANSPOSE", "RESHAPE")
_FOLDED = ("CLAMP", "ADD", "SUB", "MUL", *_LAYOUT)


def of_second_model(
    first: Stepper, second: SourceGraph, inputs: Mapping[str, Any], precision: Precision
) -> tuple[Computed, int | None]:
    """Its tensors under the first's names, and the bits of its integers if only the second is quantised."""
    other, computed = Stepper(second), Computed({}, is_model=True)
    feed = gather_inputs(second, _feed(first, other, inputs, computed.remarks), None)
    by_modules = all(any(node.domain == "tosa" and node.module for node in x.nodes) for x in (first, other))
    pairs = _by_modules(first, other) if by_modules else _by_names(first, other)
    outputs = [name for name in first.graph.outputs if name in first.writers]
    if len(first.graph.outputs) == len(second.outputs) and first.graph.outputs.keys().isdisjoint(pairs):
        pairs |= {x: y for x, y in zip(first.graph.outputs, second.outputs, strict=True) if x in outputs}
    is_coded = {x: first.dtypes.get(x) in dtypes.FLOATS and _is_integer(other, y) for x, y in pairs.items()}
    stated = {x: found for x, y in pairs.items() if is_coded[x] and (found := scales.declared(second, y))}
    fitted = [x for x, y in pairs.items() if is_coded[x] and x not in stated and scales.are_left_out(other, y)]
    pairs = {x: y for x, y in pairs.items() if not is_coded[x] or x in stated or x in fitted}
    arrays = dict(zip(pairs, run_for(second, pairs.values(), feed, "compiled", precision), strict=True))
    chains = {name: _fusable(first, name) for name in fitted}
    wanted = list(dict.fromkeys(name for chain in chains.values() for name in chain))
    golden = dict(
        zip(wanted, run_for(first.graph, wanted, inputs, "compiled", Precision()) if wanted else (), strict=True)
    )
    for name, codes in [(name, arrays.pop(name)) for name in fitted]:
        fits = {x: scales.fit(codes, golden[x]) for x in chains[name]}
        best = max(fits, key=lambda x: round(fits[x].correlation, 9))
        arrays[best], stated[best] = fits[best].codes, fits[best].scale
    if fitted:
        computed.remarks.append(f"{second.origin} holds no scales, so those of {len(fitted):,} tensors were fitted.")
    arrays |= {name: scale.real(arrays[name]) for name, scale in stated.items()}
    computed.arrays = {name: x for name, x in arrays.items() if isinstance(x, np.ndarray)}
    computed.unmatched = [name for name in second.outputs if name not in pairs.values()]
    for name in (name for name in outputs if name not in pairs):
        given = f"it as {other.dtypes.get(name)}, not as a float" if name in second.outputs else "no such output"
        computed.lacking[name] = f"{second.origin} gives {given}"
    if not (stated or _quantisers(second) - _quantisers(first.graph)):
        return computed, None
    widths = [x.bits for x in other.dtypes.values() if x.is_integer and x.bits < 8]
    widths += [node.attributes.get("bits", 4) for node in second.nodes if "NBits" in node.op_type]
    return computed, min(widths, default=8)


def _fusable(model: Stepper, name: str) -> list[str]:
    """The tensor, and those after it that a quantiser may have folded into its layer, as it does a norm or a ReLU."""
    chain, varying = [name], set(varying_names(model.graph)) | model.graph.inputs.keys()
    while len(readers := [node for node in model.nodes if chain[-1] in node.inputs]) == 1:
        if readers[0].op_type not in _FOLDED or sum(x in varying for x in readers[0].inputs) > 1:
            break
        chain.append(readers[0].outputs[0])
    return chain if name not in model.graph.outputs else [name]


def _is_integer(model: Stepper, name: str) -> bool:
    return name in model.dtypes and model.dtypes[name] not in dtypes.FLOATS


def _feed(first: Stepper, second: Stepper, inputs: Mapping[str, Any], remarks: list[str]) -> dict[str, Any]:
    """Inputs whose names differ go by position, and floats are quantised for a model that takes codes."""
    graph = second.graph
    ours, theirs = ([name for name in x.graph.inputs if name not in x.graph.constants] for x in (first, second))
    sources = dict(zip(theirs, ours, strict=True)) if len(ours) == len(theirs) and set(ours).isdisjoint(theirs) else {}
    if missing := [name for name in theirs if sources.get(name, name) not in inputs]:
        raise InvalidInput(f"{graph.origin}: has the input {missing[0]!r}, which {first.graph.origin} lacks")
    feed = {}
    for name, declared in graph.inputs.items():
        if (source := sources.get(name, name)) in inputs:
            feed[name] = x = _converted(inputs[source], declared)
            if first.dtypes.get(source) in dtypes.FLOATS and declared.dtype and declared.dtype.is_integer:
                scale = scales.declared(graph, name)
                if scale is None and scales.are_left_out(second, name):
                    scale = scales.of_input(first, source, second, name, x)
                    remarks.append(f"The input {name!r} was quantised with a fitted scale of {scale.step:.4g}.")
                feed[name] = x if scale is None else scale.codes(x, declared.dtype)
    return feed


def _by_names(first: Stepper, second: Stepper) -> dict[str, str]:
    seen = _as_read(second.graph)
    names = (name for name in varying_names(second.graph) if name in first.writers)
    pairs = {name: seen.get(name, name) for name in names}
    return {x: y for x, y in pairs.items() if not (_is_integer(first, x) and second.dtypes.get(y) in dtypes.FLOATS)}


def _by_modules(first: Stepper, second: Stepper) -> dict[str, str]:
    """Each call of a module ends in one tensor, but for changes of layout. Exporters only number its name."""

    def ends(model: Stepper) -> dict[tuple[str, int], str]:
        found, calls, last = {}, Counter[str](), ""
        for node in varying_nodes(model.graph):
            if node.module and node.op_type not in _LAYOUT:
                calls[node.module] += node.module != last
                found[node.module, calls[node.module]], last = node.outputs[0], node.module
        return found

    ours, theirs = ends(first), ends(second)
    pairs = {name: theirs[key] for key, name in ours.items() if key in theirs}
    return {x: y for x, y in pairs.items() if sorted(first.types[x].shape or ()) == sorted(second.types[y].shape or ())}  # type: ignore[type-var]


def _converted(x: Any, declared: PartialType) -> Any:
    is_float = isinstance(x, np.ndarray) and dtypes.as_dtype(x.dtype) in dtypes.FLOATS
    return x.astype(declared.dtype.numpy) if is_float and declared.dtype in dtypes.FLOATS else x


def _quantisers(graph: SourceGraph) -> Counter[str]:
    return Counter(node.op_type for node in graph.nodes if any(part in node.op_type.lower() for part in _QUANTISED))


def _as_read(graph: SourceGraph) -> dict[str, str]:
    """What a value is once quantised and dequantised, if it has no other use: the range may stand for a Relu."""
    readers: dict[str, list[SourceNode]] = {}
    for node in graph.nodes_for(graph.outputs):
        for name in node.reads:
            readers.setdefault(name, []).append(node)

    def through(name: str, op_type: str) -> str:
        nodes = readers.get(name, [])
        is_only = nodes and all(node.op_type == op_type and node.inputs[0] == name for node in nodes)
        return nodes[0].outputs[0] if is_only and name not in graph.outputs else ""

    found = {name: through(through(name, "QuantizeLinear"), "DequantizeLinear") for name in readers}
    return {name: other for name, other in found.items() if other}
