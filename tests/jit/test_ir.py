"""Where the builder puts expressions, seen in its text and in what the code does."""

from dataclasses import dataclass

import numpy as np
import pytest

from nputwin.formats import dtypes
from nputwin.jit.function import Function
from nputwin.jit.memory import Pointer
from nputwin.jit.peaks import callable_for
from nputwin.jit.target import host_target


def test_an_expression_is_written_once_and_before_the_loops_that_do_not_change_it():
    f = Function(host_target(), 2)
    (x, y), total = f.arguments, f.variable(0)
    with f.loop(0, x) as i, f.loop(0, y) as j:
        total.value = total.value + ((x ^ y) + (i << 3) + (j | 5) + (x ^ y))
    f.finish(total.value)
    order = [word for word in str(f).split() if word in ("xor", "shl", "or", "phi")]
    assert order == ["xor", "phi", "shl", "phi", "or"]


@dataclass(frozen=True)
class Quotients:
    """x // y, added y times."""

    def emit(self, target):
        f = Function(target, 2)
        (x, y), total = f.arguments, f.variable(0)
        with f.loop(0, y):
            total.value = total.value + x // y
        f.finish(total.value)
        return f


def test_a_division_does_not_leave_the_loop_that_guards_it():
    assert [callable_for(Quotients())(17, y) for y in (0, 1, 5)] == [0, 17, 15]


@dataclass(frozen=True)
class Doubles:
    """Each arm computes the same product, which only one of them can have computed."""

    def emit(self, target):
        f = Function(target, 2)
        (address, count), total = f.arguments, f.variable(0)
        cell = Pointer.at(f, address, dtypes.int64)
        with f.loop(0, count) as i:
            for is_odd in f.branches((i & 1).differs(0)):
                total.value = total.value + count * 3 + int(is_odd)
            cell.store(cell.load() * 2)
        f.finish(total.value + count * 3)
        return f


@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_load_stays_in_its_loop_and_an_arm_keeps_its_own_expressions(count):
    cell = np.array([1])
    assert callable_for(Doubles())(cell.ctypes.data, count) == 3 * count * (count + 1) + count // 2
    assert cell[0] == 2**count
