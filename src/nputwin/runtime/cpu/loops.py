"""Running a loop's body, which is a plan of its own, for all of its steps."""

from collections.abc import Callable, Sequence

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.runtime.cpu.advance import Control

_MOST_ROUNDS = 1 << 24
"""In one job, so that its tickets can be counted."""

Repeat = Callable[[Sequence[Array], Sequence[Array], int], bool]
"""Runs the body on these inputs and outputs so many times, each followed by `Advance`. False if the loop has ended."""


def run_loop(
    repeat: Repeat,
    operands: Sequence[Array],
    results: Sequence[Array],
    count: int,
    states: int,
    scanned: int,
    backwards: bool,
    stops: bool,
) -> None:
    """Fill `results`, as the core operator defines them."""
    old, new = [np.array(x, order="C") for x in operands[:states]], list(results[:states])
    given = [np.require(x, requirements=["C", "A"]) for x in operands[states:]]
    direction, stacks = -1 if backwards else 1, results[states:]
    moves = [direction * x.nbytes // max(count, 1) for x in (*given[:scanned], *stacks)]
    moves = [*[0] * (1 + states), *moves[:scanned], *[0] * (len(given) - scanned + states), *moves[scanned:]]
    control = np.array([count - 1 if backwards else 0, direction, stops, states, 1 + len(operands), len(moves), *moves])
    left, goes_on = count, not stops or bool(old[0].all())
    while left and goes_on:
        step = int(control[Control.STEP])
        inputs = [control, *old, *(x[step, ...] for x in given[:scanned]), *given[scanned:]]
        goes_on = repeat(inputs, [*new, *(x[step, ...] for x in stacks)], min(left, _MOST_ROUNDS))
        taken = abs(int(control[Control.STEP]) - step)
        left, (old, new) = left - taken, (new, old) if taken % 2 else (old, new)
    for result, last in zip(results, old, strict=False):
        result[...] = last
