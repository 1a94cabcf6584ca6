"""Arrays as callers hand them over."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from nputwin.errors import InvalidInput, Unsupported
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.types import PartialType
from nputwin.runtime.cuda import arrays as cuda

_DLPACK_CUDA = 2


def as_array(item: Any, role: str, dtype: DType | None = None, device: str = "cpu") -> Array:
    """An array in native byte order, sharing memory where it can. Only Python's lists and numbers are converted.

    For the device "cuda", a tensor that is there stays there, as a `DeviceArray` that stands in for NumPy's.
    """
    try:
        if isinstance(item, (np.ndarray, np.generic)):
            array = np.asarray(item)
        elif hasattr(item, "__dlpack__"):
            if getattr(item, "is_neg", bool)():  # PyTorch would export it with the wrong sign
                raise ValueError("it is a view with its negative bit set; pass its resolve_neg()")
            if not getattr(item, "is_cpu", False) and item.__dlpack_device__()[0] == _DLPACK_CUDA:
                if device != "cuda":
                    raise ValueError("it is on a GPU, and only a session with device='cuda' takes it there")
                return cast(Array, cuda.from_dlpack(item))
            array = _from_dlpack(item)
        else:
            array = _from_python(item, dtype)
    except (TypeError, ValueError, OverflowError, BufferError, RuntimeError) as error:
        raise InvalidInput(f"{role} cannot be read as an array: {error}") from None
    if array.dtype.kind in "UT":
        return array.astype(object)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_value(item: Any, role: str, declared: PartialType, device: str) -> Any:
    """An input of any kind: an array, a list of them for a sequence, or None for an empty optional."""
    if not declared.containers:
        return as_array(item, role, declared.dtype, device)
    kind, inner = declared.containers[0], declared._replace(containers=declared.containers[1:])
    if kind == "optional":
        return None if item is None else as_value(item, role, inner, device)
    if kind != "sequence" or inner.containers:
        raise Unsupported(f"{role} is a {declared}; only tensors, sequences of them and optionals are supported")
    if not isinstance(item, list | tuple):
        raise InvalidInput(f"{role} is a sequence, so it must be a list of arrays, not a {type(item).__name__}")
    arrays = beside([as_array(x, f"{role}[{i}]", inner.dtype, device) for i, x in enumerate(item)], ())
    for position, array in enumerate(arrays):  # as in ONNX Runtime, the declared shape is not enforced
        inner = checked_type(array, inner.unshaped, f"{role}[{position}]")
    return arrays


def type_of(value: Any, expected: PartialType) -> PartialType:
    """A value's type in a run. The expected element type wins, since an array may hold codes or be widened."""
    if value is None:
        return PartialType(expected.dtype, None, tuple(dict.fromkeys(("optional", *expected.containers))))
    if isinstance(value, list):
        dtype = expected.dtype or (dtypes.as_dtype(value[0].dtype) if value else None)
        return PartialType(dtype, None, ("sequence",))
    known = expected.shape if expected.shape is not None and len(expected.shape) == value.ndim else [None] * value.ndim
    shape = tuple(n if isinstance(dim, int) and dim == n else None for dim, n in zip(known, value.shape, strict=True))
    return PartialType(expected.dtype or dtypes.as_dtype(value.dtype), shape)


def _from_dlpack(item: Any) -> Array:
    """PyTorch hands over its own tensors, since what NumPy 2.0 takes over DLPack is read-only.

    NumPy has no narrow floats, so they cross as integers of the same size.
    """
    narrow = dtypes.BY_NAME.get(str(getattr(item, "dtype", "")).removeprefix("torch."))
    if type(item).__module__.startswith("torch") and narrow is not None:
        item = item.detach() if item.requires_grad else item
        if narrow.is_narrow:
            import torch

            return item.view(getattr(torch, f"int{8 * narrow.itemsize}")).numpy().view(narrow.numpy)
        return item.numpy()
    return np.from_dlpack(item)


def _from_python(item: Any, dtype: DType | None) -> Array:
    plain = np.asarray(item)
    if plain.dtype == object and dtype is not dtypes.string:
        raise TypeError(f"it is a {type(item).__name__}, not an array or a list of numbers")
    if dtype is None or plain.dtype.kind in "UO":
        return plain
    array = np.asarray(item, dtype.numpy)
    if not dtype.is_float and not np.array_equal(array, plain):
        raise ValueError(f"its values do not fit {dtype}")
    return array


def has_type(array: Array, dtype: DType | None, shape: Sequence[object]) -> bool:
    """Only the extents that are numbers are compared."""
    pairs = zip(shape, array.shape, strict=False)
    fits = len(shape) == array.ndim and all(dim == extent for dim, extent in pairs if isinstance(dim, int))
    return fits and dtype is not None and array.dtype == dtype.numpy


def checked_type(array: Any, declared: PartialType, role: str) -> PartialType:
    """The declared type with the array's element type and rank, once the array is seen to fit it."""
    if array is None or isinstance(array, list):
        return type_of(array, declared)
    if declared.dtype is None:
        try:
            declared = declared._replace(dtype=dtypes.as_dtype(array.dtype))
        except InvalidInput as error:
            raise error._at(role) from None
    shape = (None,) * array.ndim if declared.shape is None else declared.shape
    if not has_type(array, declared.dtype, shape):
        raise InvalidInput(f"{role} must be {declared}, not {array.dtype}{list(array.shape)}")
    return PartialType(declared.dtype, shape)


def _overlap(a: object, b: object) -> bool:
    if isinstance(b, list):
        return any(_overlap(a, x) for x in b)
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.may_share_memory(a, b)
    return cuda.overlap(a, b)


def beside(results: list[Array], inputs: Iterable[object]) -> list[Array]:
    """Tensors go to the GPU if any input was there, and else to the host."""
    on_gpu = any(isinstance(x, cuda.DeviceArray) for x in inputs)
    move: Any = cuda.to_device if on_gpu else np.asarray
    return [move(x) if isinstance(x, np.ndarray | cuda.DeviceArray) and x.dtype != object else x for x in results]


def writable_in_place(out: Mapping[str, Array], inputs: Mapping[str, Any]) -> tuple[dict[str, Array], dict[str, str]]:
    """Those of `out` that lie apart from all else, and those that are one input and touch nothing else, with its name.

    The rest are filled after the run.
    """
    arrays = [(True, *item) for item in out.items()] + [(False, *item) for item in inputs.items()]
    if all(isinstance(x, np.ndarray) for _, _, x in arrays):  # a language model has many, so they are sorted
        spans = sorted((*np.lib.array_utils.byte_bounds(x), n) for n, (_, _, x) in enumerate(arrays) if x.size)
        pairs = []
        for position, (_, stop, first) in enumerate(spans, 1):
            while position < len(spans) and spans[position][0] < stop:
                pairs.append(sorted((first, spans[position][2])))
                position += 1
    else:
        pairs = [
            [m, n] for m, n in itertools.combinations(range(len(arrays)), 2) if _overlap(arrays[m][2], arrays[n][2])
        ]
    touched: dict[str, list[tuple[bool, str, Any]]] = {name: [] for name in out}
    for (is_out, name, a), other in ((arrays[m], arrays[n]) for m, n in pairs):
        if is_out and other[0]:  # the columns of one array lie between each other, and still share no element
            if not (isinstance(a, np.ndarray) and isinstance(other[2], np.ndarray)) or np.shares_memory(a, other[2]):
                raise InvalidInput(
                    f"out[{name!r}] and out[{other[1]!r}] share memory, so one would overwrite the other"
                )
            touched[other[1]].append((True, name, a))
        if is_out:
            touched[name].append(other)
    shared = {
        name: x[0][1] for name, x in touched.items() if len(x) == 1 and not x[0][0] and _is_same(x[0][2], out[name])
    }
    return {name: out[name] for name, others in touched.items() if not others}, shared


def _is_same(a: Any, b: Any) -> bool:
    are_arrays = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
    return are_arrays and (a is b or a.__array_interface__ == b.__array_interface__)
