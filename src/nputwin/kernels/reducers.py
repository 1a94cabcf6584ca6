"""Running reductions in generated code, and the passes over a row that a formula's reductions need."""

from functools import reduce
from operator import or_
from typing import NamedTuple

from nputwin.formats import dtypes
from nputwin.jit.function import Function, Strip
from nputwin.jit.vector import Vector, at_least, at_most, select
from nputwin.kernels.arithmetic import OPERATIONS
from nputwin.kernels.formula import Formula, Instruction, Place
from nputwin.ops.reductions import identity


class Reducer:
    """One partial result in each lane."""

    def __init__(self, f: Function, step: Instruction, lanes: int) -> None:
        name = dict(step.attributes)["combine"]
        self._identity = f.constant(identity(name, step.dtype), step.dtype, lanes)
        self._total = f.variable(self._identity)
        self.combine = OPERATIONS[name][0]
        self._block = f.variable(self._identity) if name == "add" and step.dtype.is_float else None
        self._nan = None
        if name in ("maximum", "minimum") and step.dtype.is_float:
            # Noting NaN on the side keeps the chain of dependent instructions one long.
            self._step = at_least if name == "maximum" else at_most
            self._nan = f.variable(f.constant(0, dtypes.int32 if step.dtype.bits == 32 else dtypes.int64, lanes))

    def include(self, x: Vector, strip: Strip) -> None:
        """A strip may be several times as wide as the result. Its parts are then taken in order."""
        x = x if strip.existing is None else select(strip.mask(), x, self._identity)
        lanes, running = self._identity.lanes, self._block or self._total
        x = x.splat(max(strip.lanes, lanes))
        parts = [x.shuffle(range(first, first + lanes)) for first in range(0, x.lanes, lanes)]
        if self._nan is None:
            running.value = reduce(self.combine, parts, running.value)
            return
        running.value = self._step(running.value, reduce(self._step, parts))
        has_nan = reduce(or_, (part.differs(part) for part in parts))
        self._nan.value = self._nan.value | select(has_nan, self._nan.value.filled(-1), 0)

    def end_block(self) -> None:
        """Floats are summed in blocks, so that a long sum does not swamp its last terms."""
        if self._block is not None:
            self._total.value, self._block.value = self._total.value + self._block.value, self._identity

    @property
    def lanes(self) -> Vector:
        total = self._total.value
        return total if self._nan is None else select(self._nan.value.differs(0), float("nan"), total)


class Pass(NamedTuple):
    """One sweep along the inner axes. It saves some values for later passes, and restores those of earlier ones."""

    reductions: list[int]
    stores: list[tuple[int, Place]]
    saves: list[int]
    restores: list[int]

    def roots(self, formula: Formula) -> list[int]:
        return [formula.instructions[number].operands[0] for number in self.reductions] + [n for n, _ in self.stores]


def passes_of(formula: Formula, save: bool) -> list[Pass]:
    """A reduction or a store joins the first pass that has all the reductions that it needs."""
    depth: list[int] = []
    for step in formula.instructions:
        depth.append(max((depth[operand] for operand in step.operands), default=0) + (step.op == "reduce"))
    passes = [Pass([], [], [], []) for _ in range(max(depth) + 1)]
    reductions = [number for number, step in enumerate(formula.instructions) if step.op == "reduce"]
    for number in reductions:
        passes[depth[number] - 1].reductions.append(number)
    for number, place in formula.stores:
        if place.axes() & formula.inner:
            passes[depth[number]].stores.append((number, place))

    computed_in: dict[int, Pass] = {}
    for sweep in passes if save else ():
        for number in formula.reached_from(sweep.roots(formula), [*computed_in, *reductions]):
            if number in computed_in:
                sweep.restores.append(number)
                if number not in computed_in[number].saves:
                    computed_in[number].saves.append(number)
            elif formula.axes[number] & formula.inner and not _is_as_cheap_as_a_load(formula, number):
                computed_in[number] = sweep
    return [sweep for sweep in passes if sweep.reductions or sweep.stores]


def _is_as_cheap_as_a_load(formula: Formula, number: int) -> bool:
    step = formula.instructions[number]
    if step.op == "cast" and formula.instructions[step.operands[0]].dtype.bits >= 16 and not step.dtype.is_narrow:
        step = formula.instructions[step.operands[0]]
    return step.place is not None and not step.operands and step.place.strides[-1] in (0, 1)
