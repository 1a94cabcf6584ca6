"""`Tensor`: a value of the graph being written, with NumPy's operators, broadcasting and views."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, TypeAlias

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.formats.floats import Rounding
from nputwin.graph import dims
from nputwin.graph.core import Node, Value
from nputwin.graph.dims import Dim, Expression, Shape, is_literal, may_equal, may_line_up, same_shape
from nputwin.graph.types import TensorType
from nputwin.lang import trace
from nputwin.lang.checks import RuleBroken, checked_axes, may_broadcast_to, require
from nputwin.ops.core import make_node
from nputwin.ops.elementwise import OPERAND_KINDS

Operand: TypeAlias = "Tensor | float | Dim"
_Key: TypeAlias = "Dim | slice | EllipsisType | None"


def _binary(op: str, reflected: bool = False) -> Any:
    return (lambda x, y: apply(op, y, x)) if reflected else (lambda x, y: apply(op, x, y))


class Tensor:
    """Operands share an element type, and a number takes the tensor's.

    Arithmetic on a narrow type widens, computes and rounds back. `/` on integers rounds toward zero.
    `==` is identity: use `equal`.
    """

    __slots__ = ("dtype", "rank", "value")
    __array_ufunc__ = None

    def __init__(self, value: Value) -> None:
        self.value, self.dtype, self.rank = value, value.dtype, len(value.shape)

    @property
    def shape(self) -> Shape:
        assumptions = trace.current().assumptions
        return tuple(map(assumptions.simplify, self.value.shape)) if assumptions.replacements else self.value.shape

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shift_left"), _binary("shift_right")
    __lt__, __gt__ = _binary("less"), _binary("less", True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", True)

    def __neg__(self) -> Tensor:
        return apply("negative", self)

    def __abs__(self) -> Tensor:
        return apply("absolute", self)

    def __invert__(self) -> Tensor:
        return apply("not", self)

    def __bool__(self) -> bool:
        raise RuleBroken("a tensor has no truth value while it is traced; select with where()")

    def __repr__(self) -> str:
        return str(self.value.type)

    def reshape(self, *shape: Dim) -> Tensor:
        """One extent may be -1, for whatever remains."""
        wanted, size = list(shape), self.size
        free = [axis for axis, dim in enumerate(shape) if is_literal(dim, -1)]
        others = dims.product(dim for dim in shape if not is_literal(dim, -1))
        valid = len(free) <= 1 and all(is_literal(dim, -1) or dims.may_be_at_most(0, dim) for dim in shape)
        if valid and free and (valid := dims.may_differ(others, 0)):
            wanted[free[0]] = size // others
        valid = valid and may_equal(dims.product(wanted), size)
        require(valid, "the new shape must hold exactly the tensor's elements", tensor=self, shape=list(shape))
        return self if same_shape(self.shape, wanted) else emit("reshape", self, shape=tuple(wanted))

    def transpose(self, *order: int) -> Tensor:
        require(len(order) == self.rank, "the order must name every axis", tensor=self, order=list(order))
        order = checked_axes(order, self.rank, tensor=self)
        return self if order == tuple(range(self.rank)) else emit("transpose", self, order=order)

    def broadcast_to(self, shape: Sequence[Dim]) -> Tensor:
        own, shape = self.shape, tuple(shape)
        if same_shape(own, shape):
            return self
        require(may_broadcast_to(own, shape), "the tensor must broadcast to the shape", tensor=self, shape=list(shape))
        return emit("broadcast", self._with_visible_ones(shape), shape=shape)

    def _with_visible_ones(self, shape: Shape) -> Tensor:
        """An extent that repeats must be the number 1, not an expression that equals 1 in this run."""
        pairs = zip(self.shape, shape[len(shape) - self.rank :], strict=True)
        plain = tuple(dim if is_literal(dim, 1) or may_line_up(dim, wanted) else 1 for dim, wanted in pairs)
        return self if same_shape(plain, self.shape) else emit("reshape", self, shape=plain)

    def __getitem__(self, key: _Key | tuple[_Key, ...]) -> Tensor:
        """NumPy's basic indexing. Bounds may be symbolic."""
        keys = list(key) if isinstance(key, tuple) else [key]
        spare = self.rank - sum(entry is not None and entry is not ... for entry in keys)
        require(spare >= 0, "there are more indices than axes", tensor=self)
        at = next((position for position, entry in enumerate(keys) if entry is ...), len(keys))
        keys[at : at + 1] = [slice(None)] * spare
        windows, shape, extents = [], list["Dim"](), iter(self.shape)
        for entry in keys:
            if entry is None:
                shape.append(1)
            elif isinstance(entry, slice):
                windows.append(_window(entry, next(extents)))
                shape.append(windows[-1][2])
            else:
                require(isinstance(entry, int | Expression), "an index must be an integer or a slice", index=entry)
                extent = next(extents)
                index = from_front(entry, extent)  # type: ignore[arg-type]
                inside = dims.may_be_at_most(0, index) and dims.may_be_at_most(index + 1, extent)
                require(inside, "the index is out of range", tensor=self, index=entry)
                windows.append((index, 1, 1))
        return self.window(*windows).reshape(*shape)

    def window(self, *axes: tuple[Dim, int, Dim]) -> Tensor:
        """A slice, given as start, step and length for each axis. The caller has shown that it lies inside."""
        if all(step == 1 and same_shape((start, length), (0, dim)) for (start, step, length), dim in
               zip(axes, self.shape, strict=True)):  # fmt: skip
            return self
        starts, steps, shape = zip(*axes, strict=True)
        return emit("slice", self, starts=starts, steps=steps, shape=shape)


def from_front(index: Dim, extent: Dim) -> Dim:
    """A negative index counts from the end."""
    return index if dims.may_be_at_most(0, index) else index + extent


def _window(part: slice, extent: Dim) -> tuple[Dim, int, Dim]:
    step = 1 if part.step is None else int(part.step)
    require(step != 0, "a step cannot be 0")
    least, greatest = (0, extent) if step > 0 else (-1, extent - 1)

    def bound(given: Dim | None, default: Dim) -> Dim:
        if isinstance(given, int) and abs(given) >= 1 << 62:  # the customary "to the end", past any real extent
            return greatest if given > 0 else least
        return default if given is None else dims.clamp(from_front(given, extent), least, greatest)

    start = bound(part.start, least if step > 0 else greatest)
    span = bound(part.stop, greatest if step > 0 else least) - start
    span = span if step > 0 else -span
    length = dims.ceil_div(span, abs(step)) if dims.may_be_at_most(0, span) else 0
    return start, 1 if is_literal(length, 1) else step, length


def emit_all(op: str, *operands: Tensor, **attributes: Any) -> list[Tensor]:
    """Add a core node whose rules the caller has checked."""
    return list(map(Tensor, _add(op, operands, attributes).outputs))


def emit(op: str, *operands: Tensor, **attributes: Any) -> Tensor:
    return Tensor(_add(op, operands, attributes).output)


def _add(op: str, operands: Sequence[Tensor], attributes: dict[str, Any]) -> Node:
    active = trace.current()
    active.graph.nodes.append(node := make_node(op, [x.value for x in operands], attributes, active.source))
    return node


def constant(array: Array, dtype: DType | None = None) -> Tensor:
    return Tensor(Value(TensorType(dtype or dtypes.as_dtype(array.dtype), array.shape), data=array))


def as_tensor(x: Operand, dtype: DType) -> Tensor:
    """A tensor as it is; a number or an extent as a scalar of this type."""
    if isinstance(x, Tensor):
        return x
    if isinstance(x, Expression):
        return cast(emit("extents", dims=(x,)).reshape(), dtype)
    if dtype.is_integer:
        least, greatest = dtype.limits
        require(isinstance(x, int) and least <= x <= greatest, f"the number must fit {dtype}", number=x)
    return emit("literal", number=float(x) if dtype.is_float else x, dtype=dtype)


def broadcast_shape(*shapes: Shape, **values: Any) -> Shape:
    """The shape that all of these broadcast to. `values` are shown if there is none."""
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, dim in enumerate(shape, rank - len(shape)):
            found = result[axis]
            if dim is found or is_literal(dim, 1):
                continue
            if is_literal(found, 1):
                result[axis] = dim
            elif may_line_up(found, dim):
                result[axis] = trace.current().assumptions.joined(found, dim)
            elif may_equal(found, 1):
                result[axis] = dim
            else:
                require(may_equal(dim, 1), "the shapes must broadcast to one shape", **values)
    return tuple(result)


def broadcast(*tensors: Tensor) -> list[Tensor]:
    first, *others = shapes = [x.shape for x in tensors]
    if all(map(same_shape, others, itertools.repeat(first))):
        return list(tensors)
    shape = broadcast_shape(*shapes, **dict(zip("abcdefgh", tensors, strict=False)))
    return [x.broadcast_to(shape) for x in tensors]


def common_dtype(*operands: Operand) -> DType:
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if len({x.dtype for x in tensors}) > 1:
        raise RuleBroken("the operands must have one element type", **dict(zip("abcdefgh", tensors, strict=False)))
    return tensors[0].dtype


def apply(op: str, *operands: Operand) -> Tensor:
    """An arithmetic core operator, with broadcasting."""
    dtype = common_dtype(*operands)
    if dtype.kind not in OPERAND_KINDS[op]:
        raise RuleBroken(f"{op} is not defined for {dtype}")
    wide = wide_dtype(dtype)
    tensors = [x if isinstance(x, Tensor) and x.dtype is wide else cast(as_tensor(x, wide), wide) for x in operands]
    result = Tensor(_add(op, broadcast(*tensors), {}).output)
    return round_to(result, dtype) if dtype.is_narrow and result.dtype is wide else result


def cast(
    x: Tensor, dtype: DType, *, rounding: Rounding | None = None, saturate: bool = False, quantises: bool = False
) -> Tensor:
    """Convert as `formats.casts.cast` does."""
    if x.dtype is dtype:
        return x
    require("string" not in (x.dtype.kind, dtype.kind), "strings cannot be cast", tensor=x, to=dtype)
    return emit("cast", x, source=x.dtype, target=dtype, rounding=rounding, saturate=saturate, quantises=quantises)


def wide_dtype(dtype: DType) -> DType:
    if not dtype.is_narrow:
        return dtype
    return dtypes.float32 if dtype.is_float else dtypes.int8


def widen(x: Tensor) -> Tensor:
    """x in the type that the node computes in: float32 at least, for a float."""
    return cast(x, wide_dtype(x.dtype)) if x.dtype.is_narrow else x


def round_to(x: Tensor, dtype: DType) -> Tensor:
    """A result as the node stores it in `dtype`."""
    return x if x.dtype is dtype else cast(x, dtype, saturate=dtype.is_float and trace.current().precision.saturate)
