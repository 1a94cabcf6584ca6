"""Build the wheel and the source package, and try them as a user would, in new environments outside the checkout.

    python -m scripts.check_package [PYTHON ...]

Each PYTHON is a version, which uv finds or downloads, or an interpreter's path. The first gets the oldest dependencies
that are allowed, and then the newest with pip from a git URL, which holds only what is committed. The others get the
newest, and the last installs from the source package.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks.minilm import feed_of, model_path
from benchmarks.peers import onnx_runtime
from tests.support import parse

ROOT = Path(__file__).resolve().parent.parent
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
UV = (sys.executable, "-m", "uv", "--quiet")

_DESCRIBE = """
import importlib, importlib.metadata, pkgutil, platform, sys, nputwin
assert nputwin.__file__.startswith(sys.prefix), nputwin.__file__
for module in pkgutil.walk_packages(nputwin.__path__, "nputwin."):
    if module.name != "nputwin.__main__":
        importlib.import_module(module.name)
print(f"Python {platform.python_version()}", *(f"{x} {importlib.metadata.version(x)}" for x in sys.argv[1:]), sep=", ")
"""


def run(*command: object, folder: Path) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    environment |= {"NPUTWIN_CACHE_DIR": str(folder / "cache"), "PYTHONUTF8": "1"}
    words = list(map(str, command))
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, encoding="utf-8")
    if done.returncode:
        sys.exit(f"failed: {' '.join(words)}\n{done.stdout}{done.stderr}")
    return done.stdout


def build(folder: Path) -> tuple[Path, Path]:
    """The wheel, made from the source package, and that. Each must hold exactly the files that git tracks."""
    run(*UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT, folder=folder)
    (wheel,), (source,) = folder.glob("*-py3-none-any.whl"), folder.glob("*.tar.gz")
    tracked = set(run("git", "ls-files", folder=ROOT).splitlines())
    with zipfile.ZipFile(wheel) as archive:
        in_wheel = {f"src/{name}" for name in archive.namelist() if ".dist-info/" not in name}
    with tarfile.open(source) as archive:
        in_source = {name.partition("/")[2] for name in archive.getnames()} - {"PKG-INFO"}
    package = {name for name in tracked if name.startswith("src/")} | {"src/nputwin/py.typed"}
    for path, found, expected in ((wheel, in_wheel, package), (source, in_source, tracked)):
        if found != expected:
            sys.exit(
                f"{path.name} lacks {sorted(expected - found)}, and has the stray files {sorted(found - expected)}"
            )
        print(f"{path.name}: {len(found)} files, {path.stat().st_size:,} bytes", flush=True)
    return wheel, source


def use(programs: Path, folder: Path, expected: np.ndarray) -> None:
    """The examples and the commands. MiniLM must agree with ONNX Runtime."""
    python, nputwin = programs / "python", programs / "nputwin"
    for example in ("demo", "custom_operator", "nnrt_graph", "sip_radar"):
        run(python, ROOT / "examples" / f"{example}.py", folder=folder)
    for name, array in (feed := feed_of(2, 37)).items():
        np.save(folder / name, array)
    run(nputwin, "run", model_path(), *(f"--input={name}={name}.npy" for name in feed), "-o", "out", folder=folder)
    np.testing.assert_allclose(np.load(folder / "out/last_hidden_state.npy"), expected, atol=1e-4)
    decoder = "build/demo/decoder.onnx"
    for arguments in (["--help"], ["run", "--help"], ["inspect", decoder], ["lower", decoder, "-o", "plain.onnx"]):
        run(nputwin, *arguments, folder=folder)
    onnx.save(parse("(float[n] x) => (y) { y = Softmax(x) }"), folder / "small.onnx")
    np.save(folder / "x", expected[0, 0])
    run(nputwin, "compare", "small.onnx", "-i", "x=x.npy", "--against=compiled", "--html=report.html", folder=folder)
    run(programs / "nputwin-tosa", "--help", folder=folder)


def main(pythons: list[str]) -> None:
    bounds = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    names = [bound.partition(">=")[0] for bound in bounds]
    expected = onnx_runtime(model_path(), 1).run(None, feed_of(2, 37))[0]
    with tempfile.TemporaryDirectory() as top:
        wheel, source = build(Path(top))
        first, *others = pythons
        trials = [(first, "wheel"), (first, "git URL"), *((python, "wheel") for python in others[:-1])]
        for number, (python, origin) in enumerate([*trials, (pythons[-1], "source package")]):
            (folder := Path(top, str(number))).mkdir()
            programs = folder / "environment" / ("Scripts" if os.name == "nt" else "bin")
            run(*UV, "venv", "--seed", "--python", python, programs.parent, folder=folder)
            if origin == "git URL":
                run(programs / "python", "-m", "pip", "install", "--no-compile", f"git+{ROOT.as_uri()}", folder=folder)
            else:
                wanted = [wheel if origin == "wheel" else source, *(f"--only-binary={name}" for name in names)]
                wanted += [] if number else ["--resolution=lowest-direct", *bounds]
                run(*UV, "pip", "install", "--python", programs.parent, *wanted, folder=folder)
            versions = run(programs / "python", "-c", _DESCRIBE, *names, folder=folder).strip()
            use(programs, folder, expected)
            print(f"From the {origin}, all ran: {versions}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(PYTHONS))
