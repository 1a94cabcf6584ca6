"""MindSpore Lite 2.0.0 as an oracle, in the environment that `make mindspore` installs."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from nputwin.dialects.readers import read_model

PYTHON = Path(__file__).parents[2] / ".venv-mindspore/bin/python"


class Refused(Exception):
    """MindSpore Lite raised an error or crashed. The message is the end of its log."""


class Lite:
    """A worker process, which starts again after a refusal."""

    def __init__(self):
        self._process = None

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        return self

    def __exit__(self, *error):
        self._stop()
        self._folder.cleanup()

    def _stop(self):
        if self._process:
            self._process.kill()
            self._process.communicate()
        self._process = None

    def _ask(self, name, **arguments):
        log = Path(self._folder.name, "log")
        if self._process is None:
            with log.open("w") as errors:
                command, pipe = [PYTHON, "-I", Path(__file__).with_name("worker.py")], subprocess.PIPE
                self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, text=True)
        start = log.stat().st_size
        print(json.dumps([name, arguments], default=str), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            self._stop()
            lines = log.read_bytes()[start:].decode(errors="replace").splitlines()
            raise Refused("\n".join([x for x in lines if "[ERROR]" in x][:3] or lines[-3:]))
        return json.loads(reply)

    def convert(self, source, target, config="", **options):
        """Write `target`, a .ms file. `config` is the text of a configuration file."""
        (path := Path(self._folder.name, "converter.cfg")).write_text(config, "utf-8")
        self._stop()  # the converter keeps state from one model to the next
        self._ask("convert", source=source, target=target.with_suffix(""), config=config and path, **options)
        return target

    def run(self, path, arrays, threads=1):
        """The outputs by name, for arrays in the order of the model's inputs."""
        feed, results = (Path(self._folder.name, name) for name in ("feed.npz", "results.npz"))
        np.savez(feed, *arrays)
        names = self._ask("run", path=path, feed=feed, results=results, threads=threads)
        with np.load(results) as outputs:
            return dict(zip(names, outputs.values(), strict=True))

    def seconds(self, path, runs):
        return self._ask("seconds", path=path, runs=runs)


def tolerance_for(path):
    """MindSpore Lite's Rsqrt is the processor's estimate, which has 12 bits."""
    return 1e-2 if any(node.op_type == "Rsqrt" for node in read_model(path).nodes) else 1e-3
