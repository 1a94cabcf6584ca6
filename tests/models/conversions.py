"""A model in int8 or float16, as ONNX Runtime's tools make it."""

import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def convert(source, target, form, feeds, activations="QUInt8"):
    """`form` is "float16", "dynamic", or a static format that is calibrated on `feeds`: "QDQ" or "QOperator"."""
    model = onnx.load(source)
    if form == "float16":
        converted = OnnxModel(convert_float_to_float16(model, keep_io_types=True))
        converted.topological_sort()  # the converter appends its casts
        onnx.save(converted.model, target)
    elif form == "dynamic":
        del model.graph.value_info[:]  # the quantiser transposes a Gemm's weights, and would leave their shapes stale
        quantization.quantize_dynamic(model, target, op_types_to_quantize=["MatMul", "Gather"])
    else:
        options = {
            "quant_format": quantization.QuantFormat[form],
            "activation_type": quantization.QuantType[activations],
        }
        quantization.quantize_static(model, target, Samples(feeds), per_channel=True, **options)
