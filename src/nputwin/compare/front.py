"""What the command asks for: a comparison with whatever `--against` names, and the first fault as a test case."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nputwin.compare import peers
from nputwin.compare.dumps import open_dump
from nputwin.compare.judging import Comparison
from nputwin.compare.observations import Observations, Source, gather_inputs
from nputwin.compare.results import Row
from nputwin.compare.stepping import Stepper
from nputwin.dialects.files import read_model
from nputwin.errors import InvalidInput, Unsupported
from nputwin.ops.checks import one_of
from nputwin.ops.trace import Precision
from nputwin.runtime.runner import ENGINES

_RUNTIMES = (*ENGINES, peers.ONNX_RUNTIME)
_MODELS = (".onnx", ".tosa")


def prepare(
    stepper: Stepper, against: str, given: Mapping[str, Any], precision: Precision, atc_graph: Path | None = None
) -> Comparison:
    """A runtime's name wins over a folder's, which is then written with `./` before it."""
    graph, path, bits = stepper.graph, Path(against).expanduser(), None
    is_model = path.suffix.lower() in _MODELS and not path.is_dir()
    if against not in _RUNTIMES and not (against and path.exists()):
        raise InvalidInput(f"--against must be a dump, a model, {one_of(_RUNTIMES)}; there is no file {against!r}")
    if against not in _RUNTIMES and not is_model:
        if precision.saturate:
            raise InvalidInput("--saturate is for a prediction or an engine; a dump shows what its device does")
        observations = Observations(open_dump(path, graph, atc_graph), against)
        return Comparison(stepper, gather_inputs(graph, given, observations), observations, precision.storage)
    if atc_graph is not None:
        raise InvalidInput(f"--atc-graph ties a dump to the model, and {against!r} is not a dump")
    if precision.storage is not None and against in (peers.ONNX_RUNTIME, "float64"):
        raise InvalidInput(f"{against} cannot run the model as {precision.storage}, so leave out --as")
    inputs = gather_inputs(graph, given, None)
    source: Source
    if against == peers.ONNX_RUNTIME:
        source = peers.on_onnx_runtime(Path(graph.origin), stepper, inputs)
    elif against in ENGINES:
        source = peers.on_engine(graph, inputs, against, precision)
    else:
        source, bits = peers.of_second_model(stepper, read_model(path), inputs, precision)
    return Comparison(stepper, inputs, Observations(source, against), precision.storage, bits)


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
