"""What a lowering assumes about extents, and the guards that record it."""

from nputwin.graph.bindings import Bindings, Guard
from nputwin.graph.dims import Dim, Expression, Prover, Undecided, from_atom, never_negative


class Assumptions(Prover):
    """Answers from the run at hand where algebra cannot, and records each such answer as a guard.

    `hints` holds each symbol's number in that run. Without hints, as when a model is loaded, a question takes its
    default answer, which is recorded likewise. One that has none raises `Undecided`.
    """

    def __init__(self, hints: dict[str, int] | None = None) -> None:
        super().__init__()
        self.hints = hints
        self.guards: dict[tuple[str, str], Guard] = {}
        self.is_like_a_run = True
        """Whether any run that meets the guards would be lowered to the same nodes."""

    def pin(self, dim: Dim) -> int:
        if self.hints is None:
            self.is_like_a_run = False
            raise Undecided
        number = Bindings(self.hints)(dim)
        self.is_zero(dim - number)
        return number

    def _decide(self, dim: Expression, relation: str, default: bool | None) -> bool:
        answer = default if self.hints is None else Guard(dim, relation, True).holds(Bindings(self.hints))
        if answer is None:
            self.is_like_a_run = False
            raise Undecided
        if self.guards.setdefault((dim.key, relation), Guard(dim, relation, answer)).expected != answer:
            self.is_like_a_run = False
        if answer and relation == "zero":
            if self.hints is None:
                self.is_like_a_run = False
            else:
                self._eliminate_a_symbol(dim)
        return answer

    def _eliminate_a_symbol(self, zero: Expression) -> None:
        """Solve `zero == 0` for a symbol, so that extents known to be equal are also written alike."""
        for factors, coefficient in reversed(zero.terms.items()):
            if len(factors) == 1 and abs(coefficient) == 1 and not (atom := zero.atoms[factors[0]]).arguments:
                solution = from_atom(atom) - zero * coefficient
                recurs = isinstance(solution, Expression) and atom.key in solution.key
                if not recurs and (atom.may_be_negative or never_negative(solution)):
                    self.replacements[atom.key] = solution
                    return
