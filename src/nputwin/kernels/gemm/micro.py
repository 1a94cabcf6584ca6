"""The product of one block, which every `gemm` kernel of the same types calls.

It sets c[i, j] to the sum of a[i, k] * b[k, j]. Each element starts from zero and takes its terms in the order of k,
by fused multiply-add, so neither the register block nor any other blocking changes a bit. c is never read before it is
written, and its rows have room for whole panels.

a is reached through two tables: the address of each row, and the offset of each run of a row's terms. That lets a
convolution read its windows where they lie.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.jit.casts import cast
from nputwin.jit.dot_products import add_int8x4, add_int16x2
from nputwin.jit.function import Function, Index, Variable
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_least, at_most, fma, select
from nputwin.kernels.gemm.scaled import each_term
from nputwin.ops.scaled import Coding

ROWS = 6
DEPTH_BLOCK = 1024
"""Rows of a panel that are used at a time, so that they and the block of a stay in cache."""
_UNROLL = 4
_FEW_ROWS = 2
_LOAD_COST = 0.4
"""Of broadcasting an element of a, in vectors of products."""
_STREAM_AHEAD_BYTES = 256

HINT_WORDS = 3

Layout = Literal["packed", "int16x2", "int8x4", "scaled"]
"""Of b's panels: elements; two int16 or four int8 terms in an int32; or codes with their scales."""
TERMS_PER_WORD = {"packed": 1, "int16x2": 2, "int8x4": 4}


class RegisterBlock(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def streams(self) -> int:
        """Panels that a GEMV reads at once. That hides the latency of a sum, and keeps more reads in flight."""
        return 8 // max(self.vectors, 2)


@lru_cache(maxsize=256)
def register_block(target: Target, dtype: DType, columns: object = None) -> RegisterBlock:
    """As many sums as fit beside a row of the panel and an element of a, unless fewer waste less of so many columns."""
    lanes, most = target.vector_bytes // max(4, dtype.itemsize), 4 if target.registers == 32 else 2

    def cost(vectors: int) -> float:
        return -(-columns // (vectors * lanes)) * (vectors + _LOAD_COST) if isinstance(columns, int) else -vectors

    return RegisterBlock(ROWS, min(range(most, 0, -1), key=cost), lanes)


class Arguments(NamedTuple):
    """Addresses, and strides in elements.

    A b that is not packed comes with `pack`, a `Pack`. `panel` is scratch for it, and holds one panel at a time, or
    all of them if it `keeps` them; then each has room for `panel_rows`, and a later call on a corner of the same b can
    say that it `reuses` them.

    Each of the `hints` is an address, an element's size and the address of a table of rows' offsets, for a matrix that
    the epilogue will touch. Its lines are fetched while the same part of c is computed.
    """

    c: Any
    c_stride: Any
    row_addresses: Any
    run_offsets: Any
    b: Any
    rows: Any
    columns: Any
    runs: Any
    run_length: Any
    a_step: Any = 0
    b_step: Any = 0
    b_column_stride: Any = 0
    pack: Any = 0
    panel: Any = 0
    panel_rows: Any = 0
    keeps: Any = 0
    reuses: Any = 0
    hints: Any = 0
    hint_count: Any = 0


@dataclass(frozen=True)
class Multiply:
    dtype: DType
    a_dtype: DType
    b_dtype: DType
    a_is_dense: bool
    b_layout: Layout
    block: RegisterBlock
    coding: Coding | None = None
    """Of scaled weights. `b_column_stride` is then the rows of their panels."""

    @property
    def widens(self) -> bool:
        """Whether narrow floats are widened into `panel` first, since a conversion takes a product's turn."""
        return self.b_layout == "packed" and self.dtype.is_float and self.b_dtype is not self.dtype

    def _multiply_scaled(self, f: Function, given: Arguments, height: int) -> None:
        """Too few rows to pay for a panel of floats: each weight goes from its code to its products in registers."""
        assert self.coding is not None
        (_, vectors, lanes), addresses = self.block, Pointer.at(f, given.row_addresses, dtypes.int64)
        lines = [Pointer.at(f, (addresses + r).load(), self.a_dtype) for r in range(height)]
        with f.loop(0, given.columns, self.block.width) as column:
            sums = {(r, v): f.variable(f.constant(0, self.dtype, lanes)) for r in range(height) for v in range(vectors)}
            panel = Pointer.at(f, given.b, dtypes.int32) + column * given.b_column_stride
            for term, field, v, weights in each_term(
                f, self.coding, panel, f.constant(0), given.run_length, vectors, lanes
            ):
                for r, line in enumerate(lines):
                    sums[r, v].value = fma((line + term + field).load(), weights, sums[r, v].value)
            for (r, v), total in sums.items():
                (Pointer.at(f, given.c, self.dtype) + (r * given.c_stride + column + v * lanes)).store(total.value)

    def _pack(self, f: Function, given: Arguments, panel: Pointer, column: Vector, first: Vector, stop: Vector) -> None:
        """Fill a panel with these terms of b, from this column on."""
        if self.coding is None:
            strides = (given.b_step, given.b_column_stride)
            f.call(given.pack, panel.address, given.b, *strides, first, column, stop - first, given.columns - column)
            return
        codes, (_, vectors, lanes) = Pointer.at(f, given.b, self.b_dtype) + column * given.b_column_stride, self.block
        for term, field, v, weights in each_term(f, self.coding, codes, first, stop, vectors, lanes):
            (panel + (term - first) * self.block.width + (field * self.block.width + v * lanes)).store(weights)

    def emit(self, target: Target) -> Function:
        f, block = Function(target, len(Arguments._fields)), self.block
        given, layout = Arguments(*f.arguments), self.b_layout
        c, b = Pointer.at(f, given.c, self.dtype), Pointer.at(f, given.b, self.b_dtype)
        is_scaled, rows, spare = layout == "scaled", given.rows, given.rows % block.rows
        may_pack = layout == "packed" and self.b_dtype is self.dtype
        is_packed = given.pack.equals(0) if may_pack else f.constant(not is_scaled, dtypes.bool_)
        together = TERMS_PER_WORD.get(layout, 1)
        run_rows = (given.run_length + (together - 1)) // together  # of a panel
        depth = select(is_packed, given.runs * run_rows, given.panel_rows)
        # A few rows reuse nothing, and then reading each packed panel to its end is one long stream.
        most = select(is_packed & (rows <= block.rows - self.widens), at_least(depth, 1), DEPTH_BLOCK)
        runs_at_once = at_least(most // at_least(run_rows, 1), 1)
        row_bytes = block.width * (self.dtype if is_scaled else self.b_dtype).itemsize
        prefetch_step = _UNROLL // 2 * row_bytes // at_least(rows // block.rows, 1) + 1

        streamed: Index = 0
        for height in range(1, _FEW_ROWS + 1) if self.coding and self.a_is_dense else ():
            with f.when(rows.equals(height) & given.runs.equals(1)):
                self._multiply_scaled(f, given, height)
                f.finish()
        if not is_scaled:
            # Each stream runs on through a part of the panels, since memory is slow to start a new one.
            part = select(is_packed & rows.equals(1), given.columns // (block.streams * block.width) * block.width, 0)
            streamed, zero = part * block.streams, f.constant(0)
            with f.loop(0, part, block.width) as column:
                columns = [column + n * part for n in range(block.streams)]
                sums, panels = [c + n for n in columns], [b + n * depth for n in columns]
                _Tile(self, f, block, given, sums, panels, zero, given.runs, zero, run_rows).emit(zero, 1, 2)
        with (
            f.loop(0, at_least(given.runs, 1), runs_at_once) as run,
            f.loop(0, at_least(run_rows, 1), most) as start,
            f.loop(streamed, given.columns, block.width) as column,
        ):
            runs, length = at_most(given.runs - run, runs_at_once), at_most(run_rows - start, most)
            first = run * run_rows + start
            place, stop = column * depth + first * block.width, first + runs * length
            wrapped = select(stop < depth, stop * block.width, (column + block.width) * depth)
            following = select(column + block.width < given.columns, place + block.width * depth, wrapped)
            ahead = _Prefetch(f.variable((b + following).address), prefetch_step)
            if self.widens:
                narrow = _Tile(self, f, block, given, [c + column], [b + place], run, runs, start, length)
                for height in range(1, block.rows):
                    with f.when(rows.equals(height)):
                        narrow.emit(f.constant(0), height, 1)
                panel = Pointer.at(f, given.panel, self.dtype)
                with f.when(rows >= block.rows), f.loop(0, runs * length * block.width, block.width) as at:
                    (panel + at).store(cast((b + (place + at)).load(block.width), self.dtype, target))
            elif may_pack or is_scaled:
                own = Pointer.at(f, given.panel, self.dtype) + given.keeps * place
                with f.when(~is_packed & given.reuses.equals(0)):
                    self._pack(f, given, own, column, first, stop)
                panel = Pointer.at(f, select(is_packed, (b + place).address, own.address), self.dtype)
                ahead = _Prefetch(f.variable((panel + (following - place)).address), prefetch_step)
            else:
                panel = b + place
            tile = _Tile(self, f, block, given, [c + column], [panel], run, runs, start, length)
            with f.loop(0, rows - spare, block.rows) as row:
                with f.loop(0, given.hint_count) as number:
                    hint = Pointer.at(f, given.hints, dtypes.int64) + number * HINT_WORDS
                    corner, itemsize, table = ((hint + field).load() for field in range(HINT_WORDS))
                    for r in range(block.rows):
                        offset = (Pointer.at(f, table, dtypes.int64) + row + r).load() + column
                        Pointer.at(f, corner + offset * itemsize, dtypes.uint8).prefetch()
                tile.emit(row, block.rows, _UNROLL, ahead)
            for height in range(1, block.rows):
                with f.when(spare.equals(height) & (rows > (block.rows if self.widens else 0))):
                    tile.emit(rows - spare, height, 1)
        f.finish()
        return f


class _Prefetch(NamedTuple):
    """Walks through the next panel while this one is in use, because weights come from main memory."""

    address: Variable
    step_bytes: Vector


class _Tile(NamedTuple):
    """Adds `length` rows of the panels, from `start` on, for each of some runs. Each panel has its `c`."""

    kind: Multiply
    f: Function
    block: RegisterBlock
    given: Arguments
    c: list[Pointer]
    panels: list[Pointer]
    first_run: Vector
    runs: Vector
    start: Vector
    length: Vector

    def emit(self, first_row: Vector, height: int, unroll: int, ahead: _Prefetch | None = None) -> None:
        f, (_, vectors, lanes), kind, given = self.f, self.block, self.kind, self.given
        addresses, offsets = (Pointer.at(f, table, dtypes.int64) for table in (given.row_addresses, given.run_offsets))
        together, in_pairs = TERMS_PER_WORD.get(kind.b_layout, 1), kind.b_layout == "int16x2"
        step: Index = together if kind.a_is_dense else given.a_step
        add = {2: add_int16x2, 4: add_int8x4}.get(together)
        keys = [(r, v) for r in range(height) for v in range(vectors * len(self.panels))]
        places = {
            (r, v): self.c[v // vectors] + (first_row + r) * given.c_stride + v % vectors * lanes for r, v in keys
        }
        sums = {key: f.variable(f.constant(0, kind.dtype, lanes)) for key in keys}
        with f.when((self.first_run > 0) | (self.start > 0)):
            for key, place in places.items():
                sums[key].value = place.load(lanes)

        with f.loop(0, self.runs) as run:
            offset = (offsets + self.first_run + run).load()
            panels = [panel + run * self.length * self.block.width for panel in self.panels]
            rows = (Pointer.at(f, (addresses + first_row + r).load(), kind.a_dtype) for r in range(height))
            lines = [row + (offset + self.start * step) for row in rows]

            def add_products(k: Vector, ahead_by: int, is_half_a_pair: bool = False) -> None:
                starts = [panel + k * self.block.width + ahead_by * self.block.width for panel in panels]
                loads = [(start + v * lanes).load(lanes) for start in starts for v in range(vectors)]
                factors = [cast(load, kind.dtype, f.target) for load in loads]
                row_bytes = self.block.width * kind.b_dtype.itemsize
                for start in starts if len(starts) > 1 and ahead_by * row_bytes % 64 == 0 else ():
                    for first in range(_STREAM_AHEAD_BYTES, _STREAM_AHEAD_BYTES + row_bytes, 64):
                        (start + first // kind.b_dtype.itemsize).prefetch(nearest=True)
                for r, line in enumerate(lines):
                    place = line + k * step + step * ahead_by
                    if add and not is_half_a_pair:
                        element = place.load(together).reinterpreted(kind.dtype)
                    else:
                        element = cast(place.load(), kind.dtype, f.target)
                    for v, factor in enumerate(factors):
                        operands = (element.splat(lanes), factor, sums[r, v].value)
                        sums[r, v].value = add(*operands, f.target) if add else fma(*operands)

            # The second term of an odd run's last pair has a weight of zero, and is not read.
            length = at_most(self.length, (given.run_length >> 1) - self.start) if in_pairs else self.length
            whole = length & -unroll
            with f.loop(0, whole, unroll) as k:
                for ahead_by in range(unroll):
                    if ahead is not None and ahead_by % 2 == 0:
                        Pointer.at(f, ahead.address.value, kind.dtype).prefetch()
                        ahead.address.value = ahead.address.value + ahead.step_bytes
                    add_products(k, ahead_by)
            if unroll > 1:
                with f.loop(whole, length) as k:
                    add_products(k, 0)
            if in_pairs:
                with f.when(length < self.length):
                    add_products(length, 0, is_half_a_pair=True)
        for key, place in places.items():
            place.store(sums[key].value)
