"""Opening a dump of any kind."""

import os
from collections.abc import Iterable
from pathlib import Path

from nputwin.compare.sources.dumps.archives import ARCHIVES
from nputwin.compare.sources.dumps.atc import AtcGraph
from nputwin.compare.sources.dumps.folders import scan_files
from nputwin.compare.sources.dumps.indexed import INDEX, scan_indexed
from nputwin.compare.sources.dumps.layouts import to_logical
from nputwin.compare.sources.dumps.names import Names
from nputwin.compare.sources.dumps.stored import Stored, reading
from nputwin.errors import InvalidInput
from nputwin.files import STAGING_PREFIX
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.source import SourceGraph

_TEST_DATA = "test_data_set_0"
_MSPROBE_TENSORS, _MSPROBE_INPUTS = "dump_data", "input"


class Dump:
    """`names` are the model's values that it holds, in the model's order. `unmatched` are its other files or keys."""

    def __init__(self, path: Path, found: Iterable[Stored | str], names: Names) -> None:
        self._path, self._stored = path, dict[str, Stored]()
        labels: dict[str, bool] = {}
        for item in found:
            label = item if isinstance(item, str) else item.label
            labels.setdefault(label, False)
            if isinstance(item, str) or item.value is None:
                continue
            labels[label] = True
            best = self._stored.setdefault(item.value, item)
            if best is not item and best.rank == item.rank and not item.layout.on_device:
                raise InvalidInput(f"{path}: {best.label!r} and {label!r} both stand for {item.value!r}; remove one")
            self._stored[item.value] = min(best, item, key=lambda stored: stored.rank)
        self.names = [name for name in names.values if name in self._stored]
        self.unmatched = [label for label, is_matched in labels.items() if not is_matched]

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def load(self, name: str, dtype: DType, shape: tuple[int, ...] | None) -> Array:
        """Read one tensor, in the model's layout and the dump's element type. It need not have the model's shape.

        `dtype` and `shape` are what the model expects: raw files and padded layouts cannot be read without them.
        """
        stored = self._stored[name]
        with reading(self._path / stored.label if self._path.is_dir() else f"{self._path}: {stored.label!r}"):
            return to_logical(stored.read(dtype, shape), stored.layout, shape)


def open_dump(path: Path, graph: SourceGraph, atc_graph: Path | None = None, storage: DType | None = None) -> Dump:
    """Find which of the graph's values a dump holds, without keeping any tensor in memory."""
    names, atc = Names(graph), None
    names.storage = storage
    if atc_graph is not None:
        with reading(atc_graph):
            atc = AtcGraph(atc_graph, names)
    with reading(path):
        path.stat()
        if path.is_dir():
            found = None
        elif path.is_file() and (scan := ARCHIVES.get(path.suffix.lower())):
            found = scan(path, names)
        else:
            raise InvalidInput("a dump must be an .npz file, a .safetensors file or a folder")
    return _open_folder(path, names, atc) if found is None else Dump(path, found, names)


def _open_folder(folder: Path, names: Names, atc: AtcGraph | None) -> Dump:
    """A device puts its files several folders down, so a folder with no tensors stands for its only subfolder."""
    inputs: list[Stored] = []
    while True:
        files, subfolders = _listing(folder)
        files = [path for path in files if atc is None or not path.samefile(atc.path)]
        is_indexed = folder / INDEX in files
        found = list(scan_indexed(folder, files, names) if is_indexed else scan_files(files, names, atc))
        tensors = [item for item in found if isinstance(item, Stored)]
        if tensors or is_indexed or not subfolders:
            break
        if folder / _MSPROBE_TENSORS in subfolders:
            if folder / _MSPROBE_INPUTS in subfolders:  # raw, so any other copy of an input is better
                inputs = [x._replace(rank=(9, *x.rank)) for x in _inputs_in(folder / _MSPROBE_INPUTS, names)]
            subfolders = [folder / _MSPROBE_TENSORS]
        if len(subfolders) > 1:
            listed = ", ".join(repr(path.name) for path in subfolders[:5]) + ", ..." * (len(subfolders) > 5)
            raise InvalidInput(f"{folder}: holds no tensors, and several folders ({listed}); name one of them")
        folder = subfolders[0]
    if folder / _TEST_DATA in subfolders:  # a saved case, with the observed outputs beside the folder of its inputs
        subfolders.remove(folder / _TEST_DATA)
        found = [item for item in found if item not in ("model.onnx", "model.onnx.data")]
        inputs = _inputs_in(folder / _TEST_DATA, names)
    found += [item._replace(label=os.path.relpath(item.label, folder)) for item in inputs]
    return Dump(folder, [*found, *(f"{path.name}/" for path in subfolders)], names)


def _inputs_in(folder: Path, names: Names) -> list[Stored]:
    """The files `input_N`, each labelled with its path."""
    files = [path for path in _listing(folder)[0] if path.name.startswith("input_")]
    return [x._replace(label=str(folder / x.label)) for x in scan_files(files, names, None) if isinstance(x, Stored)]


def _listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """Regular files, since a pipe would never end, and folders that are not links, since those may form a loop."""
    with reading(folder):
        paths = sorted(folder.iterdir())
        subfolders = [x for x in paths if x.is_dir() and not x.is_symlink() and not x.name.startswith(STAGING_PREFIX)]
        return [path for path in paths if path.is_file()], subfolders
