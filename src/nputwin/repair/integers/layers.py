"""The layers of a quantised model, each with the tensor of the float model that it stands for.

Quantisers keep the names of tensors or of nodes, give or take a suffix. All that lies between tensors which can be
paired so is one layer: a convolution with its folded norm, say, or an integer product with its scaling.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

import onnx

from nputwin.export import standard
from nputwin.formats import dtypes
from nputwin.graph.types import PartialType
from nputwin.repair.floats.mixed import MOVERS

QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear", "AscendQuant")
_CONVERTERS = (*QUANTISERS, "DequantizeLinear")
_FOLLOWERS = (*MOVERS, "Gather", "MaxPool", "Relu", "Clip", "Pad", "Resize")
"""These are quantised only where their operand is."""
_QUANTISED = ("Quant", "Dequant", "QLinear", "Integer", "NBits", "QGemm", "QAttention")
_WEIGHTED = ("Conv", "MatMul", "Gemm", "Gather", "Attention", "LSTM")
"""Parts of the names of operators."""


@dataclass(eq=False)
class Pair:
    """A tensor of the float model, and its forms in the quantised one."""

    name: str
    forms: list[str]
    """The first is computed, and the others are converted from it."""
    coding: tuple[str, ...] = ()
    """The scale and the zero point, if the first form holds codes."""
    dequantised: str = ""
    is_read_rounded: bool = False
    """Whether all its readers, float ones too, get it through a quantiser."""
    operands: dict[str, "Pair"] = field(default_factory=dict)
    """The forms of other pairs that it is computed from."""
    layer: int | None = None
    """The layer that makes it quantised: its own, or that of an operand which it follows."""


class Graph:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes = list(graph.node)
        self.writers = {name: place for place, node in enumerate(self.nodes) for name in node.output if name}
        self.inputs = {x.name for x in graph.input} - {x.name for x in graph.initializer}
        self.varying, self.readers = set(self.inputs), defaultdict[str, list[onnx.NodeProto]](list)
        for node in self.nodes:
            for name in (read := reads(node)):
                self.readers[name].append(node)
            if not self.varying.isdisjoint(read):
                self.varying.update(filter(None, node.output))

    def behind(self, name: str, ends: Container[str]) -> list[int]:
        """The places of the nodes that compute a tensor from those ends."""
        found, waiting = set[int](), [name]
        while waiting:
            if (place := self.writers.get(waiting.pop())) is not None and place not in found:
                found.add(place)
                waiting += [x for x in reads(self.nodes[place]) if x not in ends]
        return sorted(found)


def reads(node: onnx.NodeProto) -> list[str]:
    return [*filter(None, node.input), *sorted(standard.names_in(node) - {*node.input, *node.output})]


def _has(node: onnx.NodeProto, parts: Iterable[str]) -> bool:
    return any(part in node.op_type for part in parts)


class Layers:
    """`layers` holds the main node of each, in the quantised model, and the pair that it gives."""

    def __init__(
        self, ours: Graph, theirs: Graph, our_types: Mapping[str, PartialType], types: Mapping[str, PartialType]
    ) -> None:
        self.ours, self.theirs, self._types = ours, theirs, types
        self._by_name = {node.name: node for node in ours.nodes if node.name}
        self._their_names = {node.name for node in theirs.nodes}
        self._codings: dict[str, tuple[str, ...]] = {}
        self.pairs: dict[str, Pair] = {}
        for forms in self._families():
            pair = self._described(forms)
            dtype = dtypes.float32 if pair.coding else types.get(forms[0], PartialType()).dtype
            for name in self._candidates(forms):
                if (
                    name in ours.varying
                    and name not in self.pairs
                    and our_types.get(name, PartialType()).dtype is dtype
                ):
                    pair.name, self.pairs[name] = name, pair
                    break
        self.layers: list[tuple[onnx.NodeProto, Pair]] = []
        self._find_layers()

    def _families(self) -> list[list[str]]:
        families = {name: [name] for name in sorted(self.theirs.inputs)}
        for node in self.theirs.nodes:
            if node.op_type in _CONVERTERS and node.input[0] in families:
                families[node.output[0]] = families[node.input[0]]
                families[node.output[0]].append(node.output[0])
            else:
                families |= {name: [name] for name in node.output if name in self.theirs.varying}
        return [forms for name, forms in families.items() if forms[0] == name]

    def writer(self, name: str) -> onnx.NodeProto:
        place = self.theirs.writers.get(name)
        return onnx.NodeProto() if place is None else self.theirs.nodes[place]

    def _described(self, forms: list[str]) -> Pair:
        pair, node = Pair("", forms), self.writer(forms[0])
        dequantisers = [x for x in map(self.writer, forms[1:]) if x.op_type == "DequantizeLinear"]
        pair.dequantised = dequantisers[0].output[0] if dequantisers else ""
        dtype = self._types.get(forms[0], PartialType()).dtype
        if dtype is not None and dtype.is_integer and dtype.bits <= 16:
            if dequantisers:
                pair.coding = tuple(dequantisers[0].input[1:])
            elif _has(node, ("QLinear", "QGemm")):
                at = {"QLinearConv": 6, "QLinearConcat": 0}.get(node.op_type, len(node.input) - 2)
                pair.coding = tuple(node.input[at : at + 2])
            elif node.op_type in _FOLLOWERS:
                pair.coding = self.coding_of(node.input[0])
            self._codings[forms[0]] = pair.coding
        else:
            is_only_quantised = all(x.op_type == "QuantizeLinear" for x in self.theirs.readers[forms[0]])
            pair.is_read_rounded = is_only_quantised and bool(dequantisers)
        return pair

    def coding_of(self, codes: str) -> tuple[str, ...]:
        node = self.writer(codes)
        converted = {"QuantizeLinear": node.input[1:], "DynamicQuantizeLinear": node.output[1:]}
        return tuple(converted.get(node.op_type, self._codings.get(codes, ())))

    def _candidates(self, forms: list[str]) -> list[str]:
        """By a node's name, it is that node's output, or that of a norm which was folded into it."""
        names, node = [*forms, forms[0].removesuffix("_quantized")], self.writer(forms[0])
        if node.op_type == "AscendDequant" and (source := self._by_name.get(self.writer(node.input[0]).name)):
            match self.ours.readers[source.output[0]]:
                case [norm] if norm.op_type == "BatchNormalization" and norm.name not in self._their_names:
                    source = norm
            names.append(source.output[0])
        return names

    def _find_layers(self) -> None:
        by_form = {form: pair for pair in self.pairs.values() for form in pair.forms}
        extras = (x for form in by_form if self.writer(form).op_type in QUANTISERS for x in self.writer(form).output)
        ends = {*by_form, *extras}
        for pair in self.pairs.values():
            if not (nodes := [self.theirs.nodes[place] for place in self.theirs.behind(pair.forms[0], ends)]):
                continue
            pair.operands = {name: by_form[name] for node in nodes for name in reads(node) if name in by_form}
            is_between = pair.is_read_rounded and all(
                self.writer(name).op_type == "DequantizeLinear"
                for name in nodes[-1].input
                if self._types.get(name, PartialType()).dtype is dtypes.float32
            )
            has_integers = any(_has(node, _QUANTISED) for node in nodes)
            if not has_integers and nodes[-1].op_type in _FOLLOWERS and nodes[-1].input[0] in by_form:
                pair.layer = by_form[nodes[-1].input[0]].layer if is_between or pair.coding else None
            elif has_integers or pair.coding or is_between:
                pair.layer = len(self.layers)
                self.layers.append((next((x for x in nodes if _has(x, _WEIGHTED)), nodes[-1]), pair))
