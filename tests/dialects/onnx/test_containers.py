"""Sequences, optionals and sparse tensors."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

import nputwin
from tests.dialects.onnx.peer import assert_as_onnxruntime
from tests.support import parse, refusal

X = np.arange(10, dtype=np.float32).reshape(2, 5)
EDITS = """(seq(float[]) s, float[2, 5] x, int64 at) => (longer, shorter, picked, count) {
    longer = SequenceInsert(s, x, at)
    shorter = SequenceErase(s, at)
    item = SequenceAt(s, at)
    picked = Identity(item)
    count = SequenceLength(longer)
}"""


def test_sequences_are_lists_and_positions_count_from_either_end(engine):
    feeds = [{"s": [X[0], X + 1, X[:1]], "x": X, "at": np.array(at)} for at in range(-3, 3)]
    assert_as_onnxruntime(parse(EDITS), feeds, engine)


def test_the_caller_owns_every_array_of_a_sequence():
    given = [X.copy(), X.copy()]
    longer, shorter, picked, _ = nputwin.InferenceSession(parse(EDITS)).run(None, {"s": given, "x": X, "at": 0})
    arrays = [*given, X, *longer, *shorter, picked]
    assert len(given) == 2 and not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


@pytest.mark.parametrize(
    ("change", "fragments"),
    [
        ({"at": 2}, ["(SequenceInsert)", "[-1, 1]", "2"]),
        ({"s": []}, ["(SequenceErase)", "empty"]),
        ({"s": X}, ["input 's'", "list of arrays"]),
        ({"s": [X, X.astype(np.int32)]}, ["input 's'[1]", "float32", "int32"]),
    ],
)
def test_a_bad_sequence_or_position_is_refused(change, fragments):
    with refusal(nputwin.InvalidInput, *fragments):
        nputwin.InferenceSession(parse(EDITS)).run(None, {"s": [X], "x": X, "at": 0} | change)


def test_a_sequence_cannot_be_written_in_place():
    with refusal(nputwin.InvalidInput, "'longer'", "not a tensor"):
        nputwin.InferenceSession(parse(EDITS)).run(None, {"s": [X], "x": X, "at": 0}, out={"longer": X.copy()})


@pytest.mark.parametrize(
    ("body", "fragments"),
    [
        ("y = Neg(s)", ["(Neg)", "'s' must be a tensor", "sequence of float32"]),
        ("y = SequenceLength(x)", ["(SequenceLength)", "must be a sequence"]),
        ("i = Cast<to = 7>(x) y = SequenceInsert(s, i)", ["one element type", "int64"]),
        ("y = Optional()", ["'type'"]),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused_at_load(body, fragments):
    with refusal(nputwin.InvalidModel, *fragments):
        nputwin.InferenceSession(parse(f"(seq(float[]) s, float[2] x) => (y) {{ {body} }}"))


@pytest.mark.parametrize("split", [np.int64(2), np.int64(9), np.int64([1, 0, 4])], ids=str)
def test_a_tensor_splits_into_a_sequence_and_joins_again(split, engine):
    model = parse(
        """(float[2, n] x) => (parts, y) {
            parts = SplitToSequence<axis = -1>(x, split)
            joined = ConcatFromSequence<axis = 1>(parts)
            y = Neg(joined)
        }""",
        split=split,
    )
    assert_as_onnxruntime(model, [{"x": X}], engine)


def test_an_optional_may_be_given_none_or_left_out(engine):
    model = parse("""(optional(float[2, 5]) o, float[2, 5] x) => (y, same) {
        has = OptionalHasElement(o)
        y = If(has) <then_branch = g () => (float[2, 5] t) { v = OptionalGetElement(o) t = Add(v, x) },
                     else_branch = g () => (float[2, 5] e) { e = Neg(x) }>
        same = Identity(o)
    }""")
    assert_as_onnxruntime(model, [{"o": X, "x": X}, {"o": None, "x": X}, {"x": X}, {"o": X + 1, "x": X}], engine)
    with refusal(nputwin.InvalidInput, "(OptionalGetElement)", "empty"):
        nputwin.InferenceSession(parse("(optional(float) o) => (y) { y = OptionalGetElement(o) }")).run(None, {})


@pytest.mark.filterwarnings("ignore")
def test_a_loop_starts_its_sequence_from_an_optional(engine):
    case = next(case for case in load_model_tests(kind="node") if case.name == "test_loop16_seq_none")
    (count, condition, start), _ = case.data_sets[0]
    names = [x.name for x in case.model.graph.input]
    feeds = [dict(zip(names, (count, condition, x), strict=True)) for x in (start, None)]
    assert_as_onnxruntime(case.model, feeds, engine)


def sparse_model(indices):
    values = numpy_helper.from_array(np.float32([7, 8]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 5])
    model = parse("(float[2, 5] x) => (y) { y = Sum(x, w, c) }")
    model.graph.sparse_initializer.append(sparse)
    model.graph.node.insert(0, helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    return model


@pytest.mark.parametrize("indices", [[1, 8], [[0, 1], [1, 3]]], ids=["positions", "coordinates"])
def test_sparse_initializers_and_constants_are_made_dense(indices, engine):
    assert_as_onnxruntime(sparse_model(indices), [{"x": X}], engine)


@pytest.mark.parametrize("indices", [[1, 10], [-1, 2], [[0, 5], [1, 0]], [1], [[0], [1]]], ids=str)
def test_a_sparse_tensor_with_bad_indices_is_refused(indices):
    with refusal(nputwin.InvalidModel, "sparse tensor 'w'"):
        nputwin.InferenceSession(sparse_model(indices))
