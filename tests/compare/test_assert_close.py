import numpy as np
import pytest

import nputwin
from tests.support import parse, refusal

MODEL = parse("(float[n, 3] x) => (y) { [exp] a = Exp(x) [root] y = Sqrt(a) }")
X = np.float32([[1, -2, 3], [0.5, 0, -1]])
A = np.exp(X)


@pytest.mark.filterwarnings("error")
def test_right_tensors_pass_from_a_mapping_or_a_dump(tmp_path):
    np.savez(tmp_path / "dump.npz", x=X, a=A, y=np.sqrt(A))
    assert nputwin.testing.assert_close(MODEL, tmp_path / "dump.npz") is None
    assert nputwin.testing.assert_close(MODEL.SerializeToString(), {"y": np.sqrt(A)}, {"x": X.tolist()}) is None


def test_a_fault_gives_the_commands_verdict(compare):
    tensors = {"x": X, "a": 2 * A, "y": np.sqrt(2 * A)}
    status, printed, _ = compare(MODEL, text=True, **tensors)
    for observed in (tensors, "dump.npz"):
        with pytest.raises(AssertionError, match=r"^First fault at node 'exp' \(Exp\)") as raised:
            nputwin.testing.assert_close("model.onnx", observed)
    assert status == 1 and str(raised.value).splitlines() == list(filter(None, printed.splitlines()))


def test_widened_values_need_the_devices_type():
    observed = {"x": X, "a": A.astype(np.float16).astype(np.float32)}
    nputwin.testing.assert_close(MODEL, observed, float_type="float16")
    with pytest.raises(AssertionError, match="float16"):
        nputwin.testing.assert_close(MODEL, observed)


def test_a_name_that_matches_nothing_is_a_warning():
    with pytest.warns(UserWarning, match="Matched nothing in the model: 'why'"):
        nputwin.testing.assert_close(MODEL, {"x": X, "a": A, "why": A})


@pytest.mark.parametrize(
    ("observed", "options", "fragment"),
    [
        ({"x": X}, {}, "no tensor can be compared"),
        ({"why": A}, {"inputs": {"x": X}}, "unmatched: why"),
        ({"a": A}, {}, "give it in `inputs`"),
        ({"a": A}, {"inputs": [X]}, "inputs must map"),
        ({"a": A}, {"inputs": {"z": X}}, "no input 'z'"),
        ({"x": X, "a": A}, {"float_type": "int8"}, "float_type"),
        ([A], {}, "observed must map"),
        ("absent.npz", {}, "absent.npz"),
    ],
)
def test_bad_input_is_not_a_failed_assertion(observed, options, fragment):
    with refusal(nputwin.InvalidInput, fragment):
        nputwin.testing.assert_close(MODEL, observed, **options)
