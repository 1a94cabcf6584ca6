"""Running a float32 model on samples: for its ranges, and with any choice of narrow nodes on one plan."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nputwin.compare.sources.observations import MASK
from nputwin.dialects.custom import register
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.lang import functions as fn
from nputwin.lang.tensor import Tensor, cast
from nputwin.repair.floats.mixed import Ports, fresh_suffix, without_masks
from nputwin.repair.scores import Feed, Model

_DOMAIN = "nputwin.repair"
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")


def _round_if(x: Tensor, switches: Tensor, *, switch: int, storage: str) -> Tensor:
    return fn.where(switches[switch], cast(cast(x, dtypes.BY_NAME[storage], quantises=True), x.dtype), x)


def _reach(x: Tensor) -> Tensor:
    """The largest size, masks and infinities aside."""
    return fn.maximum(fn.reduce_max(fn.where((x > MASK) & (x < math.inf), abs(x), 0)), 0)


def _with_our_operators(model: onnx.ModelProto) -> onnx.ModelProto:
    register(_DOMAIN, "RoundIf", _round_if)
    register(_DOMAIN, "Reach", _reach)
    (copy := onnx.ModelProto()).CopyFrom(model)
    copy.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    return copy


class Survey(NamedTuple):
    reach: dict[str, float]
    """The largest size of each tensor, over all samples."""
    arithmetic: dict[int, int]
    """The multiplications of each matmul or convolution, and the results of any other node, on the first sample."""
    products: set[int]


def survey(model: onnx.ModelProto, ports: Mapping[int, Ports], feeds: Sequence[Feed], threads: int | None) -> Survey:
    probe, nodes, suffix = _with_our_operators(model), model.graph.node, fresh_suffix(model, "_probe")
    names = {name for place, x in ports.items() for name in (*x.outputs, *(nodes[place].input[at] for at in x.inputs))}
    stored = {x.name: x for x in model.graph.initializer if x.name in names}
    reach, shapes = dict.fromkeys(names, 0.0), {name: list(x.dims) for name, x in stored.items()}
    for name, weights in ((name, numpy_helper.to_array(x)) for name, x in stored.items()):
        reach[name] = float(np.max(abs(weights), where=(weights > MASK) & (weights < np.inf), initial=0))
    del probe.graph.output[:]
    for name in (computed := sorted(names - stored.keys())):
        for op_type, domain in (("Reach", _DOMAIN), ("Shape", "")):
            probe.graph.node.append(helper.make_node(op_type, [name], [name + suffix + op_type], domain=domain))
            probe.graph.output.add(name=name + suffix + op_type)
    run = Model(probe, threads)
    for found in map(run, reversed(feeds)):
        reach |= {name: max(reach[name], float(found[f"{name}{suffix}Reach"])) for name in computed}
        shapes |= {name: found[f"{name}{suffix}Shape"].tolist() for name in computed}
    arithmetic = {place: math.prod(shapes[x.outputs[0]]) for place, x in ports.items()}
    for place in (products := {place for place in ports if nodes[place].op_type in _PRODUCTS}):
        (a, b, *_), result = (shapes.get(name, []) for name in nodes[place].input), shapes[nodes[place].output[0]]
        if nodes[place].op_type == "ConvTranspose":
            arithmetic[place] = math.prod(a) * math.prod(b[1:])
        else:
            gemm = math.prod(a) // max(result[0], 1) if nodes[place].op_type == "Gemm" else a[-1]
            arithmetic[place] *= math.prod(b[1:]) if nodes[place].op_type == "Conv" else gemm
    return Survey(reach, arithmetic, products)


class Switchable:
    """The model with a rounding on all that each node reads and writes, which an input turns on or off."""

    def __init__(self, model: onnx.ModelProto, ports: Mapping[int, Ports], storage: DType, threads: int | None) -> None:
        copy, suffix = _with_our_operators(model), fresh_suffix(model, "_switch")
        self._name, self._count, nodes = suffix, len(model.graph.node), list[onnx.NodeProto]()

        def rounding(source: str, target: str, switch: int) -> onnx.NodeProto:
            return helper.make_node(
                "RoundIf", [source, suffix], [target], domain=_DOMAIN, switch=switch, storage=storage.name
            )

        for tensor in (x for x in copy.graph.initializer if x.data_type == onnx.TensorProto.FLOAT):
            if (weights := numpy_helper.to_array(tensor)).min(initial=0) <= MASK:
                tensor.CopyFrom(numpy_helper.from_array(without_masks(weights, storage), tensor.name))
        for place, node in enumerate(copy.graph.node):
            inputs, outputs = ports.get(place, Ports([], []))
            for at in inputs:
                nodes.append(rounding(node.input[at], f"{suffix}{place}.{at}", place))
                node.input[at] = nodes[-1].output[0]
            node.output[:] = [name + suffix if name in outputs else name for name in node.output]
            nodes += [node, *(rounding(name + suffix, name, place) for name in outputs)]
        graph = copy.graph
        switches = helper.make_tensor_value_info(suffix, onnx.TensorProto.BOOL, [self._count])
        graph.CopyFrom(helper.make_graph(nodes, "trial", [*graph.input, switches], graph.output, graph.initializer))
        self._run = Model(copy, threads)

    def __call__(self, feed: Feed, narrow: Collection[int]) -> dict[str, Array]:
        switches = np.zeros(self._count, bool)
        switches[list(narrow)] = True
        return self._run({**feed, self._name: switches})
