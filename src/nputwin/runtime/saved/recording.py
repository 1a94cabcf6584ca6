"""Turning the steps that a run took into a route that can be saved."""

from collections.abc import Collection

from nputwin.formats.precision import Precision
from nputwin.runtime.cpu.bound import LoadedPlan
from nputwin.runtime.eager import EagerStep
from nputwin.runtime.program import Ready, Stage, Taken
from nputwin.runtime.saved.route import SavedNode, SavedSegment, SavedStep


def route_of(taken: Taken, wanted: Collection[str], precision: Precision) -> list[SavedStep] | None:
    """None if a step needs more than plain data, or if a result is not any step's."""
    steps, made = list[SavedStep | None](), set[str]()
    for stage, step in taken:
        steps.append(_segment(stage, step) if isinstance(step, Ready) else _node(step, precision))
        made.update(step.outputs if isinstance(step, Ready) else step.call.node.outputs)
    return list(filter(None, steps)) if all(steps) and made.issuperset(wanted) else None


def _segment(stage: Stage, ready: Ready) -> SavedSegment | None:
    if not isinstance(plan := ready.segment.executable, LoadedPlan):
        return None
    types = [(x.dtype, [n if isinstance(n, int) else None for n in x.shape or ()]) for x in stage.tensors.values()]
    return SavedSegment(list(stage.tensors), types, ready.outputs, ready.segment.conditions, plan.image)


def _node(step: EagerStep, precision: Precision) -> SavedNode | None:
    constants = [(name, x.data) for name, x in step.constants.items() if x.data is not None]
    plans = [(signature, plan.image) for signature, plan in step.plans.items() if isinstance(plan, LoadedPlan)]
    if not step.is_plain or any(x.dtype.isbuiltin != 1 for _, x in constants):
        return None
    own = precision.inside(step.call.node.label)
    return SavedNode(step.call.node, constants, own.storage, own.saturate, plans)
