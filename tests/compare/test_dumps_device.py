"""Dumps as an Ascend device, msprobe and ATC write them."""

import struct

import ml_dtypes
import numpy as np
import pytest

from nputwin import InvalidInput, LimitExceeded, Unsupported
from nputwin.compare.sources.dumps.dump import open_dump
from nputwin.dialects.readers import read_model
from nputwin.formats import dtypes
from tests.compare import device_files as files
from tests.compare.device_files import atc_operator, atc_output, write_atc_graph, write_kernel
from tests.support import assert_same_bits, parse, refusal

FORMS = ["binary", "npy", "msnpy", "bin"]
MODEL = parse("""(float[n, 20, 3, 5] x) => (y, z) {
    ["/block.0/Abs"] a = Abs(x)  ["/block.0/Relu"] b = Relu(a)  [flat] c = Flatten(b)
    [halves] y, z = Split<num_outputs = 2, axis = 1>(c) }""")
GRAPH = read_model(MODEL)


def numbered(*shape, dtype=np.float16):
    return np.random.default_rng(0).permutation(int(np.prod(shape))).reshape(shape).astype(dtype)


IMAGE = numbered(2, 20, 3, 5)


def assert_holds(dump, tensors):
    assert dump.names == list(tensors)
    for name, x in tensors.items():
        assert_same_bits(dump.load(name, dtypes.float32, x.shape), x)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("layout", "shape", "dtype"),
    [
        ("NCHW", (2, 20, 3, 5), np.float32),
        ("NCHW", (7, 5), np.int64),
        ("ND", (), np.float32),
        ("NHWC", (2, 20, 3, 5), np.float16),
        ("NC1HWC0", (2, 20, 3, 5), np.float16),
        ("NC1HWC0", (1, 32, 1, 1), np.float32),
        ("NC1HWC0", (1, 40, 2, 2), np.int8),
        ("NDC1HWC0", (2, 17, 2, 3, 4), np.float16),
        ("FRACTAL_NZ", (33, 18), np.float16),
        ("FRACTAL_NZ", (1, 1000), np.float32),
        ("FRACTAL_NZ", (2, 17, 40), np.int8),
        ("FRACTAL_NZ", (2, 3, 16, 32), ml_dtypes.bfloat16),
    ],
)
def test_each_layout_is_undone_with_or_without_atcs_graph(form, layout, shape, dtype, tmp_path):
    x = numbered(*shape, dtype=dtype)
    write_kernel(tmp_path, "Relu", "/block.0/Relu", 3, [(x, layout)], form=form)
    assert_holds(open_dump(tmp_path, GRAPH), {"b": x})
    atc = write_atc_graph(tmp_path / "g.json", [atc_operator("/block.0/Relu", "Relu", [atc_output(shape, layout)])])
    assert_same_bits(open_dump(tmp_path, GRAPH, atc).load("b", dtypes.float32, None), x)


@pytest.mark.parametrize("form", FORMS)
def test_fused_kernels_and_the_models_input_are_tied_by_atcs_graph(form, tmp_path):
    tensors = {"x": IMAGE.astype(np.float32), "b": IMAGE + 1, "y": numbered(2, 150), "z": -numbered(2, 150)}
    atc = files.write_device_dump(tmp_path / "dump", MODEL, tensors, form)
    write_kernel(tmp_path / "dump", "MemSet", "atomic_clean", 99, [(IMAGE, "ND")], form=form)
    dump = open_dump(tmp_path / "dump", GRAPH, atc)
    assert_holds(dump, tensors)
    assert [label.split(".")[1] for label in dump.unmatched] == ["atomic_clean"]
    if form == "binary":  # the headers name each output's node too
        assert_holds(open_dump(tmp_path / "dump", GRAPH), tensors)
    else:
        assert open_dump(tmp_path / "dump", GRAPH).names == []


@pytest.mark.parametrize("form", FORMS)
def test_a_name_too_long_for_a_file_is_found_in_the_mapping(form, tmp_path):
    write_kernel(tmp_path, "T" * 300, "flat", 3, [(numbered(2, 300), "ND")], form=form)
    dump = open_dump(tmp_path, GRAPH)
    assert_holds(dump, {"c": numbered(2, 300)})
    assert (tmp_path / "mapping.csv").exists() and not dump.unmatched


def test_the_kernels_own_output_is_read_rather_than_a_later_cast_of_it(tmp_path):
    """As in a real graph, only the cast that ATC inserted names the node."""
    wide = IMAGE.astype(np.float32)
    operators = [
        atc_operator("x", "Data", [atc_output(IMAGE.shape)]),
        atc_operator("trans_Cast_0", "Cast", [atc_output(IMAGE.shape)], ["x:0"], []),
        atc_operator("first_part", "Neg", [atc_output(IMAGE.shape)], ["trans_Cast_0:0"], ["/block.0/Abs"]),
        atc_operator("last_part", "Max", [atc_output(IMAGE.shape, "NC1HWC0")], ["first_part:0"], ["/block.0/Abs"]),
        atc_operator("trans_Cast_1", "Cast", [atc_output(IMAGE.shape, "ND", ("/block.0/Abs", 0))], ["last_part:0"], []),
    ]
    write_kernel(tmp_path, "Cast", "trans_Cast_0", 1, [(IMAGE, "ND")], [(wide + 0.001, "ND")])
    write_kernel(tmp_path, "Neg", "first_part", 2, [(-IMAGE, "ND")])
    write_kernel(tmp_path, "Max", "last_part", 3, [(IMAGE, "NC1HWC0")])
    write_kernel(tmp_path, "Cast", "trans_Cast_1", 4, [(wide, "ND")])
    dump = open_dump(tmp_path, GRAPH, write_atc_graph(tmp_path / "g.json", operators))
    assert_holds(dump, {"x": wide + 0.001, "a": IMAGE})
    assert [label.split(".")[1] for label in dump.unmatched] == ["first_part"]


def test_an_output_that_another_kernel_still_has_to_transpose_is_not_the_nodes(tmp_path):
    y = numbered(2, 150)
    operators = [
        atc_operator("halves", "Split", [atc_output(y.T.shape), atc_output(y.shape)]),
        atc_operator("halves_Output0TransposeAfter", "TransposeD", [atc_output(y.shape)], ["halves:0"]),
    ]
    write_kernel(tmp_path, "Split", "halves", 1, [(y.T, "ND"), (-y, "ND")])
    assert_holds(open_dump(tmp_path, GRAPH, write_atc_graph(tmp_path / "g.json", operators)), {"z": -y})


def test_a_fused_kernel_that_names_no_output_gives_the_value_that_leaves_its_nodes(tmp_path):
    fused = atc_operator("/block.0/Abs", "Abs", [atc_output(IMAGE.shape)], [], ["/block.0/Relu", "/block.0/Abs"])
    write_kernel(tmp_path, "Abs", "/block.0/Abs", 1, [(IMAGE, "ND")])
    assert_holds(open_dump(tmp_path, GRAPH, write_atc_graph(tmp_path / "g.json", [fused])), {"b": IMAGE})


@pytest.mark.parametrize("form", FORMS)
def test_channels_last_is_told_from_channels_first_when_the_extents_are_equal(form, tmp_path):
    x = numbered(1, 4, 4, 4)
    write_kernel(tmp_path, "Relu", "flat", 1, [(x, "NHWC")], form=form)
    for origin, expected in (("NCHW", x), ("NHWC", x.transpose(0, 2, 3, 1))):
        operator = atc_operator("flat", "Relu", [atc_output(x.shape, "NHWC", origin_format=origin)])
        assert_holds(open_dump(tmp_path, GRAPH, write_atc_graph(tmp_path / "g.json", [operator])), {"c": expected})


def test_axes_that_the_device_merged_or_added_are_restored_but_swapped_ones_are_not(tmp_path):
    x = numbered(2, 9, 20)
    for stored, layout, expected in [
        (x.reshape(18, 20), "FRACTAL_NZ", x),
        (x.reshape(2, 9, 20, 1), "NC1HWC0", x),
        (x.reshape(1, 2, 9, 20), "NCHW", x),
        (x.transpose(0, 2, 1), "ND", x.transpose(0, 2, 1)),
    ]:
        write_kernel(tmp_path, "Relu", "flat", 1, [(stored, layout)])
        assert_same_bits(open_dump(tmp_path, GRAPH).load("c", dtypes.float32, x.shape), expected)


def test_msprobes_conversion_to_nchw_has_its_padded_channels_cut_off(tmp_path):
    name = files.kernel_file_name("Relu", "flat", 1)
    np.save(tmp_path / f"{name}.output.0.2x32x3x5.npy", np.pad(IMAGE, ((0, 0), (0, 12), (0, 0), (0, 0))))
    atc = write_atc_graph(tmp_path / "g.json", [atc_operator("flat", "Relu", [atc_output(IMAGE.shape, "NC1HWC0")])])
    assert_holds(open_dump(tmp_path, GRAPH, atc), {"c": IMAGE})


def test_msprobes_golden_files_are_named_after_a_node_and_its_output(tmp_path):
    np.save(tmp_path / f"_block_0_Relu.0.{files.START_TIME}.npy", IMAGE)
    np.save(tmp_path / f"halves.1.{files.START_TIME}.npy", -IMAGE)
    assert_holds(open_dump(tmp_path, GRAPH), {"b": IMAGE, "z": -IMAGE})


def test_the_last_of_several_runs_is_read_with_a_warning(tmp_path):
    for task in (9, 10):
        write_kernel(tmp_path, "Relu", "flat", task, [(IMAGE + task, "ND")])
    with pytest.warns(UserWarning, match="'flat' was dumped more than once"):
        assert_holds(open_dump(tmp_path, GRAPH), {"c": IMAGE + 10})


def test_the_devices_nested_folders_are_entered_unless_there_is_a_choice(tmp_path):
    (inner := tmp_path / "20260101/0/model/1/0").mkdir(parents=True)
    write_kernel(inner, "Relu", "flat", 1, [(IMAGE, "ND")])
    assert_holds(open_dump(tmp_path, GRAPH), {"c": IMAGE})
    inner.with_name("1").mkdir()
    with refusal(InvalidInput, "several folders ('0', '1')"):
        open_dump(tmp_path, GRAPH)


def test_a_padded_layout_is_refused_if_its_shape_is_unknown_wrong_or_ambiguous(tmp_path):
    write_kernel(tmp_path, "Relu", "flat", 1, [(IMAGE, "NC1HWC0")], form="msnpy")
    write_kernel(tmp_path, "Abs", "/block.0/Abs", 2, [(numbered(1, 1, 16, 16), "FRACTAL_NZ")], form="npy")
    write_kernel(tmp_path, "Relu", "/block.0/Relu", 3, [(numbered(2, 16, 16), "FRACTAL_NZ")], form="npy")
    dump = open_dump(tmp_path, GRAPH)
    with refusal(InvalidInput, "Relu.flat", "true shape"):
        dump.load("c", dtypes.float32, None)
    with refusal(InvalidInput, "Relu.flat", "[2, 2, 3, 5, 16]", "[2, 40, 3, 5]"):
        dump.load("c", dtypes.float32, (2, 40, 3, 5))
    with refusal(InvalidInput, "NC1HWC0 or FRACTAL_NZ", "ATC"):
        dump.load("b", dtypes.float32, (2, 16, 16))


def one_output(dtype=1, layout=2, shape=(2,), size=8, data=bytes(8)):
    extents = b"".join(files.field(1, extent) for extent in shape)
    header = files.field(
        3, files.field(1, dtype) + files.field(2, layout) + files.field(3, extents) + files.field(6, size)
    )
    return struct.pack("<Q", len(header)) + header + data


@pytest.mark.parametrize(
    ("content", "kind", "fragment"),
    [
        (b"", InvalidInput, "0 bytes"),
        (struct.pack("<Q", 2**63) + bytes(9), InvalidInput, f"header of {2**63}"),
        (struct.pack("<Q", 2) + b"\x1a\x7f", InvalidInput, "corrupt"),
        (one_output(data=bytes(7)), InvalidInput, "truncated"),
        (one_output(shape=(10**12,), size=2**63), InvalidInput, "truncated"),
        (one_output(shape=(2**40, 2**40)), LimitExceeded, "NPUTWIN_MAX_ELEMENTS"),
        (one_output(shape=(3,)), InvalidInput, "takes 12"),
        (one_output(dtype=13), Unsupported, "type 13"),
        (one_output(layout=4), InvalidInput, "FRACTAL_Z"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_bad_binary_file_is_refused_by_name(content, kind, fragment, tmp_path):
    (tmp_path / "Relu.flat.1.2.3").write_bytes(content)
    with refusal(kind, "Relu.flat.1.2.3", fragment):
        open_dump(tmp_path, GRAPH).load("c", dtypes.float32, (2,))


def test_hifloat8_stays_as_codes_only_if_the_model_has_that_type(tmp_path):
    (tmp_path / "Relu.flat.1.2.3").write_bytes(one_output(dtype=33, size=2, data=b"\x08\x6e"))
    dump = open_dump(tmp_path, GRAPH)
    assert_same_bits(dump.load("c", dtypes.float32, (2,)), np.float32([1, 32768]))
    assert_same_bits(dump.load("c", dtypes.hifloat8, (2,)), np.uint8([0x08, 0x6E]))


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        ('{"graph": [', "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "not an object"),
        ("{}", "'graph' is missing"),
        ('{"graph": [{"op": [{"name": 3}]}]}', "'name' must be a string, not 3"),
        ('{"graph": [{"op": [{"name": "other", "type": "Add"}]}]}', "none of its 1 operators"),
    ],
    ids=lambda item: item[:20],
)
def test_a_bad_graph_from_atc_is_refused_by_name(text, fragment, tmp_path):
    (tmp_path / "g.json").write_text(text)
    with refusal(InvalidInput, "g.json", fragment):
        open_dump(tmp_path, GRAPH, tmp_path / "g.json")
