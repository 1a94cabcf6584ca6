import os

import onnx
import pytest

import nputwin
from tests.support import parse


@pytest.mark.skipif(not os.environ.get("NPUTWIN_ALL_MODELS"), reason="takes 2 GB of memory; `make models` runs it")
def test_a_model_over_2_gb_loads_from_one_file_and_runs(tmp_path):
    rows, path = 2**15 + 1, tmp_path / "m.onnx"
    data = parse("(int64[2] i) => (y) { y = Gather(w, i) }").SerializeToString()
    length, head = rows << 16, b""
    tensor = onnx.TensorProto(name="w", data_type=onnx.TensorProto.UINT8, dims=[rows, 1 << 16]).SerializeToString()
    for tag in (tensor + b"\x4a", b"\x2a", b"\x3a"):  # raw_data, in an initializer, in the graph
        head = tag + onnx.TensorProto(dims=[len(head) + length]).SerializeToString()[1:] + head
    with path.open("wb") as file:
        file.write(data + head + b"\5")
        file.seek(length - 2, os.SEEK_CUR)  # a hole, which reads as zeros
        file.write(b"\7")
    (y,) = nputwin.InferenceSession(path).run(None, {"i": [0, rows - 1]})
    assert (y[0, 0], y[1, -1], y.sum()) == (5, 7, 12)
