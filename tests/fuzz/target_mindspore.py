"""A MindSpore Lite model of each primitive."""

import copy

import nputwin
from tests.fuzz import harness, mutations
from tests.mindspore.cases import CASES
from tests.mindspore.writer import serialise

SHARE = 1


def seeds():
    return list(CASES.values())


def case(random, examples, folder):
    (root, feed), in_bytes = copy.deepcopy(random.choice(examples)), random.random() < 0.3
    for _ in range(0) if in_bytes else mutations.times(random):
        mutations.of_tree(random, root)
    try:
        data = serialise(root)
    except (TypeError, ValueError, OverflowError):  # the number does not fit its field
        return
    (path := folder / "m.ms").write_bytes(mutations.of_bytes(random, data) if in_bytes else data)
    session = nputwin.InferenceSession(path, engine=harness.engine(random), threads=1)
    with harness.small_run():
        session.run(None, feed)
