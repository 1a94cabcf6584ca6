import operator
import random

import pytest

from nputwin.graph import dims
from nputwin.graph.assumptions import Assumptions
from nputwin.graph.bindings import Bindings
from nputwin.graph.dims import Undecided, symbol

a, b = symbol("a"), symbol("b")


def test_expressions_evaluate_as_python_integers_do():
    rng = random.Random(0)
    operations = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
    pairs = [*((f, f) for f in operations), (dims.minimum, min), (dims.maximum, max)]
    for _ in range(300):
        numbers = {"a": rng.randrange(9), "b": rng.randrange(9), "c": rng.randrange(-9, 9)}
        pool = [(a, numbers["a"]), (b, numbers["b"]), (symbol("c", True), numbers["c"]), (2, 2), (-3, -3)]
        for _ in range(6):
            (x, m), (y, n), (symbolic, plain) = rng.choice(pool), rng.choice(pool), rng.choice(pairs)
            if n or plain not in (operator.floordiv, operator.mod):
                pool.append((symbolic(x, y), plain(m, n)))
                assert Bindings(numbers)(pool[-1][0]) == pool[-1][1]


def test_equal_polynomials_are_written_alike():
    assert (a + b) * (a - b) == a * a - b * b
    assert (384 * a * b) // (12 * a * b) == 32
    assert (6 * a * b + 6 * a) // (b + 1) == 6 * a
    assert str(2 * a * b - b - 1) == "2*a*b - b - 1"


def test_an_open_question_is_answered_from_the_run_and_guarded():
    assumptions = Assumptions({"a": 5, "b": 7})
    with assumptions.in_force():
        assert a + 1 > 0 and not assumptions.guards
        assert a < b
    (guard,) = assumptions.guards.values()
    assert guard.holds(Bindings({"a": 1, "b": 2})) and not guard.holds(Bindings({"a": 2, "b": 2}))


def test_extents_found_equal_become_one():
    assumptions = Assumptions({"a": 3, "b": 4, "total": 7})
    with assumptions.in_force():
        assert symbol("total") == a + b
    assert assumptions.simplify(2 * symbol("total")) == 2 * a + 2 * b


def test_before_a_run_an_open_question_takes_its_default_or_is_undecided():
    with Assumptions().in_force():
        assert dims.may_equal(a, b) and dims.may_differ(a, b) and not dims.may_equal(a, a + 1)
        with pytest.raises(Undecided):
            int(a)
