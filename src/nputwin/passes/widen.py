"""The graph of the float64 engine: floats are widened, and quantisers are kept."""

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph.core import Graph, Node, Value
from nputwin.lang.tensor import Tensor, cast, emit, emit_all
from nputwin.passes.driver import retype


def _wide(dtype: DType) -> DType:
    return dtypes.float64 if dtype in dtypes.FLOATS else dtype


def widen_to_float64(graph: Graph) -> Graph:
    """Compute every float16, bfloat16 and float32 value in float64. Inputs may be of either width."""
    return retype(graph, lambda x: x if x.is_constant else Value(x.type._replace(dtype=_wide(x.dtype))), _widened)


def _widened(node: Node, operands: list[Tensor]) -> list[Tensor]:
    attributes = node.attributes
    if node.op == "cast":
        options = {name: attributes[name] for name in ("rounding", "saturate", "quantises")}
        target = attributes["target"] if attributes["quantises"] else _wide(attributes["target"])
        results = [cast(operands[0], target, **options)]
    elif node.op == "literal":
        results = [emit("literal", number=attributes["number"], dtype=_wide(attributes["dtype"]))]
    elif node.op in ("bitcast", "call"):  # these depend on the declared type
        declared = (cast(new, old.dtype) for new, old in zip(operands, node.inputs, strict=True))
        results = emit_all(node.op, *declared, **attributes)
    else:
        # A table or a matrix of weights stays narrow: only what is read from it is widened.
        kept = {"gather": 0, "matmul": 1, "convolution": 1}.get(node.op)
        operands = [x if position == kept else cast(x, _wide(x.dtype)) for position, x in enumerate(operands)]
        attributes = attributes if node.body is None else {**attributes, "body": widen_to_float64(node.body)}
        results = emit_all(node.op, *operands, **attributes)
    return [cast(x, _wide(x.dtype)) for x in results]
