"""From the description of a routine to the address of its machine code."""

import contextlib
import hashlib
import itertools
import os
import threading
from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import llvmlite
import llvmlite.binding as llvm

from nputwin.errors import Unsupported
from nputwin.jit import cache as disk
from nputwin.jit.function import ENTRY, Function
from nputwin.jit.target import Target


class Routine(Protocol):
    """An immutable description whose `repr` holds everything that its code depends on."""

    def emit(self, target: Target) -> Function: ...

    def __hash__(self) -> int: ...


counts: Counter[str] = Counter()
"""How many routines this process has "compiled", and how many it has "read" from disk."""

_loaded: dict[str, Any] = {}
_codes: dict[str, bytes] = {}
_links = itertools.count()  # LLVM takes a name only once, and Ctrl-C can lose a library that it has just made
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child forked during a compile would find LLVM's lock taken for ever
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def address_of(routine: Routine, target: Target) -> int:
    """The routine's entry point. It stays valid for the life of the process."""
    key = key_of(routine, target)
    with _lock:
        return _loaded[key][ENTRY] if key in _loaded else load(key, code_of(routine, target))


def load(key: str, code: bytes) -> int:
    """The entry point of object code that `key_of` names."""
    with _lock:
        if key not in _loaded:
            _loaded[key], _codes[key] = link(code, key), code
        return _loaded[key][ENTRY]


def codes_of(routines: Mapping[str, Routine], target: Target) -> dict[str, bytes]:
    """By `key_of`. LLVM compiles each on another thread while the next is being written."""
    with _lock:
        codes = {key: _codes.get(key) or _read(key) for key in routines}
        missing = [key for key, code in codes.items() if code is None]
        if len(missing) > 1:
            from concurrent.futures import ThreadPoolExecutor

            compiler = ThreadPoolExecutor(1, "nputwin-llvm")
            try:
                with contextlib.suppress(RuntimeError):  # the system allows no more threads
                    jobs = {
                        key: compiler.submit(_compile, _text(routines[key].emit(target)), target) for key in missing
                    }
                    codes |= {key: job.result() for key, job in jobs.items()}
            finally:
                compiler.shutdown(cancel_futures=True)
        for key in missing:
            counts["compiled"] += 1
            codes[key] = code = codes[key] or compile_function(routines[key].emit(target))
            disk.write(key, code)
        return {key: code for key, code in codes.items() if code}


def _read(key: str) -> bytes | None:
    if (code := disk.read(key)) is not None:
        counts["read"] += 1
    return code


def key_of(routine: Routine, target: Target) -> str:
    return hashlib.sha256(f"{_generator_version()} {target} {routine!r}".encode()).hexdigest()[:40]


def code_of(routine: Routine, target: Target) -> bytes:
    """Object code, or PTX for a GPU."""
    return codes_of({(key := key_of(routine, target)): routine}, target)[key]


def compile_function(function: Function, assembly: bool = False) -> bytes:
    return _compile(_text(function), function.target, assembly)


def _text(function: Function) -> str:
    function.module.data_layout = _data_layout(function.target)
    return str(function.module)


@cache
def _data_layout(target: Target) -> str:
    return str(_machine(target).target_data)


def _compile(text: str, target: Target, assembly: bool = False) -> bytes:
    machine = _machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        # Kernels are vectorised and unrolled as they are written; LLVM only tidies them.
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        with llvm.create_pass_builder(machine, options) as builder:
            builder.getModulePassManager().run(module, builder)
        return machine.emit_assembly(module).encode() if assembly or target.is_gpu else machine.emit_object(module)


def link(code: bytes, name: str) -> Any:
    """Load object code. The process supplies C's exactly rounded functions where the processor lacks them."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(ENTRY)
    try:
        return builder.link(_jit(), f"{name}-{next(_links)}")
    except RuntimeError as error:
        raise Unsupported(f"a kernel cannot be linked on this machine: {error}") from None


@cache
def _generator_version() -> str:
    """A digest of the code that writes kernels, so that no cached kernel outlives a change to it."""
    digest, package = hashlib.sha256(llvmlite.__version__.encode()), Path(__file__).parent.parent
    for layer in ("formats", "ops", "jit", "kernels"):
        for path in sorted((package / layer).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    features = ",".join(name if name.startswith("-") else f"+{name}" for name in target.features)
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small", jit=not target.is_gpu
    )


@cache
def _jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(suppress_errors=True)
