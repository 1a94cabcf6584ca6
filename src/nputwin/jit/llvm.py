"""Turning a function's IR into object code, on any number of threads at once, and linking that code."""

import ctypes
import itertools
from collections import defaultdict
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from nputwin.errors import Unsupported
from nputwin.jit.function import ENTRY, Function
from nputwin.jit.target import Target

_idle_machines: dict[Target, list[Any]] = defaultdict(list)
_links = itertools.count()  # LLVM takes a name only once, and Ctrl-C can lose a library that it has just made


def compile_function(function: Function, assembly: bool = False) -> bytes:
    """Object code, or PTX for a GPU."""
    target = function.target
    try:
        machine, head = _idle_machines[target].pop()
    except IndexError:
        machine, head = _new_machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(head + str(function), context) as module:
        module.verify()
        _optimise(module, machine, function.wants_all_passes)
        code = _emit(module, machine, as_object=not (assembly or target.is_gpu))
    _idle_machines[target].append((machine, head))
    return code


def _new_machine(target: Target) -> tuple[Any, str]:
    """With the lines that start a module for it."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    features = ",".join(name if name.startswith("-") else f"+{name}" for name in target.features)
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small", jit=not target.is_gpu
    )
    return machine, f'target triple = "{target.triple}"\ntarget datalayout = "{machine.target_data}"\n'


def _optimise(module: Any, machine: Any, fully: bool) -> None:
    """Kernels are vectorised, unrolled and hoisted as they are written. LLVM only tidies them."""
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    with llvm.create_pass_builder(machine, options) as builder:
        if fully:
            passes = builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
        passes.run(module, builder)


def _emit(module: Any, machine: Any, as_object: bool) -> bytes:
    """As `machine.emit_object`, without llvmlite's one lock: no other thread has this machine or this context."""
    with ffi.OutputString() as problem:
        if not (buffer := ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, as_object, problem)):
            raise RuntimeError(str(problem))
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def link(code: bytes, name: str) -> Any:
    """Load object code. The process supplies C's exactly rounded functions where the processor lacks them."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(ENTRY)
    try:
        return builder.link(_jit(), f"{name}-{next(_links)}")
    except RuntimeError as error:
        raise Unsupported(f"a kernel cannot be linked on this machine: {error}") from None


@cache
def _jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(suppress_errors=True)
