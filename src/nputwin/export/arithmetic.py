"""Writers of the elementwise operators. Their operands may still need broadcasting, which ONNX does by itself."""

from nputwin.export import extents
from nputwin.export.builder import Builder, Wire
from nputwin.export.writers import carrier, select, writes
from nputwin.formats import casts, dtypes
from nputwin.graph.core import Node
from nputwin.graph.dims import Dim, Shape
from nputwin.ops.core import evaluate

_ALIKE = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "power": "Pow", "absolute": "Abs", "floor": "Floor",
    "ceil": "Ceil", "rint": "Round", "sqrt": "Sqrt", "exp": "Exp", "log": "Log", "tanh": "Tanh", "erf": "Erf",
    "sin": "Sin", "cos": "Cos", "equal": "Equal", "less": "Less", "less_equal": "LessOrEqual",
}  # fmt: skip


@writes(*_ALIKE)
def _alike(op: Builder, node: Node, *operands: Wire) -> Wire:
    return op(_ALIKE[node.op], *operands)


@writes("and", "or", "xor", "not")
def _logical(op: Builder, node: Node, *operands: Wire) -> Wire:
    return op("Bitwise" * node.output.dtype.is_integer + node.op.title(), *operands)


@writes("maximum", "minimum")
def _extreme(op: Builder, node: Node, x: Wire, y: Wire) -> Wire:
    if x.dtype.is_float:
        return op(node.op[:3].title(), x, y)
    return select(op, op("Less", x, y), *((x, y) if node.op == "minimum" else (y, x)))


@writes("negative")
def _negative(op: Builder, node: Node, x: Wire) -> Wire:
    return op("Sub", 0, x) if x.dtype.kind == "uint" else op("Neg", x)


def truncate(op: Builder, x: Wire) -> Wire:
    return op("Mul", op("Sign", x), op("Floor", op("Abs", x)))


writes("trunc")(lambda op, node, x: truncate(op, x))


@writes("divide")
def _divide(op: Builder, node: Node, x: Wire, y: Wire) -> Wire:
    """A runtime may trap on an integer divisor of 0 or -1. For both, our quotient is the product."""
    if x.dtype.is_float or y.number not in (None, 0, -1):
        return op("Div", x, y)
    traps = op("Equal", y, 0)
    if x.dtype.kind == "int":
        traps = op("Or", traps, op("Equal", y, -1))
    return select(op, traps, op("Mul", x, y), op("Div", x, select(op, traps, 1, y)))


@writes("remainder")
def _remainder(op: Builder, node: Node, x: Wire, y: Wire) -> Wire:
    if x.dtype.is_float:
        return op("Mod", x, y, fmod=1)
    rest = op("Sub", x, op("Mul", _divide(op, node, x, y), y))
    return rest if y.number else select(op, op("Equal", y, 0), 0, rest)


@writes("shift_left", "shift_right")
def _shift(op: Builder, node: Node, x: Wire, count: Wire) -> Wire:
    """`BitShift` takes unsigned integers, and leaves open what a count outside the width does."""
    unsigned = dtypes.unsigned_like(x.dtype)

    def shifted(x: Wire) -> Wire:
        places = op.cast(count, unsigned)
        moved = op("BitShift", op.cast(x, unsigned), places, direction=node.op.removeprefix("shift_").upper())
        if count.number not in range(unsigned.bits):
            moved = select(op, op("Less", places, unsigned.bits), moved, 0)
        return op.cast(moved, x.dtype)

    if node.op == "shift_left" or x.dtype is unsigned:
        return shifted(x)
    return select(op, op("Less", x, 0), op("Sub", -1, shifted(op("Sub", -1, x))), shifted(x))


writes("where")(lambda op, node, condition, x, y: select(op, condition, x, y))

# ONNX has no way to raise an error, so a check is left out.
writes("copy", "check")(lambda op, node, x, *others, **attributes: x)


@writes("literal")
def _literal(op: Builder, node: Node, **attributes: object) -> Wire:
    dtype = node.output.dtype
    return op.constant(casts.cast(evaluate(node, [])[0], dtype, carrier(dtype)), carrier(dtype))


@writes("iota")
def _iota(op: Builder, node: Node, *, length: Dim) -> Wire:
    return extents.arange(op, length)


@writes("extents")
def _extents(op: Builder, node: Node, *, dims: Shape) -> Wire:
    return extents.extents(op, dims)
