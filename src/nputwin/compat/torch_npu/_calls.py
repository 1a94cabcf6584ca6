"""Running a function of `nputwin.npu` on `npu` tensors."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from nputwin.compat.torch_npu._aliases import on_host
from nputwin.compat.torch_npu._errors import NotSupported, as_runtime_error
from nputwin.compat.torch_npu._limits import check_limits
from nputwin.compat.torch_npu._placement import mixed_devices, to_device
from nputwin.errors import Error
from nputwin.formats.dtypes import Array
from nputwin.npu.calling import PLAIN_RUNNERS, operator_runner
from nputwin.runtime.single_op import call_operator

Function = Callable[..., Any]
Arguments = dict[str, Any]

_READ_ON_THE_HOST = ("actual_seq_", "context_lens", "seq_len", "seqlen")
"""How the names of lengths begin that torch_npu reads before it launches a kernel, and so takes from the CPU."""


def tensors_in(item: Any) -> list[Tensor]:
    if isinstance(item, list | tuple):
        return [element for element in item if isinstance(element, Tensor)]
    return [item] if isinstance(item, Tensor) else []


def map_tensors(convert: Callable[[Tensor], Any], item: Any) -> Any:
    if isinstance(item, list | tuple):
        return (list if isinstance(item, list) else tuple)([map_tensors(convert, element) for element in item])
    return convert(item) if isinstance(item, Tensor) else item


def run_checked(
    caller: str, domain: str, op_type: str, inputs: dict[str, Array | None], outputs: int, **attributes: Any
) -> list[Array]:
    """The operator's own errors come before any word of a device's limits."""
    results = call_operator(caller, domain, op_type, inputs, outputs, **attributes)
    check_limits(caller, op_type, inputs, attributes)
    return results


PLAIN_RUNNERS.add(run_checked)


def run_on_host(function: Function, arguments: Arguments, runner: Function = run_checked) -> Any:
    token = operator_runner.set(runner)
    try:
        return function(**arguments)
    except Error as error:
        raise as_runtime_error(error) from None
    finally:
        operator_runner.reset(token)


def check_devices(function: Function, arguments: Arguments) -> None:
    placed = [(name, tensor) for name, item in arguments.items() for tensor in tensors_in(item)]
    if placed and all(tensor.is_cpu for _, tensor in placed):
        raise NotSupported(
            f"Could not run 'npu::{function.__name__}' with arguments from the 'CPU' backend. "
            "Move them to the device with .npu()."
        )
    for name, tensor in placed:
        if tensor.is_cpu and tensor.dim() and not name.startswith(_READ_ON_THE_HOST):
            raise mixed_devices(f"npu::{function.__name__}", name)


def run(function: Function, arguments: Arguments, runner: Function = run_checked) -> Any:
    """No tensor is copied. One that the function returns as it got it comes back as the caller's own."""
    check_devices(function, arguments)
    originals: dict[int, Tensor] = {}

    def alias(tensor: Tensor) -> Tensor:
        originals[id(host := tensor if tensor.is_cpu else on_host(tensor.resolve_neg()))] = tensor
        return host

    aliases = {name: map_tensors(alias, item) for name, item in arguments.items()}
    return to_device(run_on_host(function, aliases, runner), originals)
