"""The `npu::` node that stands for a call in an ONNX file, spelled as torch_npu's exporter spells it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nputwin.compat.torch_npu._calls import Arguments, Function, map_tensors, run, tensors_in
from nputwin.compat.torch_npu._errors import NotSupported
from nputwin.compat.torch_npu._limits import report_limit
from nputwin.compat.torch_npu._tracing import Step, Trace, fake_results

_OP_TYPES = {"NPUAddRmsNorm": "NPURmsNorm"}


class _Node(NamedTuple):
    op_type: str
    inputs: list[Tensor]
    attributes: dict[str, Any]
    step: Step
    positions: list[int]
    """Which output each tensor among the function's results is."""


def _node(function: Function, arguments: Arguments, trace: Trace) -> _Node:
    sources = [trace.source_of(result) for result in tensors_in(trace.results)]
    lists = [item for item in arguments.values() if isinstance(item, list | tuple) and not tensors_in(item)]
    is_one_node = (
        len(trace.steps) == 1
        and all(sources)
        and all(x.tolist() in map(list, lists) for x in trace.steps[0].inputs if isinstance(x, np.ndarray))
    )
    if not sources or not is_one_node:
        raise NotSupported(f"{function.__name__} cannot be exported to ONNX: no one node has its inputs and results")
    (step,) = trace.steps
    if not step.op_type.startswith("NPU"):
        report_limit(f"{function.__name__}: torch_npu cannot export it, and only nputwin reads the node {step.op_type}")
    absent = np.zeros(0, np.float32)
    inputs = [x if isinstance(x, Tensor) else torch.from_numpy(absent if x is None else x) for x in step.inputs]
    positions = [source[1] for source in sources if source]
    return _Node(f"npu::{_OP_TYPES.get(step.op_type, step.op_type)}", inputs, step.attributes, step, positions)


def _suffix(attribute: Any) -> str:
    sample = attribute[0] if isinstance(attribute, tuple) and attribute else attribute
    return "s" if isinstance(sample, str) else "f" if isinstance(sample, float) else "i"


class _Traced(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, node: Any, outputs: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
        return outputs()

    @staticmethod
    def symbolic(g: Any, node: Any, outputs: Any, *inputs: Any) -> Any:
        op_type, attributes, count = node()
        typed = {f"{name}_{_suffix(x)}": list(x) if isinstance(x, tuple) else x for name, x in attributes.items()}
        return g.op(op_type, *inputs, **typed, outputs=count)


def _arranged(results: Any, node: _Node, outputs: Any) -> Any:
    positions = iter(node.positions)
    return map_tensors(lambda _: outputs[next(positions)], results)


def export_call(function: Function, arguments: Arguments) -> Any:
    """For the TorchScript exporter, which runs the model on its example."""
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)
    try:
        node, results = _node(function, arguments, Trace(function, arguments)), run(function, arguments)
        computed = dict(zip(node.positions, tensors_in(results), strict=True))
    finally:
        torch._C._set_tracing_state(state)
    count = len(node.step.outputs)

    def outputs() -> tuple[Tensor, ...]:
        return tuple(
            computed[n].clone() if n in computed else torch.zeros(node.step.outputs[n].shape) for n in range(count)
        )

    return _arranged(
        results, node, _Traced.apply(lambda: (node.op_type, node.attributes, count), outputs, *node.inputs)
    )


def export_fake_call(function: Function, arguments: Arguments) -> Any:
    """For the exporter that is built on `torch.export`."""
    node = _node(function, arguments, trace := Trace(function, arguments))
    fakes = dict(zip(node.positions, tensors_in(fake_results(trace)), strict=True))
    likes = [fakes.get(n, fakes[node.positions[0]]) for n in range(len(node.step.outputs))]
    attributes = {name: list(x) if isinstance(x, tuple) else x for name, x in node.attributes.items()}
    outputs = torch.onnx.ops.symbolic_multi_out(
        node.op_type,
        node.inputs,
        attributes,
        dtypes=[y.dtype for y in likes],
        shapes=[y.shape for y in likes],
        version=1,
    )
    return _arranged(trace.results, node, outputs)
