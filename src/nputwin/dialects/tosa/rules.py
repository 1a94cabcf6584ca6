"""What TOSA's operators share: declared types, levels, and the two ways in which a graph can fail.

An ERROR_IF of the specification is a `require`. A REQUIRE or a level check makes the result unpredictable instead,
and is an `expect` if it concerns parameters, or `expect_each` or `expect_none` if it concerns data.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from nputwin.dialects import custom
from nputwin.dialects.operator import Dialect, Function, Operator
from nputwin.dialects.tosa.tensors import MXINT8_STEP, Declared
from nputwin.errors import InvalidModel, UnpredictableInput
from nputwin.formats import casts, dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.dims import Dim, may_be_at_most, may_equal
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang import static, trace
from nputwin.lang.checks import ResultUnpredictable, require, require_choice
from nputwin.lang.tensor import Tensor, cast

T = TypeVar("T")

UNPREDICTABLE = "the result is unpredictable: "
"""Starts the rule in an error's message."""


class Level(NamedTuple):
    name: str
    rank: int
    kernel: int
    """Also the limit on strides and padding."""
    scale: int
    log2_size: int
    nesting: int
    tensors: int


LEVELS = {
    "EIGHTK": Level("8K", 6, 8192, 256, 31, 6, 64),
    "NONE": Level("none", 32, 2**31 - 1, 2048, 63, 256, 256),
}


class Mode(NamedTuple):
    level: Level = LEVELS["NONE"]
    precise: bool = False
    """Whether every float is held as float64."""
    cuts_reductions: bool = False
    """Whether a reduction that is declared too small gives its first elements, as Arm's model does."""

    def held_as(self, declared: Declared) -> DType:
        return dtypes.float64 if self.precise and declared.is_real else declared.dtype

    def held(self, array: Array, declared: Declared) -> Array:
        """From an array of the declared type."""
        held = casts.cast(array, declared.dtype, self.held_as(declared))
        return held * MXINT8_STEP if self.precise and declared.element == "MXINT8" else held


@dataclass(eq=False)
class TosaNode(SourceNode):
    """A file declares every tensor's type, and some operators have no other source for their outputs'."""

    input_types: Sequence[Declared] = ()
    output_types: Sequence[Declared] = ()
    mode: Mode = Mode()  # noqa: RUF009
    is_draft: bool = False

    @property
    def is_dynamic(self) -> bool:
        return any(None in x.extents for x in (*self.input_types, *self.output_types))


BLOCK_SCALED = 2
"""The version of a node with block-scaled operands. Its inputs and outputs have each one's scales after it."""


def current_node() -> TosaNode:
    node = trace.current().source
    assert isinstance(node, TosaNode)
    return node


def output_dtype() -> DType:
    node = current_node()
    return node.mode.held_as(node.output_types[0])


def custom_definition(domain: str, name: str) -> Operator:
    found = custom.DIALECTS[domain].operators.get(name) if domain in custom.DIALECTS else None
    if not found:
        raise InvalidModel(f"{domain}::{name} is not registered")
    return found[-1]


class _Tosa(Dialect):
    def check_node(self, node: SourceNode) -> None:
        if not isinstance(node, TosaNode):
            raise InvalidModel("TOSA's operators need the types that a .tosa file declares")
        if node.op_type == "CUSTOM":
            custom_definition(node.attributes["domain_name"], node.attributes["operator_name"])

    def check_dtypes(self, node: SourceNode, inputs: Sequence[DType | None]) -> Sequence[DType | None]:
        assert isinstance(node, TosaNode)
        return list(map(node.mode.held_as, node.output_types))


dialect = _Tosa("tosa", ("tosa",))


def _cut(result: Tensor, node: TosaNode) -> Tensor:
    """ExecuTorch writes a sum over all axes as one over a single axis, when it is a branch's condition."""
    declared = node.output_types[0]
    is_alike = len(declared.shape) == len(result.shape) and declared.shape[node.attributes["axis"]] == 1
    if not is_alike or declared.size >= int(result.size):
        return result
    problem = f"{node}: is declared as {declared}, but gives {list(result.shape)}; only its first elements are kept"
    warnings.warn(problem, stacklevel=1)
    return fn.narrow(result.reshape(result.size), 0, 0, declared.size).reshape(*declared.shape)


def as_declared(results: Sequence[Tensor]) -> list[Tensor]:
    """The node's results, which must have the declared shapes, in the declared types."""
    node = current_node()
    for name, result, declared in zip(node.outputs, results, node.output_types, strict=True):
        pairs = zip(result.shape, declared.extents, strict=False)
        fits = result.rank == len(declared.shape) and all(b is None or may_equal(a, b) for a, b in pairs)
        rule = f"output {name!r} is declared as {declared}, but the operands give it another shape"
        require(fits, rule, shape=list(result.shape))
    return [cast(x, node.mode.held_as(to)) for x, to in zip(results, node.output_types, strict=True)]


LOWERINGS: dict[str, Callable[..., Any]] = {}
"""Each operator's function, before `as_declared`."""


def operator(*op_types: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        @functools.wraps(function)
        def lowering(*operands: Tensor, **attributes: Any) -> list[Tensor]:
            returned, node = function(*operands, **attributes), current_node()
            results = [returned] if isinstance(returned, Tensor) else returned
            if node.mode.cuts_reductions and node.op_type.startswith("REDUCE_") and not node.is_dynamic:
                results = [_cut(results[0], node)]
            return as_declared(results)

        dialect.operator(*op_types, outputs=None)(lowering)
        LOWERINGS.update(dict.fromkeys(op_types, function))
        return function

    return register


def expect(holds: object, rule: str, /, **values: Any) -> None:
    if not holds:
        raise ResultUnpredictable(UNPREDICTABLE + rule, **values)


def expect_each(x: Tensor, holds: Tensor, rule: str) -> Tensor:
    return fn.checked(x, holds, UNPREDICTABLE + rule, UnpredictableInput)


def expect_none(x: Tensor, faults: Tensor, rule: str) -> Tensor:
    """x, of any type, unless one of `faults` is true. The error gives their number."""
    count = fn.reduce_sum(cast(faults, dtypes.int64))
    return fn.where(fn.equal(expect_each(count, fn.equal(count, 0), rule), 0), x, 0)


def expect_to_fit(wide: Tensor, bits: int, role: str) -> Tensor:
    half = 1 << (bits - 1)
    return expect_each(wide, (wide >= -half) & (wide < half), f"{role} must fit int{bits}")


def expect_no_wrap(result: Tensor, signs: Tensor, role: str) -> Tensor:
    """For int64, which has no wider type: `signs` is negative where the result has wrapped."""
    return expect_each(result, signs >= 0, f"{role} must fit int64")


def expect_in_level(limit: str, /, **numbers: Sequence[int]) -> None:
    level = current_node().mode.level
    most = getattr(level, limit)
    for name, listed in numbers.items():
        expect(max(listed) <= most, f"level {level.name} limits {name} to {most}", **{name: list(listed)})


def long(x: Tensor) -> Tensor:
    return cast(x, dtypes.int64)


def zero_point(x: Tensor, name: str, position: int) -> int:
    """The value of the node's input at this position, which only INT8 may have away from 0."""
    number = static.array_of(x).item()
    is_allowed = number == 0 or current_node().input_types[position].element == "INT8"
    require(is_allowed, f"{name} must be 0 unless it is INT8", **{name: number})
    return int(number)


def check_axis(axis: int, x: Tensor) -> None:
    require(0 <= axis < x.rank, f"axis must be from 0 to {x.rank - 1}", axis=axis, input=x)


def check_lengths(length: int, /, **lists: Sequence[Dim]) -> None:
    for name, listed in lists.items():
        require(len(listed) == length, f"{name} must have {length} entries", **{name: list(listed)})


def check_least(least: int, /, **lists: Sequence[Dim]) -> None:
    for name, listed in lists.items():
        holds = all(may_be_at_most(least, x) for x in listed)
        require(holds, f"{name} must be at least {least}", **{name: list(listed)})


def ignores_nan(nan_mode: str, x: Tensor) -> bool:
    if x.dtype.is_float:
        require_choice(("PROPAGATE", "IGNORE"), nan_mode=nan_mode)
    return x.dtype.is_float and nan_mode == "IGNORE"


def pairs(flat: Sequence[T]) -> list[tuple[T, T]]:
    return list(zip(flat[::2], flat[1::2], strict=True))
