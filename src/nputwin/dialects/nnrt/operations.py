"""NNRt's operations as data: what the builder checks before any shape is known."""

from collections.abc import Callable
from typing import NamedTuple

from nputwin.dialects.operator import Dialect, Function
from nputwin.formats.dtypes import DType

dialect = Dialect("nnrt", ("nnrt",))


class Parameter(NamedTuple):
    """A parameter tensor of one element. It reaches the lowering as the keyword that is its word in lower case."""

    word: str
    """Its tensor type is named after the operation and this word."""
    tensor_type: int
    dtype: DType


class Operation(NamedTuple):
    name: str
    number: int
    inputs: int
    outputs: int
    parameters: tuple[Parameter, ...]


OPERATIONS: dict[int, Operation] = {}


def operation(name: str, number: int, inputs: int, *parameters: Parameter) -> Callable[[Function], Function]:
    """Declare `OH_NN_OPS_<name>`. The decorated function is its lowering, and holds the parameters' defaults."""
    OPERATIONS[number] = Operation(name, number, inputs, 1, parameters)
    return dialect.operator(name)
