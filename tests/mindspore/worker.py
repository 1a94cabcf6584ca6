"""MindSpore Lite's converter and runtime, serving one JSON request to a line. It runs under Python 3.7.

Arrays travel as .npz files. The library prints to standard output, so replies go to a copy of that descriptor.
"""

import json
import os
import statistics
import sys
import time

import mindspore_lite as lite
import numpy as np

models = {}


def convert(source, target, config="", **options):
    converter = lite.Converter()
    converter.save_type = lite.ModelType.MINDIR_LITE
    for name, value in options.items():
        kind = lite.Format if name == "input_format" else lite.DataType if name.endswith("data_type") else None
        setattr(converter, name, kind[value] if kind else value)
    converter.convert(lite.FmkType[source.rsplit(".")[-1].upper()], source, target, config_file=config)


def run(path, feed, results, threads):
    context, model = lite.Context(), lite.Model()
    context.target, context.cpu.thread_num = ["cpu"], threads
    model.build_from_file(path, lite.ModelType.MINDIR_LITE, context)
    arrays = list(np.load(feed).values())
    shapes = [list(x.shape) for x in arrays]
    if shapes != [x.shape for x in model.get_inputs()]:
        model.resize(model.get_inputs(), shapes)
    inputs = model.get_inputs()
    for position, array in enumerate(arrays):
        inputs[position].set_data_from_numpy(array)
    models[path] = model, inputs
    outputs = model.predict(inputs)
    np.savez(results, *(x.get_data_to_numpy() for x in outputs))
    return [x.name for x in outputs]


def seconds(path, runs):
    """The median of further runs of a model that has been run."""
    (model, inputs), times = models[path], []
    for _ in range(runs + 1):
        started = time.perf_counter()
        model.predict(inputs)
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps(globals()[name](**arguments)), file=replies, flush=True)
