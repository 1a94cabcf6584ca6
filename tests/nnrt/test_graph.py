import numpy as np
import pytest
import torch

from benchmarks.nnrt import built_in_nnrt, mobilenet_in_torch
from nputwin import nnrt
from tests.nnrt.cases import floats
from tests.nnrt.support import FORBIDDEN, INVALID, refused
from tests.support import assert_same_bits


def test_mobilenet_v2_matches_pytorch(engine):
    network, images = mobilenet_in_torch(), torch.randn(2, 3, 64, 64)
    executor, expected = built_in_nnrt(network, [-1, 64, 64, 3]).compile(engine), network(images).numpy()
    assert abs(expected[0] - expected[1]).mean() > 0.01  # the image has not faded on its way through
    for count in (2, 1):
        (logits,) = executor.run([images[:count].permute(0, 2, 3, 1)])
        np.testing.assert_allclose(logits, expected[:count], atol=1e-4, strict=True)


def test_an_operand_knows_its_type_and_shape():
    graph = nnrt.Graph()
    x = graph.input(nnrt.OH_NN_FLOAT16, [-1, 9, 9, 3])
    y = graph.max_pool(graph.mul(x, 2), kernel_size=[3, 3], stride=[2, 2])
    assert (y.dtype, y.shape) == (np.float16, (-1, 4, 4, 3))
    assert [(part.dtype, part.shape) for part in graph.top_k(y, 2, axis=-1)] == [
        ("f2", (-1, 4, 4, 2)),
        ("i4", (-1, 4, 4, 2)),
    ]


def test_one_executor_serves_every_shape_and_a_shape_may_be_computed(engine):
    graph = nnrt.Graph()
    x = graph.input(np.float32, [-1, -1])
    executor = graph.finish(graph.reshape(graph.transpose(x, [1, 0]), graph.shape(x))).compile(engine)
    for array in (floats(2, 3), floats(5, 1), floats(4, 7)):
        assert_same_bits(executor.run([array])[0], array.T.reshape(array.shape))


def test_an_assertion_is_made_though_nothing_reads_it(engine):
    graph = nnrt.Graph()
    x = graph.input(np.int32, [2])
    graph.assert_(graph.greater(x, 0), x)
    executor = graph.finish(graph.neg(x)).compile(engine)
    assert [y.tolist() for y in executor.run([[1, 2]])] == [[-1, -2]]
    with refused(INVALID, "ASSERT", "false"):
        executor.run([[1, 0]])


@pytest.mark.parametrize(
    ("call", "fragment"),
    [
        (lambda g, x: g.softmax(x, dim=1), "no parameter 'dim'; it has axis"),
        (lambda g, x: g.softmax(x, axis=0.5), "do not fit int64"),
        (lambda g, x: g.softmax(x, axis="last"), "axis"),
        (lambda g, x: g.softmax(x, axis=None), "axis"),
        (lambda g, x: g.add(x, x, activation=[1, 2]), "one number"),
        (lambda g, x: g.max_pool(x, pad=1), "[top, bottom, left, right]"),
        (lambda g, x: g.add(x), "2 inputs"),
        (lambda g, x: g.add(x, "one"), "data types"),
        (lambda g, x: g.add(x, []), "positive"),
        (lambda g, x: g.add(x, [1, 2]), "broadcast"),
        (lambda g, x: g.add(x, nnrt.Graph().input(np.float32, [3])), "not of this graph"),
        (lambda g, x: g.relu(x, out=np.int8), "out must be an Output"),
        (lambda g, x: g.relu(x, out=nnrt.Output(np.int8)), "declared int8"),
        (lambda g, x: g.relu(x, out=nnrt.Output(shape=[-1, 4])), "declared"),
        (lambda g, x: g.relu(x, out=nnrt.Output(scale=1)), "needs a dtype"),
        (lambda g, x: g.unstack(x), "out must list the outputs"),
        (lambda g, x: g.split(x, output_num=1 << 40), "1 to 200"),
        (lambda g, x: g.range(x, limit=1 << 60), "bytes"),
        (lambda g, x: g.squeeze(x), "give its dtype and shape with out="),
        (lambda g, x: g.strided_slice(x, [0, 1], [1, 1], [1, 1]), "no empty tensors"),
        (lambda g, x: g.input(np.complex64, [1]), "data types"),
        (lambda g, x: g.input(np.int8, [1], zero_point=3), "needs a scale"),
        (lambda g, x: g.constant([1, 2], scale=[1, 2], zero_point=[1, 2, 3]), "one length"),
    ],
)
def test_a_refused_call_leaves_the_graph_usable(call, fragment):
    graph = nnrt.Graph()
    x = graph.input(np.float32, [-1, 3])
    with refused(INVALID, fragment):
        call(graph, x)
    assert graph.finish(graph.neg(x)).compile("reference").run([[[1, 2, 3]]])[0].tolist() == [[-1, -2, -3]]


def test_the_life_cycle_is_the_models():
    graph = nnrt.Graph()
    x = graph.input(np.float32, [3])
    with refused(FORBIDDEN, "no operations"):
        graph.finish(x)
    y = graph.relu(x)
    with refused(INVALID, "both an input and an output"):
        graph.finish(x)
    graph.finish(y)
    with refused(FORBIDDEN, "finished"):
        graph.relu(y)


def test_the_operations_are_the_graphs_methods():
    graph = nnrt.Graph()
    assert {"conv2d", "assert_", "finish"} <= set(dir(graph))
    with pytest.raises(AttributeError, match="no operation 'conv3d'"):
        graph.conv3d()


def test_an_image_that_states_its_format_is_read_so():
    import torch

    x, weight = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ([1, 3, 4, 6], [4, 3, 1, 1]))
    first, last = nnrt.Graph(), nnrt.Graph()
    image = first.input(np.float32, x.shape, format=nnrt.OH_NN_FORMAT_NCHW)
    features = first.conv2d(image, weight.transpose(0, 2, 3, 1), np.zeros(4, np.float32))
    (pooled,) = first.finish(first.max_pool(features, kernel_size=[2, 2], stride=[2, 2])).compile("reference").run([x])
    convolved = torch.conv2d(torch.from_numpy(x), torch.from_numpy(weight))
    np.testing.assert_allclose(pooled, torch.max_pool2d(convolved, 2), atol=1e-5)

    image = last.input(np.float32, [1, 4, 6, 4], format=nnrt.OH_NN_FORMAT_NHWC)
    model = last.finish(last.depth_to_space(image, block_size=2, mode=1))
    (shuffled,) = model.compile("reference").run([convolved.permute(0, 2, 3, 1).numpy()])
    np.testing.assert_array_equal(shuffled, torch.pixel_shuffle(convolved, 2).permute(0, 2, 3, 1))
