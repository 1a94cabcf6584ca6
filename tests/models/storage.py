"""The folder that keeps whatever the catalogue exports, quantises or installs."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def kept(name, write):
    """The file or folder `name`, which `write(path)` makes if it is missing. No reader sees half of it."""
    folder = Path(os.environ.get("NPUTWIN_MODELS_DIR") or ROOT / "build/models")
    path = folder / name
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            write(draft := Path(scratch, name))
            draft.replace(path)
    return path


def installed(name, *requirements):
    """A folder with these packages alone, since what they require would replace our own PyTorch and ONNX Runtime."""
    pip = [sys.executable, "-m", "pip", "install", "-qq", "--no-deps", "--no-compile", *requirements, "--target"]
    return kept(name, lambda path: subprocess.run([*pip, path], check=True))
