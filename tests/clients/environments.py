"""Environments in which real programs run unchanged, on the real package or on its stand-in.

A client is a file `test_NAME.py` in this folder with a list `REQUIREMENTS`. Its tests take the fixture `client`, and
those marked `sample` run in CI. A program of our own that a client runs goes into `programs/`.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).with_name("programs")
FOLDER = Path(os.environ.get("NPUTWIN_CLIENTS_DIR", ROOT / "build" / "clients"))


class Environment:
    """One `pip install` brings nputwin and the client, which shows that their requirements can be met together."""

    def __init__(self, name, requirements):
        self.folder = FOLDER / name
        self.python = self.folder / "bin" / "python"
        stamp, wanted = self.folder / "installed", "\n".join(requirements)
        if not stamp.exists() or stamp.read_text() != wanted:
            subprocess.run([sys.executable, "-m", "venv", self.folder], check=True)
            self.run("-m", "pip", "install", "-q", "--no-compile", "-e", ROOT, *requirements)
            stamp.write_text(wanted)

    def run(self, *arguments, stand_in=None, check=True, env=None, **options):
        """Run `python ARGUMENTS`, under `python -m nputwin.compat` if a stand-in is named, and capture its text."""
        command = [self.python, *(["-m", "nputwin.compat", stand_in] if stand_in else []), *arguments]
        path = os.pathsep.join([str(self.python.parent), os.environ["PATH"]])
        variables = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "src")} | (env or {})
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=variables, **options)
        assert not (check and done.returncode), f"{command} failed:\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
        return done
