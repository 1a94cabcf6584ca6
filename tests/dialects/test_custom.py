import numpy as np
import pytest
import scipy.special

import nputwin
from nputwin.dialects import custom
from tests.support import parse, refusal

X = np.random.default_rng(0).standard_normal((5, 12), np.float32)


@pytest.fixture(autouse=True)
def forget_operators():
    yield
    custom.DIALECTS.pop("test", None)


def session_of(body, **options):
    return nputwin.InferenceSession(parse(f"(float[n, m] x) => (y) {{ {body} }}"), **options)


@pytest.mark.parametrize("engine", ["compiled", "reference", "float64"])
def test_a_traced_operator_runs_on_every_engine_and_fuses_with_its_neighbours(engine):
    @nputwin.custom_op("test", "Axpy")
    def axpy(x, y, *, alpha: float = 1.0):
        return x * alpha + y

    session = session_of("a = Relu(x) b = test.Axpy<alpha = 2.5>(a, x) y = Softmax(b)", engine=engine)
    expected = scipy.special.softmax(axpy(np.maximum(X, 0), X, alpha=2.5), -1)
    np.testing.assert_allclose(session.run(None, {"x": X})[0], expected, rtol=2e-6)
    assert session.get_outputs()[0].shape == ["n", "m"]
    assert engine != "compiled" or session.explain({"x": X}).startswith("1 step, all compiled")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt((x**2).sum(0) + 1),
        lambda x: np.where((x > 0) & (x != 1), scipy.special.erf(x), -np.exp(x)),
        lambda x: np.concatenate(np.split(x, 2, -1)[::-1], 1).T @ x,
        lambda x: np.clip(x, -0.5, None) * np.arange(12, dtype=np.float32) + x[:1, ::-1],
        lambda x: (x * 9).astype(np.int32) // 4 % 3,
        lambda x: x.T[x.argmax(-1)],
        lambda x: np.stack([x.max(1), abs(x).min(1), scipy.special.expit(x).prod(1)]).reshape(-1) * x.shape[0],
        lambda x: x + 1 if x.shape[0] > 3 else x - 1,
    ],
)
def test_tracing_gives_what_numpy_gives(function):
    nputwin.custom_op("test", "F")(function)
    session = session_of("y = test.F(x)")
    for x in (X, X[:2]):
        np.testing.assert_allclose(session.run(None, {"x": x})[0], function(x), rtol=1e-5, atol=1e-6, strict=True)


def test_with_infer_the_function_gets_arrays_between_compiled_steps(engine):
    def infer(x, *, times):
        return [(x.dtype, (x.shape[0] * times, x.shape[1])), (np.int64, ())]

    @nputwin.custom_op("test", "SortRows", infer=infer)
    def sort_rows(x, *, times: int = 2):
        return np.tile(np.sort(x, -1), (times, 1)), np.int64(x.size)

    session = session_of("a = Neg(x) b = Transpose(a) c, size = test.SortRows(b) y = Relu(c)", engine=engine)
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], np.maximum(np.tile(np.sort(-X.T), (2, 1)), 0))
    assert session.get_outputs()[0].shape == ["2*m", "n"]
    assert "not compiled" in session.explain({"x": X})


def test_every_unregistered_operator_is_named_at_load():
    with refusal(nputwin.Unsupported, "test::A is not registered", "test::B is not registered", "1 more"):
        session_of("a = test.A(x) b = test.A(a) y = test.B(b)")


def test_operators_are_keyed_by_domain_and_name():
    nputwin.custom_op("test", "Relu")(lambda x: -x)
    np.testing.assert_array_equal(session_of("a = test.Relu(x) y = Relu(a)").run(None, {"x": X})[0], np.maximum(-X, 0))
    with refusal(nputwin.InvalidInput, "test::Relu", "already registered"):
        nputwin.custom_op("test", "Relu")(forget_operators.__wrapped__)


@pytest.mark.parametrize(
    ("function", "infer", "fragments"),
    [
        (lambda x: np.linalg.det(x), None, ["det cannot be traced", "infer"]),
        (lambda x: x if x.sum() > 0 else -x, None, ["truth value"]),
        (lambda x: 3, None, ["must return tensors"]),
        (lambda x: x.no_such_thing, None, ["AttributeError", "no_such_thing"]),
        (lambda x, *, gain: x, None, ["'gain' is required"]),
        (lambda x: x[:1], lambda x: (x.dtype, x.shape), ["returned float32[1, 12]", "gave float32[5, 12]"]),
        (lambda x: x.fill(0), lambda x: (x.dtype, x.shape), ["read-only"]),
        (lambda x: x, lambda x: x.shape, ["infer must return"]),
    ],
)
def test_a_faulty_operator_is_reported_as_its_node(function, infer, fragments):
    nputwin.custom_op("test", "F", infer=infer)(function)
    with refusal(nputwin.InvalidModel, "node 'y' (test::F)", *fragments):
        session_of("y = test.F(x)").run(None, {"x": X})


def test_a_plugin_file_registers_its_operators_and_can_be_loaded_twice(tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text("import nputwin\n@nputwin.custom_op('test', 'Twice')\ndef twice(x): return x + x")
    for _ in range(2):
        np.testing.assert_array_equal(session_of("y = test.Twice(x)", plugins=[plugin]).run(None, {"x": X})[0], 2 * X)
    with refusal(nputwin.InvalidInput, "missing.py", "failed to load"):
        session_of("y = Relu(x)", plugins=[tmp_path / "missing.py"])
