"""A model's inputs, from the files that `-i` names."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nputwin.compare.sources.dumps.archives import ARCHIVES
from nputwin.compare.sources.dumps.dump import open_dump
from nputwin.compare.sources.dumps.folders import read_pb
from nputwin.compare.sources.dumps.names import Names
from nputwin.compare.sources.dumps.npy import is_npy, narrowed, read_npy
from nputwin.compare.sources.dumps.stored import reading
from nputwin.dialects.foreign import file_type
from nputwin.errors import InvalidInput
from nputwin.formats import dtypes
from nputwin.formats.casts import cast
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.source import SourceGraph
from nputwin.graph.types import PartialType
from nputwin.runtime.session import InferenceSession

_TEXT_SUFFIXES = (".txt", ".csv", ".json")


def graph_of(session: InferenceSession) -> SourceGraph:
    """Its inputs alone, since a session may never read its model. Those with defaults have empty constants."""
    defaults = dict.fromkeys(session._inputs.keys() - session._required, np.empty(0))
    return SourceGraph(session._inputs, {}, [], defaults, session._origin)


def assigned_files(arguments: Sequence[str], names: Collection[str], home: Path) -> Iterator[tuple[str | None, Path]]:
    """From NAME=FILE, where a name may hold an equals sign; or from FILE alone, if that names its own tensors."""
    for argument in arguments:
        known = [name for name in names if argument.startswith(f"{name}=")]
        whole = home / Path(argument).expanduser()
        names_its_tensors = whole.is_dir() or whole.suffix.lower() in ARCHIVES
        if argument and not known and names_its_tensors and ("=" not in argument or whole.exists()):
            yield None, whole
            continue
        name = max(known, key=len) if known else argument.partition("=")[0]
        if not (path := argument[len(name) + 1 :]):
            forms = "NAME=FILE.npy, or as an .npz or .safetensors file or a folder that holds inputs by name"
            raise InvalidInput(f"an input must be given as {forms}, not {argument!r}")
        yield name, home / Path(path).expanduser()


def read_inputs(arguments: Sequence[str], graph: SourceGraph, casts: bool, home: Path = Path()) -> dict[str, Any]:
    """A sequence takes an argument for each of its tensors."""
    values: dict[str, Any] = {name: [] for name, x in graph.inputs.items() if x.containers == ("sequence",)}
    for given, path in assigned_files(arguments, graph.inputs, home):
        if given is None:
            found = read_named(path, graph, (), casts)
        else:
            with reading(path):
                found = {given: _converted(_read_one(path, given, graph), given, graph, casts)}
        for name, array in found.items():
            if "sequence" in graph.inputs.get(name, PartialType()).containers:
                values.setdefault(name, []).append(array)
            elif values.setdefault(name, array) is not array:
                raise InvalidInput(f"input {name!r} is given twice")
    return values


def read_named(path: Path, graph: SourceGraph, skipped: Collection[str], casts: bool) -> dict[str, Array]:
    """The inputs that an archive or a folder holds, in any form of a dump."""
    dump, found = open_dump(path, graph), {}
    wanted = [name for name in graph.inputs if name not in skipped]
    for name in wanted:
        if name in dump and not (declared := graph.inputs[name]).containers:
            array = dump.load(name, declared.dtype or dtypes.float32, None)
            with reading(f"{path}: {name!r}"):
                found[name] = _converted(array, name, graph, casts)
    if not found:
        raise InvalidInput(f"{path}: holds none of the inputs {wanted}, but {[*dump.names, *dump.unmatched][:5]}")
    return found


def _read_one(path: Path, name: str, graph: SourceGraph) -> Array:
    declared, suffix = graph.inputs.get(name, PartialType()), path.suffix.lower()
    dtype = declared.dtype or dtypes.float32
    if is_npy(path):
        return read_npy(path, declared.dtype)
    if suffix in ARCHIVES:
        stored = ARCHIVES[suffix](path, Names(graph))
        if chosen := sorted((x for x in stored if x.value == name), key=lambda x: x.rank):
            return chosen[0].read(dtype, None)
        if len(stored) != 1:
            raise InvalidInput(
                f"must hold one tensor, or one named {name!r}, but holds {[x.label for x in stored[:9]]}"
            )
        return stored[0].read(dtype, None)
    if suffix == ".pb":
        return read_pb(path, dtype, None)
    if known := file_type(path):
        advice = known.for_input or "give an array, saved with numpy.save"
        raise InvalidInput(f"is {known.description}; input {name!r} takes {declared}, so {advice}")
    if suffix == ".npy":
        return read_npy(path, declared.dtype)  # for its refusal
    if suffix in _TEXT_SUFFIXES:
        raise InvalidInput(f"is text; input {name!r} takes {declared}, so parse it, and save it with numpy.save")
    shape = [dim if isinstance(dim, int) else -1 for dim in declared.shape or [None]]
    reshape = f".reshape({shape})" if shape.count(-1) <= 1 else ".reshape(SHAPE)"
    raise InvalidInput(
        f"is {path.stat().st_size:,} raw bytes, which do not say their type or shape; if they are {declared}, "
        f"convert them with numpy.save('x.npy', numpy.fromfile({str(path)!r}, '{dtype}'){reshape})"
    )


def _converted(array: Array, name: str, graph: SourceGraph, casts: bool) -> Array:
    """In the input's type, if the array is of numbers and the model declares one."""
    dtype = graph.inputs.get(name, PartialType()).dtype
    if dtype is None or dtype is dtypes.string or array.dtype in (dtype.numpy, object) or array.dtype.kind == "c":
        return array
    if casts:
        return _cast(array, dtype, name)
    try:
        array = narrowed(array, dtype)
    except InvalidInput as error:
        raise InvalidInput(f"{error}, or add --cast") from None
    if array.dtype != dtype.numpy:
        found = f"{array.dtype}{list(array.shape)}"
        raise InvalidInput(f"input {name!r} must be {graph.inputs[name]}, not {found}; add --cast to convert it")
    return array


def _cast(array: Array, dtype: DType, name: str) -> Array:
    """A float may be rounded. Any other change to a value is refused, since the model would see other data."""
    held = dtypes.as_dtype(array.dtype)
    with warnings.catch_warnings(action="ignore"):
        result = cast(array, held, dtype)
        before, after = cast(array, held, dtypes.float64), cast(result, dtype, dtypes.float64)
    if dtype.is_integer or dtype is dtypes.bool_:
        is_kept = before == after
    else:
        is_kept = np.isfinite(before) == np.isfinite(after)
        if dtype.format is not None:  # a format with no infinity saturates, and may round to its largest value
            is_kept &= ~np.isfinite(before) | (abs(after - before) <= np.maximum(abs(before) / 4, 1))
    if not is_kept.all():
        raise InvalidInput(f"holds {array[~is_kept][0]}, which input {name!r} cannot take as {dtype}")
    return result


def read_node_list(path: Path) -> tuple[str, ...]:
    """A name on each line, as ATC's --keep_dtype reads them."""
    try:
        return tuple(filter(None, map(str.strip, path.read_text("utf-8-sig").splitlines())))
    except UnicodeError:
        raise InvalidInput(f"{path}: is not UTF-8 text") from None
