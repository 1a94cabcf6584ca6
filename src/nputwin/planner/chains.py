"""Finding runs of three groups in which each hands its results to the next and to nothing else."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from nputwin.graph.core import Value
from nputwin.kernels.group import Group


def _buffers_read(group: Group) -> list[Value]:
    accesses = [*(term.access for term in group.terms), *(group.anchor.operands if group.anchor else ())]
    return [access.buffer for access in accesses if access is not None and access.buffer is not None]


def find_chains(
    groups: Sequence[Group], used_elsewhere: Collection[Value], refuses: Callable[[Sequence[Group]], str | None]
) -> list[list[Group]]:
    """A chain can run at its last group's turn, since nothing in between needs what the others make."""
    readers: dict[Value | None, set[int]] = defaultdict(set)
    writers: dict[Value | None, set[int]] = defaultdict(set)
    for number, group in enumerate(groups):
        for buffer in _buffers_read(group):
            readers[buffer].add(number)
        for _, place in group.stores:
            writers[place.buffer].add(number)

    def only_reader(number: int) -> int | None:
        buffers = [place.buffer for _, place in groups[number].stores]
        found = set[int]().union(*(readers[buffer] for buffer in buffers))
        is_private = all(buffer not in used_elsewhere and len(writers[buffer]) == 1 for buffer in buffers)
        return found.pop() if is_private and len(found) == 1 else None

    chains, taken = [], set[int]()
    for first in range(len(groups)):
        middle = only_reader(first)
        last = None if middle is None else only_reader(middle)
        if middle is not None and last is not None and taken.isdisjoint((first, middle, last)):
            chain = [groups[first], groups[middle], groups[last]]
            if refuses(chain) is None:
                chains.append(chain)
                taken.update((first, middle, last))
    return chains
