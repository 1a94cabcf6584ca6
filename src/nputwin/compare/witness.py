"""A sound run of a long span. The error model takes errors to be independent, and some spans amplify them far more."""

from collections.abc import Sequence
from dataclasses import replace

from nputwin.compare.interpreter import Stepper, Values
from nputwin.compare.sources.observations import numbers_of
from nputwin.compare.sources.runtimes import run_for
from nputwin.errors import Error
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.formats.precision import Precision
from nputwin.graph.source import SourceNode
from nputwin.graph.types import PartialType


def sound_run(stepper: Stepper, span: Sequence[SourceNode], sources: Values, name: str, storage: DType) -> Array | None:
    """The tensor as the reference engine computes it in the device's type."""
    inputs = {x: stepper.types.get(x, PartialType()) for x in sources}
    feed = {
        x: y.value.astype(dtype.numpy) if (dtype := stepper.dtypes.get(x)) in dtypes.FLOATS else y.value
        for x, y in sources.items()
    }
    part = replace(stepper.graph, inputs=inputs, outputs={name: PartialType()}, nodes=list(span))
    try:
        (found,) = run_for(part, [name], feed, "reference", Precision(storage if storage.is_narrow else None))
    except Error:
        return None
    return numbers_of(found, stepper.dtypes[name])
