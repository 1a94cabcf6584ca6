"""How large the elements of an integer tensor can be."""

from nputwin.graph.core import Value
from nputwin.ops.core import CORE

_WORTH_SEARCHING = 4096
"""Elements of an 8-bit constant. Larger ones are weights, which fill their type's range."""


def largest_magnitude(value: Value) -> int:
    return max(map(abs, value_range(value)))


def value_range(value: Value) -> tuple[int, int]:
    """Bounds on an integer tensor's elements, from the types that they were widened from and their zero points."""
    node, own = value.producer, value.dtype.limits
    if node is None:
        is_searched = value.is_constant and (value.dtype.bits > 8 or value.type.size <= _WORTH_SEARCHING)
        data = value.data if is_searched else None
        return own if data is None or not data.size else (int(data.min()), int(data.max()))
    if node.op == "literal":
        return node.attributes["number"], node.attributes["number"]
    if not all(x.dtype.is_integer for x in node.inputs):
        return own
    if node.op in ("cast", "copy", "pad") or CORE[node.op].kind == "view":
        lows, highs = zip(*map(value_range, node.inputs), strict=True)
        least, greatest = min(lows), max(highs)
    elif node.op == "subtract" and (maker := node.inputs[0].producer) is not None and maker.op == "cast":
        (low, high), (least_taken, most_taken) = map(value_range, node.inputs)
        least, greatest = low - most_taken, high - least_taken
    else:
        return own
    return (least, greatest) if own[0] <= least and greatest <= own[1] else own  # or else it may have wrapped
