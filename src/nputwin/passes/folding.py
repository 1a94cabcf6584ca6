"""Computing work on constants once, before any run."""

from collections.abc import Callable, MutableMapping
from typing import NamedTuple

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.graph.core import Graph, Node, Value, exact_key
from nputwin.lang.composites import outline
from nputwin.lang.tensor import Tensor
from nputwin.ops.core import CORE, evaluate, is_stored
from nputwin.ops.scaled import ScaledWeights
from nputwin.passes.driver import rule
from nputwin.passes.patterns import Op

_SMALL = 4096
"""Elements that a folded constant may have even if its operands have fewer."""
_LARGEST_JOINED = 1 << 26
"""Elements of one that outgrows each of its operands. A chain of such nodes doubles it again and again."""
_LARGEST_SUM = 1 << 22
_WORTH_LAYING_OUT = 1 << 17
"""Elements of a transposed constant that is stored anew, so that kernels read it densely."""

_ELEMENTWISE = [name for name, op in CORE.items() if op.kind == "elementwise"]


class Constant(NamedTuple):
    """A constant seen through views."""

    elements: Array
    stored: int
    """How many elements lie in memory."""
    key: object
    """Names it in any plan."""


def _reads_constants(node: Node) -> bool:
    return all(map(is_stored, node.inputs))


@rule(Op([*_ELEMENTWISE, "concat", "gather", "pad", "reshape", "transpose"], where=_reads_constants))
def fold_constants(node: Node, folded: MutableMapping[object, Value]) -> Tensor | None:
    """Unless the result would take more memory than its operands. `folded` shares results between a session's plans.

    Sums of floats are left to the kernels: NumPy's order of addition depends on the machine.
    """
    if not isinstance(size := node.output.type.size, int):
        return None
    if node.op == "transpose" and size > _WORTH_LAYING_OUT:
        return None
    operands = list(filter(None, map(as_constant, node.inputs)))
    sizes = [operand.stored for operand in operands]
    if len(operands) < len(node.inputs) or size > max(_SMALL, *sizes, min(sum(sizes), _LARGEST_JOINED)):
        return None
    key = (node.op, exact_key(node.attributes), *(operand.key for operand in operands))
    if (value := folded.get(key)) is None:
        (data,) = evaluate(node, [operand.elements for operand in operands])
        if node.op == "reshape" and np.may_share_memory(data, operands[0].elements):
            return None  # it is a view, which costs nothing
        folded[key] = value = Value(node.output.type, data=np.asarray(data, order="C"))
    return Tensor(value)


fold_arithmetic = rule(Op(_ELEMENTWISE, where=_reads_constants))(fold_constants.function)


def as_constant(value: Value) -> Constant | None:
    node = value.producer
    if isinstance(value, ScaledWeights):
        return None
    if value.data is not None:
        return Constant(value.data, value.data.size, value)
    if node is None or not (CORE[node.op].kind == "view" or node.op == "literal"):
        return None
    if not all(isinstance(dim, int) for dim in (*value.shape, *node.attributes.get("starts", ()))):
        return None
    if node.op == "literal":
        return Constant(evaluate(node, [])[0], 1, exact_key(node.attributes))
    base = as_constant(node.inputs[0])
    if base is None or (node.op == "reshape" and base.elements.size > max(_SMALL, base.stored)):
        return None  # a reshape would copy the broadcast
    return Constant(evaluate(node, [base.elements])[0], base.stored, (base.key, node.op, exact_key(node.attributes)))


@rule(Op(["matmul", "reduce"], where=_reads_constants))
def compute_once(node: Node, folded: MutableMapping[object, Value], compute: Callable[[Graph], Array]) -> Tensor | None:
    """Sums of constants. `compute` runs the kernel that every run would have run, so no bit changes."""
    if not isinstance(size := node.output.type.size, int):
        return None
    operands = list(filter(None, map(as_constant, node.inputs)))
    if len(operands) < len(node.inputs) or size > max(_LARGEST_SUM, *(x.stored for x in operands)):
        return None
    if any(x.elements.size > max(_LARGEST_SUM, x.stored) for x in operands):  # a broadcast, which may take hours
        return None
    if (value := folded.get(key := (node.op, exact_key(node.attributes), *(x.key for x in operands)))) is None:
        folded[key] = value = Value(node.output.type, data=compute(outline([node], node.outputs)[0]))
    return Tensor(value)
