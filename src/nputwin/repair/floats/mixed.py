"""An ONNX model with some of its nodes in a 16-bit type, and casts where the two kinds meet."""

from collections.abc import Collection, Container, Mapping
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nputwin.compare.error_model.rounding import limits_of
from nputwin.compare.sources.observations import MASK
from nputwin.export import standard
from nputwin.formats.dtypes import Array, DType

MOVERS = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Expand", "Slice", "Split", "Concat")


class Ports(NamedTuple):
    """The float32 tensors that become narrow with a node: inputs by position, and outputs by name."""

    inputs: list[int]
    outputs: list[str]


def with_stored_constants(model: onnx.ModelProto) -> onnx.ModelProto:
    """Constant nodes become initialisers, in place."""
    outputs = {x.name for x in model.graph.output}
    for node in list(model.graph.node):
        if node.op_type == "Constant" and node.attribute[0].HasField("t") and node.output[0] not in outputs:
            model.graph.initializer.append(node.attribute[0].t)
            model.graph.initializer[-1].name = node.output[0]
            model.graph.node.remove(node)
    return model


def ports_of(model: onnx.ModelProto, floats: Container[str], storage: DType) -> dict[int, Ports]:
    """For each node that the standard defines for the type, by its place. What an integer is made from stays wide."""
    opset, found, counts = max(x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), {}, set[str]()
    varying = {x.name for x in model.graph.input if x.name in floats}
    varying |= {x.name for x in model.graph.initializer if x.name in floats and len(x.dims) > 1}
    for node in model.graph.node:
        varying.update(name for name in node.output if name in floats and not varying.isdisjoint(node.input))
    for place, node in reversed(list(enumerate(model.graph.node))):
        is_count = not counts.isdisjoint(node.output) or not any(name in floats for name in node.output)
        if is_count and varying.isdisjoint(node.input):
            counts.update(name for name in node.input if name in floats)
            continue
        if node.domain or not onnx.defs.has(node.op_type) or any(x.HasField("g") for x in node.attribute):
            continue
        schema = onnx.defs.get_schema(node.op_type, opset)
        kinds = {x.type_param_str for x in schema.type_constraints if f"tensor({storage})" in x.allowed_type_strs}
        reads, writes = (
            {at: formal[min(at, len(formal) - 1)].type_str for at, name in enumerate(names) if name in floats}
            for names, formal in ((node.input, schema.inputs), (node.output, schema.outputs))
        )
        if writes and set(writes.values()) <= kinds & set(reads.values()):
            narrowed = [at for at, kind in reads.items() if kind in writes.values()]
            found[place] = Ports(narrowed, [node.output[at] for at in writes])
    return dict(reversed(found.items()))


def with_movers(model: onnx.ModelProto, ports: Mapping[int, Ports], wide: Collection[int]) -> set[int]:
    """A node that only moves a wide node's result stays wide too: the cast then comes later, or not at all."""
    kept, nodes = set(wide), model.graph.node
    held = {name for place in kept for name in nodes[place].output}
    for place in ports:
        if nodes[place].op_type in MOVERS and not held.isdisjoint(nodes[place].input):
            kept.add(place)
            held.update(nodes[place].output)
    return kept


def without_masks(weights: Array, storage: DType) -> Array:
    """A mask's stand-in for minus infinity goes to the end of the range, since zero times an infinity is NaN."""
    end = -limits_of(storage).largest
    return np.where((weights <= min(MASK, end)) & np.isfinite(weights), np.float32(end), weights)


def fresh_suffix(model: onnx.ModelProto, stem: str) -> str:
    """One that gives no name which the model has."""
    taken = {name for node in model.graph.node for name in (node.name, *standard.names_in(node))}
    while any(stem in name for name in taken):
        stem += "_"
    return stem


def write_mixed(model: onnx.ModelProto, narrow: Mapping[int, Ports], storage: DType) -> onnx.ModelProto:
    """With the same inputs and outputs. Nodes keep their names, and a narrow tensor gets a suffix."""
    result, suffix, element = (
        onnx.ModelProto(),
        fresh_suffix(model, f"_{storage}"),
        getattr(onnx.TensorProto, storage.name.upper()),
    )
    result.CopyFrom(model)
    graph, nodes = result.graph, list[onnx.NodeProto]()
    weights = {x.name: x for x in model.graph.initializer if x.name not in {y.name for y in graph.input}}
    only_narrow, as_narrow = set[str](), set[str]()

    def widened(name: str) -> None:
        if name in only_narrow:
            only_narrow.remove(name)
            nodes.append(
                helper.make_node("Cast", [name + suffix], [name], f"{name}{suffix}_widen", to=onnx.TensorProto.FLOAT)
            )

    def narrowed(name: str) -> str:
        if name in weights and name not in as_narrow:
            elements = without_masks(numpy_helper.to_array(weights[name]), storage).astype(storage.numpy)
            graph.initializer.append(numpy_helper.from_array(elements, name + suffix))
        elif name not in as_narrow:
            nodes.append(helper.make_node("Cast", [name], [name + suffix], f"{name}{suffix}_narrow", to=element))
        as_narrow.add(name)
        return name + suffix

    for place, node in enumerate(graph.node):
        ports = narrow.get(place, Ports([], []))
        for at in ports.inputs:
            node.input[at] = narrowed(node.input[at])
        for name in standard.names_in(node):
            widened(name)
        node.output[:] = [name + suffix if name in ports.outputs else name for name in node.output]
        only_narrow.update(ports.outputs)
        as_narrow.update(ports.outputs)
        nodes.append(node)
    for output in graph.output:
        widened(output.name)
    read = {name for node in nodes for name in standard.names_in(node)} | {
        x.name for x in (*graph.input, *graph.output)
    }
    kept = [x for x in graph.initializer if x.name in read]
    new = helper.make_graph(nodes, graph.name, graph.input, graph.output, kept, graph.doc_string)
    result.graph.CopyFrom(new)
    return result
