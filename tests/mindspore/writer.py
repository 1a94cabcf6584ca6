"""Writing `.ms` files. MindSpore Lite runs them too, which checks the layout that they share with the reader."""

from typing import NamedTuple

import flatbuffers
import numpy as np

from nputwin.dialects.flatbuffer import Enum, Scalar, Union, Vector
from nputwin.dialects.mindspore import schema

_SLOTS = {"?": "Bool", "B": "Uint8", "i": "Int32", "I": "Uint32", "q": "Int64", "f": "Float32", "d": "Float64"}
TYPE_IDS = {dtype.numpy: number for number, dtype in schema.DATA_TYPES.items()}


def _write(builder, kind, value):
    if kind is str:
        return builder.CreateString(value)
    if kind is bytes:
        return builder.CreateByteVector(value)
    if isinstance(kind, Vector):
        if isinstance(kind.element, Scalar):
            return builder.CreateNumpyVector(np.array(value, f"<{kind.element.code}"))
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
            slots.append((_SLOTS[field.code], position, field.names.index(value[name]), 0))
        else:
            slots.append(("UOffsetTRelative", position, _write(builder, field, value[name]), 0))
    builder.StartObject(len(kind))
    for slot, *arguments in slots:
        getattr(builder, f"Prepend{slot}Slot")(*arguments)
    return builder.EndObject()


def serialise(root):
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, schema.GRAPH, root), schema.IDENTIFIER)
    return bytes(builder.Output())


class Operand(NamedTuple):
    """An input or a constant with further fields of its tensor."""

    array: np.ndarray
    is_constant: bool
    fields: dict


def constant(array, **fields):
    return Operand(np.asarray(array), True, fields)


def variable(array, **fields):
    return Operand(np.asarray(array), False, fields)


def quantisation(scales, zero_point=0, **fields):
    return [{"scale": float(x), "zero_point": zero_point, "is_set": True, **fields} for x in np.atleast_1d(scales)]


def tensor(dtype, shape=(), **fields):
    return {"data_type": TYPE_IDS[np.dtype(dtype)], "dims": list(shape), "format": "NHWC", **fields}


def _operand(item):
    if isinstance(item, Operand | np.ndarray):
        return item if isinstance(item, Operand) else variable(item)
    array = np.array(item)
    return constant(array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int32))


def one_node(op_type, *operands, outputs=None, quant_type="NONE", **attributes):
    """A graph's table and its feed. An array is an input, and Python's numbers and lists are 32-bit constants."""
    tensors, feed = [], {}
    for index, (array, is_constant, fields) in enumerate(map(_operand, operands)):
        stored = {"data": array.tobytes()} if is_constant else {}
        tensors.append(tensor(array.dtype, array.shape, name=f"x{index}") | stored | fields)
        feed |= {} if is_constant else {f"x{index}": array}
    if not isinstance(outputs, list):
        outputs = [{"data_type": tensors[0]["data_type"], "format": "NHWC"}] * (outputs or 1)
    tensors += [x | {"name": f"y{index}"} for index, x in enumerate(outputs)]
    reads, writes = list(range(len(operands))), list(range(len(operands), len(tensors)))
    unknown = attributes.keys() - schema.ATTRIBUTES.get(op_type, {}).keys()
    assert not unknown, unknown
    primitive = {"value_type": schema.PRIMITIVES.index(op_type), "value": attributes}
    node = {"name": "it", "primitive": primitive, "inputs": reads, "outputs": writes, "quant_type": quant_type}
    ends = {"inputs": [index for index in reads if f"x{index}" in feed], "outputs": writes}
    main = ends | {"name": "main", "nodes": [0], "tensors": reads + writes}
    return ends | {"version": "MindSpore Lite 2.0.0", "nodes": [node], "tensors": tensors, "subgraphs": [main]}, feed
