"""Sharing an arena between buffers whose lifetimes do not meet."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from nputwin.graph.bindings import estimate
from nputwin.graph.core import Value
from nputwin.graph.dims import Dim


class Arena(NamedTuple):
    """Slots lie one after another. Each is as large as its largest buffer, so binding extents is a running sum."""

    slot_of: dict[Value, int]
    sizes_bytes: list[list[Dim]]
    """The distinct sizes of each slot's buffers."""


def place_buffers(uses: Sequence[Sequence[Value]], elsewhere: Collection[Value]) -> Arena:
    """`uses` holds each step's buffers. Constants and those `elsewhere` have memory of their own."""
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    arena, typical, free = Arena({}, []), list[int](), list[int]()
    for step, buffers in enumerate(uses):
        temporaries = [buffer for buffer in dict.fromkeys(buffers) if not (buffer.is_constant or buffer in elsewhere)]
        for buffer in (buffer for buffer in temporaries if buffer not in arena.slot_of):
            size = buffer.type.size * buffer.dtype.itemsize
            wanted = estimate(size)
            if not free:
                free.append(len(typical))
                typical.append(0)
                arena.sizes_bytes.append([])
            # The closest fit, and among equals the slot freed last, which is the likeliest to be in cache.
            slot = min(reversed(free), key=lambda slot: (typical[slot] < wanted, abs(typical[slot] - wanted)))
            free.remove(slot)
            arena.slot_of[buffer], typical[slot] = slot, max(typical[slot], wanted)
            if size not in arena.sizes_bytes[slot]:
                arena.sizes_bytes[slot].append(size)
        free += [arena.slot_of[buffer] for buffer in temporaries if last_use[buffer] == step]
    return arena
