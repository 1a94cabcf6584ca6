"""Loops that a lowering writes out, as many times as a model says."""

from collections.abc import Iterator

from nputwin.graph.limits import NODES
from nputwin.lang import trace


def unrolled(steps: range) -> Iterator[int]:
    """The steps. Once the first has shown how many nodes each takes, too many are refused."""
    nodes = trace.current().graph.nodes
    start = len(nodes)
    yield from steps[:1]
    NODES.check(start + (len(nodes) - start) * len(steps), f"with its {len(steps):,} steps written out, the model has")
    yield from steps[1:]
