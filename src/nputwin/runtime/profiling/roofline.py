"""The arithmetic and the memory traffic that a step cannot do without."""

import math
from collections import Counter
from collections.abc import Iterator

from nputwin.graph.bindings import Bindings
from nputwin.graph.core import Node, Value
from nputwin.graph.dims import Shape
from nputwin.kernels.group import Access, Group
from nputwin.planner.plan import KernelStep, NumPyStep


def flops_of(step: KernelStep | NumPyStep, bindings: Bindings) -> int:
    """Two for each term of a product's sums. Elementwise work is not counted, since its cost has no one measure."""
    nodes = [step.node] if isinstance(step, NumPyStep) else [x.anchor.node for x in step.groups if x.anchor]
    return sum(2 * _terms(node, bindings) for node in nodes)


def _terms(node: Node, bindings: Bindings) -> int:
    if node.op == "matmul":
        return bindings(node.output.type.size) * bindings(node.inputs[1].shape[-2])
    if node.op == "convolution":
        return bindings(node.output.type.size) * math.prod(bindings.shape(node.inputs[1].shape[:-1]))
    return bindings(node.inputs[0].type.size) if node.op == "dot" else 0


def bytes_of(step: KernelStep | NumPyStep, bindings: Bindings) -> int:
    """Each element that the step reads or writes, once. What its groups hand to each other stays in cache."""
    if isinstance(step, NumPyStep):
        values = (*step.node.inputs, *step.node.outputs)
        return sum(bindings(value.type.size) * value.dtype.itemsize for value in values)
    handed_on = {place.buffer for group in step.groups[:-1] for _, place in group.stores}
    elements: Counter[Value] = Counter()
    for access, extents in {touched for group in step.groups for touched in _touched(group)}:
        if access.buffer is not None and access.buffer not in handed_on:
            elements[access.buffer] += math.prod(bindings.shape(extents))
    # Windows and neighbouring taps overlap.
    return sum(min(count, bindings(x.type.size)) * x.dtype.itemsize for x, count in elements.items())


def _touched(group: Group) -> Iterator[tuple[Access, Shape]]:
    """Each access, with the extents of the axes that it moves along."""

    def along(axes: set[int], extents: Shape = group.extents) -> Shape:
        return tuple(extent for axis, extent in enumerate(extents) if axis in axes)

    def moving(access: Access | None) -> set[int]:
        return {axis for axis, stride in enumerate(access.strides if access else ()) if stride != 0}

    changes: list[set[int]] = []  # a look-up also moves wherever its index changes
    for term in group.terms:
        axes = moving(term.access).union(*(changes[operand] for operand in term.operands))
        changes.append({axis for axis in axes if term.op != "reduce" or axis < len(group.extents) - group.inner})
        if term.access is not None:
            yield term.access, along(axes)
    yield from ((place, along(moving(place))) for _, place in group.stores)
    if group.anchor is not None:
        for value, access in zip(group.anchor.node.inputs, group.anchor.operands, strict=True):
            yield access, along(moving(access), value.shape)
