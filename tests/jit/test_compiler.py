import os
import platform
import subprocess
import sys
from dataclasses import dataclass

import pytest

import nputwin
from nputwin.jit import compiler
from nputwin.jit.function import Function
from nputwin.jit.target import host_target
from tests.support import refusal

SCRIPT = """
import numpy as np, nputwin
from nputwin.jit.compiler import counts
print(nputwin.sip.sdot(np.float32([1, 2]), np.float32([1, 2])), counts["compiled"], counts["read"])
"""


def run_in_new_process(**environment):
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result, compiled, read = done.stdout.split()
    assert result == "5.0"
    return int(compiled), int(read)


def test_a_second_process_compiles_nothing_and_a_damaged_file_is_replaced(tmp_path):
    kernels, read = run_in_new_process(NPUTWIN_CACHE_DIR=str(tmp_path))
    files = sorted(tmp_path.iterdir())
    assert read == 0 and len(files) == kernels >= 2
    assert run_in_new_process(NPUTWIN_CACHE_DIR=str(tmp_path)) == (0, kernels)
    files[0].write_bytes(files[1].read_bytes())
    files[1].write_bytes(files[1].read_bytes()[:-9])
    assert run_in_new_process(NPUTWIN_CACHE_DIR=str(tmp_path)) == (2, kernels - 2)


def test_a_cache_that_cannot_be_written_only_costs_a_compile(tmp_path):
    (tmp_path / "file").touch()
    assert run_in_new_process(NPUTWIN_CACHE_DIR=str(tmp_path / "file" / "cache"))[1] == 0


@dataclass(frozen=True)
class CallsWhatIsMissing:
    def emit(self, target):
        f = Function(target, 0)
        f.builder.call("void", "no_such_routine")
        f.finish()
        return f


def test_an_object_with_an_unresolved_symbol_is_refused():
    with refusal(nputwin.Unsupported, "cannot be linked"):
        compiler.address_of(CallsWhatIsMissing(), host_target())


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="the levels are x86's")
def test_an_unknown_target_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("NPUTWIN_TARGET", "z80")
    with refusal(nputwin.InvalidInput, "NPUTWIN_TARGET", "'z80'", "x86-64-v2"):
        host_target()


FORKING = """
import os, sys, numpy as np, nputwin
from nputwin.formats import dtypes
from nputwin.jit import compiler
from nputwin.jit.target import host_target
from nputwin.kernels.gemm.micro import Multiply, register_block

interval, target, types = sys.getswitchinterval(), host_target(), (dtypes.float32, dtypes.float64, dtypes.int32)
routines = [Multiply(x, x, x, True, "packed", register_block(target, x)) for x in types]
keys = [compiler.start_compiling(routine, target) for routine in routines]
child = os.fork()
assert all(map(compiler.finished_code, keys))
assert nputwin.sip.sdot(np.float32([1, 2]), np.float32([1, 2])) == 5 and sys.getswitchinterval() == interval
sys.exit(child and os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_kernels_are_being_compiled_finishes_them(tmp_path):
    environment = os.environ | {"NPUTWIN_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", FORKING], env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
