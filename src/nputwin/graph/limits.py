"""Bounds on what a model may ask for. Each is far above real models, and an environment variable moves it."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from nputwin.errors import InvalidInput, LimitExceeded
from nputwin.graph.source import SourceGraph


class Limit(NamedTuple):
    variable: str
    unit: str
    default: int
    ceiling: int = 1 << 56
    """Even 16 bytes for each of so many elements can be counted in 64 bits."""

    @property
    def most(self) -> int:
        text = os.environ.get(self.variable)
        if not text:
            return self.default
        with contextlib.suppress(ValueError):
            if 1 <= int(text) <= self.ceiling:
                return int(text)
        raise InvalidInput(f"{self.variable} must be an integer from 1 to {self.ceiling:,}, not {text!r:.60}")

    def check(self, found: int, subject: str) -> None:
        if found > (most := self.most):
            count = f"{found:,}" if found < 1 << 128 else f"about 2**{found.bit_length() - 1}"
            raise LimitExceeded(f"{subject} {count} {self.unit}, and the limit is {most:,} ({self.variable})")


ELEMENTS = Limit("NPUTWIN_MAX_ELEMENTS", "elements", 1 << 44)
RANK = Limit("NPUTWIN_MAX_RANK", "axes", 32, ceiling=64)
NODES = Limit("NPUTWIN_MAX_NODES", "nodes", 1_000_000)
NESTING = Limit("NPUTWIN_MAX_NESTING", "levels deep", 32)
CALL_DEPTH = Limit("NPUTWIN_MAX_CALL_DEPTH", "levels deep", 100)
SHAPE_WORK = Limit("NPUTWIN_MAX_SHAPE_WORK", "operations", 1 << 24)


@cache
def _memory() -> Limit:
    """The machine's, or the container's if that is less."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 1 << 48]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path("/sys/fs/cgroup", name).read_bytes()))
    return Limit("NPUTWIN_MAX_MEMORY_BYTES", "bytes of memory", min(sizes))


def require_memory(size_bytes: int, subject: str = "the run needs") -> None:
    """Refuse at once what could only end in the process being killed. It also keeps all sizes within int64."""
    _memory().check(size_bytes, subject)


def span(shape: Sequence[int]) -> int:
    """The number of elements, with an empty axis counted as 1: the other axes still need strides."""
    return math.prod(filter(None, shape))


def check_shape(shape: Sequence[int]) -> None:
    RANK.check(len(shape), "a tensor has")
    ELEMENTS.check(span(shape), f"the shape {list(shape)} spans")


def check_graph(graph: SourceGraph) -> None:
    """A subgraph counts once for each node that holds it, and is measured only once."""
    measured: dict[SourceGraph, tuple[int, int]] = {}

    def measure(graph: SourceGraph) -> tuple[int, int]:
        if graph not in measured:
            inner = [measure(body) for node in graph.nodes for body in node.subgraphs.values()]
            depth = max((levels + 1 for _, levels in inner), default=0)
            measured[graph] = len(graph.nodes) + sum(count for count, _ in inner), depth
        return measured[graph]

    nodes, depth = measure(graph)
    NESTING.check(depth, "subgraphs are nested")
    NODES.check(nodes, "with its subgraphs, the model has")


@contextlib.contextmanager
def within_resources() -> Iterator[None]:
    """For what no limit foresaw, or a raised one let through."""
    try:
        yield
    except MemoryError as error:
        raise LimitExceeded(f"needs more memory than is free: {error}".removesuffix(": ")) from None
    except RecursionError:
        raise LimitExceeded("is nested more deeply than Python's stack allows") from None
