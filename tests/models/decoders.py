"""Decoders in the form that ONNX Runtime GenAI's model builder writes. `level` is MatMulNBits' accuracy_level."""

import numpy as np
import onnx
from onnx import helper

from tests.clients.environments import Environment
from tests.models.catalogue import _kept

_BUILDER = ["onnxruntime-genai", "onnx-ir", "transformers", "torch", "tqdm"]


def smollm2(level):
    def write(path):
        options = ["-p", "int4", "-e", "cpu", "-c", path.parent, "--extra_options", "hf_token=false"]
        command = [
            "-m",
            "onnxruntime_genai.models.builder",
            "-m",
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            "-o",
            path.parent,
        ]
        Environment("genai", _BUILDER).run(*command, *options)
        onnx.save(onnx.load(path.with_name("model.onnx")), path)

    exported = _kept("smollm2_int4", write)
    return exported if level == 4 else _at_level(exported, level)


def _at_level(source, level):
    def write(path):
        model = onnx.load(source, load_external_data=False)
        for attribute in (x for node in model.graph.node for x in node.attribute if x.name == "accuracy_level"):
            attribute.i = level
        onnx.save(model, path)

    return _kept(f"{source.stem}_level{level}", write)


def seeded(layers=32, bits=4, level=4, width=4096, inner=11008, vocabulary=32000):
    """Llama 2's shapes. It takes embeddings, since a table of them would be read a row at a time."""
    name, random, heads = f"decoder_{layers}x{width}_int{bits}", np.random.default_rng(0), width // 128
    nodes, weights, inputs, outputs = [], [], [], []

    def declared(name, *shape, kind=onnx.TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, kind, shape)

    def add(op_type, *operands, more=(), **attributes):
        domain = "com.microsoft" * (op_type in ("MatMulNBits", "GroupQueryAttention"))
        nodes.append(helper.make_node(op_type, operands, [f"t{len(nodes)}", *more], domain=domain, **attributes))
        return nodes[-1].output[0]

    def write(path):
        data = path.parents[1] / f"{name}.data"

        def stored(x):
            tensor = onnx.TensorProto(name=f"w{len(weights)}", dims=x.shape, data_location=onnx.TensorProto.EXTERNAL)
            tensor.data_type = helper.np_dtype_to_tensor_dtype(x.dtype)
            for key, value in {"location": data.name, "offset": file.tell(), "length": x.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(x.data)
            weights.append(tensor)
            return tensor.name

        def linear(x, depth, columns):
            codes = random.bit_generator.random_raw((columns, depth // 32, bits // 2)).view(np.uint8)
            scales = random.uniform(-4, 4, codes.shape[:2]).astype(np.float32) / np.float32(2**bits * depth**0.5)
            how = {"K": depth, "N": columns, "bits": bits, "block_size": 32, "accuracy_level": 4}
            return add("MatMulNBits", x, stored(codes), stored(scales), **how)

        def normalised(x):
            return add("SimplifiedLayerNormalization", x, stored(np.ones(width, np.float32)), epsilon=1e-5)

        with data.open("wb") as file:
            inputs.extend(
                [declared(x := "inputs_embeds", 1, "new", width), declared("attention_mask", 1, "total", kind=7)]
            )
            one, int32 = add("Constant", value_ints=[1]), onnx.TensorProto.INT32
            last = add("Cast", add("Sub", add("ReduceSum", "attention_mask", one, keepdims=0), one), to=int32)
            total = add("Cast", add("Gather", add("Shape", "attention_mask"), add("Constant", value_int=1)), to=int32)
            for layer in range(layers):
                past, present = (
                    [f"{side}.{layer}.{part}" for part in ("key", "value")] for side in ("past_key_values", "present")
                )
                inputs.extend(declared(cache, 1, heads, "capacity", 128) for cache in past)
                outputs.extend(declared(cache, 1, heads, None, 128) for cache in present)
                packed = linear(normalised(x), width, 3 * width)
                y = add(
                    "GroupQueryAttention",
                    packed,
                    "",
                    "",
                    *past,
                    last,
                    total,
                    more=present,
                    num_heads=heads,
                    kv_num_heads=heads,
                )
                y = normalised(x := add("Add", x, linear(y, width, width)))
                gate = linear(y, width, inner)
                y = add("Mul", add("Mul", gate, add("Sigmoid", gate)), linear(y, width, inner))
                x = add("Add", x, linear(y, inner, width))
            linear(normalised(x), width, vocabulary)
        nodes[-1].output[0] = "logits"
        graph = helper.make_graph(nodes, name, inputs, [declared("logits", 1, "new", vocabulary), *outputs], weights)
        imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        path.write_bytes(helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString())

    return _kept(name, write) if level == 4 else _at_level(_kept(name, write), level)


def size_bytes(path):
    return path.stat().st_size + path.with_suffix(".data").stat().st_size


def feed(path, new, past, capacity):
    random, arrays = np.random.default_rng(0), {"attention_mask": np.ones((1, past + new), np.int64)}
    for x in onnx.load(path, load_external_data=False).graph.input:
        shape = [dim.dim_value or 1 for dim in x.type.tensor_type.shape.dim]
        if x.name == "input_ids":
            arrays[x.name] = random.integers(0, 1000, (1, new))
        elif x.name == "inputs_embeds":
            arrays[x.name] = random.standard_normal((1, new, shape[2]), np.float32)
        elif x.name.startswith("past"):
            width = shape[3] if shape[3] > 1 else 64
            arrays[x.name] = np.zeros((1, shape[1], capacity, width), np.float32)
            arrays[x.name][:, :, :past] = random.standard_normal((shape[1], past, width), np.float32)
    return arrays


def caches_of(feed):
    """Each output that updates an input, with that input's array."""
    return {name.replace("past_key_values", "present"): x for name, x in feed.items() if name.startswith("past")}
