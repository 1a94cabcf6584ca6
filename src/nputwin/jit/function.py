"""A function of generated code: its loops, branches and variables."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.jit.ir import Block, Builder, Operand
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, constant, convert, i32, intrinsic, lane_numbers

Index: TypeAlias = "Vector | int"
"""An int64 scalar, or a number known while the code is written."""

ENTRY = "kernel"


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
        return self._like.like(
            self._like.builder.instruction(type_ := self._like.ir.type, f"load {type_}, {self._slot.typed}")
        )

    @value.setter
    def value(self, new: Vector) -> None:
        self._like.builder.statement(f"store {new.splat(self._like.lanes).ir.typed}, {self._slot.typed}")


class Function:
    """The one function of a module. By default its arguments and its result are int64; addresses travel as integers.

    A Python `for` unrolls, and a `with` is a loop or a branch in the generated code.
    """

    address_space = 0
    aligns_strips = False
    """Whether every whole, dense strip starts on a multiple of its size in bytes."""

    calling_convention = "ccc"
    wants_all_passes = False
    """Of LLVM's. Most code is no faster for them, and they double the time to compile it."""
    hides_counters = False
    """From LLVM's strength reduction, which takes a quarter of its time. Most formulas are as fast without it on
    x86, whose addresses take a base and a scaled counter. A matmul's are not."""

    def __init__(self, target: Target, arguments: int | list[str], result: str = "i64") -> None:
        self.target, self.builder, self._result = target, Builder(), result
        types = ["i64"] * arguments if isinstance(arguments, int) else arguments
        self.arguments = [Vector(self.builder, self.builder.register(type_), dtypes.int64) for type_ in types]
        # Without "no-builtins" LLVM turns a copying loop into a call of memcpy.
        self.attributes = ["nounwind", '"no-builtins"', '"no-stack-arg-probe"']

    def __str__(self) -> str:
        signature = f"{self._result} @{ENTRY}({', '.join(x.ir.typed for x in self.arguments)})"
        head = f"define {self.calling_convention} {signature} {' '.join(self.attributes)} {{"
        return "\n".join([*self.builder.declarations, head, str(self.builder), "}"])

    def constant(self, number: float, dtype: DType = dtypes.int64, lanes: int = 1) -> Vector:
        return constant(self.builder, number, dtype, lanes)

    def index(self, index: Index) -> Vector:
        return self.constant(index) if isinstance(index, int) else index

    def stack_slot(self, type_: str) -> Operand:
        slot = Operand("ptr", self.builder.register("ptr").name)
        self.builder.entry.lines.append(f"{slot.name} = alloca {type_}")
        return slot

    def variable(self, initial: Index) -> Variable:
        return Variable(self, self.index(initial))

    @contextmanager
    def when(self, condition: Vector, likely: bool | None = None) -> Iterator[None]:
        builder, then, end = self.builder, self.builder.new_block(), self.builder.new_block()
        builder.branch(condition.ir, then, end, then, likely)
        with builder.scope():
            yield
        builder.jump(end, end)

    def branches(self, condition: Vector) -> Iterator[bool]:
        """Write the loop's body twice: where the condition holds, and where it does not."""
        return self.builder.arms(condition.ir)

    @contextmanager
    def forever(self) -> Iterator["Loop"]:
        builder, preheader = self.builder, self.builder.block
        loop = Loop(builder, builder.new_block(), builder.new_block())
        builder.jump(loop.head, loop.head)
        with builder.scope(preheader):
            yield loop
        builder.jump(loop.head, loop.exit)

    @contextmanager
    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Vector]:
        """`for i in range(start, stop, step)`, with a positive step."""
        builder, (start, stop, step) = self.builder, map(self.index, (start, stop, step))
        if 0 < ((stop - start).ir.number or 0) <= (step.ir.number or 0):
            yield start
            return
        preheader, body, end = builder.block, builder.new_block(), builder.new_block()
        builder.branch((start < stop).ir, body, end, body)
        with builder.scope(preheader):
            position = start.like(builder.register("i64"))
            yield self._opaque(position) if self.hides_counters and self.target.is_x86 else position
            following = start.like(builder.instruction("i64", f"add nsw {position.ir.typed}, {step.ir.name}"))
            incoming = f"[{start.ir.name}, %{preheader.label}], [{following.ir.name}, %{builder.block.label}]"
            body.lines.insert(0, f"{position.ir.name} = phi i64 {incoming}")
            builder.branch((following < stop).ir, body, end, end)

    def _opaque(self, counter: Vector) -> Vector:
        text = f'call i64 asm "", "=r,0"({counter.ir.typed}) memory(none) nounwind'
        return counter.like(self.builder.instruction("i64", text))

    def strips(self, start: Index, stop: Index, lanes: int) -> Iterator[Strip]:
        """Write the loop's body twice: in a loop over the whole strips, and for a last, partial one."""
        rest = self.index(stop - start) & (lanes - 1)
        whole = stop - rest
        if (whole - start).ir.number != 0:
            with self.loop(start, whole, lanes) as position:
                yield Strip(position, lanes)
        if rest.ir.number != 0:
            with self.when(rest > 0):
                yield Strip(whole, lanes, rest)

    def wide_strips(self, start: Index, stop: Index, lanes: int, count: int) -> Iterator[Strip]:
        """As `strips`, but `count` at a time while they last, which gives a long formula work to overlap."""
        if count > 1:
            first, start = start, self.index(stop - ((stop - start) & (count * lanes - 1)))
            with self.loop(first, start, count * lanes) as position:
                yield Strip(position, count * lanes)
        yield from self.strips(start, stop, lanes)

    def finish(self, result: Index = 0) -> None:
        self.builder.terminate(f"ret {self.index(result).ir.typed}")

    def call(self, address: Vector, *arguments: Index) -> Vector:
        """Call another such function."""
        callee = convert(self.builder, "inttoptr", address.ir, "ptr")
        listed = ", ".join(self.index(argument).ir.typed for argument in arguments)
        return address.like(self.builder.instruction("i64", f"call i64 {callee.name}({listed})"))

    def pause(self) -> None:
        """Tell the core that this is a waiting loop."""
        if self.target.is_x86:
            intrinsic(self.builder, "x86.sse2.pause", [], "void")
        elif self.target.is_arm:
            intrinsic(self.builder, "aarch64.isb", [], "void", i32(15))


class Loop(NamedTuple):
    builder: Builder
    head: Block
    exit: Block

    def leave_if(self, condition: Vector) -> None:
        rest = self.builder.new_block()
        self.builder.branch(condition.ir, self.exit, rest, rest)
