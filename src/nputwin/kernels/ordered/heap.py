"""A binary heap of int64 in scratch, whose greatest entry is first."""

from nputwin.formats import dtypes
from nputwin.jit.function import Function, Index
from nputwin.jit.memory import Pointer
from nputwin.jit.vector import Vector, at_most, select

_PLACES = 2**32 - 1


def entry_of(key: Vector, place: Vector) -> Vector:
    """Entries are ordered by their int32 keys, and among equals the earlier place is the greater."""
    return key.to(dtypes.int64) << 32 | (_PLACES - place)


def place_of(entry: Vector) -> Vector:
    return _PLACES - (entry & _PLACES)


def sink(f: Function, heap: Pointer, size: Vector, start: Index, entry: Vector) -> None:
    """Put the entry in place of the one at `start`."""
    hole = f.variable(start)
    with f.forever() as sinking:
        left = hole.value * 2 + 1
        sinking.leave_if(left >= size)
        right = at_most(left + 1, size - 1)
        first, second = (heap + left).load(), (heap + right).load()
        child = select(second > first, second, first)
        sinking.leave_if(child <= entry)
        (heap + hole.value).store(child)
        hole.value = left + (second > first).to(dtypes.int64)
    (heap + hole.value).store(entry)


def make_heap(f: Function, heap: Pointer, size: Vector) -> None:
    with f.loop(0, size >> 1) as done:
        start = (size >> 1) - 1 - done
        sink(f, heap, size, start, (heap + start).load())


def pop(f: Function, heap: Pointer, size: Vector) -> Vector:
    """The greatest of `size` entries. One fewer are left."""
    top = heap.load()
    sink(f, heap, size - 1, 0, (heap + (size - 1)).load())
    return top
