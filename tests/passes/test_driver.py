import numpy as np
import pytest

import nputwin
from nputwin.formats import dtypes
from nputwin.lang.tensor import cast
from nputwin.passes import pipelines
from nputwin.passes.driver import Inexact, rule
from nputwin.passes.patterns import Any, Op
from nputwin.runtime.cpu import engine
from tests.support import parse, refusal

pytestmark = pytest.mark.cpu_only
X = np.float32([1, -2])


@rule(Op("negative", Any("x")))
def drop_the_sign(x):
    return x


@rule(Op("negative", Any("x")))
def narrow_it(x):
    return cast(x, dtypes.float16)


@rule(Op("negative", Any("x")))
def negate_again(x):
    return -x


@rule(Op("negative"))
def look_up_nothing(node):
    return {}["absent"]


def negated(monkeypatch, stage, **options):
    monkeypatch.setattr(engine, "CPU", [stage, *pipelines.CPU])
    return nputwin.InferenceSession(parse("(float[2] x) => (y) { [n] y = Neg(x) }"), **options).run(None, {"x": X})[0]


def test_an_inexact_rule_is_left_out_of_a_strict_run(monkeypatch):
    assert negated(monkeypatch, Inexact(drop_the_sign)).tolist() == [1, -2]
    assert negated(monkeypatch, Inexact(drop_the_sign), strict=True).tolist() == [-1, 2]


@pytest.mark.plants_a_bug
@pytest.mark.parametrize(
    ("stage", "cause"),
    [(narrow_it, "float16[2]"), (negate_again, "never come to an end"), (look_up_nothing, "KeyError")],
)
def test_a_rule_that_fails_is_named_with_the_node(monkeypatch, stage, cause):
    with refusal(nputwin.InternalError, "node 'n' (Neg)", stage.function.__name__, cause):
        negated(monkeypatch, stage)
