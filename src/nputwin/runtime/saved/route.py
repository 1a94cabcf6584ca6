"""The way that a run took through a model, as plain data, and taking it again without the model.

Whatever it does not foresee raises `NeedsGraph`, and the session then runs the model itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nputwin.formats.dtypes import Array, DType
from nputwin.formats.precision import Precision
from nputwin.graph.bindings import Bindings
from nputwin.graph.conditions import Conditions
from nputwin.graph.source import SourceNode
from nputwin.runtime.arrays import has_type
from nputwin.runtime.cache import Cache
from nputwin.runtime.cpu.bound import BoundPlan, LoadedPlan, Memory, NeedsGraph
from nputwin.runtime.cpu.image import Image
from nputwin.runtime.fast_path import FastPath, by_plan, naming


@dataclass
class SavedSegment:
    read: list[str]
    types: list[tuple[DType | None, list[int | None]]]
    """Of what it reads, with the extents that are fixed."""
    written: list[str]
    conditions: Conditions
    image: Image


@dataclass
class SavedNode:
    """An eager node."""

    node: SourceNode
    constants: list[tuple[str, Array]]
    storage: DType | None
    saturate: bool
    plans: list[tuple[str, Image]]


SavedStep = SavedSegment | SavedNode


class _Segment:
    def __init__(self, saved: SavedSegment, memory: Memory) -> None:
        self.saved, self._plan, self._bound = saved, LoadedPlan(saved.image, memory), Cache[object, BoundPlan]()
        self.inputs_read = sorted(saved.conditions.inputs_read)

    def bound_for(self, inputs: Sequence[Array]) -> BoundPlan:
        key = (*[(x.dtype, x.shape) for x in inputs], *[inputs[position].tobytes() for position in self.inputs_read])
        if (bound := self._bound.get(key)) is not None:
            return bound
        for x, (dtype, shape) in zip(inputs, self.saved.types, strict=True):
            if not has_type(x, dtype, shape):
                raise NeedsGraph
        if (bindings := self.saved.conditions.bindings_for(inputs)) is None:
            raise NeedsGraph
        return self._bound.add(key, self._plan.bind(bindings))

    def __call__(self, arrays: dict[str, Array]) -> None:
        inputs, written = [arrays[name] for name in self.saved.read], self.saved.written
        arrays.update(zip(written, self.bound_for(inputs).run(inputs, [None] * len(written)), strict=True))


def _eager_step(saved: SavedNode, memory: Memory) -> Callable[[dict[str, Array]], None]:
    from nputwin.dialects.registry import resolve  # only a model with such a node needs its dialect
    from nputwin.lang import at_once
    from nputwin.lowering.driver import by_output, run_eagerly

    (call,), constants, precision = (
        resolve([saved.node]),
        dict(saved.constants),
        Precision(saved.storage, saved.saturate),
    )
    plans = {signature: LoadedPlan(image, memory) for signature, image in saved.plans}

    def compute(op: str, operands: Sequence[Array]) -> Array:
        bound = plans[at_once.signature_of(op, operands)].bind(Bindings(at_once.extents_of(operands)))
        return bound.run(operands, [None])[0]

    def run(arrays: dict[str, Array]) -> None:
        operands = [arrays.get(name, constants.get(name)) if name else None for name in call.node.inputs]
        token = at_once.ENGINE.set(compute)
        try:
            arrays.update(by_output(call, list(map(np.asarray, run_eagerly(call, operands, precision)))))
        except Exception:  # the model's own run will say what is wrong, and where
            raise NeedsGraph from None
        finally:
            at_once.ENGINE.reset(token)

    return run


class Route:
    def __init__(self, steps: Sequence[SavedStep], threads: int) -> None:
        memory = Memory(threads)
        self._steps = [_Segment(x, memory) if isinstance(x, SavedSegment) else _eager_step(x, memory) for x in steps]
        self._new = {name for x in steps if isinstance(x, SavedSegment) for name in x.written}

    def fast_path(self, given: dict[str, Array], wanted: Sequence[str], origin: str) -> FastPath:
        """For inputs of these types and shapes, in this order."""
        names, (first, *others) = list(given), self._steps
        if isinstance(first, _Segment) and not others and not first.inputs_read:
            bound = first.bound_for([given[name] for name in first.saved.read])
            return by_plan(bound, first.saved.read, first.saved.written, names, wanted, origin)

        def run(inputs: Sequence[Array]) -> list[Any]:
            arrays = dict(zip(names, inputs, strict=True))
            with naming(origin):
                for step in self._steps:
                    step(arrays)
            return [arrays[name] if name in self._new else arrays[name].copy() for name in wanted]

        return run
