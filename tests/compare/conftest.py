import json
import sys

import numpy as np
import onnx
import pytest

from nputwin.cli.app import main


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    """Runs `nputwin compare` in an empty folder, on a model, and on a dump of the tensors that are named.

    It gives the JSON, or with `text` the status, the output and the errors.
    """

    def run(model, *arguments, text=False, **tensors):
        path = "model.tosa" if isinstance(model, bytes) else "model.onnx"
        (tmp_path / path).write_bytes(model if isinstance(model, bytes) else onnx.ModelProto.SerializeToString(model))
        if tensors:
            np.savez("dump.npz", **tensors)
            arguments += ("--against", "dump.npz")
        monkeypatch.setattr(sys, "argv", ["nputwin", "compare", path, *arguments, *([] if text else ["--json"])])
        with pytest.raises(SystemExit) as stopped:
            main()
        output, errors = capsys.readouterr()
        if text:
            return stopped.value.code, output, errors
        assert not errors
        result = json.loads(output, parse_constant=pytest.fail)
        assert stopped.value.code == (result["first_fault"] is not None)
        result["by_tensor"] = {row["tensor"]: row for row in result["rows"]}
        faults = [row["fault"] for row in result["rows"] if row["fault"]]
        result["causes"] = [cause["kind"] for fault in faults[:1] for cause in fault["causes"]]
        return result

    monkeypatch.chdir(tmp_path)
    return run
