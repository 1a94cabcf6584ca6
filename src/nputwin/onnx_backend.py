"""nputwin behind ONNX's backend interface, as its test runner and other tools expect it.

The module itself serves as a backend too. Keyword arguments are `InferenceSession`'s.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from nputwin.errors import InvalidInput, Unsupported
from nputwin.runtime.session import InferenceSession

__all__ = ["Backend", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs = [x.name for x in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [x.name for x in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a mapping by name, a list in the model's order, or one array. Outputs can be read by name."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) > len(self._inputs):
                raise InvalidInput(f"{len(listed)} inputs are given, but the model takes only {self._inputs}")
            inputs = dict(zip(self._inputs, listed, strict=False))
        return self._outputs(*self._session.run(None, inputs))  # type: ignore[call-overload,arg-type,unused-ignore]


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
        if not cls.supports_device(device):
            raise Unsupported(f"device must be 'CPU', not {device!r}")
        # The test runner passes a case's tolerances along with the backend's own options.
        return _Prepared(InferenceSession(model, **{k: v for k, v in kwargs.items() if k not in ("rtol", "atol")}))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node on tensors, at `opset_version` or else the newest opset."""
        given, made = ([*map(helper.make_empty_tensor_value_info, filter(None, x))] for x in (node.input, node.output))
        if not isinstance(inputs, Mapping) and len(inputs) == len(given):
            inputs = {x.name: array for x, array in zip(given, inputs, strict=True)}
        opset = helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", given, made), opset_imports=[opset])
        return cls.run_model(model, inputs, device, **kwargs)


prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
supports_device = Backend.supports_device
