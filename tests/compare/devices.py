"""Stand-ins for a device: ONNX Runtime or PyTorch, one node at a time, so that a fault can be put into any of them."""

import os

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Device:
    """Holds every float32 of the model as `dtype`."""

    def __init__(self, model, dtype):
        self.model, self.dtype = model, np.dtype(dtype)
        stored = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
        constants = (node for node in model.graph.node if node.op_type == "Constant")
        stored |= {node.output[0]: numpy_helper.to_array(node.attribute[0].t) for node in constants}
        largest = np.finfo(dtype).max  # converters put a mask's value at the end of the range
        self._constants = {n: self._held(np.clip(x, -largest, largest)) if x.dtype.kind == "f" else x
                           for n, x in stored.items()}  # fmt: skip
        self.nodes = [node for node in model.graph.node if node.op_type != "Constant"]

    def _held(self, x):
        return np.asarray(x, self.dtype) if x.dtype.kind == "f" else np.asarray(x)

    def run(self, feed, faulty=None, fault=None):
        """The inputs and every tensor that depends on them. `fault` changes the output of the node named `faulty`."""
        constants, tensors = dict(self._constants), {name: self._held(x) for name, x in feed.items()}
        for node in self.nodes:
            operands = [tensors[name] if name in tensors else constants[name] for name in node.input if name]
            results = self.compute(node, operands)
            y, *others = map(self._held, results if isinstance(results, list) else [results])
            y = self._held(fault(y)) if node.name == faulty else y
            store = tensors if any(name in tensors for name in node.input) else constants
            store.update(zip(filter(None, node.output), (y, *others), strict=True))
        return tensors


class OnnxRuntime(Device):
    def __init__(self, model, dtype):
        super().__init__(model, dtype)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the campaign runs without pytest's set-up
        import onnxruntime

        self._session_of = onnxruntime.InferenceSession
        self._sessions, self._options = {}, onnxruntime.SessionOptions()
        self._options.intra_op_num_threads, self._options.log_severity_level = 1, 3

    def compute(self, node, operands):
        feed = dict(zip(filter(None, node.input), operands, strict=True))
        if node.output[0] not in self._sessions:
            types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in feed.items()}
            inputs = [helper.make_tensor_value_info(name, element, None) for name, element in types.items()]
            graph = helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name=x) for x in node.output if x])
            model = helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=self.model.ir_version)
            self._sessions[node.output[0]] = self._session_of(model.SerializeToString(), self._options)
        return self._sessions[node.output[0]].run(None, feed)


class PyTorch(Device):
    """For the operators of examples/llama.py. The `npu::` ones are written as transformers writes them."""

    def compute(self, node, operands):
        import torch

        attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
        x, *rest = (torch.from_numpy(x if x.flags.writeable else x.copy()) for x in operands)
        match node.op_type:
            case "Add" | "Mul" | "Greater" | "MatMul" | "Sigmoid" | "Squeeze":
                y = getattr(torch, node.op_type.lower())(x, *rest)
            case "Shape":
                y = torch.tensor(x.shape[attributes["start"] : attributes.get("end")])
            case "Range":
                y = torch.arange(x, *rest)
            case "Unsqueeze":
                y = torch.from_numpy(np.expand_dims(x.numpy(), rest[0].tolist()))
            case "Concat":
                y = torch.cat([x, *rest], attributes["axis"])
            case "Gather":
                y = x[(slice(None),) * attributes.get("axis", 0) + (rest[0],)]
            case "Reshape":
                y = x.reshape([extent or x.shape[axis] for axis, extent in enumerate(rest[0].tolist())])
            case "Transpose":
                y = x.permute(attributes.get("perm", [1, 0]))
            case "NPURmsNorm":
                scale = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + attributes["epsilon"])
                y = rest[0] * (x.float() * scale).to(x.dtype)
            case "NPURotaryMul":
                first, second = x.chunk(2, -1)
                y = x * rest[0] + torch.cat([-second, first], -1) * rest[1]
            case "NPUScaledMaskedSoftmax":
                y = (x * attributes["scale"]).masked_fill(rest[0], -10000).softmax(-1)
        return y.numpy()
