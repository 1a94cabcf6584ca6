"""The last step of a loop's body. It moves the body's inputs and outputs on to the next step's, and copies nothing."""

from dataclasses import dataclass
from enum import IntEnum

from nputwin.formats import dtypes
from nputwin.jit.function import Function
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target

ENDED = 1 << 40
"""What it returns in a fault's place when the loop's condition has become false."""


class Control(IntEnum):
    """The words of the body's first input. Then each input and output has one: the bytes by which it moves."""

    STEP = 0
    DIRECTION = 1
    STOPS = 2
    STATES = 3
    INPUTS = 4
    BUFFERS = 5
    MOVES = 6


@dataclass(frozen=True)
class Advance:
    def emit(self, target: Target) -> Function:
        f = Function(target, 5)
        bases = Pointer.at(f, f.arguments[1], dtypes.int64)
        control = Pointer.at(f, bases.load(), dtypes.int64)
        step, direction, stops, states, inputs, buffers = ((control + word).load() for word in range(Control.MOVES))
        control.store(step + direction)
        with f.loop(0, states) as state:  # each state is read from one buffer and written to another, in turn
            read, written = bases + 1 + state, bases + inputs + state
            old, new = read.load(), written.load()
            read.store(new)
            written.store(old)
        with f.loop(states + 1, buffers) as number:
            (bases + number).store((bases + number).load() + (control + Control.MOVES + number).load())
        with f.when(stops.differs(0)), f.when(~Pointer.at(f, (bases + 1).load(), dtypes.bool_).load()):
            f.finish(ENDED)
        f.finish()
        return f
