"""How near two runtimes' outputs must be, for a whole model."""

import numpy as np


def distance(actual, expected):
    """The largest relative L2 error among the outputs. It is infinite for another shape, or for a NaN."""

    def one(ours, theirs):
        if ours.shape != theirs.shape or np.isnan(ours).any():
            return np.inf
        theirs = theirs.astype(np.float64)
        return float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1))

    return max(one(ours, theirs) for ours, theirs in zip(actual, expected, strict=True))


def tolerance(name):
    """A quantiser's ties fall differently, and later layers magnify that. ONNX Runtime skips float16's roundings."""
    if name.endswith(("int8", "quantized", "qdq", "qoperator")):
        return 0.2
    return 3e-2 if name.endswith("float16") else 1e-3


def sensitivity(session, feed):
    """How far a runtime's own outputs move when the input's last bits do. Seeded weights can make that large."""
    moved = {name: x * np.float32(1 + 2**-14) if x.dtype == np.float32 else x for name, x in feed.items()}
    return distance(session.run(None, moved), session.run(None, feed))
