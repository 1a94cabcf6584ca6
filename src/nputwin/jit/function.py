"""A function of generated code: its loops, branches and variables."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, constant, intrinsic, lane_numbers, llvm_type

Index: TypeAlias = "Vector | int"
"""An int64 scalar, or a number known while the code is written."""

ENTRY = "kernel"
_WORD = ir.IntType(64)


class Strip(NamedTuple):
    """`lanes` consecutive positions of a loop. If `existing` is given, only that many of them exist."""

    start: Vector
    lanes: int
    existing: Vector | None = None

    def mask(self) -> Vector:
        assert self.existing is not None
        return lane_numbers(self.start.builder, self.lanes, dtypes.int32) < self.existing.to(dtypes.int32)

    def positions(self) -> Vector:
        return self.start + lane_numbers(self.start.builder, self.lanes)


class Variable:
    """A value that loops and branches can change."""

    def __init__(self, function: "Function", initial: Vector) -> None:
        self._like, self._slot = initial, function.stack_slot(initial.ir.type)
        self.value = initial

    @property
    def value(self) -> Vector:
        return self._like.like(self._like.builder.load(self._slot, typ=self._like.ir.type))

    @value.setter
    def value(self, new: Vector) -> None:
        self._like.builder.store(new.splat(self._like.lanes).ir, self._slot)


class Function:
    """The one function of a module. By default its arguments and its result are int64; addresses travel as integers.

    A Python `for` unrolls, and a `with` is a loop or a branch in the generated code.
    """

    address_space = 0
    aligns_strips = False
    """Whether every whole, dense strip starts on a multiple of its size in bytes."""

    def __init__(self, target: Target, arguments: int | list[Any], result: Any = _WORD) -> None:
        self.target, self.module = target, ir.Module()
        self.module.triple = target.triple
        types = [_WORD] * arguments if isinstance(arguments, int) else arguments
        self.ir = ir.Function(self.module, ir.FunctionType(result, types), ENTRY)
        self._entry = ir.IRBuilder(self.ir.append_basic_block())
        self.builder = ir.IRBuilder(self.ir.append_basic_block())
        self._entry.position_before(self._entry.branch(self.builder.block))
        self.arguments = [Vector(self.builder, argument, dtypes.int64) for argument in self.ir.args]
        # Without "no-builtins" LLVM turns a copying loop into a call of memcpy.
        set.update(self.ir.attributes, {"nounwind", '"no-builtins"', '"no-stack-arg-probe"'})

    def constant(self, number: float, dtype: DType = dtypes.int64, lanes: int = 1) -> Vector:
        return constant(self.builder, number, dtype, lanes)

    def index(self, index: Index) -> Vector:
        return self.constant(index) if isinstance(index, int) else index

    def stack_slot(self, type_: Any) -> Any:
        slot = self._entry.alloca(type_)
        slot.type = ir.PointerType()
        return slot

    def variable(self, initial: Index) -> Variable:
        return Variable(self, self.index(initial))

    @contextmanager
    def when(self, condition: Vector, likely: bool | None = None) -> Iterator[None]:
        with self.builder.if_then(condition.ir, likely):
            yield

    def branches(self, condition: Vector) -> Iterator[bool]:
        """Write the loop's body twice: where the condition holds, and where it does not."""
        with self.builder.if_else(condition.ir) as arms:
            for holds, arm in zip((True, False), arms, strict=True):
                with arm:
                    yield holds

    @contextmanager
    def forever(self) -> Iterator["Loop"]:
        loop = Loop(self, self.ir.append_basic_block(), self.ir.append_basic_block())
        self.builder.branch(loop.head)
        self.builder.position_at_end(loop.head)
        yield loop
        self.builder.branch(loop.head)
        self.builder.position_at_end(loop.exit)

    @contextmanager
    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Vector]:
        """`for i in range(start, stop, step)`, with a positive step."""
        counter = self.variable(start)
        with self.forever() as loop:
            position = counter.value
            loop.leave_if(position >= stop)
            yield position
            counter.value = position.like(self.builder.add(position.ir, self.index(step).ir, flags=["nsw"]))

    def strips(self, start: Index, stop: Index, lanes: int) -> Iterator[Strip]:
        """Write the loop's body twice: in a loop over the whole strips, and for a last, partial one."""
        length = stop - start
        rest = length % lanes if isinstance(length, int) else length & (lanes - 1)
        whole = self.index(stop - rest)
        with self.loop(start, whole, lanes) as position:
            yield Strip(position, lanes)
        if lanes > 1 and not (isinstance(rest, int) and rest == 0):
            with self.when(self.index(rest) > 0):
                yield Strip(whole, lanes, self.index(rest))

    def wide_strips(self, start: Index, stop: Index, lanes: int, count: int) -> Iterator[Strip]:
        """As `strips`, but `count` at a time while they last, which gives a long formula work to overlap."""
        if count > 1:
            first, start = start, self.index(stop - ((stop - start) & (count * lanes - 1)))
            with self.loop(first, start, count * lanes) as position:
                yield Strip(position, count * lanes)
        yield from self.strips(start, stop, lanes)

    def finish(self, result: Index = 0) -> None:
        self.builder.ret(self.index(result).ir)

    def call(self, address: Vector, *arguments: Index) -> Vector:
        """Call another such function."""
        signature = ir.FunctionType(_WORD, [_WORD] * len(arguments))
        callee = self.builder.inttoptr(address.ir, signature.as_pointer())
        return address.like(self.builder.call(callee, [self.index(argument).ir for argument in arguments]))

    def pause(self) -> None:
        """Tell the core that this is a waiting loop."""
        if self.target.is_x86:
            intrinsic(self.builder, "x86.sse2.pause", [], ir.VoidType())
        elif self.target.is_arm:
            intrinsic(self.builder, "aarch64.isb", [], ir.VoidType(), llvm_type(dtypes.int32)(15))


class Loop(NamedTuple):
    function: Function
    head: Any
    exit: Any

    def leave_if(self, condition: Vector) -> None:
        rest = self.function.ir.append_basic_block()
        self.function.builder.cbranch(condition.ir, self.exit, rest)
        self.function.builder.position_at_end(rest)
