"""Finding the GPU, and loading kernels onto it."""

import os
from functools import cache
from typing import Any

from nputwin.errors import Unsupported
from nputwin.jit.compiler import Routine, code_of
from nputwin.jit.function import ENTRY
from nputwin.jit.target import Target

_GENERATIONS = (90, 80, 70)
"""PTX for one of these also runs on every later GPU."""


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        extra = "nputwin's extra `cuda` (or `cuda12`, for a CUDA 12 driver)"
        raise Unsupported(f"device 'cuda' needs CuPy, which {extra} installs: {str(error).strip()}") from None
    return cupy


def current_gpu() -> tuple[Any, Target]:
    """CuPy's current device, and the target of its code."""
    cupy = import_cupy()
    for variable in ("CUPY_TF32", "NVIDIA_TF32_OVERRIDE"):
        if os.environ.get(variable, "0") not in ("", "0"):
            raise Unsupported(f"{variable} is set, which would round matrix products to TF32; unset it")
    try:
        device = cupy.cuda.Device()
        capability = int(device.compute_capability)
    except RuntimeError as error:
        raise Unsupported(f"device 'cuda' needs an NVIDIA GPU and its driver, and none can be used: {error}") from None
    generation = next((number for number in _GENERATIONS if number <= capability), None)
    if generation is None:
        raise Unsupported(f"the GPU has compute capability {capability / 10}, and nputwin needs 7.0 or more")
    return device, Target("nvptx64-nvidia-cuda", f"sm_{generation}", ("ptx78",))


@cache
def loaded(routine: Routine, target: Target, device_number: int) -> Any:
    """The routine as a function of the current device, which has this number."""
    module = import_cupy().cuda.Module()
    module.load(code_of(routine, target))
    return module.get_function(ENTRY)
