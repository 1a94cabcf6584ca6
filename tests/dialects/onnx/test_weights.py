import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import nputwin
from nputwin.dialects.readers import read_model
from tests.support import assert_same_bits, parse, refusal

LARGE = np.random.default_rng(0).standard_normal((300, 301))


def saved(folder, external=False, **weights):
    folder.mkdir(exist_ok=True)
    model = parse("() => (y) { y = Identity(w) }", opset=23, **weights)
    onnx.save(model, folder / "m.onnx", save_as_external_data=external, location="data.bin", size_threshold=0)
    return folder / "m.onnx"


def with_entries(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for key, value in entries.items():
        next(x for x in model.graph.initializer[0].external_data if x.key == key).value = str(value)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.int64, bool, ml_dtypes.bfloat16, ml_dtypes.int4])
def test_large_weights_keep_their_bits_after_the_file_is_overwritten(tmp_path, dtype, external):
    weights = LARGE.astype(dtype)
    session = nputwin.InferenceSession(saved(tmp_path, external, w=weights), engine="reference")
    for path in tmp_path.iterdir():
        path.write_bytes(bytes(path.stat().st_size))
    assert_same_bits(session.run(None, {})[0], weights)


def test_large_tensors_in_attributes_and_branches_are_read():
    branch = "g () => (y) { y = Constant<value = double[1] {0}>() }"
    model = parse(f"(bool c) => (z) {{ z = If<then_branch = {branch}, else_branch = {branch}>(c) }}")
    for sign, attribute in zip((1, -1), model.graph.node[0].attribute, strict=True):
        attribute.g.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(sign * LARGE))
    session = nputwin.InferenceSession(model.SerializeToString(), engine="reference")
    for condition, sign in ((True, 1), (False, -1)):
        assert_same_bits(session.run(None, {"c": np.array(condition)})[0], sign * LARGE)


def test_concatenated_files_merge_as_protobuf_merges_them():
    first, second = parse("() => (y) { y = Add(a, b) }", a=LARGE), onnx.ModelProto()
    second.graph.initializer.append(numpy_helper.from_array(2 * LARGE, "b"))
    constants = read_model(first.SerializeToString() + second.SerializeToString()).constants
    assert_same_bits(constants["a"] + constants["b"], LARGE + 2 * LARGE)


def test_large_data_of_the_wrong_length_or_cut_short_is_refused():
    model = parse("() => (y) { y = Identity(w) }", w=LARGE)
    with refusal(nputwin.InvalidModel, "not a whole ONNX model"):
        nputwin.InferenceSession(model.SerializeToString()[:500_000])
    model.graph.initializer[0].dims[1] = 300
    with refusal(nputwin.InvalidModel, "tensor 'w'", "720,000", "722,400"):
        nputwin.InferenceSession(model.SerializeToString())


def test_any_nonzero_byte_is_true(engine):
    model = parse("(bool[3] x) => (y) { y = Xor(x, w) }", w=np.array([0, 2, 255], np.uint8).view(bool))
    (y,) = nputwin.InferenceSession(model, engine=engine).run(None, {"x": np.ones(3, bool)})
    assert_same_bits(y, [True, False, False])


@pytest.mark.parametrize(
    ("entries", "fragment"),
    [
        ({"offset": -8}, "offset -8"),
        ({"offset": 2**70}, "722,400"),
        ({"offset": "x"}, "'x'"),
        ({"length": 2**62}, "its length"),
        ({"location": ""}, "not a file"),
        ({"location": "absent.bin"}, "'absent.bin'"),
        ({"location": "a\0b"}, "null"),
    ],
)
def test_a_wrong_place_for_external_data_is_refused(tmp_path, entries, fragment):
    with refusal(nputwin.InvalidModel, "m.onnx", "tensor 'w'", fragment):
        nputwin.InferenceSession(with_entries(saved(tmp_path, True, w=LARGE), **entries))


@pytest.mark.skipif(os.name != "posix", reason="makes links and a pipe")
def test_links_are_followed_only_within_the_models_folder(tmp_path):
    path = saved(tmp_path / "model", True, w=LARGE)
    outside = saved(tmp_path / "model-other", True, w=-LARGE).with_name("data.bin")
    for name, target in (("inside", "data.bin"), ("file", outside), ("folder", outside.parent), ("loop", "loop")):
        path.with_name(name).symlink_to(target)
    os.mkfifo(path.with_name("pipe"))
    for location in ("file", "folder/data.bin", "../model-other/data.bin", outside):
        with refusal(nputwin.InvalidModel, "outside the model's folder"):
            read_model(with_entries(path, location=location))
    for location in ("pipe", "loop"):
        with refusal(nputwin.InvalidModel, "not a file"):
            read_model(with_entries(path, location=location))
    assert_same_bits(read_model(with_entries(path, location="inside")).constants["w"], LARGE)

    snapshot = tmp_path / "snapshot"  # as in Hugging Face's cache
    snapshot.mkdir()
    for name in ("m.onnx", "inside"):
        (snapshot / name).symlink_to(path.with_name(name))
    assert_same_bits(read_model(snapshot / "m.onnx").constants["w"], LARGE)


_MEASURE = """
import re, sys
from nputwin.dialects.onnx.reader import read_onnx
def status(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
before = status("VmRSS")
graph = read_onnx(sys.argv[1])
peak = status("VmHWM") - before
del graph.constants["w"]
print(peak, status("VmRSS") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("external", [False, True])
def test_loading_holds_each_weight_once_and_each_can_be_freed_alone(tmp_path, external):
    weights = np.ones(16 << 20, np.uint8)
    path = saved(tmp_path, external, w=weights, other=weights)
    peak, left = map(int, subprocess.check_output([sys.executable, "-c", _MEASURE, path]).split())
    assert peak < 2.3 * weights.nbytes
    assert left < 1.3 * weights.nbytes
