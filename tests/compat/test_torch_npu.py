"""Adding a device changes PyTorch for the rest of a process, so the tests in on_npu/ get one of their own."""

import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("on_npu")


@pytest.mark.parametrize("path", sorted(FOLDER.glob("test_*.py")), ids=lambda path: path.stem)
def test_under_the_stand_in(path):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--stand-in", "torch_npu", path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=FOLDER.parents[2])
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]


def test_importing_nputwin_imports_no_pytorch_and_hides_no_torch_npu():
    code = "import importlib.util, sys, nputwin.compat; assert 'torch' not in sys.modules; "
    subprocess.run([sys.executable, "-c", code + "assert not importlib.util.find_spec('torch_npu')"], check=True)
