"""A quantised model with some of its layers taken from the float model again."""

import copy
from collections.abc import Container, Iterable, Mapping
from graphlib import TopologicalSorter

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nputwin.export import standard
from nputwin.repair.floats.mixed import fresh_suffix
from nputwin.repair.integers.layers import Layers, Pair, reads


class Splice:
    """Both graphs are laid side by side, each reads the other's tensors where it should, and what is unused goes.

    As in the quantiser's own result with those layers excluded, a tensor is rounded if a quantised layer reads or
    writes it.
    """

    def __init__(self, ours: onnx.ModelProto, theirs: onnx.ModelProto, layers: Layers) -> None:
        self._ours, self._theirs, self._layers = ours, theirs, layers
        self._suffix = fresh_suffix(theirs, fresh_suffix(ours, "_float"))
        own = {*layers.ours.writers, *(x.name for x in ours.graph.initializer)}
        self._apart = {name: name + self._suffix for name in own}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def write(self, narrow: Container[int], rounds_weights: bool = True) -> onnx.ModelProto:
        self._nodes, self._constants, pairs = [], [], self._layers.pairs.values()
        quantised = {pair for pair in pairs if pair.layer in narrow}
        rounded = {operand for pair in quantised for operand in pair.operands.values()}
        for_ours, for_theirs = dict(self._apart), {}
        for pair in pairs:
            if pair not in quantised:
                for_theirs[pair.forms[0]] = self._as_theirs(pair, self._apart.get(pair.name, pair.name))
            if pair in quantised or (pair in rounded and pair.is_read_rounded):
                for_ours[pair.name] = self._real(pair.dequantised if pair.is_read_rounded else pair.forms[0])
        if not rounds_weights:
            for _, pair in (layer for layer in self._layers.layers if layer[1] in quantised):
                for_theirs[pair.forms[0]] = self._as_theirs(pair, self._with_float_weights(pair))
        for_ours = {name: for_theirs.get(x, x) for name, x in for_ours.items()}
        nodes = [_rewired(node, for_theirs, {}) for node in (*self._layers.theirs.nodes, *self._nodes)]
        nodes += [_rewired(node, for_ours, self._apart) for node in self._layers.ours.nodes]
        return self._model(nodes, {for_ours.get(x.name, x.name): x.name for x in self._ours.graph.output})

    def _add(self, op_type: str, *inputs: str, **attributes: int) -> str:
        name = f"{inputs[0]}{self._suffix}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, inputs, [name], f"{name}_{op_type}", **attributes))  # type: ignore[arg-type]
        return name

    def _as_theirs(self, pair: Pair, real: str) -> str:
        return self._add("QuantizeLinear", real, *pair.coding) if pair.coding else real

    def _real(self, form: str) -> str:
        if coding := self._layers.coding_of(form):
            return self._add("DequantizeLinear", form, *coding)
        if (node := self._layers.writer(form)).op_type != "AscendQuant":
            return form
        real, stated = self._add("Cast", form, to=onnx.TensorProto.FLOAT), {x.name: x for x in node.attribute}
        for op_type, name in (("Sub", "offset"), ("Div", "scale")):
            number = np.float32(helper.get_attribute_value(stated[name]) if name in stated else name == "scale")
            self._constants.append(numpy_helper.from_array(np.array(number), f"{real}_{name}"))
            real = self._add(op_type, real, f"{real}_{name}")
        return real

    def _with_float_weights(self, pair: Pair) -> str:
        """A copy of the float layer that reads what the quantised one does."""
        graph = self._layers.ours
        nodes = [graph.nodes[place] for place in graph.behind(pair.name, self._layers.pairs)]
        private = {name: f"{name}{self._suffix}_copy" for node in nodes for name in node.output}
        read = self._apart | {x.name: self._real(form) for form, x in pair.operands.items()} | private
        self._nodes += [_rewired(node, read, private) for node in nodes]
        return private[pair.name]

    def _model(self, nodes: list[onnx.NodeProto], outputs: dict[str, str]) -> onnx.ModelProto:
        live, ours, theirs = _in_order(nodes, outputs), self._ours, self._theirs
        read = {name for node in live for name in reads(node)} | outputs.keys()
        renamed = {name: f"{name}{self._suffix}_rounded" for name in outputs.values()} | outputs
        taken = set[str]()
        for node in live:
            standard.rename(node, renamed)
            while node.name and node.name in taken:
                node.name += self._suffix
            taken.add(node.name)
        inputs = [x for x in ours.graph.input if x.name in self._layers.ours.inputs]
        opsets = {x.domain: x for x in (*ours.opset_import, *theirs.opset_import)}.values()
        model = helper.make_model(
            helper.make_graph(live, theirs.graph.name, inputs, ours.graph.output),
            opset_imports=list(opsets),
            ir_version=max(ours.ir_version, theirs.ir_version, 4),
            producer_name="nputwin",
            functions=list({(x.domain, x.name): x for x in (*ours.functions, *theirs.functions)}.values()),
        )
        model.metadata_props.extend(theirs.metadata_props)
        stored = {x.name: x for x in (*theirs.graph.initializer, *self._constants)}
        for name, tensor in (stored | {self._apart[x.name]: x for x in ours.graph.initializer}).items():
            if name in read:
                model.graph.initializer.append(tensor)
                model.graph.initializer[-1].name = renamed.get(name, name)
        return model


def _rewired(node: onnx.NodeProto, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> onnx.NodeProto:
    written = [outputs.get(name, name) for name in node.output]
    standard.rename(node := copy.deepcopy(node), inputs)
    node.output[:] = written
    return node


def _in_order(nodes: list[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """Those that the outputs need."""
    writers = {name: place for place, node in enumerate(nodes) for name in node.output}
    sources: dict[int, list[int]] = {}
    waiting = [writers[name] for name in outputs if name in writers]
    while waiting:
        if (place := waiting.pop()) not in sources:
            sources[place] = [writers[name] for name in reads(nodes[place]) if name in writers]
            waiting += sources[place]
    return [nodes[place] for place in TopologicalSorter(sources).static_order()]
