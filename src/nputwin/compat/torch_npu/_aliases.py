"""Seeing one piece of host memory as a CPU tensor and as an `npu` tensor.

An `npu` tensor is a plain `torch.Tensor` whose storage is host memory. PyTorch makes one from a DLPack record whose
device is `kDLExtDev`, so an alias is an export, a change of that field, and an import. Every operator does this for
each operand and result, which is why it is native code. It uses only DLPack's C exchange API.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import torch

_CPU, _EXTENSION_DEVICE = 1, 12  # DLDeviceType
_ONE_ARGUMENT = 8  # CPython's METH_O

_SOURCE = f"""
; DLManagedTensorVersioned: version, context, deleter, flags, then the DLTensor's
; data, device type, device index, rank, type code, bits, lanes and shape.
%Record = type {{ i64, ptr, ptr, i64, ptr, i32, i32, i32, i8, i8, i16, ptr }}

@export = global ptr null
@import = global ptr null
@delete = global ptr null  ; PyTorch's deleter, which is the same for every record
@allocated = global i64 0
@peak = global i64 0

define internal i64 @bytes(ptr %record) {{
entry:
  %fields = load %Record, ptr %record
  %rank = extractvalue %Record %fields, 7
  %bits = extractvalue %Record %fields, 9
  %lanes = extractvalue %Record %fields, 10
  %shape = extractvalue %Record %fields, 11
  %bits64 = zext i8 %bits to i64
  %lanes64 = zext i16 %lanes to i64
  %element = mul i64 %bits64, %lanes64
  br label %test
test:
  %axis = phi i32 [0, %entry], [%next, %multiply]
  %total = phi i64 [%element, %entry], [%product, %multiply]
  %more = icmp slt i32 %axis, %rank
  br i1 %more, label %multiply, label %done
multiply:
  %place = getelementptr i64, ptr %shape, i32 %axis
  %extent = load i64, ptr %place
  %product = mul i64 %total, %extent
  %next = add i32 %axis, 1
  br label %test
done:
  %size = lshr i64 %total, 3
  ret i64 %size
}}

define internal void @release(ptr %record) {{
  %size = call i64 @bytes(ptr %record)
  atomicrmw sub ptr @allocated, i64 %size monotonic
  %delete = load ptr, ptr @delete
  call void %delete(ptr %record)
  ret void
}}

define internal ptr @alias(ptr %tensor, i32 %device, i1 %is_counted) {{
entry:
  %slot = alloca ptr
  %export = load ptr, ptr @export
  %status = call i32 %export(ptr %tensor, ptr %slot)
  %is_exported = icmp eq i32 %status, 0
  br i1 %is_exported, label %relabel, label %failed
relabel:
  %record = load ptr, ptr %slot
  %device_type = getelementptr %Record, ptr %record, i32 0, i32 5
  store i32 %device, ptr %device_type
  br i1 %is_counted, label %count, label %wrap
count:
  %deleter = getelementptr %Record, ptr %record, i32 0, i32 2
  %delete = load ptr, ptr %deleter
  store ptr %delete, ptr @delete
  store ptr @release, ptr %deleter
  %size = call i64 @bytes(ptr %record)
  %before = atomicrmw add ptr @allocated, i64 %size monotonic
  %after = add i64 %before, %size
  atomicrmw max ptr @peak, i64 %after monotonic
  br label %wrap
wrap:
  store ptr null, ptr %slot  ; a failed import leaves it null, with Python's exception set
  %import = load ptr, ptr @import
  call i32 %import(ptr %record, ptr %slot)
  %result = load ptr, ptr %slot
  ret ptr %result
failed:
  ret ptr null
}}

define ptr @on_host(ptr %module, ptr %tensor) {{
  %result = call ptr @alias(ptr %tensor, i32 {_CPU}, i1 false)
  ret ptr %result
}}

define ptr @on_device(ptr %module, ptr %tensor) {{
  %result = call ptr @alias(ptr %tensor, i32 {_EXTENSION_DEVICE}, i1 true)
  ret ptr %result
}}
"""


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def _python_api(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _keep_for_ever(item: object) -> None:
    """Tensors are still made and freed while the interpreter clears this module."""
    _python_api("Py_IncRef", None, ctypes.py_object)(item)


def _load() -> tuple[Any, Any, ctypes.c_int64, ctypes.c_int64]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_SOURCE), machine)
    engine.finalize_object()
    _keep_for_ever(engine)

    pointer_in = _python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    # DLPackExchangeAPI: a version, the previous API, an allocator, then the two conversions.
    api = (ctypes.c_void_p * 5).from_address(pointer_in(torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api"))
    for name, address in (("export", api[3]), ("import", api[4])):
        ctypes.c_void_p.from_address(engine.get_global_value_address(name)).value = address

    def function(name: str) -> Any:
        _keep_for_ever(definition := _MethodDefinition(name.encode(), engine.get_function_address(name), _ONE_ARGUMENT))
        new = _python_api("PyCFunction_NewEx", ctypes.py_object, *[ctypes.c_void_p] * 3)
        return new(ctypes.addressof(definition), None, None)

    def counter(name: str) -> ctypes.c_int64:
        return ctypes.c_int64.from_address(engine.get_global_value_address(name))

    return function("on_host"), function("on_device"), counter("allocated"), counter("peak")


on_host: Callable[[torch.Tensor], torch.Tensor]
"""The CPU alias of an `npu` tensor. It has no gradient, and no conjugate or negative bit."""
on_device: Callable[[torch.Tensor], torch.Tensor]
"""The `npu` alias of a CPU tensor that nothing else will use. Its bytes count as allocated while it lives."""
on_host, on_device, allocated_bytes, peak_bytes = _load()
