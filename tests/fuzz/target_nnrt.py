"""NNRt's builder, which has no files: an example is the calls that build a model of one operation."""

import contextlib
import copy
from unittest import mock

import numpy as np

from nputwin import nnrt
from tests.fuzz import harness, mutations
from tests.nnrt.cases import CASES

SHARE = 1
_STRAYS = [None, "x", b"\1", 1.5, np.nan, True, 2**64, -(2**64), [], [[1], [1, 2]], [None], {}, np.float32(2), [2**64]]


def _calls(example):
    """The calls to `Model` that build it, with the declarations that `Graph` inferred."""
    model = example.build()
    calls = []
    for index, tensor in enumerate(model._tensors):
        code = nnrt.DataType[f"OH_NN_{str(tensor.dtype).upper()}"]
        calls.append(["add_tensor", int(code), list(tensor.shape), tensor.tensor_type])
        calls += [["set_tensor_data", index, tensor.data]] * (tensor.data is not None)
    with mock.patch.object(nnrt.Model, "add_operation", autospec=True, side_effect=nnrt.Model.add_operation) as spy:
        example.build()
    calls += [["add_operation", *call.args[1:]] for call in spy.call_args_list]
    return [*calls, ["specify_inputs_and_outputs", model._inputs, model._outputs], ["finish"]]


def seeds():
    return [(example, _calls(example)) for example in CASES]


def _changed(random, item):
    if random.random() < 0.1:
        return copy.deepcopy(random.choice(_STRAYS))
    if isinstance(item, np.ndarray):
        return mutations.of_array(random, item)
    if isinstance(item, list | tuple):
        return mutations.of_list(random, list(item), lambda old: _changed(random, old))
    return (
        random.choice(mutations.FLOATS)
        if isinstance(item, float)
        else mutations.integer(random, item if isinstance(item, int) else 0)
    )


def _by_graph(random, example):
    operands, parameters = list(example.operands), dict(example.parameters)
    for _ in mutations.times(random):
        holder = random.choice([operands, parameters or operands])
        key = random.choice(list(parameters) if holder is parameters else range(len(operands)))
        holder[key] = _changed(random, holder[key])
    graph, arrays = nnrt.Graph(), [x for x in operands if isinstance(x, np.ndarray)]
    inputs = [
        graph.input(x.dtype, [random.choice([n, n, n, -1]) for n in x.shape]) if isinstance(x, np.ndarray) else x
        for x in operands
    ]
    results = getattr(graph, example.method)(*inputs, **parameters)
    return graph.finish(*results if isinstance(results, list) else [results]), arrays


def _by_model(random, example, calls):
    model, calls, arrays = nnrt.Model(), copy.deepcopy(calls), example.arrays
    for _ in mutations.times(random):
        at, kind = random.randrange(len(calls)), random.randrange(10)
        if kind == 0:
            calls.insert(random.randrange(len(calls)), calls[at] if random.random() < 0.5 else calls.pop(at))
        elif kind == 1:
            arrays = _changed(random, arrays)
        elif kind < 4:
            scales, index = [random.choice([0.1, *mutations.FLOATS])], random.randrange(len(calls) // 2 + 1)
            count = random.choice([1, 1, 2, 3])
            calls.insert(-2, ["set_tensor_quant_params", index, scales * count, [mutations.integer(random)] * count])
            for call in calls if random.random() < 0.5 else ():
                if call[0] == "add_tensor" and str([call[1], call[3]]) == "[11, 0]":  # a float32 operand
                    call[1] = nnrt.OH_NN_INT8
        elif len(calls[at]) > 1:
            position = random.randrange(1, len(calls[at]))
            calls[at][position] = _changed(random, calls[at][position])
    for method, *arguments in calls:
        with contextlib.suppress(nnrt.NNRtError):  # a refused call changes nothing, so the building goes on
            getattr(model, method)(*arguments)
    return model, arrays


def case(random, examples, folder):
    example, calls = random.choice(examples)
    model, arrays = _by_graph(random, example) if random.random() < 0.5 else _by_model(random, example, calls)
    executor = model.compile(harness.engine(random), threads=1)
    with harness.small_run():
        executor.run(arrays)
