"""Each interpreter as a function from a list of inputs to a list of outputs. All keep their state between calls."""

import numpy as np
from ai_edge_litert import interpreter as litert

from nputwin.compat.ai_edge_litert import interpreter as stand_in


def calling(interpreter):
    interpreter.allocate_tensors()
    inputs, outputs = (
        [x["index"] for x in details] for details in (interpreter.get_input_details(), interpreter.get_output_details())
    )

    def run(arrays):
        for index, x in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(index, x)
        interpreter.invoke()
        return list(map(interpreter.get_tensor, outputs))

    return run


def reference_kernels(data, **options):
    return litert.Interpreter(
        model_content=data, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF, **options
    )


def oracle(data, arithmetic, outputs):
    if arithmetic == "litert":
        return calling(reference_kernels(data))
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(data, arena_size=16 << 20)

    def run(arrays):
        for number, x in enumerate(arrays):
            interpreter.set_input(x, number)
        interpreter.invoke()
        return [interpreter.get_output(number).copy() for number in range(outputs)]

    return run


def ours(data, arithmetic, engine="compiled"):
    return calling(stand_in.Interpreter(model_content=data, arithmetic=arithmetic, engine=engine))


def seeded_inputs(declared, random):
    """Floats are normal, codes take their whole range, and wider integers are small enough for indices."""

    def seeded(shape, dtype):
        if dtype.kind == "f":
            return random.standard_normal(shape, dtype)
        least, greatest = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize < 4 else (0, 9)
        return random.integers(least, greatest, shape, dtype, endpoint=True)

    return [seeded([n or 1 for n in x.shape], np.dtype(x.type[7:-1].replace("float", "float32"))) for x in declared]
