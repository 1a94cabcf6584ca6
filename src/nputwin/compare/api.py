"""What the command and the assertion ask for: a comparison with what they name, and its first fault as a test case."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nputwin.compare.interpreter import Stepper
from nputwin.compare.judge import Comparison
from nputwin.compare.results import Result, Row
from nputwin.compare.sources import interpreters, runtimes
from nputwin.compare.sources.dumps.dump import open_dump
from nputwin.compare.sources.dumps.names import Names
from nputwin.compare.sources.observations import Observations, Source, gather_inputs
from nputwin.compare.sources.second_model import of_second_model
from nputwin.dialects.readers import SUFFIXES, read_model
from nputwin.errors import InvalidInput, Unsupported
from nputwin.formats.dtypes import as_dtype
from nputwin.formats.precision import Precision
from nputwin.graph.types import PartialType
from nputwin.lang.checks import one_of
from nputwin.runtime.arrays import as_array, as_value
from nputwin.runtime.runner import ENGINES

RUNTIMES = (*ENGINES, runtimes.ONNX_RUNTIME, *interpreters.PACKAGES)
_FLOAT_TYPES = ("float16", "bfloat16")


def is_model(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def check_options(against: str, precision: Precision, atc_graph: Path | None, is_dump: bool) -> None:
    if is_dump and precision.saturate:
        raise InvalidInput("--saturate is for a prediction or an engine; a dump shows what its device does")
    if not is_dump and atc_graph is not None:
        raise InvalidInput(f"--atc-graph ties a dump to the model, and {against!r} is not a dump")
    if precision.storage is not None and against in (runtimes.ONNX_RUNTIME, "float64", *interpreters.PACKAGES):
        raise InvalidInput(f"{against} cannot run the model as {precision.storage}, so leave out --as")


def prepare(
    stepper: Stepper, against: str, given: Mapping[str, Any], precision: Precision, atc_graph: Path | None = None
) -> Comparison:
    """An engine's name or ONNX Runtime's wins over a folder's, which is then written with `./` before it."""
    graph, path, bits = stepper.graph, Path(against).expanduser(), None
    is_runtime = against in RUNTIMES and not (against in interpreters.PACKAGES and path.exists())
    if not is_runtime and not (against and path.exists()):
        raise InvalidInput(f"--against must be a dump, a model, {one_of(RUNTIMES)}; there is no file {against!r}")
    is_dump = not is_runtime and not is_model(path)
    check_options(against, precision, atc_graph, is_dump)
    if is_dump:
        observations = Observations(open_dump(path, graph, atc_graph, precision.storage), against)
        return Comparison(stepper, gather_inputs(graph, given, observations), observations, precision.storage)
    inputs = gather_inputs(graph, given, None)
    source: Source
    if against == runtimes.ONNX_RUNTIME:
        source = runtimes.on_onnx_runtime(Path(graph.origin), stepper, inputs)
    elif against in interpreters.PACKAGES:
        source = interpreters.on_interpreter(against, graph, inputs)
    elif against in ENGINES:
        source = runtimes.on_engine(graph, inputs, against, precision)
    else:
        source, bits = of_second_model(stepper, read_model(path), inputs, precision)
    return Comparison(stepper, inputs, Observations(source, against), precision.storage, bits)


def judge(stepper: Stepper, observed: object, given: object, float_type: object) -> Result:
    """For a caller in Python, whose tensors are arrays of any library, or a dump."""
    graph = stepper.graph
    if float_type is not None and not (isinstance(float_type, str) and float_type in _FLOAT_TYPES):
        raise InvalidInput(f"float_type must be the string {one_of(_FLOAT_TYPES)}, not {float_type!r}")
    if not isinstance(given, Mapping):
        raise InvalidInput(f"inputs must map input names to arrays, not be a {type(given).__name__}")
    source: Source
    if isinstance(observed, Mapping):
        label, known = "the observed tensors", Names(graph).values
        names = [name for name in observed if name in known]
        arrays = {name: as_array(observed[name], f"observed[{name!r}]", stepper.dtypes.get(name)) for name in names}
        source = runtimes.Computed(arrays, [str(name) for name in observed if name not in known])
    elif isinstance(observed, str | os.PathLike):
        label = os.fsdecode(observed)
        source = open_dump(Path(label).expanduser(), graph)
    else:
        raise InvalidInput(f"observed must map names to arrays or be a dump's path, not a {type(observed).__name__}")
    values = {
        name: as_value(x, f"input {name!r}", graph.inputs.get(name, PartialType()), "cpu") for name, x in given.items()
    }
    observations, storage = Observations(source, label), None if float_type is None else as_dtype(float_type)
    return Comparison(stepper, gather_inputs(graph, values, observations, "in `inputs`"), observations, storage).run(
        label
    )


def extract(comparison: Comparison, row: Row, folder: Path) -> None:
    """Save a fault's span, with the device's inputs, the output that they should give, and the one that they gave."""
    from nputwin.compare.extract import save_case  # onnx is slow to import

    stepper = comparison.stepper
    span = comparison.span(stepper.writers.get(row.tensor))
    if not span:
        raise Unsupported(f"the first fault is in the input {row.node!r}, so there is no node to extract")
    values = comparison.sources(span)
    inputs = {name: x.value for name, x in values.items()}
    for node in span:
        values.update(stepper.run(node, values))
    expected, observed = {row.tensor: values[row.tensor].value}, {row.tensor: comparison.as_dumped(row.tensor)}
    save_case(folder, stepper.graph, span, inputs, expected, observed)
