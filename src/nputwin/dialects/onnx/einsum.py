"""Einsum, as a chain of matrix products."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from nputwin.dialects.onnx.schema import dialect
from nputwin.graph import dims
from nputwin.graph.dims import Dim
from nputwin.lang import functions as fn
from nputwin.lang.checks import require
from nputwin.lang.tensor import Tensor, broadcast_shape, round_to, widen

_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")


class _Labelled(NamedTuple):
    """A tensor with a label for each axis: a letter, or for an axis under the ellipsis its distance from the end."""

    x: Tensor
    labels: list[str]

    def extents(self, labels: Iterable[str]) -> list[Dim]:
        return [self.x.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: Iterable[str]) -> Tensor:
        return self.x.transpose(*map(self.labels.index, labels))

    def diagonal(self) -> "_Labelled":
        """The elements whose axes of one label have one index."""
        labels = list(dict.fromkeys(self.labels))
        if len(labels) == len(self.labels):
            return self
        places = [fn.coordinates(self.extents(labels), labels.index(label)) for label in self.labels]
        return _Labelled(fn.gather(self.x, *places, wrap=False), labels)

    def summed_to(self, kept: Collection[str]) -> "_Labelled":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Labelled(fn.reduce_sum(self.x, axes), [label for label in self.labels if label in kept])


def _expanded(term: str, hidden: int) -> list[str]:
    before, _, after = term.partition("...")
    return [*before, *(str(axis) for axis in range(-hidden, 0) if "..." in term), *after]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand, and of the result."""
    match = _EQUATION.fullmatch(equation.replace(" ", ""))
    require(match, "the equation must be terms of letters, each with at most one ellipsis", equation=equation)
    assert match is not None
    terms = match[1].split(",")
    require(len(terms) == len(operands), f"the equation must have {len(operands)} input terms", equation=equation)
    hidden = [x.rank - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    inputs = list(map(_expanded, terms, hidden))
    for term, labels, x in zip(terms, inputs, operands, strict=True):
        require(len(labels) == x.rank, "a term must label every axis of its input", term=term, input=x)
    uses = Counter(label for labels in inputs for label in labels)
    implicit = "..." + "".join(sorted(label for label, count in uses.items() if count == 1 and label.isalpha()))
    output = _expanded(implicit if match[2] is None else match[2], max(hidden))
    is_known = len(set(output)) == len(output) and set(output) <= set(uses)
    require(is_known, "the output's labels must differ, and each must label an input", equation=equation)
    return inputs, output


def _contracted(a: _Labelled, b: _Labelled, kept: set[str]) -> _Labelled:
    """The product, summed over the labels that are not kept."""
    a, b = a.summed_to(kept | set(b.labels)), b.summed_to(kept | set(a.labels))
    batch, inner = ([x for x in a.labels if x in b.labels and (x in kept) == stays] for stays in (True, False))
    rows, columns = [x for x in a.labels if x not in b.labels], [x for x in b.labels if x not in a.labels]

    def matrices(operand: _Labelled, *sides: list[str]) -> Tensor:
        extents = (dims.product(operand.extents(side)) for side in sides)
        return operand.arranged([*batch, *sides[0], *sides[1]]).reshape(*operand.extents(batch), *extents)

    left, right = matrices(a, rows, inner), matrices(b, inner, columns)
    product = fn.matmul(left, right) if inner else left * right
    return _Labelled(product.reshape(*a.extents(batch + rows), *b.extents(columns)), batch + rows + columns)


@dialect.operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    inputs, output = _parse(equation, operands)
    shown = {"equation": equation} | {f"input {position}": x for position, x in enumerate(operands)}
    extents: dict[str, Dim] = {}
    for labels, x in zip(inputs, operands, strict=True):
        for label, extent in zip(labels, x.shape, strict=True):
            own = x.shape[labels.index(label)]
            require(dims.may_equal(extent, own), "an input's axes of one label must have one extent", **shown)
            (extents[label],) = broadcast_shape((extents.get(label, 1),), (extent,), **shown)
    result, *others = (
        _Labelled(widen(x).broadcast_to([extents[label] for label in labels]), labels).diagonal()
        for labels, x in zip(inputs, operands, strict=True)
    )
    while others:
        # The input that shares most labels comes next, so that no outer product is formed while it can be avoided.
        shared = [len(set(other.labels) & set(result.labels)) for other in others]
        following = others.pop(shared.index(max(shared)))
        result = _contracted(result, following, set(output).union(*(other.labels for other in others)))
    return round_to(result.summed_to(output).arranged(output), operands[0].dtype)
