"""Multiplying 8-bit inputs as bytes, four to an instruction's lane, where the weights are small enough for that."""

from collections.abc import Sequence

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.dims import is_literal
from nputwin.graph.types import TensorType
from nputwin.ops import functions as fn
from nputwin.ops.tensor import Tensor, cast, emit
from nputwin.passes.integers import largest_magnitude
from nputwin.passes.rewrite import Rewriter


def multiply_bytes(graph: Graph, byte: DType, largest_weight: int) -> Graph:
    """`(x - zero) @ w` becomes `x @ w - zero * sum(w)`, with x as a `byte`. Sums wrap, so that is exact."""
    if not largest_weight or not any(node.op == "matmul" and _centred_bytes(node) for node in graph.nodes):
        return graph
    rewriter = Rewriter(graph)

    def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
        found = _centred_bytes(node) if node.op == "matmul" else None
        weights = _beneath_broadcast(inputs[1]).data if found else None
        if found is None or weights is None or weights.shape != inputs[1].shape[-2:] or len(weights) % 4:
            return rewriter.keep(node, inputs)
        if weights.min(initial=0) < -largest_weight or weights.max(initial=0) > min(largest_weight, 127):
            return rewriter.keep(node, inputs)
        x, *zeros = (Tensor(rewriter.renamed(value)) for value in found)

        def product() -> Tensor:
            codes, offsets = x, [cast(zero.reshape(), dtypes.int32) for zero in zeros]
            if x.dtype is not byte:  # flipping the top bit moves every code by 128
                codes = fn.bitcast(fn.bitcast(x, dtypes.uint8) ^ 128, byte)
                offsets.append(fn.full((), 128 if byte is dtypes.uint8 else -128, dtypes.int32))
            result, sums = emit("matmul", codes, Tensor(inputs[1]), **node.attributes), weights.sum(0, np.int32)
            for offset in offsets:
                result = result - Tensor(Value(TensorType.of(sums), data=sums)) * offset
            return result

        return rewriter.traced(node, product)

    return rewriter.run(rule)


def _beneath_broadcast(value: Value) -> Value:
    return value.producer.inputs[0] if value.producer is not None and value.producer.op == "broadcast" else value


def _centred_bytes(product: Node) -> list[Value] | None:
    """The bytes that the left operand was widened from, and the one zero point that was taken from them, if any."""
    maker, zeros = product.inputs[0].producer, list[Value]()
    if product.output.dtype is not dtypes.int32 or product.attributes["summed"] != 1:
        return None
    if maker is not None and maker.op == "subtract":
        zeros.append(_beneath_broadcast(maker.inputs[1]))
        maker = maker.inputs[0].producer
    if maker is None or maker.op != "cast" or maker.inputs[0].dtype not in (dtypes.int8, dtypes.uint8):
        return None
    # The difference must not have wrapped in 16 bits.
    are_small = all(is_literal(zero.type.size, 1) and largest_magnitude(zero) <= 255 for zero in zeros)
    return [maker.inputs[0], *zeros] if are_small and maker.output.dtype is dtypes.int16 else None
