"""`attention`: a matmul, a softmax of its rows and a second matmul, for one block of queries at a time.

The three kernels are `gemm`'s and `row`'s own, so the results have the same bits. Only the order of their tasks
changes, which lets the scores live in a thread's scratch: memory grows with the length, not with its square.

Given how many leading keys each query can see, as a causal mask has it, a block leaves out the keys past them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nputwin.formats import dtypes
from nputwin.graph import dims
from nputwin.graph.core import Value
from nputwin.graph.dims import Dim, Shape, is_literal
from nputwin.graph.types import TensorType
from nputwin.jit.function import Function
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import at_least, at_most
from nputwin.kernels import gemm, row
from nputwin.kernels.family import Address, Callee, Kernel, Launch, Machine, Strided, Tiling, Word
from nputwin.kernels.gemm.axes import matmul_axes, rows_of
from nputwin.kernels.gemm.micro import ROWS
from nputwin.kernels.gemm.tiling import even_height, tile_matmul
from nputwin.kernels.group import Access, Group
from nputwin.kernels.loops import LANES

NAME = "attention"

_HELD_BYTES = 300_000
"""Of a block's scores, which should stay in the second cache."""
_LEAST_ROWS, _MOST_ROWS = 24, 96


def supports(groups: Sequence[Group]) -> str | None:
    """The first two groups' results must be read by these three alone, which the caller has seen to."""
    first, middle, last = groups
    if gemm.supports(first) or row.supports(middle) or gemm.supports(last) or row.lanes_take_rows(middle.coalesced()):
        return "it takes a matmul, reductions along its rows, and a matmul"
    assert last.anchor is not None
    held, right_operands = _held(groups), [group.anchor.operands[1].buffer for group in (first, last) if group.anchor]
    if any(b is None or b.is_constant or b in held for b in right_operands):
        return "it takes matmuls of keys and values, not of weights or of the scores themselves"
    row_shapes = [first.extents[:-1], middle.extents[: -middle.inner], last.extents[:-1]]
    if rows_of(first) != rows_of(last) or len(set(map(dims.product, row_shapes))) != 1:
        return "the three must have the same rows"
    accesses = [list(first.accesses()), list(middle.accesses()), [*last.accesses(), last.anchor.operands[0]]]
    for shape, group_accesses in zip(row_shapes, accesses, strict=True):
        if not all(_stays_in_its_row(access, shape) for access in group_accesses if access.buffer in held):
            return "each row of the scores must be read for that row alone"
    return None


def _held(groups: Sequence[Group]) -> dict[Value, Dim]:
    """The buffers that pass between the groups, and the bytes in a row of each."""
    first, middle, _ = groups
    rows = dims.product(first.extents[:-1])
    stored = (place.buffer for group in (first, middle) for _, place in group.stores if place.buffer is not None)
    return {buffer: _row_length(buffer, rows) * buffer.dtype.itemsize for buffer in stored}


def _row_length(buffer: Value, rows: Dim) -> Dim:
    length = dims.exact_quotient(buffer.type.size, rows)
    return 0 if length is None else length


def _stays_in_its_row(access: Access, row_shape: Shape) -> bool:
    """Whether the buffer is its rows one after another, and position r of the rows starts at row r."""
    assert access.buffer is not None
    step = _row_length(access.buffer, dims.product(row_shape))
    if is_literal(step, 0) or not all(stride in (0, 1) for stride in access.strides[len(row_shape) :]):
        return False
    for extent, stride in zip(reversed(row_shape), reversed(access.strides[: len(row_shape)]), strict=True):
        if not is_literal(extent, 1) and stride != step:
            return False
        step = step * extent
    return is_literal(access.offset, 0)


class _Part(NamedTuple):
    """A kernel, and where its scratch and its tiling data start within the chain's."""

    address: Word
    scratch: Word
    tiling: Word


class _Held(NamedTuple):
    scratch_offset_bytes: Any
    row_bytes: Any


class _Sizes(NamedTuple):
    rows: Any
    height: Any
    row_blocks: Any
    has_keys: Any


def _has_one_axis_of_keys(groups: Sequence[Group]) -> bool:
    keys, middle = groups[0].extents[-1:], groups[1].coalesced()
    return middle.extents[-middle.inner :] == keys == matmul_axes(groups[2]).terms


def tile(groups: Sequence[Group], key_counts: Access | None, machine: Machine) -> Launch:
    """`key_counts` is a vector with an entry for each row of the scores."""
    held, tiling, rows = _held(groups), Tiling(), rows_of(groups[0])
    fitting = _HELD_BYTES // dims.maximum(sum(held.values()), 1)
    height = even_height(rows, dims.minimum(dims.maximum(fitting, _LEAST_ROWS), _MOST_ROWS), ROWS)
    limit = Value(TensorType(dtypes.int64, ())) if key_counts and _has_one_axis_of_keys(groups) else None
    first = tile_matmul(groups[0], machine, height, ("columns", limit) if limit else None)
    last = tile_matmul(groups[2], machine, height, ("terms", limit) if limit else None)
    launches = [first, row.tile_by_rows(groups[1], limit), last]
    # The parts find their buffers in a short table of the chain's, where those that are held point into scratch.
    buffers = list(
        dict.fromkeys(word for launch in launches for word in launch.tiling.words if isinstance(word, Value))
    )
    parts = []
    scratch: Dim = 0
    for launch in launches:
        parts.append(_Part(tiling.word(Callee(launch.routine)), tiling.word(scratch), Word(len(tiling.words))))
        tiling.words += [buffers.index(word) if isinstance(word, Value) else word for word in launch.tiling.words]
        scratch = scratch + dims.round_up(launch.scratch_bytes + 8, 64)
    places: list[Address | _Held | None] = []
    for buffer in buffers:
        if buffer in held:
            places.append(tiling.named(_Held(scratch, held[buffer])))
            scratch = scratch + dims.round_up(height * held[buffer], 64)
        else:
            places.append(None if buffer is limit else tiling.address(buffer, 0))
    sizes = tiling.named(
        _Sizes(rows, height, dims.ceil_div(rows, dims.maximum(height, 1)), dims.minimum(first.tasks, 1))
    )
    counts = tiling.strided(key_counts) if key_counts and limit else None
    cycles = first.task_cost + launches[1].task_cost * height + last.task_cost
    return Launch(Attention(tuple(parts), tuple(places), sizes, counts), tiling, last.tasks, cycles, scratch)


@dataclass(frozen=True)
class Attention:
    parts: tuple[_Part, ...]
    places: tuple[Address | _Held | None, ...]
    """For each buffer of the parts. None is for the number of keys that the block reads."""
    sizes: _Sizes
    key_counts: Strided | None

    def emit(self, target: Target) -> Function:
        k = Kernel(target)
        rows, height, row_blocks, has_keys = k.read_named(self.sizes)
        top = k.task % row_blocks * height
        first_row, scratch = k.task // row_blocks * rows + top, k.scratch(dtypes.uint8).address
        bases = Pointer.on_stack(k, dtypes.int64, len(self.places))
        for number, place in enumerate(self.places):
            if isinstance(place, Address):
                (bases + number).store(k.pointer(place).address)
            elif place is not None:
                held = k.read_named(place)
                (bases + number).store(scratch + held.scratch_offset_bytes - first_row * held.row_bytes)
            elif self.key_counts is not None:
                limit, most = Pointer.on_stack(k, dtypes.int64, 1), k.variable(1)
                with k.loop(first_row, first_row + at_most(rows - top, height)) as query:
                    most.value = at_least(most.value, self.key_counts.at(k, [query]).load())
                limit.store((most.value + (LANES - 1)) & -LANES)
                (bases + number).store(limit.address)
        firsts, counts = (k.task, first_row, k.task), (has_keys, at_most(rows - top, height), 1)
        for part, first, count, previous in zip(
            self.parts, firsts, counts, (k.previous, k.constant(-1), k.previous), strict=True
        ):
            own = k.scratch(dtypes.int64, k.read(part.scratch))
            with k.loop(first, first + count) as task:
                fault = k.call(
                    k.read(part.address), k.address_of(part.tiling.position), bases.address, task, own.address, previous
                )
                with k.when(fault.differs(0), likely=False):
                    k.scratch(dtypes.int64).store(own.load())
                    k.finish(fault)
        k.finish()
        return k
