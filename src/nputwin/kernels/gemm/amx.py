"""The product of one block of bytes on Intel's AMX, with the arguments and the exact sums of the vector kernel.

Tiles are loaded with one stride, so the rows of a, with all their runs, are first copied side by side into scratch.
The panels of b end in zeros up to a whole tile, so what follows a row there counts for nothing.
c has room for whole blocks of rows.
"""

from dataclasses import dataclass

from nputwin.formats import dtypes
from nputwin.jit.function import Function, Index, Strip
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import at_most
from nputwin.kernels.gemm.micro import Arguments

TILE_ROWS, TILE_BYTES = 16, 64
ROWS = WIDTH = 2 * TILE_ROWS
"""Of a block of c, which takes tiles 0 to 3. Tiles 4 and 5 hold a, and 6 and 7 hold b."""


def _asm(f: Function, text: str, *operands: Index) -> None:
    values = [f.index(x).ir for x in operands]
    f.builder.assembly("void", text, "r," * len(values) + "~{memory}", *values)


def _configure(f: Function) -> None:
    """Palette 1, with eight full tiles."""
    words = Pointer.on_stack(f, dtypes.int64, 8)
    for place, word in enumerate([1, 0, *[TILE_BYTES * 0x1000100010001] * 2, 0, 0, TILE_ROWS * 0x101010101010101, 0]):
        (words + place).store(f.constant(word))
    _asm(f, "ldtilecfg ($0)", words.address)


@dataclass(frozen=True)
class MultiplyTiles:
    def emit(self, target: Target) -> Function:
        f = Function(target, len(Arguments._fields))
        given = Arguments(*f.arguments)
        addresses, offsets = (Pointer.at(f, x, dtypes.int64) for x in (given.row_addresses, given.run_offsets))
        depth = (given.runs * given.run_length + (TILE_BYTES - 1)) & -TILE_BYTES
        copies, stride = (
            Pointer.at(f, (given.panel + 63) & -64, dtypes.uint8),
            depth | TILE_BYTES,
        )  # an odd number of lines
        _configure(f)
        with f.loop(0, given.rows, ROWS) as top:
            with f.loop(0, at_most(given.rows - top, ROWS)) as row, f.loop(0, given.runs) as run:
                source = Pointer.at(f, (addresses + top + row).load() + (offsets + run).load(), dtypes.uint8)
                for strip in f.strips(0, given.run_length, TILE_BYTES):
                    place = copies + (row * stride + run * given.run_length + strip.start)
                    place.store_strip(Strip(strip.start, TILE_BYTES), (source + strip.start).load_strip(strip))
            with f.loop(0, given.columns, WIDTH) as left:
                _asm(f, "; ".join(f"tilezero %tmm{tile}" for tile in range(4)))
                with f.loop(0, depth, TILE_BYTES) as term:
                    b = given.b + left * depth + term * WIDTH
                    for side in (0, 1):
                        _asm(f, f"tileloaddt1 ($0,$1), %tmm{6 + side}", b + side * TILE_BYTES, 4 * WIDTH)
                    for half in (0, 1):
                        a = copies.address + half * TILE_ROWS * stride + term
                        _asm(f, f"tileloadd ($0,$1), %tmm{4 + half}", a, stride)
                        for side in (0, 1):
                            _asm(f, f"tdpbusd %tmm{6 + side}, %tmm{4 + half}, %tmm{2 * half + side}")
                for tile in range(4):
                    corner = (top + tile // 2 * TILE_ROWS) * given.c_stride + left + tile % 2 * TILE_ROWS
                    _asm(f, f"tilestored %tmm{tile}, ($0,$1)", given.c + 4 * corner, 4 * given.c_stride)
        _asm(f, "tilerelease")
        f.finish()
        return f
