"""Files that hold many tensors by name: `.npz` and safetensors."""

import json
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import Any

from nputwin.compare.sources.dumps.names import Names
from nputwin.compare.sources.dumps.npy import read_stream
from nputwin.compare.sources.dumps.stored import Stored, read_raw
from nputwin.errors import InvalidInput, Unsupported
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType

_BAD_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OverflowError, RuntimeError)

_MOST_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
"""The methods that NumPy writes, and the most bytes that one byte can stand for in each."""

_SAFETENSORS_TYPES = {
    "BOOL": dtypes.bool_,
    **{f"{kind[0].upper()}{n}": dtypes.BY_NAME[f"{kind}{n}"] for kind in ("int", "uint") for n in (8, 16, 32, 64)},
    **{f"F{bits}": dtypes.BY_NAME[f"float{bits}"] for bits in (16, 32, 64)},
    "BF16": dtypes.bfloat16,
    "C64": dtypes.complex64,
    "F8_E4M3": dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": dtypes.float8_e4m3fnuz,
    "F8_E5M2": dtypes.float8_e5m2,
    "F8_E5M2FNUZ": dtypes.float8_e5m2fnuz,
    "F8_E8M0": dtypes.float8_e8m0fnu,
    "F4": dtypes.float4_e2m1fn,
}


def scan_npz(path: Path, names: Names) -> list[Stored]:
    try:
        archive = zipfile.ZipFile(path)  # open for as long as the dump is in use
    except _BAD_ZIP as error:
        raise InvalidInput(f"is not a whole .npz file: {error}") from None
    whole_bytes = path.stat().st_size

    def read(member: zipfile.ZipInfo, dtype: DType, shape: object) -> Array:
        if member.compress_type not in _MOST_EXPANSION:
            raise Unsupported("is compressed by a method that NumPy does not write")
        most = min(member.compress_size, whole_bytes) * _MOST_EXPANSION[member.compress_type]
        try:
            with archive.open(member) as file:
                array = read_stream(file, min(member.file_size, most), dtype)
                if file.read(1):  # the checksum is only tested at the end
                    raise zipfile.BadZipFile("bytes follow the array")
                return array
        except _BAD_ZIP as error:
            raise InvalidInput(f"is corrupt: {error}") from None

    keys = ((member.filename.removesuffix(".npy"), member) for member in archive.infolist())
    return [names.keyed(key, key, partial(read, member)) for key, member in keys]


def scan_safetensors(path: Path, names: Names) -> list[Stored]:
    """The library checks the header. It cannot hand narrow floats to NumPy, so the bytes are read here."""
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as checked, path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            keys, start = checked.keys(), file.tell()
    except (safetensors.SafetensorError, ValueError, RecursionError) as error:
        raise InvalidInput(f"is not a whole safetensors file: {error}") from None

    def read(entry: Any, dtype: DType, shape: object) -> Array:
        match entry:
            case {"dtype": str(name), "shape": extents, "data_offsets": [begin, end]} if name in _SAFETENSORS_TYPES:
                return read_raw(path, start + begin, end - begin, _SAFETENSORS_TYPES[name], extents)
        raise Unsupported(f"is described as {entry}, which cannot be read")

    return [names.keyed(key, key, partial(read, header[key])) for key in keys]


ARCHIVES = {".npz": scan_npz, ".safetensors": scan_safetensors}
