"""Writing `.tflite` files with LiteRT's own schema classes."""

from typing import NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


class T(NamedTuple):
    """A tensor. One with `data` is a constant, unless it `is_fed`."""

    dtype: str
    shape: tuple
    scale: object = None
    zero_point: object = 0
    data: object = None
    axis: int = 0
    is_fed: bool = False
    is_variable: bool = False


def const(values, dtype="int32"):
    return T(dtype, np.shape(values), data=np.array(values, dtype))


def filled(kind, **fields):
    item = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        first, *rest = name.split("_")
        attribute = first + "".join(map(str.title, rest))
        assert hasattr(item, attribute), (kind, name)
        setattr(item, attribute, value)
    return item


class Model:
    def __init__(self):
        self.root = filled("Model", version=3, operator_codes=[], subgraphs=[], buffers=[filled("Buffer")])
        self.feed = {}
        self.subgraph()

    def subgraph(self):
        """Begin another, and return its index."""
        self.root.subgraphs.append(filled("SubGraph", tensors=[], inputs=[], outputs=[], operators=[]))
        self.graph = self.root.subgraphs[-1]
        return len(self.root.subgraphs) - 1

    def tensor(self, x):
        if x is None or isinstance(x, int):
            return -1 if x is None else x
        index, kind = len(self.graph.tensors), getattr(schema.TensorType, x.dtype.upper())
        entry = filled("Tensor", name=f"t{index}", shape=list(x.shape), type=kind, is_variable=x.is_variable)
        if x.scale is not None:
            scales = np.ravel(x.scale).tolist()
            zero_points = np.broadcast_to(x.zero_point, len(scales)).tolist()
            entry.quantization = filled(
                "QuantizationParameters", scale=scales, zero_point=zero_points, quantized_dimension=x.axis
            )
        if x.is_fed:
            self.graph.inputs.append(index)
            if self.graph is self.root.subgraphs[0]:
                self.feed[entry.name] = x.data
        elif x.data is not None:
            data = np.ravel(x.data)
            if x.dtype == "int4":
                halves = np.append(data, [0] * (data.size % 2)).astype(np.uint8) & 15
                data = halves[::2] | halves[1::2] << 4
            entry.buffer = len(self.root.buffers)
            self.root.buffers.append(filled("Buffer", data=data.view(np.uint8)))
        self.graph.tensors.append(entry)
        return index

    def add(self, op, inputs, outputs, options=None, intermediates=(), custom=None, **fields):
        number = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
        code = filled("OperatorCode", builtin_code=number, deprecated_builtin_code=min(number, 127))
        code.version = 2 if op == "BROADCAST_TO" else 1
        code.customCode = op if number == schema.BuiltinOperator.CUSTOM else None
        entry = filled("Operator", opcode_index=len(self.root.operatorCodes), custom_options=custom and list(custom))
        entry.inputs, entry.outputs = list(map(self.tensor, inputs)), list(map(self.tensor, outputs))
        entry.intermediates = list(map(self.tensor, intermediates)) or None
        if options:
            entry.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            entry.builtinOptions = filled(f"{options}Options", **fields)
        self.root.operatorCodes.append(code)
        self.graph.operators.append(entry)
        self.graph.outputs = entry.outputs
        return entry.outputs

    def serialise(self):
        return serialise(self.root)


def serialise(root):
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def single(*arguments, **options):
    model = Model()
    model.add(*arguments, **options)
    return model
