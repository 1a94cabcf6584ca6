"""A Llama-style decoder as an ONNX graph with `npu::` operators, as an Ascend port would have it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass
class Config:
    layers: int
    heads: int
    key_value_heads: int
    head_size: int
    epsilon: float = 1e-5
    rope_theta: float = 10_000.0
    longest: int = 2048


class Builder:
    """Collects nodes. An operand that is not a name becomes an initializer."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.scope = ""

    def constant(self, value: Any, name: str = "") -> str:
        name = name or f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def __call__(self, op_type: str, *operands: Any, output: str = "", **attributes: Any) -> str:
        name = f"{self.scope}/{op_type}_{len(self.nodes)}"
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        domain = "npu" if op_type.startswith("NPU") else ""
        self.nodes.append(helper.make_node(op_type, inputs, [output or name], name, domain=domain, **attributes))
        return output or name


def build(config: Config, weights: Mapping[str, np.ndarray], dtype: Any) -> onnx.ModelProto:
    """`weights` have Hugging Face's names, with the embedding tied to the output.

    The model takes `input_ids` and each layer's past keys and values. It gives the logits of the last token, and
    the keys and values with the new tokens appended.
    """
    op, size = Builder(), config.head_size

    def weight(name: str) -> str:
        return op.constant(weights[f"model.{name}.weight"].astype(dtype), name)

    def linear(x: str, name: str) -> str:
        return op("MatMul", x, op("Transpose", weight(name)))

    def norm(x: str, name: str) -> str:
        return op("NPURmsNorm", x, weight(name), epsilon=config.epsilon)

    def heads(x: str, count: int) -> str:
        return op("Transpose", op("Reshape", x, [0, 0, count, size]), perm=[0, 2, 1, 3])

    new, past = op("Shape", "input_ids", start=1), op("Shape", "past.0.key", start=2, end=3)
    total = op("Add", past, new)
    positions = op("Range", op("Squeeze", past), op("Squeeze", total), 1)
    hidden = op("Greater", op("Range", 0, op("Squeeze", total), 1), op("Unsqueeze", positions, [0, 1, 3]))
    angles = np.outer(np.arange(config.longest), np.tile(config.rope_theta ** -(np.arange(0, size, 2) / size), 2))
    cos, sin = (op("Gather", table(angles).astype(dtype), positions) for table in (np.cos, np.sin))
    # The query heads that share a key head are stacked as rows, so that keys and values need no repeating.
    stacked = op("Mul", new, [config.heads // config.key_value_heads])
    by_key_head = op("Concat", [0, config.key_value_heads], stacked, [0], axis=0)
    by_query_head = op("Concat", [0, config.heads], new, [0], axis=0)

    embedding = weight("embed_tokens")
    x = op("Gather", embedding, "input_ids")
    for layer in range(config.layers):
        op.scope = prefix = f"layers.{layer}"
        normed = norm(x, f"{prefix}.input_layernorm")
        q = op("NPURotaryMul", heads(linear(normed, f"{prefix}.self_attn.q_proj"), config.heads), cos, sin)
        k = op("NPURotaryMul", heads(linear(normed, f"{prefix}.self_attn.k_proj"), config.key_value_heads), cos, sin)
        v = heads(linear(normed, f"{prefix}.self_attn.v_proj"), config.key_value_heads)
        k = op("Concat", f"past.{layer}.key", k, axis=2, output=f"present.{layer}.key")
        v = op("Concat", f"past.{layer}.value", v, axis=2, output=f"present.{layer}.value")
        scores = op("MatMul", op("Reshape", q, by_key_head), op("Transpose", k, perm=[0, 1, 3, 2]))
        chances = op("NPUScaledMaskedSoftmax", op("Reshape", scores, by_query_head), hidden, scale=size**-0.5)
        context = op("Reshape", op("MatMul", op("Reshape", chances, by_key_head), v), by_query_head)
        context = op("Reshape", op("Transpose", context, perm=[0, 2, 1, 3]), [0, 0, config.heads * size])
        x = op("Add", x, linear(context, f"{prefix}.self_attn.o_proj"))
        normed = norm(x, f"{prefix}.post_attention_layernorm")
        gate = linear(normed, f"{prefix}.mlp.gate_proj")
        gated = op("Mul", op("Mul", gate, op("Sigmoid", gate)), linear(normed, f"{prefix}.mlp.up_proj"))
        x = op("Add", x, linear(gated, f"{prefix}.mlp.down_proj"))
    op.scope = "head"
    op("MatMul", norm(op("Gather", x, -1, axis=1), "norm"), op("Transpose", embedding), output="logits")

    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def caches(role: str, length: str) -> list[onnx.ValueInfoProto]:
        shape = ["batch", config.key_value_heads, length, size]
        return [helper.make_tensor_value_info(f"{role}.{name}", element, shape) for name in cache_names(config)]

    inputs = [helper.make_tensor_value_info("input_ids", onnx.TensorProto.INT64, ["batch", "new"])]
    outputs = [helper.make_tensor_value_info("logits", element, ["batch", len(weights["model.embed_tokens.weight"])])]
    inputs, outputs = inputs + caches("past", "past"), outputs + caches("present", "total")
    graph = helper.make_graph(op.nodes, "llama", inputs, outputs, op.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18), helper.make_opsetid("npu", 1)])


def cache_names(config: Config) -> list[str]:
    return [f"{layer}.{part}" for layer in range(config.layers) for part in ("key", "value")]


def first_feed(config: Config, tokens: Any, dtype: Any) -> dict[str, np.ndarray]:
    """The inputs for a batch of prompts, with nothing cached yet."""
    empty = np.zeros((len(tokens), config.key_value_heads, 0, config.head_size), dtype)
    return {"input_ids": np.asarray(tokens, np.int64)} | {f"past.{name}": empty for name in cache_names(config)}


def random_weights(config: Config, vocabulary: int, inner: int) -> dict[str, np.ndarray]:
    width, key_width = config.heads * config.head_size, config.key_value_heads * config.head_size
    layer_shapes = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (key_width, width),
        "self_attn.v_proj": (key_width, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {f"layers.{layer}.{name}": shape for layer in range(config.layers) for name, shape in layer_shapes.items()}
    random = np.random.default_rng(0)
    return {
        f"model.{name}.weight": (len(shape) == 1) + random.standard_normal(shape, np.float32) * shape[-1] ** -0.5
        for name, shape in (shapes | {"embed_tokens": (vocabulary, width), "norm": (width,)}).items()
    }
