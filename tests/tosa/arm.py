"""Arm's tosa-tools, which have an environment of their own because they pin an old NumPy."""

import functools
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
ENVIRONMENT = Path(os.environ.get("NPUTWIN_TOSA_TOOLS", ROOT / ".venv-tosa"))
EXTENSIONS = "int16 int4 bf16 fp8e4m3 fp8e5m2 fft variable controlflow doubleround inexactround dynamic"


@functools.cache
def native(name):
    """A file of the package's own bin folder. The environment's bin has only slow Python launchers."""
    for path in ENVIRONMENT.glob(f"lib/*/site-packages/tosa_tools/bin/{name}"):
        return path
    raise FileNotFoundError(f"{ENVIRONMENT} does not hold tosa-tools; run `make .venv-tosa/installed`")


def call(program, *arguments, threads=1, check=False):
    """With gdb on its PATH, Arm's model would start it at every failed check."""
    environment = {"PATH": str(ENVIRONMENT / "bin"), "OMP_NUM_THREADS": str(threads)}
    command = [str(part) for part in (program, *arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
    if check and done.returncode:
        raise RuntimeError(f"{command[0]} gave status {done.returncode}: {done.stderr[-2000:]}")
    return done


def model(*arguments, **options):
    return call(native("tosa_reference_model"), *arguments, **options)


def generate(folder, pattern, extents, is_draft=False, kind="both"):
    """Tests from Arm's generator for the operators whose names match, of TOSA 1.0 or of the draft of 1.1."""
    of_draft = r"(?!.*(block_scaled|adaptive)|argmin|dim$|matmul_t|row_gather|(?!const_).*_shape)"
    of_1_0 = ["--tosa-version", "1.0.2", "--extension", *(f"tosa-ext-{name}" for name in EXTENSIONS.split())]
    call(
        ENVIRONMENT / "bin/tosa_verif_build_tests",
        *("-o", folder, "--seed", 1, "--test-type", kind, "--maximum-tests", 1, "--tensor-dim-range", extents),
        *("--test-selection-criteria", "default", "--filter"),
        *([pattern] if is_draft else [of_draft + pattern, *of_1_0]),
        check=True,
    )
