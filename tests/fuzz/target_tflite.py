"""A TFLite model of each operator, in each of its types."""

import copy

import nputwin
from tests.fuzz import harness, mutations
from tests.tflite.cases import CASES, built
from tests.tflite.writer import serialise

SHARE = 2


def seeds():
    models = [built(op, form, 0) for op, (_, forms) in CASES.items() for form in forms["litert"]]
    return [(model.root, model.feed) for model in models]


def case(random, examples, folder):
    (root, feed), in_bytes = copy.deepcopy(random.choice(examples)), random.random() < 0.3
    for _ in range(0) if in_bytes else mutations.times(random):
        mutations.of_tree(random, root)
    try:
        data = serialise(root)
    except (TypeError, ValueError, OverflowError):  # the number does not fit its field
        return
    (path := folder / "m.tflite").write_bytes(mutations.of_bytes(random, data) if in_bytes else data)
    session = nputwin.InferenceSession(
        path, engine=harness.engine(random), threads=1, arithmetic=random.choice(["litert", "micro"])
    )
    with harness.small_run():
        session.run(None, feed)
