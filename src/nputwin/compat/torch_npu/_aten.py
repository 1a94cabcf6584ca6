"""PyTorch's own operators for the `npu` device: each runs its CPU kernel on aliases of the operands."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from nputwin.compat.torch_npu._aliases import on_device, on_host
from nputwin.compat.torch_npu._limits import report_limit
from nputwin.compat.torch_npu._placement import CPU, check_index, host_view, mixed_devices, to_device
from nputwin.compat.torch_npu.npu.random import device_stream

aten = torch.ops.aten
Kernel = Callable[..., Any]

_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_is_autocast_enabled = torch.is_autocast_enabled

_METADATA_ONLY = {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "is_set_to"}
"""Their CPU kernels touch no element, so they take `npu` tensors as they are, and a view shares its base's storage."""
_WHOLE = {
    "clone", "convolution", "convolution_backward", "_convolution", "embedding", "mean", "native_group_norm", "sum",
    "_fused_rms_norm",
}  # fmt: skip
"""Composites that would choose another algorithm for an unknown device, or that are faster in one step."""
_BINDINGS: dict[str, Kernel] = {
    **{f"{name}.Tensor": getattr(torch, name) for name in ("add", "div", "mul", "sub")},
    **{name: getattr(torch, name) for name in ("addmm", "bmm", "cat", "clone", "mm", "neg", "rsqrt", "tanh")},
    **{name: getattr(torch._C._nn, name) for name in ("gelu", "silu")},
    "mean.dim": torch.mean,
    "pow.Tensor_Scalar": torch.pow,
}
"""The commonest operators. Their generated bindings take half the time of a call through `torch.ops`."""
_TAKEN_FROM_THE_CPU = {
    "copy_": {"self", "src"},
    **dict.fromkeys(("lstm", "gru"), frozenset({"batch_sizes"})),
    **dict.fromkeys(("index", "index_put_", "_index_put_impl_"), frozenset({"indices"})),
    **dict.fromkeys(("_ctc_loss", "_ctc_loss_backward"), frozenset({"targets", "input_lengths", "target_lengths"})),
}
"""Arguments that a device accepts from the CPU. It also accepts any tensor of rank 0 that it only reads."""


@cache
def aten_overload(name: str, overload: str) -> Any:
    return getattr(getattr(aten, name), overload or "default")


def _general_kernel(name: str, overload: str) -> Kernel:
    """For any operator: with lists, several results, a device to create on, random numbers, or tensors to write."""
    operator = aten_overload(name, overload)
    parameters = operator._schema.arguments
    names = [parameter.name for parameter in parameters]
    written = {parameter.name for parameter in parameters if parameter.alias_info and parameter.alias_info.is_write}
    outs = {parameter.name for parameter in parameters if parameter.is_out}
    is_random = torch.Tag.nondeterministic_seeded in operator.tags
    dropout = names.index("dropout_p") if "dropout_p" in names else None
    from_cpu = _TAKEN_FROM_THE_CPU.get(name, ())
    takes_numbers = torch._C._should_allow_numbers_as_tensors(name)
    only_tensors = {x.name for x in parameters if isinstance(x.type, torch.TensorType) and not takes_numbers}

    def kernel(*args: Any, **kwargs: Any) -> Any:
        targets: list[tuple[Tensor, Tensor]] = []
        given = args

        def moved(argument: str, item: Any) -> Any:
            if isinstance(item, Tensor):
                if item.is_cpu and argument not in from_cpu and (item.dim() or argument in written):
                    raise mixed_devices(f"aten::{name}", argument)
                # An alias cannot grow, so an empty `out` is replaced by a tensor that can.
                alias = torch.empty(item.shape, dtype=item.dtype, device=CPU) if _is_unsized(item) else host_view(item)
                if argument in written:
                    targets.append((item, alias))
                return alias
            if isinstance(item, list):
                return [moved(argument, element) for element in item]
            if isinstance(item, torch.device):
                check_index(item)
                return CPU
            if argument in only_tensors and isinstance(item, int | float | complex):  # the dispatcher unwrapped it
                other = next((x for x in given if isinstance(x, Tensor)), 0)
                return torch.tensor(item, dtype=torch.result_type(other, item), device=CPU)
            return item

        args = tuple(map(moved, names, args))
        kwargs = {argument: moved(argument, item) for argument, item in kwargs.items()}
        draws = is_random and (dropout is None or any(args[dropout : dropout + 1]))
        # The CPU's autocast is not for this device.
        with torch._C._DisableAutocast(), device_stream() if draws else nullcontext():
            result = operator._op(*args, **kwargs)
        for tensor, alias in targets:
            if alias.data_ptr() != tensor.data_ptr():
                tensor.set_(on_device(alias))
            elif outs and alias.shape != tensor.shape:
                tensor.as_strided_(alias.shape, alias.stride())
        return to_device(result, {id(alias): tensor for tensor, alias in targets})

    return kernel


def _is_unsized(tensor: Tensor) -> bool:
    return not tensor.is_cpu and not tensor.numel()


def kernel_for(name: str, overload: str) -> Kernel:
    prepared: Any = None

    def kernel(*args: Any, **kwargs: Any) -> Any:
        nonlocal prepared
        if prepared is None:  # looking up two thousand operators would slow the import
            prepared = _general_kernel(name, overload)
        return prepared(*args, **kwargs)

    binding = _BINDINGS.get(f"{name}.{overload}".rstrip("."))
    return kernel if binding is None else _short_kernel(binding, kernel)


def _short_kernel(binding: Kernel, general: Kernel) -> Kernel:
    """For an operator that reads `npu` tensors and returns a new one. Any other call is left to `general`."""

    def kernel(*args: Any, **kwargs: Any) -> Any:
        aliases = plain_aliases(args)
        if aliases is None or _is_autocast_enabled("cpu"):
            return general(*args, **kwargs)
        return on_device(binding(*aliases, **kwargs))

    return kernel


def plain_aliases(items: Any) -> list[Any] | None:
    aliases = []
    for item in items:
        if isinstance(item, Tensor):
            if item.is_cpu or item.is_conj() or item.is_neg():
                return None
            item = on_host(item)
        elif type(item) is list and (item := plain_aliases(item)) is None:
            return None
        aliases.append(item)
    return aliases


def _metadata_kernel(name: str, overload: str) -> Kernel:
    run, keys = aten_overload(name, overload)._handle.redispatch_boxed, torch._C.DispatchKeySet(DispatchKey.CPU)
    return lambda *args: run(keys, *args)


def _to_copy(self: Tensor, *, device: torch.device | None = None, dtype: Any = None, **options: Any) -> Tensor:
    if device is None and dtype is torch.float64 and self.dtype is not dtype:
        report_limit("the device has no float64, so a cast to it gives float32")
        dtype = torch.float32
    if device is None and dtype is not None and options.keys() <= {"memory_format"} and not self.is_complex():
        return on_device(host_view(self).to(dtype, copy=True, **options))
    if device is not None and device.type == "npu":
        check_index(device)
        device = None
    options.update(pin_memory=None, non_blocking=False)
    copy = aten._to_copy.default._op(host_view(self), dtype=dtype, device=device, **options)
    return to_device(copy, {}) if device is None else copy


def _resize(self: Tensor, size: list[int], *, memory_format: Any = None) -> Tensor:
    like = torch.empty(size, dtype=self.dtype, device="meta", memory_format=memory_format)
    if like.shape == self.shape and memory_format is None:
        return self
    _set_storage(self, self.untyped_storage(), self.storage_offset(), size, like.stride())
    return self


def _set_storage(self: Tensor, source: Any, offset: int, size: list[int], stride: Any = ()) -> Tensor:
    """Only a CPU allocator could grow the storage, so a larger one is swapped in. Other views of it follow."""
    storage = source._untyped_storage if isinstance(source, torch.TypedStorage) else source
    stride = stride or torch.empty(size, device="meta").stride()
    last = offset + sum((extent - 1) * step for extent, step in zip(size, stride, strict=True))
    if 0 not in size and (needed := (last + 1) * self.element_size()) > storage.nbytes():
        storage.resize_(needed)
    return aten.set_.source_Storage_storage_offset._op_dk(DispatchKey.CPU, self, storage, offset, size, stride)


def _can_share_metadata(self: Tensor, other: Tensor) -> bool:
    """`Module.to` keeps each parameter's identity, and so tied weights, only if this holds between CPU and `npu`."""
    return all(x.layout is torch.strided and not x.is_meta and not _has_python_dispatch(x) for x in (self, other))


def _has_python_dispatch(tensor: Tensor) -> bool:
    return torch._C._dispatch_keys(tensor).has(DispatchKey.Python)


def register(library: torch.library.Library) -> None:
    special: dict[str, Kernel] = {
        "_to_copy": _to_copy,
        "copy_": _general_kernel("copy_", ""),
        "resize_": _resize,
        "set_": lambda self: self.set_(self.new_empty(0)),
        "set_.source_Storage_storage_offset": _set_storage,
        "set_.source_Storage": _metadata_kernel("set_", "source_Storage"),
        "set_.source_Tensor": _metadata_kernel("set_", "source_Tensor"),
        "record_stream": lambda self, stream: None,
        "_has_compatible_shallow_copy_type": _can_share_metadata,
    }
    kernels = {}
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, full_name = qualified.partition("::")
        name, _, overload = full_name.partition(".")
        if namespace != "aten":
            continue
        if _has_kernel(qualified, "CPU") or (name in _WHOLE and _has_kernel(qualified, "CompositeExplicitAutograd")):
            is_view = name in _METADATA_ONLY
            kernels[full_name] = _metadata_kernel(name, overload) if is_view else kernel_for(name, overload)
    for full_name, kernel in (kernels | special).items():
        library.m.impl(full_name, "PrivateUse1", kernel, False)
    library.impl("_has_compatible_shallow_copy_type", _can_share_metadata, "AutogradPrivateUse1")
