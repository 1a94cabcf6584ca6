import ml_dtypes
import numpy as np
import pytest
from scipy import special

import nputwin
from tests.support import assert_same_bits, parse

AXES = {"first": [0], "middle": [1], "last": [-1], "outer": [0, 2]}
FORMS = {
    "kept axes": ("top = ReduceMax(x, last) s = Sub(x, top) e = Exp(s) t = ReduceSum(e, last) l = Log(t)", -1),
    "dropped axes": (
        """m = ReduceMax<keepdims = 0>(x, outer) top = Unsqueeze(m, outer) s = Sub(x, top) e = Exp(s)
        t = ReduceSum<keepdims = 0>(e, outer) n = Log(t) l = Unsqueeze(n, outer)""",
        (0, 2),
    ),
    "two sums and a negated maximum": (
        """top = ReduceMax(x, outer) n = Neg(top) s = Add(n, x) e = Exp(s)
        u = ReduceSum(e, last) t = ReduceSum(u, first) l = Log(t)""",
        (0, 2),
    ),
    "views on the way": (
        """top = ReduceMax(x, middle) s = Sub(x, top) e = Exp(s) f = Transpose<perm = [0, 2, 1]>(e)
        u = ReduceSum(f, last) t = Transpose<perm = [0, 2, 1]>(u) l = Log(t)""",
        1,
    ),
}
ROWS = FORMS["kept axes"][0]


def session(body, dtype, **options):
    name = {"float32": "float", "float64": "double"}.get(np.dtype(dtype).name, np.dtype(dtype).name)
    model = parse(f"({name}[a, b, c] x) => (y, l) {{ {body} y = Sub(s, l) }}", **AXES)
    return nputwin.InferenceSession(model, **options)


def expected(x, axis):
    """SciPy's `logsumexp` keeps the digits, and its `log_softmax` does not."""
    with np.errstate(invalid="ignore"):
        shifted = x.astype(np.float64) - x.max(axis, keepdims=True)
        return shifted - special.logsumexp(shifted, axis, keepdims=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", FORMS)
def test_the_likeliest_class_keeps_its_small_log_probability(form, dtype, engine):
    body, axis = FORMS[form]
    run, random = session(body, dtype, engine=engine).run, np.random.default_rng(0)
    for shape in [(2, 5, 3), (3, 4, 37), (1, 1, 1)]:
        x = random.integers(-72, -40, shape).astype(dtype)  # so that the differences are exact
        x[0, 0, 0], x[-1, -1, -1] = 3, 2
        np.testing.assert_allclose(run(["y"], {"x": x})[0], expected(x, axis), rtol=8 * np.finfo(dtype).eps, atol=0)


def test_ties_infinities_and_nan_give_what_the_formula_gives(engine):
    inf, nan = np.inf, np.nan
    rows = [[4, 4, 4], [1, 1, -30], [0, -inf, -inf], [-0.0, -inf, -20], [-inf] * 3, [inf, 0, 0], [inf, inf, 0]]
    x = np.float32([[*rows, [nan, 0, 0], [1, nan, -inf]]])
    actual = session(ROWS, np.float32, engine=engine).run(["y"], {"x": x})[0]
    np.testing.assert_allclose(actual, expected(x, -1), rtol=1e-6, atol=0)
    assert np.isnan(actual[0, 4:]).all()


def test_exponents_that_were_not_shifted_keep_their_sum(engine):
    run = session("s = Identity(x) e = Exp(s) t = ReduceSum(e, last) l = Log(t)", np.float32, engine=engine).run
    x = np.float32([[[-50, -60, -70], [0, 5, 0], [0, 80, 1], [-np.inf] * 3, [0, np.inf, 1], [0, np.nan, 1]]])
    np.testing.assert_allclose(run(["l"], {"x": x})[0], special.logsumexp(x, -1, keepdims=True), rtol=1e-6)
    assert run(["l"], {"x": x[..., :0]})[0].ravel().tolist() == [-np.inf] * 6


def test_a_strict_run_rounds_the_sum_to_one(engine):
    x = np.float32([[[0, -20, -20]]])
    assert_same_bits(session(ROWS, np.float32, engine=engine, strict=True).run(["y"], {"x": x})[0], x)


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        (ROWS, np.float16),
        (ROWS, ml_dtypes.bfloat16),
        (ROWS.replace("l = Log(t)", "h = Cast<to = 10>(t) w = Cast<to = 1>(h) l = Log(w)"), np.float32),
        (ROWS.replace("l = Log(t)", "h = Cast<to = 1>(t) w = Cast<to = 11>(h) l = Log(w)"), np.float64),
    ],
)
def test_a_sum_that_the_model_rounds_stays_rounded(body, dtype, engine):
    x = np.array([[[0, -20, -20] if dtype is np.float64 else [0, -10, -10]]], dtype)
    assert_same_bits(session(body, dtype, engine=engine).run(["y"], {"x": x})[0], x)
