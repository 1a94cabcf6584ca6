"""Giving a meaning to the integer layers between AscendQuant and AscendDequant, which are not valid ONNX."""

from nputwin.graph.source import SourceGraph

_LAYERS = {"Conv": ("AscendQuantConv", 1), "Gemm": ("AscendQuantMatMul", -1), "MatMul": ("AscendQuantMatMul", -1)}
"""For each layer, the operator that it becomes and the axis of its output channels."""

_MOVES = {"Identity", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze"}


def retarget_integer_layers(graph: SourceGraph) -> None:
    """Hand each such layer the offsets of its operands, and each AscendDequant its channel axis. Nodes are in order.

    The Add of an int32 bias is valid ONNX, and stays.
    """
    offsets: dict[str, object] = {}
    channel_axes: dict[str, int] = {}
    for node in graph.nodes:
        if node.domain not in ("", "npu") or not (node.inputs and node.outputs):
            continue
        first, result = node.inputs[0], node.outputs[0]
        if node.op_type == "AscendQuant":
            offset = node.attributes.get("offset", 0.0)
            offsets[result] = float(offset) if isinstance(offset, int) else offset
        elif node.op_type == "AscendDequant" and first in channel_axes:
            node.attributes.setdefault("axis", channel_axes[first])
        elif node.qualified_type in _MOVES and first in offsets:
            offsets[result] = offsets[first]
        elif node.qualified_type in _LAYERS and any(name in offsets for name in node.inputs[:2]):
            node.op_type, channel_axes[result] = _LAYERS[node.op_type]
            node.domain, node.version = "npu", 1
            for attribute, name in zip(("x_offset", "w_offset"), node.inputs, strict=False):
                node.attributes[attribute] = offsets.get(name, 0.0)
        elif node.qualified_type in ("Add", "Identity") and (sums := [x for x in node.inputs if x in channel_axes]):
            channel_axes[result] = channel_axes[sums[0]]
