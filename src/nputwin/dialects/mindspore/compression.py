"""Undoing the codes in which the converter stores quantised weights. It picks the shortest for each tensor."""

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from nputwin.errors import InvalidModel
from nputwin.formats.dtypes import Array

_MOST_SYMBOLS_PER_BIT = 256
"""The encoder's tables allow about 11. Without a bound, a few bytes could keep the decoder busy for minutes."""


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise InvalidModel(f"its compressed data is corrupt: {problem}")


class _Fields:
    """Reads unsigned numbers of any width that follow each other with no gaps."""

    def __init__(self, data: memoryview, is_big_endian: bool) -> None:
        self._bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="big" if is_big_endian else "little")
        self._step = 1 if is_big_endian else -1

    def many(self, count: int, width: int) -> Array:
        _require(width <= 32 and count * width <= self._bits.size, "it ends too soon")
        fields, self._bits = self._bits[: count * width].reshape(count, width), self._bits[count * width :]
        numbers: Array = np.zeros(count, np.int32 if width < 32 else np.int64)
        for column in fields.T[:: self._step]:
            numbers <<= 1
            numbers |= column
        return numbers

    def one(self, width: int) -> int:
        return int(self.many(1, width)[0])

    def signed(self, count: int, width: int) -> Array:
        return self.many(count, width) - (1 << width - 1)

    def indexed(self, count: int, width: int) -> Array:
        """A list of the distinct values, and then each element's place in it."""
        values = self.signed(self.one(width) or 1 << width, width)
        places = self.many(count, (len(values) - 1).bit_length())
        _require(places.max(initial=0) < len(values), "an index lies outside its table")
        return values[places]


def unpack_bits(data: memoryview, count: int, width: int) -> Array:
    return _Fields(data, is_big_endian=False).signed(count, width)


def decode_indexed(data: memoryview, count: int, width: int) -> Array:
    return _Fields(data, is_big_endian=True).indexed(count, width)


def decode_sparse(data: memoryview, count: int, width: int, zero_points: Sequence[int]) -> Array:
    """Only some elements are listed, each with the gap before it. The others are their row's zero point."""
    fields = _Fields(data, is_big_endian=True)
    gap_width, listed = fields.one(8), fields.one(32)
    _require(listed <= count and count % len(zero_points) == 0, "its counts do not fit the shape")
    values = fields.indexed(listed, width)
    places = np.cumsum(fields.many(listed, gap_width) + 1, dtype=np.int64) - 1
    _require(places.max(initial=-1) < count, "an element lies outside the tensor")
    dense = np.repeat(np.array(zero_points, np.int32), count // len(zero_points))
    dense[places] = values
    return dense


def decode_entropy(data: memoryview, count: int, dtype: DTypeLike) -> Array:
    """Finite state entropy, a tabled asymmetric numeral system. Each symbol stands for a 32-bit value of `dtype`."""
    position = 0

    def section(kind: DTypeLike, length: int, alignment: int = 1) -> Array:
        nonlocal position
        start = position + -position % alignment
        position = start + length * np.dtype(kind).itemsize
        _require(length >= 0 and position <= len(data), "it ends too soon")
        return np.frombuffer(data[start:position], kind)

    (symbols, log_size), (chunks,) = section("<u2", 2).tolist(), section("<u4", 1).tolist()
    frequencies, values = section("<u4", symbols).astype(np.int64), section(dtype, symbols, 8)
    words, last_bits = section("<u8", chunks, 8), int(section("u1", 1)[0])
    _require(log_size <= 16 and frequencies.sum() == 1 << log_size and last_bits <= 64, "its table is inconsistent")
    if symbols == 1:
        return np.repeat(values, count)
    _require(count <= _MOST_SYMBOLS_PER_BIT * 64 * chunks, "it ends too soon")
    symbol_of, transitions = _state_table(frequencies, log_size)
    return values[symbol_of][_states(words, last_bits, log_size, transitions, count)[::-1]]


def _state_table(frequencies: Array, log_size: int) -> tuple[Array, list[tuple[int, int, int]]]:
    """Each state's symbol; and for each, the base of the next state and the number and mask of the bits to add."""
    size = 1 << log_size
    symbol_of = np.zeros(size, np.int64)
    symbol_of[np.arange(size) * (size // 2 + size // 8 + 3) % size] = np.repeat(range(len(frequencies)), frequencies)
    counters, transitions = frequencies.tolist(), []
    for symbol in symbol_of.tolist():
        bits = log_size + 1 - counters[symbol].bit_length()
        _require(counters[symbol] and bits >= 0, "its table is inconsistent")
        transitions.append(((counters[symbol] << bits) - size, bits, (1 << bits) - 1))
        counters[symbol] += 1
    return symbol_of, transitions


def _states(words: Array, last_bits: int, log_size: int, transitions: list[tuple[int, int, int]], count: int) -> Array:
    """The stream is read from its end, where only the top `last_bits` of the last word count."""
    stream = iter(words[::-1].copy().view("<u4").tolist())
    states = array("H")
    try:
        window, held = (next(stream) | next(stream) << 32) >> 64 - last_bits, last_bits
        base, bits, mask = 0, log_size, (1 << log_size) - 1
        for _ in range(count):
            if held < bits:
                window |= next(stream) << held
                held += 32
            states.append(state := base + (window & mask))
            window >>= bits
            held -= bits
            base, bits, mask = transitions[state]
    except StopIteration:
        _require(False, "it ends too soon")
    return np.frombuffer(states, np.uint16)
