"""IO binding: a run's inputs and outputs, named once, in memory that the caller may own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nputwin.compat.onnxruntime._values import OrtValue, array_at, require_cpu, unwrapped
from nputwin.formats.dtypes import Array


class IOBinding:
    """Bound memory is read and written by each run, so the caller keeps it alive."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, Array | None] = {}  # None stands for an output that each run allocates.
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = unwrapped(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self._bind_output(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output with a buffer_ptr needs an element_type and a shape")
        else:
            self._bind_output(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue.numpy())

    def _bind_output(self, name: str, buffer: Array | None) -> None:
        self._buffers[name] = self._results[name] = buffer

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return list(map(OrtValue, self._results.values()))

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [np.array(x) if isinstance(x, np.ndarray) else x for x in self._results.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """The CPU has no queue to wait for."""

    synchronize_outputs = synchronize_inputs
