"""CUSTOM operators in a shared library. The structures mirror include/nputwin_plugin.h."""

import ctypes
import os
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

import numpy as np

from nputwin.dialects import custom
from nputwin.dialects.tosa import schema
from nputwin.dialects.tosa.rules import TosaNode
from nputwin.dialects.tosa.tensors import Declared
from nputwin.errors import InvalidInput, InvalidModel
from nputwin.formats.dtypes import Array
from nputwin.graph.source import SourceNode
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.checks import RuleBroken
from nputwin.lang.tensor import Tensor

_VERSION = 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("shape", POINTER(c_int64)),
        ("size", c_int64),
        ("rank", c_int32),
        ("type", c_int32),
    )


class _Call(ctypes.Structure):
    _fields_ = (
        ("inputs", POINTER(_Tensor)),
        ("input_count", c_size_t),
        ("outputs", POINTER(_Tensor)),
        ("output_count", c_size_t),
        ("implementation_attrs", c_char_p),
        ("implementation_attrs_size", c_size_t),
    )


class _Operator(ctypes.Structure):
    _fields_ = (("domain", c_char_p), ("name", c_char_p), ("compute", ctypes.CFUNCTYPE(c_char_p, POINTER(_Call))))


class _Plugin(ctypes.Structure):
    _fields_ = (("version", c_uint32), ("operator_count", c_uint32), ("operators", POINTER(_Operator)))


def load_library(path: str) -> None:
    path = os.path.realpath(path)  # a bare name would be looked for among the system's libraries
    try:
        library = ctypes.CDLL(path)
    except OSError:
        _refuse_if_for_arm(path)
        raise
    if not hasattr(library, "nputwin_plugin"):
        _refuse_if_for_arm(path)
        raise InvalidInput("it does not export nputwin_plugin(), which nputwin_plugin.h declares")
    library.nputwin_plugin.restype = POINTER(_Plugin)
    plugin = library.nputwin_plugin().contents
    if plugin.version != _VERSION:
        raise InvalidInput(f"it is built for version {plugin.version} of nputwin_plugin.h, but this is {_VERSION}")
    for number in range(plugin.operator_count):
        entry = plugin.operators[number]
        if entry.domain is None or not entry.name or not entry.compute:
            raise InvalidInput(f"its operator {number} lacks a domain, a name or a function")
        domain, name = entry.domain.decode(), entry.name.decode()
        lowering = _lowering(entry.compute, f"{domain}::{name}")
        lowering.__qualname__, lowering.__module__ = name, path
        custom.register(domain, name, lowering)


def _refuse_if_for_arm(path: str) -> None:
    """By its bytes, since such a library may need symbols of Arm's model even to be loaded."""
    with open(path, "rb") as file:
        if b"getCustomOpCreationFuncs" in file.read():
            raise InvalidInput(
                "it is built for the C++ interface of Arm's reference model, whose classes only that model has. "
                "To port it, include nputwin_plugin.h, turn each operator's eval() into a function of an NputwinCall, "
                "and list those in nputwin_plugin() in place of getCustomOpCreationFuncs; see docs/custom-operators.md"
            )


def _described(arrays: Sequence[Array], types: Sequence[Declared]) -> tuple[Any, int]:
    tensors = [
        _Tensor(x.ctypes.data, (c_int64 * x.ndim)(*x.shape), x.size, x.ndim, schema.TYPES.index(declared.element) + 1)
        for x, declared in zip(arrays, types, strict=True)
    ]
    return (_Tensor * len(tensors))(*tensors), len(tensors)


def _lowering(compute: Callable[[_Call], bytes | None], name: str) -> Callable[..., list[Tensor]]:
    def lowering(*input_list: Tensor, implementation_attrs: bytes = b"", node: SourceNode) -> list[Tensor]:
        if not isinstance(node, TosaNode):
            raise RuleBroken("an operator in a shared library needs the output types that only a .tosa file declares")

        def run(*arrays: Array) -> list[Array]:
            inputs = [np.require(x, requirements=["C", "A"]) for x in arrays]
            outputs = [np.zeros(x.shape, x.dtype.numpy) for x in node.output_types]
            tensors = (*_described(inputs, node.input_types), *_described(outputs, node.output_types))
            if (message := compute(_Call(*tensors, implementation_attrs, len(implementation_attrs)))) is not None:
                raise InvalidModel(f"{name} failed: {message.decode(errors='replace')}")
            return outputs

        return fn.call(run, input_list, [TensorType(x.dtype, x.shape) for x in node.output_types])

    return lowering
