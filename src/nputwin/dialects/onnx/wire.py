"""Parsing an ONNX file without holding its weights twice.

Protobuf would copy every weight into its own memory, and parses at most 2 GB. So a walk of the wire format reads each
large `raw_data` into an array, and protobuf gets the rest of the file with a short ticket in that field's place.
"""

import os
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

from nputwin.errors import InvalidModel
from nputwin.formats.dtypes import Array
from nputwin.graph.limits import require_memory

_LARGE_BYTES = 1 << 14
_DEEPEST_WALK = 100
"""Protobuf's own bound on nested messages."""

_FIXED_BYTES = {1: 8, 5: 4}
_VARINT, _DELIMITED = 0, 2
_WAYS_TO_DATA = {
    ("model", onnx.ModelProto.GRAPH_FIELD_NUMBER): "graph",
    ("graph", onnx.GraphProto.INITIALIZER_FIELD_NUMBER): "tensor",
    ("graph", onnx.GraphProto.NODE_FIELD_NUMBER): "node",
    ("node", onnx.NodeProto.ATTRIBUTE_FIELD_NUMBER): "attribute",
    ("attribute", onnx.AttributeProto.T_FIELD_NUMBER): "tensor",
    ("attribute", onnx.AttributeProto.G_FIELD_NUMBER): "graph",
    ("tensor", onnx.TensorProto.RAW_DATA_FIELD_NUMBER): "data",
}


def parse(file: BinaryIO) -> tuple[onnx.ModelProto, dict[bytes, Array]]:
    """The model, and the bytes that each ticket in it stands for. Each has an allocation of its own."""
    taken: dict[bytes, Array] = {}
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    require_memory(size, "the file needs")
    try:
        return onnx.ModelProto.FromString(_walk(file, size, "model", taken, 0)), taken
    except DecodeError:
        raise InvalidModel("is not a whole ONNX model: it is truncated, corrupt or of another format") from None


def read_bytes(file: BinaryIO, count: int) -> Array:
    data = np.empty(count, np.uint8)  # NumPy asks for huge pages, which halves the time of a large read
    if file.readinto(data) != count:  # type: ignore[attr-defined]
        raise InvalidModel("the file became shorter while it was read")
    return data


def _walk(file: BinaryIO, size: int, kind: str, taken: dict[bytes, Array], depth: int) -> bytes:
    """The message in the next `size` bytes, with tickets for its large data."""
    if kind == "data":
        ticket = os.urandom(16)  # so that no file can hold one
        taken[ticket] = read_bytes(file, size)
        return ticket
    kept = bytearray()
    while size:
        tag, head = _read_varint(file)
        number, wire_type = divmod(tag, 8)
        if not number or wire_type not in (_VARINT, _DELIMITED, *_FIXED_BYTES):
            raise DecodeError
        value, spelling = (0, b"") if wire_type in _FIXED_BYTES else _read_varint(file)
        length = value if wire_type == _DELIMITED else _FIXED_BYTES.get(wire_type, 0)
        size -= len(head) + len(spelling) + length
        if size < 0 or depth > _DEEPEST_WALK:
            raise DecodeError
        if length >= _LARGE_BYTES and (inner := _WAYS_TO_DATA.get((kind, number))):
            body = _walk(file, length, inner, taken, depth + 1)
            spelling = _spell_varint(len(body))
        else:
            body = file.read(length)
        kept += head + spelling
        kept += body
    return bytes(kept)


def _read_varint(file: BinaryIO) -> tuple[int, bytes]:
    value, spelling = 0, b""
    while len(spelling) < 10 and (byte := file.read(1)):
        value |= (byte[0] & 0x7F) << 7 * len(spelling)
        spelling += byte
        if byte[0] < 0x80:
            return value, spelling
    raise DecodeError


def _spell_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _spell_varint(value >> 7)
