"""The inputs for which a plan holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.graph.bindings import Bindings, Formulas, Guard
from nputwin.graph.dims import Shape
from nputwin.graph.limits import ELEMENTS, span


@dataclass
class Conditions:
    """Where a segment's symbols come from, and what its plan assumed. Inputs are given by position."""

    extents: dict[str, tuple[int, int]] = field(default_factory=dict)
    elements: dict[str, tuple[int, int]] = field(default_factory=dict)
    contents: list[tuple[int, bytes]] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    """Those to hold to the limit in each run, because data may make them anything."""

    def __post_init__(self) -> None:
        self.assume([Guard(*guard) for guard in self.guards])

    def assume(self, guards: list[Guard]) -> None:
        self.guards, self._guarded = guards, Formulas([guard.dim for guard in guards])

    def bindings_for(self, inputs: Sequence[Array]) -> Bindings | None:
        """The symbols' numbers, if the plan holds for these inputs."""
        numbers = {name: inputs[position].shape[axis] for name, (position, axis) in self.extents.items()}
        for name, (position, index) in self.elements.items():
            if index >= inputs[position].size:
                return None
            numbers[name] = np.asarray(inputs[position]).item(index)
        bindings = Bindings(numbers)
        holds = all(map(Guard.holds_for, self.guards, self._guarded(bindings)))
        holds = holds and max((span(bindings.shape(x)) for x in self.shapes), default=0) <= ELEMENTS.most
        return bindings if holds and all(np.asarray(inputs[i]).tobytes() == data for i, data in self.contents) else None

    @property
    def inputs_read(self) -> set[int]:
        return {position for position, _ in self.elements.values()} | {position for position, _ in self.contents}
