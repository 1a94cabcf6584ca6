import numpy as np
import pytest

from nputwin import nnrt
from tests.nnrt.cases import CASES, Case, floats, ints
from tests.nnrt.support import INVALID, refused

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.method)


def test_every_operation_has_a_case():
    assert {f"OH_NN_OPS_{case.method.rstrip('_').upper()}" for case in CASES} == set(nnrt.OperationType.__members__)


@each_case
def test_an_operation_matches_its_oracle(case, engine):
    case.check(case.build().compile(engine).run(case.arrays))


@each_case
def test_an_operation_matches_its_oracle_with_dynamic_extents(case, engine):
    dynamic_axes = 3 if case.arrays[0].ndim == 4 and "preserve_aspect_ratio" not in case.parameters else 1
    case.check(case.build(dynamic_axes).compile(engine).run(case.arrays))


def test_an_operand_of_another_rank_or_type_gives_a_result_or_a_named_rule():
    """Each input in turn gets three more axes, becomes bool, and becomes a scalar."""
    for case in CASES:
        for position, x in enumerate(case.operands):
            for wrong in (np.asarray(x)[None, ..., None, None], np.asarray(x) != 0, np.asarray(x).flat[0]):
                operands = [*case.operands[:position], np.asarray(wrong), *case.operands[position + 1 :]]
                changed = case._replace(operands=operands)
                try:
                    changed.build().compile("reference").run(changed.arrays)
                except nnrt.NNRtError as error:
                    assert error.code is INVALID
                    assert "do not fit together" not in str(error), error


X, IMAGE = floats(2, 3, 4), floats(1, 4, 4, 2)
KERNELS, BIAS = floats(2, 3, 3, 2), floats(2)
STATE = floats(1, 3, 2)
LSTM = [X, floats(1, 8, 4), floats(1, 8, 2), floats(1, 16), STATE, STATE]
BOXES = [X, X, floats(3, 4)]
DETECTOR = {"scale": [1, 1, 1, 1], "num_classes": 4, "max_detections": 1, "max_classes_per_detection": 1}


@pytest.mark.parametrize(
    ("method", "operands", "parameters", "fragment"),
    [
        ("add", [X, floats(3)], {}, "broadcast"),
        ("add", [X, X.astype(np.float16)], {}, "one element type"),
        ("sqrt", [ints([4])], {}, "x must be float16, float32 or float64"),
        ("eltwise", [X, X], {"mode": 3}, "mode must be 0, 1 or 2"),
        ("exp", [X], {"base": 0}, "base must be positive"),
        ("prelu", [X, floats(3)], {}, "one for each channel"),
        ("clip", [X], {"min": 1}, "above max"),
        ("bias_add", [BIAS, BIAS], {}, "2 to 5 axes"),
        ("scale", [X, BIAS, BIAS], {}, "'axis' is required"),
        ("scale", [X, X, X], {"axis": 1}, "from axis on"),
        ("select", [X[0, 0] > 0, X, X], {}, "its first axis"),
        ("cast", [X, nnrt.OH_NN_UNKNOWN], {}, "must name an element type"),
        ("cast", [X, 13], {}, "must already hold a DataType"),
        ("assert_", [np.array([True, False]), X], {}, "the asserted condition is false"),
        ("reduce_sum", [X, [3]], {}, "[-3, 2]"),
        ("reduce_max", [X, [0, 1]], {"reduce_to_end": True}, "exactly one axis"),
        ("top_k", [X, 5], {}, "k must be from 1"),
        ("softmax", [X], {"axis": 3}, "[-3, 2]"),
        ("batch_norm", [X, *[floats(3)] * 4], {}, "scale must have one element for each channel"),
        ("instance_norm", [X, *[floats(4)] * 2], {}, "scale must have one element for each channel"),
        ("lrn", [X], {"depth_radius": -1}, "negative"),
        ("conv2d", [IMAGE, KERNELS, floats(3)], {}, "each output channel"),
        ("conv2d", [IMAGE, KERNELS, BIAS], {"strides": [0, 1]}, "strides must be two positive numbers"),
        ("conv2d", [IMAGE, KERNELS, BIAS], {"pad": [0, -1, 0, 0]}, "none negative"),
        ("conv2d", [IMAGE, KERNELS, BIAS], {"group": 2}, "groups"),
        ("conv2d", [IMAGE, KERNELS, BIAS], {"dilation": [2, 2]}, "kernel must fit"),
        ("depthwise_conv2d_native", [IMAGE, KERNELS, BIAS], {}, "groups"),
        ("conv2d_transpose", [IMAGE, KERNELS, BIAS], {"output_paddings": [1, 0]}, "below the strides"),
        ("full_connection", [X, floats(2, 5)], {}, "the tensor's elements"),
        ("full_connection", [X, floats(2, 4)], {"has_bias": True}, "no third input"),
        ("full_connection", [X, floats(2, 4), BIAS, BIAS], {}, "at most 3"),
        ("matmul", [X, X], {}, "columns"),
        ("avg_pool", [IMAGE], {}, "kernel_size must be two positive numbers"),
        ("max_pool", [X], {"global_": True}, "four axes"),
        ("resize_bilinear", [IMAGE], {"new_height": 2}, "two positive numbers"),
        ("resize_bilinear", [IMAGE], {"new_height": 2, "new_width": 2, "coordinate_transform_mode": 3}, "0, 1 or 2"),
        ("batch_to_space_nd", [IMAGE], {"blocksize": [2, 1]}, "divide the axis"),
        ("batch_to_space_nd", [IMAGE], {"blocksize": [1, 1], "crops": [[2, 2], [0, 0]]}, "leave a row"),
        ("space_to_batch_nd", [IMAGE], {"block_shape": [3, 1]}, "divide the axis"),
        ("depth_to_space", [IMAGE], {"block_size": 3}, "divide the axis"),
        ("space_to_depth", [IMAGE], {"block_size": 1}, "2 or more"),
        ("reshape", [X, [5, -1]], {}, "the tensor's elements"),
        ("flatten", [X], {"axis": 4}, "[-3, 3]"),
        ("transpose", [X, [0, 0, 1]], {}, "only once"),
        ("squeeze", [X], {"axis": [0]}, "extent 1"),
        ("concat", [X, floats(2, 3, 5)], {}, "only along the axis"),
        ("split", [X], {"axis": 1, "output_num": 2}, "add up"),
        ("split", [X], {"size_splits": [1, 1], "output_num": 3}, "has 3 outputs, but gives 2"),
        ("unstack", [X], {"out": [nnrt.Output()] * 3}, "extent 3"),
        ("tile", [X, [2]], {}, "an entry for each axis"),
        ("broadcast_to", [X], {"shape": [3, 3, 4]}, "must broadcast"),
        ("fill", [BIAS, [2]], {}, "value must have one element"),
        ("fill", [ints(1), [-2]], {}, "negative"),
        ("range", [X], {"limit": 3, "delta": 0}, "steps of delta"),
        ("slice", [X, [0, 0, 2], [1, 1, 3]], {}, "inside x"),
        ("crop", [X, [2, 3, 4]], {"offset": [1]}, "inside x"),
        ("strided_slice", [X, [0], [1], [0]], {}, "step cannot be 0"),
        ("strided_slice", [X, [0], [1], [1]], {"ellipsis_mask": 3}, "only one bit"),
        ("pad", [X, [[0, 0]] * 3], {"padding_mode": 3}, "0, 1 or 2"),
        ("pad", [X, [[2, 0]] * 3], {"padding_mode": 1}, "mirror image"),
        ("gather", [X, ints([-1]), 0], {}, "out of range"),
        ("gather_nd", [X, ints([[0, 3]])], {}, "out of range"),
        ("scatter_nd", [ints([[2]]), floats(1), [2]], {}, "out of range"),
        ("sparse_to_dense", [ints([[0, 0]]), BIAS, [2, 2]], {}, "for each index"),
        ("one_hot", [ints([0]), 0, 1.0, 0.0], {}, "depth positive"),
        ("lstm", LSTM, {"proj_size": 1}, "proj_size must be 0"),
        ("lstm", LSTM, {"hidden_size": 3}, "hidden_size must be 2"),
        ("lstm", [*LSTM[:5], X], {}, "cx must suit"),
        ("detection_post_process", BOXES, DETECTOR | {"num_classes": 2}, "num_classes"),
        ("detection_post_process", BOXES, DETECTOR | {"use_regular_nms": True}, "detections_per_class"),
    ],
)
def test_what_upstream_leaves_to_the_driver_is_refused_by_name(method, operands, parameters, fragment, engine):
    case = Case(method, operands, None, parameters)
    with refused(INVALID, method.rstrip("_").upper(), fragment):
        case.build().compile(engine).run(case.arrays)
