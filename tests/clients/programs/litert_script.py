"""A script as LiteRT's guides teach it. It prints a digest of each result: `python litert_script.py MODEL`."""

import sys
import zlib

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

interpreter = Interpreter(model_path=sys.argv[1], experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
(given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
print(given["name"], given["shape"], given["shape_signature"], given["dtype"], given["quantization"], result["name"])
for batch in (1, 3):
    interpreter.resize_tensor_input(given["index"], [batch, *given["shape"][1:]], strict=True)
    interpreter.allocate_tensors()
    x = np.random.default_rng(0).integers(-128, 128, interpreter.get_input_details()[0]["shape"], given["dtype"])
    interpreter.set_tensor(given["index"], x)
    interpreter.invoke()
    print(interpreter.get_output_details()[0]["shape"], zlib.crc32(interpreter.get_tensor(result["index"])))
for key, names in interpreter.get_signature_list().items():
    results = interpreter.get_signature_runner(key)(**{names["inputs"][0]: x[:2]})
    print(key, {name: zlib.crc32(y) for name, y in results.items()})
