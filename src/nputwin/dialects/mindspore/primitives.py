"""Declaring a primitive, either with a formula of its own or with that of an NNRt operation."""

from collections.abc import Callable
from typing import Any

from nputwin.dialects.mindspore.schema import ATTRIBUTES, DATA_TYPES
from nputwin.dialects.nnrt.operations import OPERATIONS, FusedActivation, Takes, on_real_values
from nputwin.dialects.operator import Dialect, Function
from nputwin.formats.dtypes import DType
from nputwin.lang.checks import require

dialect = Dialect("mindspore", ("mindspore",))

FUSED = FusedActivation("activation_type", ("NO_ACTIVATION", "RELU", "RELU6"))
NNRT = {operation.name: operation for operation in OPERATIONS.values()}


def primitive(names: str, takes: Takes = "values") -> Callable[[Function], Function]:
    """Define these primitives. The wrapper applies a fused activation, and the tensors' quantisation."""

    def declare(function: Function) -> Function:
        for name in names.split():
            is_fused = name != "Activation" and FUSED.keyword in ATTRIBUTES.get(name, ())
            dialect.operator(name, outputs=None)(on_real_values(function, takes, FUSED if is_fused else None))
        return function

    return declare


def share(**operations: str) -> None:
    """Each keyword is a primitive that computes just what the named NNRt operation does, from the same attributes."""
    for name, operation in operations.items():
        primitive(name, NNRT[operation].takes)(NNRT[operation].formula)


def formula_of(operation: str) -> Callable[..., Any]:
    return NNRT[operation].formula


def element_type(type_id: int) -> DType:
    require(type_id in DATA_TYPES, "the TypeId must name a type of number", type_id=type_id)
    return DATA_TYPES[type_id]
