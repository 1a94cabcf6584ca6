"""Each test runs in a new interpreter, since a stand-in stays installed."""

import subprocess
import sys

import pytest

# A package with a submodule is put where stand-ins are looked for, and a "real" one beside the script.
PRELUDE = "import sys, nputwin, nputwin.compat\nnputwin.compat.__path__.append('stand_ins')\n"


@pytest.fixture
def python(tmp_path):
    files = {
        "stand_ins/some_kit/__init__.py": "__version__ = '1.2'",
        "stand_ins/some_kit/capi/__init__.py": "",
        "stand_ins/some_kit/capi/state.py": "class Fail(Exception): pass",
        "some_kit/__init__.py": "__version__ = 'real'",
        "some_kit/training.py": "",
        "tools/neighbour.py": "",
        "tools/script.py": "import sys, tosa_reference_model as m\nprint(__name__, m.__name__, *sys.argv[1:])\nexit(7)",
        "tools/imports.py": "import neighbour",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return lambda *words: subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, text=True)


def test_submodules_and_probes_give_the_stand_in(python):
    program = """
from importlib import metadata, util
nputwin.compat.install('some_kit')
nputwin.compat.install('some_kit')
from some_kit.capi.state import Fail
import some_kit.capi.state
from nputwin.compat.some_kit.capi import state
print(some_kit.capi.state is state, Fail is state.Fail, some_kit.__version__, metadata.version('Some-Kit'))
print(bool(util.find_spec('some_kit')), util.find_spec('some_kit.training'))
print(metadata.packages_distributions()['some_kit'])
"""
    done = python("-c", PRELUDE + program)
    assert done.stdout.split() == ["True", "True", "1.2", "1.2", "True", "None", "['some_kit']"], done.stderr


def test_installing_after_the_real_import_is_refused(python):
    done = python("-c", PRELUDE + "import some_kit\nnputwin.compat.install('some_kit')")
    assert "InvalidInput: the real some_kit is already imported" in done.stderr


@pytest.mark.parametrize("program", [["tools/script.py"], ["-m", "tools.script"]])
def test_a_program_keeps_its_arguments_and_status(python, program):
    done = python("-m", "nputwin.compat", "tosa_reference_model", *program, "--help", "-m")
    assert (done.returncode, done.stdout) == (7, "__main__ nputwin.compat.tosa_reference_model --help -m\n")


def test_a_script_imports_its_neighbours(python):
    assert python("-m", "nputwin.compat", "tosa_reference_model", "tools/imports.py").returncode == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tensorflow", "tools/script.py"], "no stand-in for 'tensorflow'"),
        (["tosa_reference_model", "absent.py"], "absent.py: there is no such file"),
        (["tosa_reference_model", "-m", "absent.part"], "no module named 'absent.part'"),
        (["tosa_reference_model", "-m"], "usage:"),
    ],
)
def test_a_wrong_command_is_named(python, words, message):
    done = python("-m", "nputwin.compat", *words)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
