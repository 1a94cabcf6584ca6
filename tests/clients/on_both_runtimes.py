"""A program of ours on ONNX Runtime and on its stand-in."""

import json

from tests.clients.environments import PROGRAMS


def on_both_runtimes(client, program, *arguments):
    """What it prints as its last line of JSON: on the stand-in, and on the real package."""
    runs = [client.run(PROGRAMS / program, *arguments, stand_in=name) for name in ("onnxruntime", None)]
    ours, theirs = (json.loads(run.stdout.splitlines()[-1]) for run in runs)
    assert (ours.pop("runtime"), theirs.pop("runtime")) == ("nputwin.compat.onnxruntime", "onnxruntime")
    return ours, theirs
