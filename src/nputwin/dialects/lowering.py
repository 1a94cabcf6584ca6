"""Writing source nodes as core operators, with errors in the user's names."""

from collections.abc import Mapping, Sequence
from typing import Any

from nputwin.dialects.registry import Call
from nputwin.errors import Error
from nputwin.formats.dtypes import Array
from nputwin.graph.core import Value
from nputwin.graph.types import TensorType
from nputwin.ops import trace
from nputwin.ops.checks import RuleBroken, require
from nputwin.ops.tensor import Tensor


def constant_values(arrays: Mapping[str, Array]) -> dict[str, Value]:
    return {name: Value(TensorType.of(array), data=array) for name, array in arrays.items()}


def lower(call: Call, values: Mapping[str, Value]) -> dict[str, Value]:
    """Add the node's body to the active trace, and return its outputs by name. May raise `RuleBroken`."""
    node, operator, attributes = call
    operands: list[Tensor | None] = []
    for position, name in enumerate(node.inputs):
        data = values[name].data if name else None
        is_empty = operator.dialect.empty_is_absent and data is not None and data.size == 0
        operands.append(None if not name or (is_empty and operator.is_optional(position)) else Tensor(values[name]))
    operator.dialect.check_dtypes(node, [None if x is None else x.dtype for x in operands])
    while operands and operands[-1] is None:
        operands.pop()
    trace.current().source = node
    try:
        returned = operator.function(*operands, **attributes)
    except (ArithmeticError, LookupError, ValueError) as error:  # nonsense that no rule of the operator foresaw
        raise RuleBroken(f"the operands and attributes do not fit together ({error})", **attributes) from error
    results = [returned] if isinstance(returned, Tensor) else list(returned)
    require(len(results) >= len(node.outputs), f"has {len(node.outputs)} outputs, but gives only {len(results)}")
    return {name: result.value for name, result in zip(node.outputs, results, strict=False) if name}


def run_eagerly(call: Call, operands: Sequence[Array | None]) -> list[Array]:
    returned = call.operator.function(*operands, **call.attributes)
    return list(returned) if isinstance(returned, tuple) else [returned]


def as_error(broken: RuleBroken, kind: type[Error], call: Call, values: Mapping[str, Value]) -> Error:
    """The rule, then a line for each value that it concerns; for all the node's inputs if it names none."""
    hints = trace.current().assumptions.hints
    names = {values[name]: name for name in call.node.inputs if name in values}
    shown: dict[str, Any] = broken.values or {f"input {i}": Tensor(value) for i, value in enumerate(names)}
    rows = []
    for label, item in shown.items():
        if isinstance(item, Tensor):
            shape = item.shape if hints is None else tuple(map(int, item.shape))
            name = repr(names[item.value]) if item.value in names else ""
            rows.append((label, name, str(TensorType(item.dtype, shape))))
        elif item is not None and item is not call.node:
            rows.append((label, "", f"{item!r:.200}"))
    widths = [max((len(row[column]) for row in rows), default=0) for column in (0, 1)]
    lines = ["  ".join(filter(None, (a.ljust(widths[0]), b.ljust(widths[1]), c))) for a, b, c in rows]
    error = kind("\n  ".join([broken.rule, *lines]))._at(str(call.node))
    error.__cause__ = broken.__cause__
    return error
