"""The binary file that an Ascend device writes for each kernel.

It holds a header's length in eight bytes, the header as a protocol buffer, then the inputs' bytes and the outputs'.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from nputwin.compare.sources.dumps.layouts import Layout
from nputwin.compare.sources.dumps.stored import Read, decoded_unless_expected, read_raw, size_bytes
from nputwin.errors import InvalidInput, Unsupported
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType

_MOST_HEADER_BYTES = 1 << 20

_TYPES = {
    1: "float32", 2: "float16", 3: "int8", 4: "uint8", 5: "int16", 6: "uint16", 7: "int32", 8: "int64", 9: "uint32",
    10: "uint64", 11: "bool", 12: "float64", 16: "complex64", 17: "complex128", 27: "bfloat16", 28: "int4",
    33: "hifloat8", 34: "float8_e5m2", 35: "float8_e4m3fn", 36: "float8_e8m0fnu", 37: "float6_e3m2fn",
    38: "float6_e2m3fn", 39: "float4_e2m1fn", 40: "float4_e1m2",
}  # fmt: skip
"""Dump files number the types in a way of their own, unlike the rest of CANN."""

_FORMATS = {
    0: "NCHW", 1: "NHWC", 2: "ND", 3: "NC1HWC0", 4: "FRACTAL_Z", 12: "NC1HWC0_C04", 16: "HWCN", 27: "NDHWC",
    29: "FRACTAL_NZ", 30: "NCDHW", 32: "NDC1HWC0", 40: "RESERVED", 47: "NCL",
}  # fmt: skip

_SCHEMA: dict[str, dict[str, tuple[int, str]]] = {
    "Shape": {"dim": (1, "*int64")},
    "Origin": {"name": (1, "bytes"), "index": (2, "int64"), "format": (4, "int64")},
    "Input": {"type": (1, "int64"), "format": (2, "int64"), "shape": (3, "Shape"), "size": (5, "uint64"),
              "true_shape": (6, "Shape")},
    "Output": {"type": (1, "int64"), "format": (2, "int64"), "shape": (3, "Shape"), "origin": (4, "Origin"),
               "size": (6, "uint64"), "true_shape": (7, "Shape")},
    "Header": {"output": (3, "*Output"), "input": (4, "*Input"), "operator": (6, "bytes")},
}  # fmt: skip
"""The fields that are read, with their numbers and types. A star marks a list."""


class DeviceTensor(NamedTuple):
    """An input or an output of one of the device's operators."""

    operator: str
    role: str
    position: int
    read: Read
    layout: Layout
    origin: tuple[str, int] | None = None
    """The model's node and its output, where the file records them."""


@cache
def _header_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import-untyped,unused-ignore]

    file = descriptor_pb2.FileDescriptorProto(name="dump.proto", syntax="proto3")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if kind.startswith("*") else field.LABEL_OPTIONAL
            if (kind := kind.lstrip("*")) in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Header"))


def format_name(name: str) -> str:
    """Empty for the format that stands for none."""
    return "" if name == "RESERVED" else name


def _format(code: int) -> str:
    number = code & 0xFF  # the higher bytes give a sub-format and a block size, which the shape shows too
    name, groups = format_name(_FORMATS.get(number, f"format {number}")), code >> 8 & 0xFFFF
    return f"{name} in {groups} groups" if name == "FRACTAL_Z" and groups > 1 else name


def scan_binary(path: Path, operator: str) -> Iterator[DeviceTensor]:
    """Reads only the header. `operator` is the name to use if that has none."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

    with path.open("rb") as file:
        length, whole = int.from_bytes(file.read(8), "little"), path.stat().st_size
        if not 0 < length <= min(whole - 8, _MOST_HEADER_BYTES):
            raise InvalidInput(f"is not a device's dump file: it has {whole} bytes, and claims a header of {length}")
        try:
            header = _header_class().FromString(file.read(length))
        except DecodeError:
            raise InvalidInput("is not a device's dump file: its header is corrupt") from None
    operator, start = header.operator.decode(errors="replace") or operator, 8 + length
    for role in ("input", "output"):
        for position, entry in enumerate(getattr(header, role)):
            true_shape = tuple(entry.true_shape.dim)
            layout = Layout(_format(entry.format), "", true_shape if min(true_shape, default=-1) >= 0 else None, True)
            origin = None
            if role == "output" and entry.origin.name:
                origin = entry.origin.name.decode(errors="replace"), entry.origin.index
                layout = layout._replace(origin=_format(entry.origin.format))
            read = partial(_read, path, start, entry.size, entry.type, entry.shape.dim)
            yield DeviceTensor(operator, role, position, read, layout, origin)
            start += entry.size


def _read(
    path: Path, start: int, size: int, code: int, stored: Sequence[int], dtype: DType, shape: tuple[int, ...] | None
) -> Array:
    if code not in _TYPES:
        raise Unsupported(f"holds the device's element type {code}, which cannot be read")
    held = dtypes.BY_NAME[_TYPES[code]]
    if not stored and shape is not None and size >= size_bytes(held, shape):  # some kernels record no shape
        stored = shape
    return decoded_unless_expected(read_raw(path, start, size, held, tuple(stored)), held, dtype)
