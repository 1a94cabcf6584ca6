"""Every way in which a node can be lowered, when its extents are not known.

A lowering asks questions about extents. Each is tried with both answers. Most are rules, so one answer is an error
and drops out; where both give a graph, and not the same one, the written model must ask the question itself.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from nputwin.dialects.operator import Call
from nputwin.errors import Error, InvalidModel, Unsupported
from nputwin.export.convolutions import CONVOLUTIONS
from nputwin.formats.dtypes import Array
from nputwin.graph.assumptions import Assumptions
from nputwin.graph.core import Graph, Value, structure_key
from nputwin.graph.dims import Dim, Expression, Undecided, never_negative, symbol
from nputwin.lang.trace import Trace
from nputwin.lowering.driver import lower
from nputwin.passes.driver import optimise

_MOST_ATTEMPTS = 2000


class Question(NamedTuple):
    """Whether `dim` is "zero", or "nonnegative"."""

    dim: Expression
    relation: str


class Fork(NamedTuple):
    question: Question
    yes: "Cases"
    no: "Cases"


Cases: TypeAlias = Graph | Fork
Joins: TypeAlias = dict[str, tuple[Dim, Dim]]
"""For each symbol that stands for a broadcast extent, the two extents that meet in it."""


class _Answers(Assumptions):
    """Gives the scripted answers first, in order, and then each question's default."""

    def __init__(self, script: list[bool], joins: Joins) -> None:
        super().__init__()
        self._script, self._joins = script, joins
        self._equalities = Assumptions()
        self.asked: list[tuple[Question, bool]] = []
        self.open: Question | Expression | None = None
        """What last raised `Undecided`: a question with no default, or an extent that was wanted as a number."""

    def _decide(self, dim: Expression, relation: str, default: bool | None) -> bool:
        known = self._equalities.simplify(dim)
        if isinstance(known, int):
            return known == 0 if relation == "zero" else known >= 0
        if never_negative(known - (relation == "zero")) or never_negative(-known - 1):
            return relation != "zero" and never_negative(known)
        question = Question(known, relation)
        for earlier, answer in self.asked:
            if earlier.relation == relation and earlier.dim.key == known.key:
                return answer
        if len(self.asked) < len(self._script):
            default = self._script[len(self.asked)]
        elif default is None:
            self.open = question
            raise Undecided
        self.asked.append((question, default))
        if default and relation == "zero":
            self._equalities._eliminate_a_symbol(known)
        return default

    def pin(self, dim: Dim) -> int:
        if isinstance(known := self._equalities.simplify(dim), int):
            return known
        self.open = known
        raise Undecided

    def lines_up(self, a: Dim, b: Dim) -> bool:
        return a == b if isinstance(a, int) and isinstance(b, int) else True

    def joined(self, a: Dim, b: Dim) -> Dim:
        if isinstance(a, int) or isinstance(b, int):
            return a if isinstance(a, int) else b
        for whole, part in ((a, b), (b, a)):
            if self._parts(part) <= self._parts(whole):
                return whole
        name = f"broadcast({', '.join(sorted(self._parts(a) | self._parts(b)))})"
        self._joins.setdefault(name, (a, b))
        return symbol(name)

    def _parts(self, dim: Dim) -> set[str]:
        name = str(dim)
        return set.union(*map(self._parts, self._joins[name])) if name in self._joins else {name}


def find_cases(
    call: Call, values: Mapping[str, Value], read_input: Callable[[Value, bool], Array]
) -> tuple[Cases, Joins]:
    """Each graph's outputs are those that the node names. What a graph gives for inputs that break a rule is open."""
    joins: Joins = {}
    failures: list[Error] = []
    attempts = itertools.count()

    def explore(script: list[bool]) -> Cases | None:
        if next(attempts) == _MOST_ATTEMPTS:
            raise Unsupported("its lowering depends on too many dynamic extents; fix some of them in the model")
        answers = _Answers(script, joins)
        trace = Trace(answers, read_input, composites=["convolution"])
        found: Cases | None = None
        undecided: Question | None = None
        try:
            with trace.active():
                trace.graph.outputs = list(lower(call, values).values())
            found = optimise(Graph(list(values.values()), trace.graph.nodes, trace.graph.outputs), CONVOLUTIONS, True)
        except InvalidModel as error:
            failures.append(error)
        except Undecided:
            if isinstance(answers.open, Expression):
                raise Unsupported(f"it needs {answers.open} as a number, which the model must fix") from None
            if answers.open is None:
                raise Unsupported("its lowering needs what only a run can tell") from None
            undecided = answers.open
        given = [answer for _, answer in answers.asked]
        if undecided is not None:
            found = _fork(undecided, explore([*given, True]), explore([*given, False]))
        for position in reversed(range(len(script), len(given))):
            question, answer = answers.asked[position]
            other = explore([*given[:position], not answer])
            found = _fork(question, found, other) if answer else _fork(question, other, found)
        return found

    if (cases := explore([])) is None:
        raise failures[0]
    return cases, joins


def _fork(question: Question, yes: Cases | None, no: Cases | None) -> Cases | None:
    if yes is None or no is None or _signature(yes) == _signature(no):
        return yes or no
    return Fork(question, yes, no)


def _signature(cases: Cases) -> object:
    if isinstance(cases, Fork):
        return cases.question, _signature(cases.yes), _signature(cases.no)
    return structure_key(cases)


def graphs(cases: Cases) -> Iterator[Graph]:
    if isinstance(cases, Graph):
        yield cases
    else:
        yield from graphs(cases.yes)
        yield from graphs(cases.no)
