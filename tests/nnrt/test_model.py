import numpy as np
import pytest

from nputwin import nnrt
from tests.nnrt.support import FORBIDDEN, INVALID, parameter, refused
from tests.support import assert_same_bits

FLAGS = np.random.default_rng(0).random((4, 3, 5)) < 0.85


def with_tensors(axes, output_shape):
    """Tensors 0 to 2 are the input, the axes and the output."""
    model = nnrt.Model()
    model.add_tensor(nnrt.OH_NN_BOOL, [-1, 3, 5])
    model.set_tensor_data(model.add_tensor(nnrt.OH_NN_INT32, [len(axes)]), axes)
    model.add_tensor(nnrt.OH_NN_BOOL, output_shape)
    return model


def finished(model, params=(), inputs=(0,)):
    model.add_operation(nnrt.OH_NN_OPS_REDUCE_ALL, params, [0, 1], [2])
    model.specify_inputs_and_outputs(inputs, [2])
    model.finish()
    return model


@pytest.mark.parametrize("keep_dims", [False, True])
@pytest.mark.parametrize("axes", [[1], [-1], [0, 2], [0, 1, 2]])
def test_reduce_all_matches_numpy(axes, keep_dims, engine):
    model = with_tensors(axes, [-1] * FLAGS.all(tuple(axes), keepdims=keep_dims).ndim)
    executor = finished(model, [parameter(model, nnrt.OH_NN_REDUCE_ALL_KEEP_DIMS, keep_dims)]).compile(engine)
    for x in (FLAGS, FLAGS[:1], np.ones_like(FLAGS)):
        assert_same_bits(executor.run([x])[0], x.all(tuple(axes), keepdims=keep_dims))


def test_reduce_to_end_and_axes_that_arrive_with_the_run():
    model = with_tensors([0], [-1])
    executor = finished(model, [parameter(model, nnrt.OH_NN_REDUCE_ALL_REDUCE_TO_END, b"\1")], [0, 1]).compile()
    assert_same_bits(executor.run([FLAGS, [1]])[0], FLAGS.all((1, 2)))
    with refused(INVALID, "operation 0", "axis must be in [-3, 2]"):
        executor.run([FLAGS, [3]])


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        ({"data": None}, "no data"),
        ({"data": [True, True], "shape": [2]}, "bool[2]"),
        ({"data": None, "shape": [-1]}, "bool[?]"),
        ({"data": 1, "data_type": nnrt.OH_NN_INT32}, "int32[]"),
        ({"data": True, "tensor_type": 70}, "no parameter of REDUCE_ALL"),
        ({"data": True, "tensor_type": nnrt.OH_NN_TENSOR}, "no parameter of REDUCE_ALL"),
    ],
)
def test_keep_dims_must_be_one_bool_and_a_refusal_leaves_the_model_usable(options, fragment):
    model = with_tensors([1], [-1, 5])
    keep = parameter(model, **{"tensor_type": nnrt.OH_NN_REDUCE_ALL_KEEP_DIMS} | options)
    with refused(INVALID, fragment):
        model.add_operation(nnrt.OH_NN_OPS_REDUCE_ALL, [keep], [0, 1], [2])
    assert_same_bits(finished(model).compile().run([FLAGS])[0], FLAGS.all(1))


@pytest.mark.parametrize(
    ("code", "call", "fragment"),
    [
        (INVALID, lambda m: m.add_operation(51, [], [0], [2]), "2 inputs and 1 output, not 1 and 1"),
        (INVALID, lambda m: m.add_operation(51, [], [0, 0], [1, 2]), "not 2 and 2"),
        (INVALID, lambda m: m.add_operation(51, [], [0, 9], [2]), "no tensor 9"),
        (INVALID, lambda m: m.add_operation(51, [], [0, -1], [2]), "no tensor -1"),
        (INVALID, lambda m: m.add_operation(51, [], [0, 1], [0]), "both an input and an output"),
        (INVALID, lambda m: m.add_operation(51, [1] * 4, [0, 1], [2]), "at most 3 parameters"),
        (INVALID, lambda m: m.add_operation(109, [], [0, 1], [2]), "109"),
        (INVALID, lambda m: m.add_tensor(13, [1]), "13"),
        (INVALID, lambda m: m.add_tensor(1, [0]), "[0]"),
        (INVALID, lambda m: m.add_tensor(11, [1 << 15, 1 << 15]), "bytes"),
        (INVALID, lambda m: m.set_tensor_type(0, 163), "163"),
        (INVALID, lambda m: m.set_tensor_data(1, [1]), "already has data"),
        (INVALID, lambda m: parameter(m, 0, np.int64(1), nnrt.OH_NN_INT32), "int64"),
        (INVALID, lambda m: parameter(m, 0, b"abc", nnrt.OH_NN_INT32), "4 bytes, not 3"),
        (INVALID, lambda m: parameter(m, 0, 1.5, nnrt.OH_NN_INT32), "do not fit int32"),
        (INVALID, lambda m: m.set_tensor_quant_params(0, [], []), "empty"),
        (INVALID, lambda m: m.set_tensor_quant_params(0, 0.5, [0]), "scales must be a list"),
        (INVALID, lambda m: m.set_tensor_quant_params(0, [0.5], [0.5]), "zero_points must be a list of integers"),
        (INVALID, lambda m: m.set_tensor_quant_params(0, [0.5], [1 << 31]), "int32"),
        (INVALID, lambda m: m.set_tensor_quant_params(9, [0.5], [0]), "no tensor 9"),
        (INVALID, lambda m: m.set_tensor_quant_params(0, [0.5, 1], [0]), "one length, not [2, 1, 2]"),
        (INVALID, lambda m: m.set_tensor_quant_params(0, [0.5], [0], [16]), "only be 8"),
        (INVALID, lambda m: finished(m, inputs=[0, m.add_tensor(0, [1])]).compile(), "tensor 3 is an input"),
        (INVALID, lambda m: finished(m, inputs=[0, 0]).compile(), "listed twice"),
        (INVALID, lambda m: finished(m, inputs=[1]).compile(), "'tensor_0', which nothing writes"),
        (FORBIDDEN, lambda m: m.set_tensor_data(0, FLAGS), "dynamic"),
        (FORBIDDEN, lambda m: m.finish(), "no operations"),
        (INVALID, lambda m: m.compile(), "finished"),
        (INVALID, lambda m: finished(m).compile().run([]), "1 inputs, not 0"),
        (INVALID, lambda m: finished(m).compile().run([FLAGS.astype("i1")]), "tensor_0"),
    ],
)
def test_a_wrong_call_gets_upstreams_code(code, call, fragment):
    with refused(code, fragment):
        call(with_tensors([1], [-1, 5]))


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.add_tensor(nnrt.OH_NN_BOOL, [1]),
        lambda m: m.set_tensor_type(0, 0),
        lambda m: m.set_tensor_data(2, True),
        lambda m: m.set_tensor_quant_params(0, [0.5], [0]),
        lambda m: m.add_operation(51, [], [0, 1], [2]),
        lambda m: m.specify_inputs_and_outputs([0], [2]),
        lambda m: m.finish(),
    ],
)
def test_a_finished_model_cannot_be_changed(change):
    with refused(FORBIDDEN, "finished"):
        change(finished(with_tensors([1], [-1, 5])))


def test_a_declared_output_must_agree_with_the_computed_one():
    with refused(INVALID, "operation 0", "declared bool[?, 3]", "bool[?, 5]"):
        finished(with_tensors([1], [-1, 3])).compile()
    with refused(INVALID, "declared bool[2, 5]", "bool[4, 5]"):
        finished(with_tensors([1], [2, 5])).compile().run([FLAGS])


def test_a_scalar_result_may_be_declared_with_one_element(engine):
    executor = finished(with_tensors([0, 1, 2], [1])).compile(engine)
    assert_same_bits(executor.run([FLAGS])[0], FLAGS.all().reshape(1))


def test_upstreams_end_to_end_test_with_its_operations_in_either_order(engine):
    model = nnrt.Model()
    a, b, partial, total = (model.add_tensor(nnrt.OH_NN_FLOAT32, [-1, 2, 2]) for _ in range(4))
    activation = parameter(model, nnrt.OH_NN_ADD_ACTIVATIONTYPE, nnrt.OH_NN_FUSED_NONE, nnrt.OH_NN_INT8)
    model.add_operation(nnrt.OH_NN_OPS_ADD, [activation], [partial, b], [total])
    model.add_operation(nnrt.OH_NN_OPS_ADD, [activation], [a, b], [partial])
    model.specify_inputs_and_outputs([a, b], [total])
    model.finish()
    (y,) = model.compile(engine).run([np.full((3, 2, 2), value, np.float32) for value in (1.23, 2.34)])
    np.testing.assert_allclose(y, np.full((3, 2, 2), 5.91, np.float32), atol=1e-4, strict=True)
