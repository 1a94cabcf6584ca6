"""A folder of files, each of which says by its name what it holds."""

import csv
import math
import re
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from nputwin.compare.sources.dumps.atc import AtcGraph
from nputwin.compare.sources.dumps.device import DeviceTensor, format_name, scan_binary
from nputwin.compare.sources.dumps.layouts import Layout
from nputwin.compare.sources.dumps.names import Names
from nputwin.compare.sources.dumps.npy import read_npy
from nputwin.compare.sources.dumps.stored import Read, Stored, element_count, read_raw, reading, size_bytes
from nputwin.errors import InvalidInput
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.types import PartialType

_NUMBER = r"[0-9]{1,20}"
_DEVICE = re.compile(
    rf"[^.]+\.(?P<operator>[^.]+)(?P<numbers>(\.{_NUMBER}){{2,7}})"
    rf"(\.(?P<role>input|output)\.(?P<position>{_NUMBER})"
    rf"((\.((?P<format>[A-Z]\w*)|(?P<converted>[0-9x]*)))?\.npy"
    rf"|\.(?P<shape>({_NUMBER}(_{_NUMBER})*)?)\.(?P<dtype>\w+)\.(?P<raw_format>\w+)\.bin))?"
)
"""A device's file, or msprobe's conversion of one of its tensors."""

_GOLDEN = re.compile(rf"(?P<operator>.+)\.(?P<position>{_NUMBER})\.(?P<time>[0-9]{{10,20}})\.(npy|pb)")
_CONSTANT_NODE = re.compile(r"(^|_)Constant(_[0-9]+)*$")
_BY_POSITION = re.compile(rf"(?P<role>input|output)_(?P<position>{_NUMBER})")
_LONG_NAMES = "mapping.csv"


def scan_files(files: list[Path], names: Names, atc: AtcGraph | None) -> Iterator[Stored | str]:
    """Each tensor, and the name of each file that holds none."""
    long_names = next((_read_long_names(path) for path in files if path.name == _LONG_NAMES), {})
    first_runs: dict[tuple[str, str, int], str] = {}
    repeated = []
    for number, path in enumerate(files):
        name = long_names.get(path.name, path.name)
        stem, _, suffix = name.rpartition(".")
        with reading(path):
            plain = _plain(path, stem, suffix.lower(), names)
            if plain is not None and plain.value is not None:
                yield plain
            elif match := _DEVICE.fullmatch(name):
                time = int(match["numbers"].split(".")[:4][-1])
                tensors = [_converted(path, match)] if match["role"] else list(scan_binary(path, match["operator"]))
                yield path.name  # in case it holds no tensor
                yield from (_tied(path.name, tensor, time, names, atc) for tensor in tensors)
                keys = ((tensor.operator, tensor.role, tensor.position) for tensor in tensors)
                if any(first_runs.setdefault(key, match["numbers"]) != match["numbers"] for key in keys):
                    repeated.append(match["operator"])
            elif plain is not None and (match := _GOLDEN.fullmatch(name)):
                value, is_copy = names.in_golden_run(match["operator"], int(match["position"]))
                is_weight = value in names.graph.constants if value else _CONSTANT_NODE.search(match["operator"])
                if not is_weight:
                    yield plain._replace(value=value, rank=(2 + is_copy, -int(match["time"]), number * is_copy))
            elif path.name != _LONG_NAMES:
                yield plain or path.name
    if repeated:
        warnings.warn(f"{files[0].parent}: {repeated[0]!r} was dumped more than once; the last is read", stacklevel=2)


def _read_long_names(path: Path) -> dict[str, str]:
    """A name too long for a file is replaced by a number, and listed here."""
    with reading(path), path.open(encoding="utf-8-sig", newline="") as file:
        try:
            rows = [row for row in csv.reader(file) if any(row)]
        except (csv.Error, ValueError) as error:
            raise InvalidInput(f"is not a CSV file in UTF-8: {error}") from None
        for row in rows:
            if len(row) != 2:
                raise InvalidInput(f"each row must be a file's name and its full name, not {','.join(row)[:200]!r}")
    return {short.strip(): full.strip() for short, full in rows}


def _plain(path: Path, stem: str, suffix: str, names: Names) -> Stored | None:
    """A file named after a value, or after its place among the model's inputs or outputs."""
    readers: dict[str, Read] = {"npy": partial(_read_npy, path), "pb": partial(read_pb, path)}
    if suffix not in (*readers, "bin"):
        return None
    stored = names.keyed(path.name, stem, readers.get(suffix, readers["npy"]))
    by_position = _BY_POSITION.fullmatch(stem)
    if suffix == "pb" and (by_position or stored.value is None) and (own := _own_name(path)):
        return names.keyed(path.name, own, stored.read)
    if by_position and stored.value is None:
        graph, position = names.graph, int(by_position["position"])
        required = [name for name in graph.inputs if name not in graph.constants]
        listed = required if by_position["role"] == "input" else list(graph.outputs)
        stored = stored._replace(value=listed[position] if position < len(listed) else None, rank=(0, 3))
    if suffix == "bin":
        declared = (names.graph.inputs | names.graph.outputs).get(stored.value or "", PartialType())
        stored = stored._replace(read=partial(_read_bin, path, declared, names.storage))
    return stored


def _converted(path: Path, match: re.Match[str]) -> DeviceTensor:
    read: Read = partial(_read_npy, path)
    if match["dtype"]:
        stored = tuple(map(int, filter(None, match["shape"].split("_"))))
        read = partial(_read_described, path, match["dtype"], stored)
    name = format_name(match["format"] or match["raw_format"] or "")
    layout = Layout(name, on_device=True, is_converted=match["converted"] is not None)
    return DeviceTensor(match["operator"], match["role"], int(match["position"]), read, layout)


def _tied(label: str, tensor: DeviceTensor, time: int, names: Names, atc: AtcGraph | None) -> Stored:
    """Of a value's copies the first made is best, since later ones have been cast. Of an operator's runs, the last."""
    own, is_input = tensor.layout, tensor.role == "input"
    if atc is not None and (tie := atc.tie(tensor.operator, tensor.role, tensor.position)):
        name = own.name or ("" if own.is_converted else tie.layout.name)
        layout = Layout(name, tie.layout.origin or own.origin, own.shape or tie.layout.shape, True)
        value = tie.value or (names.output(*tensor.origin) if tensor.origin else None)
        return Stored(label, value, tensor.read, layout, (1, tie.order, is_input, -time))
    # Without ATC's graph nothing says which inputs the device's operator has, or in what order.
    value = None if is_input else names.output(*tensor.origin or (tensor.operator, tensor.position))
    return Stored(label, value, tensor.read, own, (2, tensor.operator.startswith("trans_"), -time))


def _read_npy(path: Path, dtype: DType, shape: object) -> Array:
    return read_npy(path, dtype)


def _read_described(path: Path, held: str, stored: tuple[int, ...], dtype: DType, shape: object) -> Array:
    return _read_whole(path, [dtypes.as_dtype(held)], stored)


def _read_bin(
    path: Path, declared: PartialType, storage: DType | None, dtype: DType, shape: tuple[int, ...] | None
) -> Array:
    """A float32 tensor of half the size is float16, as ATC runs float32 by default and as msprobe reads it."""
    if shape is not None:
        return _read_whole(path, [dtype, dtypes.float16] if dtype is dtypes.float32 else [dtype], shape)
    known = [dim for dim in declared.shape or () if isinstance(dim, int)]
    if declared.shape is None or len(declared.shape) > len(known) + 1:
        raise InvalidInput(f"is raw, so its shape must come from the model, which only says {declared}")
    if dtype is dtypes.float32 and len(declared.shape) > len(known):
        if storage is None:
            doubt = "but it could as well be float16 with twice that extent; `compare --as float16` reads it so"
            warnings.warn(f"{path}: is read as {declared}, {doubt}", stacklevel=2)
        dtype = storage or dtype
    rest = path.stat().st_size * 8 // dtype.bits // max(math.prod(known), 1)
    return _read_whole(path, [dtype], tuple(dim if isinstance(dim, int) else rest for dim in declared.shape))


def _read_whole(path: Path, candidates: list[DType], shape: tuple[int, ...]) -> Array:
    size = path.stat().st_size
    for held in candidates:
        if size == size_bytes(held, shape):
            return read_raw(path, 0, size, held, shape)
    raise InvalidInput(f"has {size} bytes, but {candidates[0]}{list(shape)} takes {size_bytes(candidates[0], shape)}")


def _parse_pb(path: Path) -> Any:
    import onnx  # slow to import
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

    try:
        return onnx.TensorProto.FromString(path.read_bytes())
    except DecodeError:
        raise InvalidInput("is not a whole ONNX tensor: it is truncated, corrupt or of another format") from None


def _own_name(path: Path) -> str:
    try:
        name = _parse_pb(path).name
    except InvalidInput:  # it is refused if it is ever loaded, and else it is only a file that matches nothing
        return ""
    return name if isinstance(name, str) else ""


def read_pb(path: Path, dtype: DType, shape: object) -> Array:
    from onnx import numpy_helper

    tensor = _parse_pb(path)
    if tensor.external_data or tensor.data_location:
        raise InvalidInput("keeps its data in another file, which a dump may not")
    if element_count(tensor.dims) > 8 * path.stat().st_size:
        raise InvalidInput(f"is too small for its shape {list(tensor.dims)}")
    try:
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise InvalidInput(f"is not a whole ONNX tensor: {error}") from None
    return array.view("u1") != 0 if array.dtype == bool else array
