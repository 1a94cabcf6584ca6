"""The files that commands write: a model's outputs as `.npy`, and reports."""

import os
from collections.abc import Mapping
from pathlib import Path

from nputwin.compare.sources.dumps.npy import file_name, held_type, numbered_name, write_npy
from nputwin.files import staging_in, write_files
from nputwin.formats.dtypes import Array, DType

_MOST_NAME_BYTES = 255


def write_outputs(folder: Path, outputs: Mapping[str, tuple[Array, DType | None]]) -> list[Path]:
    """Write every file before any takes its name, so that a failure leaves none half-written."""
    files = enumerate(map(file_name, outputs))
    names = [x if len(x.encode()) <= _MOST_NAME_BYTES else numbered_name(x, number) for number, x in files]
    with staging_in(folder, "the outputs") as staging:
        for name, (array, dtype) in zip(names, outputs.values(), strict=True):
            write_npy(staging / name, array, held_type(array, dtype))
        for name in names:
            os.replace(staging / name, folder / name)
    return [folder / name for name in names]


def write_reports(texts: Mapping[Path, str]) -> None:
    contents = {path: text.encode("utf-8", "backslashreplace") for path, text in texts.items()}
    write_files(contents, "the report", makes_folders=True)
