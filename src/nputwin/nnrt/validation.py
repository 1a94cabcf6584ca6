"""NNRt's checks of a tensor's size, and those that each operation's builder makes, from its declaration."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from nputwin.dialects.nnrt.operations import LONGEST_LIST, Operation
from nputwin.dialects.nnrt.tensors import Declared
from nputwin.formats.dtypes import DType
from nputwin.lang.checks import RuleBroken, one_of
from nputwin.nnrt.enums import TensorType, refusal, require

_MOST_BYTES = 2**32 - 1


def require_within_limit(dtype: DType | None, shape: Sequence[int]) -> None:
    """An unknown extent counts as 1."""
    size_bytes = abs(math.prod(shape)) * (dtype.itemsize if dtype else 0)
    require(size_bytes <= _MOST_BYTES, f"a tensor has at most {_MOST_BYTES:,} bytes, not {size_bytes:,}")


def checked_attributes(
    operation: Operation,
    parameters: Sequence[tuple[int, Declared]],
    inputs: Sequence[Declared],
    outputs: Sequence[Declared],
) -> dict[str, Any]:
    """The parameters' values by keyword. Each parameter comes with its index; of two alike, the later wins."""
    require_counts(operation, len(inputs), len(outputs))
    most = len(operation.parameters)
    require(len(parameters) <= most, f"{operation.name} takes at most {most} parameters, not {len(parameters)}")
    attributes = dict(_read(operation, index, tensor) for index, tensor in parameters)
    require_own_rules(operation, inputs, attributes)
    return attributes


def require_counts(operation: Operation, inputs: int, outputs: int) -> None:
    counts = f"{_counted(operation.inputs, 'input')} and {_counted(operation.outputs, 'output')}"
    fits = inputs in operation.inputs and outputs in operation.outputs
    require(fits, f"{operation.name} takes {counts}, not {inputs} and {outputs}")


def require_own_rules(operation: Operation, inputs: Sequence[Declared], attributes: Mapping[str, Any]) -> None:
    try:
        if operation.check is not None:
            operation.check(inputs, attributes)
    except RuleBroken as broken:
        shown = "".join(f"\n  {label}  {value}" for label, value in broken.values.items())
        raise refusal("INVALID_PARAMETER", f"{operation.name}: {broken.rule}{shown}") from None


def _counted(counts: range, noun: str) -> str:
    more = " or more" if LONGEST_LIST in counts else ""
    return f"{counts.start}{more} {noun}{'s' * (counts != range(1, 2))}"


def _keyword(operation: Operation, index: int, tensor: Declared) -> str:
    for keyword, parameter in operation.parameters.items():
        if tensor.tensor_type in (parameter.tensor_type, parameter.alias):
            # The builders read these two with one function, which goes by the number of elements.
            return keyword if keyword not in ("pad", "pad_mode") else "pad_mode" if tensor.count == 1 else "pad"
    reason = f"tensor {index} is {TensorType(tensor.tensor_type).name}, which is no parameter of {operation.name}"
    raise refusal("INVALID_PARAMETER", reason)


def _read(operation: Operation, index: int, tensor: Declared) -> tuple[str, Any]:
    keyword = _keyword(operation, index, tensor)
    parameter = operation.parameters[keyword]
    place = f"{operation.name}_{parameter.word} (tensor {index})"
    wanted = {None: "", 1: "one "}.get(parameter.size, f"{parameter.size} ") + str(parameter.dtype)
    fits = tensor.dtype is parameter.dtype and parameter.size in (None, tensor.count)
    require(fits, f"{place} must be {wanted}, not {tensor.type}")
    require(
        parameter.rank in (None, len(tensor.shape or ())), f"{place} must have rank {parameter.rank}, not {tensor.type}"
    )
    if tensor.data is None:
        raise refusal("INVALID_PARAMETER", f"{place} has no data; set it before adding the operation")
    values = tensor.data.ravel().tolist()
    if parameter.choices is not None:
        require(values[0] in parameter.choices, f"{place} must be {one_of(parameter.choices)}, not {values[0]}")
    return keyword, values if parameter.is_list else values[0]
