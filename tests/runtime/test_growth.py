"""Large graphs. Their times are in benchmarks/scaling.py; here work and memory are counted."""

import cProfile
import pstats

import numpy as np
import onnxruntime
import pytest

import nputwin
from benchmarks.scaling import FORMS, X, model_of
from tests.support import parse

pytestmark = pytest.mark.cpu_only


def first_result(model, engine="compiled"):
    return nputwin.InferenceSession(model, engine=engine, threads=1).run(None, {"v0": X})


def calls(model):
    with cProfile.Profile() as profile:
        first_result(model)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("form", FORMS)
def test_the_number_of_calls_is_linear_in_the_number_of_nodes(form):
    small, large = model_of(form, 48), model_of(form, 8 * 48)
    expected = onnxruntime.InferenceSession(large).run(None, {"v0": X})
    np.testing.assert_allclose(first_result(large), expected, rtol=1e-5)
    first_result(small)  # now the kernels of both are compiled
    assert calls(large) < 1.15 * 8 * calls(small)


def test_a_long_chain_of_views_is_not_walked_again_for_each():
    small, large = model_of("views", 300), model_of("views", 2_400)
    first_result(small)
    assert calls(large) < 1.5 * 8 * calls(small)  # more of the small one's extents are remembered


@pytest.mark.parametrize("form", ["chain", "views"])
def test_a_graph_deeper_than_pythons_stack_runs(form, engine):
    model = model_of(form, 1_200)
    np.testing.assert_array_equal(first_result(model, engine), onnxruntime.InferenceSession(model).run(None, {"v0": X}))


def test_many_slices_of_one_symbolic_axis_load(engine):
    nodes = " ".join(f"v{n + 1} = Slice(v{n}, start, stop)" for n in range(200))
    session = nputwin.InferenceSession(
        parse(f"(float[n] v0) => (v200) {{ {nodes} }}", start=[1], stop=[-1]), engine=engine
    )
    for length in (403, 7):
        x = np.arange(length, dtype=np.float32)
        np.testing.assert_array_equal(session.run(None, {"v0": x})[0], x[200:-200])
