"""Dumps that are keyed by the model's own names."""

import io
import json
import os
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import numpy_helper

from nputwin import Error, InvalidInput, LimitExceeded, Unsupported
from nputwin.compare.sources.dumps.dump import open_dump
from nputwin.dialects.readers import read_model
from nputwin.formats import dtypes
from tests.compare.device_files import lay_out
from tests.support import assert_same_bits, parse, refusal

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
TENSORS = {"x": X, "a": np.maximum(X, 0).astype(np.float16), "y": -np.maximum(X, 0)}


def graph_with(middle="a"):
    model = parse("(float[n, 3] x) => (float[n, 3] y) { [first] a = Relu(x) [second] y = Neg(a) }")
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = middle
    return read_model(model)


def load(path, name="a", dtype=dtypes.float32, shape=(2, 3)):
    return open_dump(path, graph_with()).load(name, dtype, shape)


def save(kind, folder, tensors):
    """With each format's own library."""
    if kind == "safetensors":
        safetensors.numpy.save_file(tensors, folder / "d.safetensors")
    elif kind.endswith("npz"):
        (np.savez if kind == "npz" else np.savez_compressed)(folder / "d.npz", **tensors)
    else:
        for name, x in tensors.items():
            path = folder / f"{name}.{kind}"
            if kind == "npy":
                np.save(path, x)
            else:
                path.write_bytes(x.tobytes() if kind == "bin" else numpy_helper.from_array(x).SerializeToString())
        return folder
    return next(folder.glob("d.*"))


KINDS = ["npz", "compressed npz", "safetensors", "npy", "pb", "bin"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_format_gives_back_its_tensors_in_their_own_types_and_lists_the_rest(kind, tmp_path):
    dump = open_dump(save(kind, tmp_path, {"other": X} | TENSORS), graph_with())
    assert dump.names == ["x", "a", "y"] and "a" in dump and "other" not in dump
    assert [label.split(".")[0] for label in dump.unmatched] == ["other"]
    for name, x in TENSORS.items():
        assert_same_bits(dump.load(name, dtypes.float32, (2, 3)), x)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "int64", "bool", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_each_format_keeps_types_and_odd_shapes(kind, dtype, shape, tmp_path):
    dtype = dtypes.as_dtype(dtype)
    x = np.resize(X, shape).astype(dtype.numpy)
    array = load(save(kind, tmp_path, {"a": x}), "a", dtype, shape)
    assert (array.dtype, array.shape, array.tobytes()) == (x.dtype, shape, x.tobytes())


@pytest.mark.parametrize("kind", KINDS)
def test_opening_reads_no_tensor_and_loading_reads_one(kind, tmp_path):
    x, graph = np.ones((1 << 18, 3), np.float32), graph_with()
    path = save(kind, tmp_path, dict.fromkeys(TENSORS, x))
    tracemalloc.start()
    try:
        dump = open_dump(path, graph)
        opening = tracemalloc.get_traced_memory()[1]
        assert dump.load("a", dtypes.float32, x.shape).sum() == x.size
        loading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert opening < x.nbytes / 4 and loading < 2.5 * x.nbytes


def test_big_endian_and_fortran_ordered_arrays_are_read_by_value(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(X).astype(">f4"))
    assert_same_bits(load(tmp_path), X)


@pytest.mark.parametrize("stem", ["%2Fblock.0%2FRelu%3A0", "_block.0_Relu:0", "_block_0_Relu_0"])
def test_a_files_name_may_have_its_punctuation_encoded_or_replaced(stem, tmp_path):
    np.save(tmp_path / f"{stem}.npy", X)
    assert open_dump(tmp_path, graph_with("/block.0/Relu:0")).names == ["/block.0/Relu:0"]


def test_a_name_that_could_be_either_of_two_values_matches_neither(tmp_path):
    graph = read_model(parse('(float[2] "a/b") => ("a.b") { "a.b" = Neg("a/b") }'))
    dump = open_dump(save("npy", tmp_path, {"a_b": X}), graph)
    assert (dump.names, dump.unmatched) == ([], ["a_b.npy"])


def test_two_files_for_one_value_are_refused(tmp_path):
    save("npy", tmp_path, {"a": X})
    with refusal(InvalidInput, "a.bin", "a.npy", "both"):
        load(save("bin", tmp_path, {"a": X}))


def test_onnx_test_data_is_matched_by_its_own_names_or_else_by_position(tmp_path):
    (data := tmp_path / "test_data_set_0").mkdir()
    onnx.save_tensor(numpy_helper.from_array(X), data / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(X + 1, "a"), data / "output_0.pb")
    onnx.save_tensor(numpy_helper.from_array(X), data / "output_1.pb")
    dump = open_dump(tmp_path, graph_with())
    assert (dump.names, dump.unmatched) == (["x", "a"], ["output_1.pb"])
    assert_same_bits(dump.load("a", dtypes.float32, None), X + 1)


def test_a_raw_input_takes_its_one_free_extent_from_its_size(tmp_path):
    save("bin", tmp_path, TENSORS)
    with pytest.warns(match="could as well be float16"):
        assert_same_bits(load(tmp_path, "x", shape=None), X)
    with refusal(InvalidInput, "a.bin", "shape"):
        load(tmp_path, "a", shape=None)
    with refusal(InvalidInput, "y.bin", "24 bytes", "float32[5, 3]", "60"):
        load(tmp_path, "y", shape=(5, 3))


def test_raw_four_bit_integers_are_packed_as_onnx_packs_them(tmp_path):
    x = np.array([-8, 7, -1, 0, 3], ml_dtypes.int4)
    (tmp_path / "a.bin").write_bytes(numpy_helper.from_array(x).raw_data)
    assert load(tmp_path, "a", dtypes.int4, (5,)).tolist() == x.tolist()


def test_a_keyed_tensor_is_unblocked_but_never_transposed_or_reshaped(tmp_path):
    x = np.arange(120, dtype=np.float32).reshape(1, 20, 2, 3)
    for stored, expected in [(lay_out(x, "NC1HWC0"), x), (lay_out(x, "FRACTAL_NZ"), x), (x[0],) * 2, (x.T,) * 2]:
        assert_same_bits(load(save("npz", tmp_path, {"a": stored}), shape=x.shape), expected)


def npy_header(descr, shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue()


@pytest.mark.parametrize("archived", [False, True])
@pytest.mark.parametrize(
    ("content", "fragment"),
    [
        (npy_header("<f4", (10**6, 10**6)) + bytes(64), "4000000000000 bytes"),
        (npy_header("<f4", (2**62, 2**62, 0)), "NPUTWIN_MAX_ELEMENTS"),
        (npy_header("<f4", (-1,)), "impossible shape"),
        (npy_header("<U0", (10**12,)), "<U0"),
        (npy_header("<U1", (1,)) + b"\xff" * 4, "not characters"),
        (npy_header("|O", (1,)) + b"cos\nabort\n(tR.", "pickled"),
        (npy_header("|V1", (2,)) + bytes(2), "no named type"),
        (b"\x93NUMPY\x01\x00\x04\x00{'''", "not a whole .npy"),
        (b"", "not a whole .npy"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_bad_npy_is_refused_by_name_before_memory_is_taken(content, fragment, archived, tmp_path):
    (tmp_path / "a.npy").write_bytes(content)
    with zipfile.ZipFile(tmp_path / "d.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", content)
    with refusal(Error, "d.npz: 'a'" if archived else "a.npy", fragment):
        load(tmp_path / "d.npz" if archived else tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_file_is_refused_by_name(kind, tmp_path):
    path = save(kind, tmp_path, {"a": X})
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-5])
    with refusal(InvalidInput, file.name):
        load(path)


def test_a_small_archive_that_would_fill_the_memory_is_refused_unread(tmp_path, monkeypatch):
    path = save("compressed npz", tmp_path, {"a": np.zeros(1 << 20, np.float32)})
    monkeypatch.setenv("NPUTWIN_MAX_MEMORY_BYTES", "1000000")
    with refusal(LimitExceeded, "d.npz: 'a'", "4,194,304 bytes"):
        load(path)


def test_a_changed_byte_in_an_npz_fails_its_checksum(tmp_path):
    path = save("npz", tmp_path, {"a": X})
    path.write_bytes(path.read_bytes().replace(X.tobytes(), (X + 1).tobytes()))
    with refusal(InvalidInput, "d.npz", "CRC"):
        load(path)


def test_a_pb_may_not_point_at_another_file_or_claim_more_than_it_holds(tmp_path):
    tensor = numpy_helper.from_array(X)
    onnx.external_data_helper.set_external_data(tensor, "weights")
    onnx.save_tensor(tensor, tmp_path / "a.pb")
    onnx.save_tensor(onnx.TensorProto(data_type=onnx.TensorProto.INT4, dims=[10**12], raw_data=b"0"), tmp_path / "y.pb")
    with refusal(InvalidInput, "a.pb", "another file"):
        load(tmp_path)
    with refusal(InvalidInput, "y.pb", "too small"):
        load(tmp_path, "y")


def test_what_is_not_a_dump_is_refused(tmp_path):
    with refusal(InvalidInput, "absent", "No such file"):
        load(tmp_path / "absent")
    np.save(tmp_path / "a.npy", X)
    with refusal(InvalidInput, "a.npy", "or a folder"):
        load(tmp_path / "a.npy")


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and links")
def test_pipes_and_loops_of_links_are_not_followed(tmp_path):
    os.mkfifo(tmp_path / "input_0.pb")
    (tmp_path / "again").symlink_to(tmp_path)
    assert open_dump(tmp_path, graph_with()).names == []


def write_index(folder, tensors, version=1):
    (folder / "nputwin-dump.json").write_text(json.dumps({"version": version, "tensors": tensors}))


def test_version_one_of_our_own_format_is_read_as_the_manual_defines_it(tmp_path):
    """Written without our writer, so that a change to both sides still fails here."""
    save("npy", tmp_path, {"first": X, "x": X, "y.0": X})
    entries = [
        {"name": "a", "dtype": "bfloat16", "shape": [2, 3], "file": "first.npy", "a later field": 1},
        {"name": "y", "position": 0, "dtype": "float32", "shape": [2, 3], "file": "y.0.npy"},
        {"name": "x", "dtype": "float32", "shape": [2, 3], "file": "deleted.npy"},
    ]
    write_index(tmp_path, entries)
    dump = open_dump(tmp_path, graph_with())
    assert (dump.names, dump.unmatched) == (["a"], ["x.npy"])
    assert_same_bits(dump.load("a", dtypes.float32, None), X.astype(ml_dtypes.bfloat16))


def test_an_index_from_a_later_release_or_that_leaves_its_folder_is_refused(tmp_path):
    write_index(tmp_path, [], version=2)
    with refusal(Unsupported, "nputwin-dump.json", "version 2"):
        load(tmp_path)
    write_index(tmp_path, [{"name": "a", "dtype": "float32", "file": "../a.npy"}])
    with refusal(InvalidInput, "nputwin-dump.json", "same folder"):
        load(tmp_path)
