"""Seeded random programs of views, broadcasts, reductions and products, run by NumPy itself and by our engines.

They compute in wrapping int64, so every order of evaluation must give the same bits. One session runs each at
several shapes, which tests the guards and the symbolic plans too.
"""

import os
import random

import numpy as np
import pytest

from nputwin.dialects.traced import Traced
from tests.support import Lowering, assert_same_bits

PROGRAMS = int(os.environ.get("NPUTWIN_RANDOM_PROGRAMS", 120))
PROBE = (5, 7)
"""Extents that no sum or product of the fixed ones is mistaken for."""


def inputs_for(a, b):
    shapes = [(a, b, 6), (b, 6), (a, 1, 1), (6, b), (a, 6, 2)]
    return [np.random.default_rng(n).integers(-9, 10, shape) for n, shape in enumerate(shapes)]


def random_step(rng, rank):
    """A function of two arrays. It may fail, for shapes that do not suit it."""
    axis, other, keep = rng.randrange(max(rank, 1)), rng.randrange(max(rank, 1)), rng.random() < 0.6
    order, part = rng.sample(range(rank), rank), rng.choice([np.s_[1:], np.s_[::2], np.s_[::-1], np.s_[:-1], np.s_[:3]])

    def merged(x):
        return x.reshape((*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))

    steps = [
        lambda x, y: x + y,
        lambda x, y: x * y - 1,
        lambda x, y: np.where(x > y, x, y ^ 3),
        lambda x, y: x.astype(np.int8).astype(np.int64),
        lambda x, y: x.sum(axis, keepdims=keep),
        lambda x, y: x.sum((axis, other), keepdims=keep),
        lambda x, y: x - x.sum(-1, keepdims=True),
        lambda x, y: x * (x > 0).any(axis, keepdims=True),
        lambda x, y: x.transpose(order),
        lambda x, y: x[(*[slice(None)] * axis, part)],
        lambda x, y: np.expand_dims(x, axis),
        lambda x, y: merged(x),
        lambda x, y: x.reshape((*x.shape[:axis], 2, x.shape[axis] // 2, *x.shape[axis + 1 :])),
        lambda x, y: np.broadcast_to(x, (2, *x.shape)),
        lambda x, y: np.concatenate([x, y, x * 2], axis),
        lambda x, y: np.concatenate([x, -x], axis),
        lambda x, y: x @ y,
        lambda x, y: x @ x.swapaxes(-1, -2),
        lambda x, y: np.take(x, y & 1, axis),
    ]
    return rng.choice(steps)


def random_program(seed):
    rng, arrays, steps = random.Random(seed), inputs_for(*PROBE), []
    while len(steps) < 3 + seed % 12:
        first, second = max(rng.randrange(len(arrays)) for _ in range(3)), rng.randrange(len(arrays))
        step = random_step(rng, arrays[first].ndim)
        try:
            result = np.asarray(step(arrays[first], arrays[second]))
        except (ValueError, IndexError):
            continue
        if 0 < result.size < 5000 and 0 < result.ndim < 6:
            arrays.append(result)
            steps.append((step, first, second))
    wanted = [-1, *rng.choices(range(len(arrays)), k=2)]

    def program(*values):
        values = list(values)
        for step, first, second in steps:
            values.append(step(values[first], values[second]))
        return [values[number] for number in wanted]

    return program


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_both_engines_give_numpys_bits_at_every_shape(seed):
    program = random_program(seed)
    runs = [
        Lowering(lambda *xs: [y._tensor for y in program(*map(Traced, xs))], engine, outputs=3)
        for engine in ("compiled", "reference")
    ]
    shapes = [PROBE, (1, 1), (2, 17), (18, 2), (0, 3), (4, 0), (6, 6)]
    random.Random(seed).shuffle(shapes)
    for shape in shapes:
        inputs = inputs_for(*shape)
        try:
            expected = program(*inputs)
        except (ValueError, IndexError):
            assert shape != PROBE
            continue
        for run in runs:
            for actual, wanted in zip(run(*inputs), expected, strict=True):
                assert_same_bits(actual, wanted)
