"""A standard node at an earlier opset than its model's. ONNX's version converter goes down for few operators."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from nputwin.errors import Unsupported
from nputwin.export.builder import Builder
from nputwin.formats import dtypes
from nputwin.graph.core import Value
from nputwin.graph.types import PartialType, type_name

_NEW_CHOICES = {
    ("Pad", "mode", b"wrap"): 19,
    ("Resize", "coordinate_transformation_mode", b"half_pixel_symmetric"): 19,
    **{
        (op_type, "reduction", x): since
        for op_type in ("ScatterND", "ScatterElements")
        for x, since in ((b"min", 18), (b"max", 18), (b"mean", 29))
    },
}
_LAST = np.iinfo(np.int64).max


class Older:
    """Making it raises `Unsupported` if the same operator cannot mean the same at `opset`."""

    def __init__(
        self,
        node: onnx.NodeProto,
        since: int,
        opset: int,
        types: Mapping[str, PartialType],
        constants: Mapping[str, Value],
    ) -> None:
        self._node, self._opset, self._types, self._constants = node, opset, types, constants
        self._inputs = list(node.input)
        self._attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
        self._part: list[int] = []
        """Of a shape."""
        if not onnx.defs.has(node.op_type, opset, "") or onnx.defs.get_schema(node.op_type, opset).deprecated:
            raise Unsupported(f"opset {opset} lacks it")
        new, old = (onnx.defs.get_schema(node.op_type, version) for version in (since, opset))
        defaults = {name: _default(x) for name, x in new.attributes.items()}
        self._attributes = {name: x for name, x in defaults.items() if x is not None} | self._attributes
        self._inputs_to_attributes(new, old)
        self._keep_meaning(new.since_version, old)
        for name, value in list(self._attributes.items()):
            if name not in old.attributes and value == defaults.get(name):
                del self._attributes[name]
            elif name not in old.attributes or (
                isinstance(value, bytes) and _NEW_CHOICES.get((node.op_type, name, value), 0) > opset
            ):
                raise self._lacks(f"{name} = {value!r}")
        self._check_types(old)

    def _lacks(self, what: str) -> Unsupported:
        return Unsupported(f"at opset {self._opset} it cannot take {what}")

    def _inputs_to_attributes(self, new: onnx.defs.OpSchema, old: onnx.defs.OpSchema) -> None:
        for formal, name in zip(new.inputs[old.max_input :], self._inputs[old.max_input :], strict=False):
            if name:
                data = self._constants[name].data if name in self._constants else None
                if data is None or formal.name not in old.attributes:
                    raise self._lacks(f"{formal.name} as an input")
                self._attributes |= {formal.name: data.tolist()} if data.size else {}
        del self._inputs[old.max_input :]

    def _shape(self, position: int) -> tuple[object, ...] | None:
        return self._types.get(self._inputs[position], PartialType()).shape

    def _keep_meaning(self, since: int, old: onnx.defs.OpSchema) -> None:
        attributes, lacked = self._attributes, self._attributes.keys() - old.attributes.keys()
        match self._node.op_type:
            case "Softmax" | "LogSoftmax" | "Hardmax" if self._opset < 13 <= since:
                if attributes["axis"] not in (-1, len(self._shape(0) or ()) - 1):
                    raise self._lacks("an axis but the last")
            case "QuantizeLinear" | "DequantizeLinear" if "axis" in lacked:
                if self._shape(1) not in ((), (1,)):
                    raise self._lacks("more than one scale")
                del attributes["axis"]
            case "Reshape" if "allowzero" in lacked:
                extents = self._constants[self._inputs[1]].data if self._inputs[1] in self._constants else None
                if extents is None or extents.all():
                    del attributes["allowzero"]
            case "Shape" if "start" in lacked:
                self._part = [attributes.pop("start"), attributes.pop("end", _LAST)]
            case "Split" if "num_outputs" in lacked:
                count, shape = attributes.pop("num_outputs"), self._shape(0)
                if not (shape and isinstance(extent := shape[attributes["axis"]], int)) or extent % count:
                    raise self._lacks("parts that may be unequal")
            case "AveragePool" if "dilations" in lacked and set(attributes["dilations"]) == {1}:
                del attributes["dilations"]
            case "RoiAlign" if "coordinate_transformation_mode" in lacked:
                if attributes.pop("coordinate_transformation_mode") != b"output_half_pixel":
                    raise self._lacks("half-pixel coordinates")
            case "GridSample" if self._opset < 20 <= since:
                if len(self._shape(0) or ()) != 4:
                    raise self._lacks("a tensor that is not an image")
                attributes["mode"] = {b"linear": b"bilinear", b"cubic": b"bicubic"}.get(attributes["mode"], b"nearest")
            case "DFT" if self._opset < 20 <= since:
                attributes.setdefault("axis", -2)
            case "Cast" if "saturate" in lacked:
                del attributes["saturate"]
        if "noop_with_empty_axes" in lacked and "axes" in attributes:
            del attributes["noop_with_empty_axes"]

    def _check_types(self, old: onnx.defs.OpSchema) -> None:
        bound: dict[str, object] = {}
        for names, formals in ((self._inputs, old.inputs), (self._node.output, old.outputs)):
            for position, name in enumerate(names):
                formal, type_ = formals[min(position, len(formals) - 1)], self._types.get(name, PartialType())
                if type_.dtype is None or type_.containers:
                    continue
                differs = formal.is_homogeneous and bound.setdefault(formal.type_str, type_.dtype) is not type_.dtype
                if differs or type_name(type_.dtype) not in formal.types:
                    raise self._lacks(f"{formal.name} of type {type_.dtype}")

    def write(self, op: Builder) -> None:
        node, inputs = self._node, self._inputs
        if node.op_type == "Resize" and self._opset < 13:  # its region and scales were required
            inputs = [x or op.constant([], dtypes.float32).name for x in (*inputs, "", "")[:3]] + inputs[3:]
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        op.nodes.append(written := helper.make_node(node.op_type, inputs, node.output, node.name or None))
        for name, value in self._attributes.items():
            if value != _default(formal := schema.attributes[name]):
                written.attribute.append(helper.make_attribute(name, value, attr_type=int(formal.type)))  # type: ignore[call-overload,arg-type,unused-ignore]
        if self._part not in ([], [0, _LAST]):
            written.output[0] = op.fresh("Shape")
            ends = (op.constant([end]).name for end in self._part)
            op.nodes.append(helper.make_node("Slice", [written.output[0], *ends], node.output, op.fresh("Slice")))


def _default(attribute: onnx.defs.OpSchema.Attribute) -> Any:
    return helper.get_attribute_value(attribute.default_value) if attribute.default_value.type else None
