"""A plan's steps as `explain` and the profile show them."""

import re

from nputwin.graph.bindings import Bindings
from nputwin.graph.core import Value
from nputwin.planner.plan import KernelStep, NumPyStep, Plan, source_names
from nputwin.runtime.engine import StepSummary

_LARGE = 1 << 14
_CACHING, _IN_PLACE = re.compile("Attention|Concat|Scatter"), re.compile("GroupQuery|Scatter")
"""Source operators that append to a cache, and those that can do so in place."""


def _waste(step: KernelStep | NumPyStep, plan: Plan, bindings: Bindings, fixed: set[Value]) -> str:
    """`fixed` has the buffers that earlier steps made from constants alone, and gains this step's."""
    large = [x for x in step.results if bindings(x.type.size) >= _LARGE]
    read = [x for x in step.buffers() if x not in step.results]
    is_tiny = all(bindings(x.type.size) <= 8 for x in step.results)  # such as the shifts of a byte's fields
    if (read or is_tiny) and all(x.is_constant or x in fixed for x in read):
        fixed.update(step.results)
        return (
            "expands weights in each run" if large and sum(bindings(x.type.size) for x in read) >= _LARGE // 16 else ""
        )
    if isinstance(step, NumPyStep) or any(x.anchor and x.anchor.node.op != "scatter" for x in step.groups):
        return ""
    makers = {x.producer.source.op_type for x in large if x in plan.output_buffers and x.producer and x.producer.source}
    reads_cache = any(len(x.shape) > 2 and x in plan.graph.inputs and 4 * bindings(x.type.size) > _LARGE for x in read)
    if not (reads_cache and any(map(_CACHING.search, makers))):
        return ""
    return "copies a cache in each run" + ", unless `out` gives it the input's array" * any(
        map(_IN_PLACE.search, makers)
    )


def summarise(plan: Plan, bindings: Bindings) -> list[StepSummary]:
    summaries, fixed = [], set[Value]()
    for step in plan.steps:
        types = ", ".join(f"{x.dtype}{list(bindings.shape(x.shape))}" for x in step.results)
        kernel, reason = (
            (step.family, "")
            if isinstance(step, KernelStep)
            else (step.node.op, step.reason * (step.node.op != "loop"))
        )
        summaries.append(
            StepSummary(kernel, types, source_names(step.nodes), reason, _waste(step, plan, bindings, fixed))
        )
    return summaries
