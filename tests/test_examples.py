import subprocess
import sys
from pathlib import Path

import numpy as np
import scipy.special

EXAMPLES = Path(__file__).parent.parent / "examples"


def output_of(*command):
    return subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True).stdout


def test_the_demos_errors_are_those_of_its_types_and_its_model_can_be_inspected(tmp_path):
    rows = [line.split() for line in output_of(EXAMPLES / "demo.py", tmp_path).splitlines() if line.endswith(" ms")]
    epsilons = {"float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}
    assert [row[0] for row in rows] == list(epsilons)
    assert all(0 < float(error) < 32 * epsilons[name] for name, error, *_ in rows)
    assert "float16[batch, 2000]" in output_of("-m", "nputwin", "inspect", tmp_path / "decoder.onnx")


def test_the_custom_operator_example_is_one_compiled_step():
    chances, summary, _ = output_of(EXAMPLES / "custom_operator.py").splitlines()
    expected = scipy.special.softmax(5 * np.tanh(np.array([1, 2, 100]) / 5))
    np.testing.assert_allclose(np.array(chances.strip("[]").split(), float), expected, rtol=1e-5)
    assert summary == "1 step, all compiled"


def test_the_nnrt_example_reduces_each_row():
    assert output_of(EXAMPLES / "nnrt_reduce_all.py") == "[[True], [False]]\n"


def test_importing_the_package_leaves_the_slow_libraries_alone():
    script = "import sys, nputwin; print(sorted({'onnx', 'ml_dtypes', 'scipy', 'torch'} & sys.modules.keys()))"
    assert output_of("-c", script) == "[]\n"
