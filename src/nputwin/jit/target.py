"""The processor that code is generated for."""

import ctypes
import os
import sys
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm
import numpy as np

from nputwin.errors import InvalidInput, Unsupported
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType

_V2 = ("sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2")
X86_LEVELS = {"x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": (*_V3, "avx512f", "avx512bw", "avx512dq", "avx512vl")}


@dataclass(frozen=True)
class Target:
    """What kernels may ask about the processor. It may shape their code, but never their results."""

    triple: str
    cpu: str
    features: tuple[str, ...]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        return 32 if self.is_arm or self.vector_bytes == 64 else 16

    @property
    def has_vnni(self) -> bool:
        """Whether one instruction multiplies pairs of int16 and adds them to a whole vector of sums."""
        return ("avx512vnni" if self.vector_bytes == 64 else "avxvnni") in self.features

    @property
    def has_amx(self) -> bool:
        return "amx-int8" in self.features and self.has_vnni and self.vector_bytes == 64

    @property
    def byte_input(self) -> DType:
        """The bytes that an instruction multiplies by signed ones, four to a lane."""
        return dtypes.int8 if self.is_arm else dtypes.uint8

    @property
    def largest_byte_weight(self) -> int:
        """How large those signed bytes may be for exact sums. On x86 without VNNI, pairs of products saturate."""
        return 128 if self.has_vnni or "dotprod" in self.features else 64 if "ssse3" in self.features else 0

    @property
    def converts_float16(self) -> bool:
        """Whether an instruction does. Without one LLVM calls a runtime routine that may not exist."""
        return "f16c" in self.features or not self.is_x86

    def masks(self, itemsize: int) -> bool:
        """Whether a masked load or store of such elements is one instruction."""
        return self.vector_bytes == 64 or (self.vector_bytes == 32 and itemsize >= 4)


def x86_level(name: str) -> Target:
    return Target("x86_64-unknown-linux-gnu", name, X86_LEVELS[name])


def _may_use_tiles() -> bool:
    """Linux gives AMX's registers only to a process that has asked for them, and then to its forks too."""
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data)


@cache
def _host(name: str) -> Target:
    triple = llvm.get_process_triple()
    host = Target(triple, llvm.get_host_cpu_name(), ())
    features = llvm.get_host_cpu_features() if host.is_x86 else {}
    if host.is_arm:  # LLVM does not ask the system about dot products, and NumPy does
        found = np.show_config("dicts").get("SIMD Extensions", {})
        features = {"dotprod": True} if "ASIMDDP" in (*found.get("baseline", ()), *found.get("found", ())) else {}
    if not name:
        if features.get("amx-int8") and not _may_use_tiles():
            features["amx-int8"] = False
        return Target(triple, host.cpu, tuple(sorted(f if present else f"-{f}" for f, present in features.items())))
    if name not in X86_LEVELS:
        raise InvalidInput(f"NPUTWIN_TARGET must be one of {', '.join(X86_LEVELS)}, not {name!r}")
    if missing := [feature for feature in X86_LEVELS[name] if not features.get(feature)]:
        raise Unsupported(f"NPUTWIN_TARGET is {name}, but this processor lacks {', '.join(missing)}")
    return Target(triple, name, X86_LEVELS[name])


def host_target() -> Target:
    """This machine's processor, or the older level of it that `NPUTWIN_TARGET` names."""
    return _host(os.environ.get("NPUTWIN_TARGET", ""))
