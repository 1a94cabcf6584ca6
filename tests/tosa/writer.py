"""Writing `.tosa` files. Arm's model runs them too, which checks the layout that they share with the reader."""

import json

import flatbuffers
import numpy as np

from nputwin.dialects.flatbuffer import Enum, Scalar, Union, Vector
from nputwin.dialects.tosa import schema
from nputwin.dialects.tosa.tensors import HELD_AS

DRAFT = (1, 1, 0, True)
_SLOTS = {"i": "Int32", "I": "Uint32", "Q": "Uint64", "B": "Uint8", "?": "Bool"}


def _write(builder, kind, value):
    if kind is str:
        return builder.CreateString(value)
    if kind is bytes:
        builder.Prep(8, len(value))
        return builder.CreateByteVector(value)
    if isinstance(kind, Vector):
        if isinstance(kind.element, Scalar):
            return builder.CreateNumpyVector(np.array(value, np.int32))
        offsets = [_write(builder, kind.element, entry) for entry in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    slots = []
    for position, (name, field) in enumerate(kind.items()):
        if name not in value:
            continue
        if isinstance(field, Union):
            field = field.members.get(value[f"{name}_type"], {})
        if isinstance(field, Scalar):
            slots.append((_SLOTS[field.code], position, value[name], field.default))
        elif isinstance(field, Enum):
            slots.append(("Uint32", position, field.names.index(value[name]), 0))
        else:
            slots.append(("UOffsetTRelative", position, _write(builder, field, value[name]), 0))
    builder.StartObject(len(kind))
    for slot, *arguments in slots:
        getattr(builder, f"Prepend{slot}Slot")(*arguments)
    return builder.EndObject()


def element_of(array):
    return next(name for name, dtype in HELD_AS.items() if name != "INT4" and dtype.numpy == array.dtype)


class Block:
    """Tensors are known by their names. Where one is expected, an array becomes a constant and a list a shape."""

    def __init__(self, name="main"):
        self.name, self.tensors, self.shapes, self.operators, self.feed, self.outputs = name, {}, [], [], {}, []

    def tensor(self, element, shape, **fields):
        name = f"t{len(self.tensors)}"
        self.tensors[name] = {"name": name, "type": element, "shape": list(shape), "data": b"", **fields}
        return name

    def input(self, array, element=None):
        self.feed[name := self.tensor(element or element_of(array), array.shape)] = array
        return name

    def shape_of(self, name):
        return self.tensors[name]["shape"]

    def _operand(self, x):
        if isinstance(x, str):
            return x
        if isinstance(x, list):
            name = f"s{len(self.shapes)}"
            self.shapes.append({"name": name, "rank": len(x), "data": np.array(x, np.int64).tobytes()})
            return self.add("CONST_SHAPE", [], [name])[0]
        data = x[..., None].view(np.uint8)[..., :6].tobytes() if x.dtype == np.int64 else x.tobytes()
        return self.add("CONST", [], [self.tensor(element_of(x), x.shape, data=data)])[0]

    def add(self, op, inputs, outputs, **attributes):
        entry = {"op": op, "attribute_type": schema.NUMBERS[op], "attribute": attributes, "outputs": outputs}
        self.operators.append({**entry, "inputs": list(map(self._operand, inputs))})
        return outputs

    def op(self, op, inputs, element, shape, **attributes):
        return self.add(op, inputs, [self.tensor(element, shape)], **attributes)[0]

    def returning(self, *outputs):
        self.outputs = list(outputs)
        return self

    def serialise(self, *others, version=(1, 0, 2, False)):
        regions = [{"name": block.name, "blocks": [block._fields()]} for block in (self, *others)]
        root = {"version": dict(zip(schema.GRAPH["version"], version, strict=True)), "regions": regions}
        builder = flatbuffers.Builder()
        builder.Finish(_write(builder, schema.GRAPH, root), schema.IDENTIFIER)
        return bytes(builder.Output())

    def _fields(self):
        parts = {"operators": self.operators, "tensors": list(self.tensors.values()), "shapes": self.shapes}
        return {"name": self.name, "inputs": list(self.feed), "outputs": self.outputs, **parts}

    def save(self, folder, *others, version=(1, 0, 2, False), **keys):
        """Write a test as Arm's tools lay it out, and return its descriptor's path."""
        (folder / "test.tosa").write_bytes(self.serialise(*others, version=version))
        for name, array in self.feed.items():
            np.save(folder / f"{name}.npy", array)
        keys |= {"tosa_file": "test.tosa", "ifm_name": list(self.feed), "ofm_name": self.outputs}
        keys |= {"ifm_file": [f"{x}.npy" for x in self.feed], "ofm_file": [f"out-{x}.npy" for x in self.outputs]}
        (folder / "desc.json").write_text(json.dumps(keys), "utf-8")
        return folder / "desc.json"


def single(op, inputs, element, shape, given=1, **attributes):
    """A graph of one operator, whose first `given` inputs are the graph's."""
    block = Block()
    operands = [*map(block.input, inputs[:given]), *inputs[given:]]
    return block.returning(block.op(op, operands, element, shape, **attributes))
