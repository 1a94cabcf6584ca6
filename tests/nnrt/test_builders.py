"""What `add_operation` accepts and refuses, for every operation, against the facts in builders.txt."""

import re
from pathlib import Path

import numpy as np
import pytest

from nputwin import nnrt
from tests.nnrt.support import INVALID, parameter, refused

ROWS = [line.split() for line in Path(__file__).with_name("builders.txt").read_text().splitlines() if line[0] != "#"]
DTYPES = {"b": "bool", "i8": "int8", "i32": "int32", "i64": "int64", "f": "float32"}


def parameters_of(row):
    """Each as its name, its tensor type, sound data, and whether its elements are counted."""
    for entry in row[3:]:
        word, number, dtype, shape, star = re.fullmatch(r"(\w+)=(\d+):(\w+)(?:\[(.*)\])?(\*?)", entry).groups()
        extents = list(map(int, shape.split(","))) if shape else []
        data = np.full(extents, word != "NORM_REGION", DTYPES[dtype])
        yield f"OH_NN_{row[0].split('=')[0]}_{word}", int(number), data, not star


def add(name, inputs, outputs, parameters=(), shapes=()):
    """A parameter is a tensor type and its data, or its dtype if it has none."""
    model = nnrt.Model()
    shapes = shapes or ([[1, 2], [2], [2]] if name == "LAYER_NORM" else [])
    read = [model.add_tensor(nnrt.OH_NN_INT32, shape) for shape in [*shapes, *[[1, 1, 1, 1]] * inputs][:inputs]]
    written = [model.add_tensor(nnrt.OH_NN_INT32, [1]) for _ in range(outputs)]
    if name == "CAST" and inputs > 1 and not shapes:
        model.set_tensor_data(read[1], nnrt.OH_NN_FLOAT32)
    params = []
    for tensor_type, data in parameters:
        dtype, shape, data = (data, (), None) if isinstance(data, np.dtype) else (data.dtype, data.shape, data)
        params.append(parameter(model, tensor_type, data, nnrt.DataType[f"OH_NN_{dtype.name.upper()}"], shape))
    model.add_operation(nnrt.OperationType[f"OH_NN_OPS_{name}"], params, read, written)
    model.specify_inputs_and_outputs(read, written)
    return model


def values(enumeration):
    return {member.name: member.value for member in enumeration}


def test_the_enumerations_have_upstreams_names_and_values():
    operations = dict(row[0].split("=") for row in ROWS)
    assert values(nnrt.OperationType) == {f"OH_NN_OPS_{name}": int(number) for name, number in operations.items()}
    tensor_types = {name: number for row in ROWS for name, number, *_ in parameters_of(row)}
    assert values(nnrt.TensorType) == tensor_types | {"OH_NN_TENSOR": 0, "OH_NN_LAYER_NORM_ELEMENTWISE_AFFINE": 69}
    assert (list(nnrt.OperationType), list(nnrt.TensorType)) == (list(range(1, 109)), list(range(163)))
    assert (nnrt.OH_NN_INVALID_PARAMETER, nnrt.OH_NN_OPERATION_FORBIDDEN, nnrt.OH_NN_UNAVAILABLE_DEVICE) == (2, 4, 14)
    assert (nnrt.OH_NN_FLOAT64, nnrt.OH_NN_FORMAT_ND, nnrt.OH_NN_FUSED_RELU6) == (12, 3, 2)
    assert (nnrt.OH_NN_PERFORMANCE_EXTREME, nnrt.OH_NN_PRIORITY_HIGH, nnrt.OH_NN_ACCELERATOR) == (4, 3, 3)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_a_builder_refuses_what_upstreams_does(row):
    name, counts = row[0].split("=")[0], [int(count.rstrip("+")) for count in row[1:3]]
    sound = [(number, data) for _, number, data, _ in parameters_of(row)]
    add(name, *counts, sound).finish()

    for side in (0, 1):
        fewer, more = ([count + step * (each == side) for each, count in enumerate(counts)] for step in (-1, 1))
        with refused(INVALID, "put"):
            add(name, *fewer)
        if row[1 + side].endswith("+"):
            add(name, *more)
        else:
            with refused(INVALID, name, f"not {more[0]} and {more[1]}"):
                add(name, *more)
    foreign = (nnrt.OH_NN_LAYER_NORM_ELEMENTWISE_AFFINE, np.array(True))
    with refused(INVALID, f"at most {len(sound)} parameters"):
        add(name, *counts, [*sound, foreign])
    with refused(INVALID, f"no parameter of {name}" if sound else "at most 0"):
        add(name, *counts, [foreign])

    for full_name, number, data, is_counted in parameters_of(row):
        word, longer = full_name.removeprefix("OH_NN_"), np.resize(data, 3)
        with refused(INVALID, word, f"{data.dtype}, not float64"):
            add(name, *counts, [(number, data.astype(np.float64))])
        if not data.shape:
            with refused(INVALID, word, "no data"):
                add(name, *counts, [(number, data.dtype)])
        if is_counted:
            with refused(INVALID, name, f"not {longer.dtype}[3]"):
                add(name, *counts, [(number, longer)])
        else:
            add(name, *counts, [(number, longer)])
        if re.search("ACTIVATION|MODE|REGION", word) and name != "RESIZE_BILINEAR":
            for wrong in (-1, 4):
                with refused(INVALID, word, f"not {wrong}"):
                    add(name, *counts, [(number, np.full_like(data, wrong))])


@pytest.mark.parametrize(
    ("name", "shapes", "parameters", "fragment"),
    [
        ("CONV2D", [[1, 1, 1, 1], [1, 1], [1]], [], "input 1 must have rank 4"),
        ("CONV2D_TRANSPOSE", [[1, 1, 1, 1], [1, 1], [1]], [], "input 1 must have rank 4"),
        ("DEPTHWISE_CONV2D_NATIVE", [[1], [1, 1, 1, 1], [1]], [], "input 0 must have rank 4"),
        ("CAST", [[1], [1]], [], "must already hold a DataType"),
        ("FULL_CONNECTION", [[1]] * 3, [(31, np.int64(1)), (112, np.False_)], "use_axis is false"),
        ("FULL_CONNECTION", [[1]] * 3, [(112, np.False_), (31, np.int64(1))], "use_axis is false"),
        ("LAYER_NORM", [[1, 2], [2], [2]], [(66, np.int64(-1))], "[1, 1]"),
        ("LAYER_NORM", [[1, 2], [2], [1]], [], "gamma and beta"),
        ("LAYER_NORM", [[1, 2], [2], [2]], [(67, np.float32([1]))], "rank 0"),
        ("SPACE_TO_BATCH_ND", [[1]], [(48, np.zeros(4, np.int64))], "rank 2"),
    ],
)
def test_a_builders_own_rules(name, shapes, parameters, fragment):
    with refused(INVALID, name, fragment):
        add(name, len(shapes), 1, parameters, shapes)


def test_finishing_fails_if_a_quant_dtype_cast_lacks_a_type():
    model = add("QUANT_DTYPE_CAST", 1, 1, [(nnrt.OH_NN_QUANT_DTYPE_CAST_SRC_T, np.int64(1))])
    with refused(nnrt.OH_NN_FAILED, "DST_T"):
        model.finish()


def test_a_pool_takes_the_others_tensor_types_and_tells_pad_from_pad_mode_by_count():
    parameters = [
        (nnrt.OH_NN_AVG_POOL_KERNEL_SIZE, np.int64([9, 9])),
        (nnrt.OH_NN_MAX_POOL_KERNEL_SIZE, np.int64([1, 2])),  # the later one wins
        (nnrt.OH_NN_AVG_POOL_PAD_MODE, np.int64([0, 0, 0, 1])),
    ]
    model = nnrt.Model()
    x, y = (model.add_tensor(nnrt.OH_NN_INT32, [1, 1, 3, 1]) for _ in range(2))
    params = [parameter(model, kind, data, nnrt.OH_NN_INT64, data.shape) for kind, data in parameters]
    model.add_operation(nnrt.OH_NN_OPS_MAX_POOL, params, [x], [y])
    model.specify_inputs_and_outputs([x], [y])
    model.finish()
    assert model.compile("reference").run([np.int32([3, -2, -1]).reshape(1, 1, 3, 1)])[0].ravel().tolist() == [
        3,
        -1,
        -1,
    ]
