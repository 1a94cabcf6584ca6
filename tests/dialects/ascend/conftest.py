import pytest

from nputwin.npu import calling
from tests.support import run_node


@pytest.fixture
def both_engines(engine, monkeypatch):
    """`nputwin.npu` runs compiled as it is, and on another engine by way of an ONNX file with symbolic extents."""

    def through_a_file(caller, domain, op_type, inputs, outputs, **attributes):
        given = {name: value for name, value in attributes.items() if value not in (None, ())}
        return run_node(op_type, inputs, engine, outputs=outputs, domain=domain, **given)

    if engine != "compiled":
        monkeypatch.setattr(calling, "call_operator", through_a_file)
