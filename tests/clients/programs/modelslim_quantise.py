"""`modelslim_quantise.py FLOAT.onnx SAMPLES.npy MODE OUT.onnx` quantises a model as msModelSlim's manual does."""

import sys
import types

import numpy as np
import onnx

# msModelSlim imports the device's runtime to ask for the chip's name, and a module that onnx 1.19 removed.
sys.modules["acl"] = types.SimpleNamespace(get_soc_name=lambda: "Ascend910B1")
fields = {code: onnx.helper.tensor_dtype_to_field(code) for code in onnx.helper.get_all_tensor_dtypes()}
sys.modules["onnx.mapping"] = onnx.mapping = types.SimpleNamespace(STORAGE_TENSOR_TYPE_TO_FIELD=fields)


def post_training(source, samples, target, **options):
    from msmodelslim.onnx.post_training_quant import QuantConfig, run_quantize

    run_quantize(source, target, QuantConfig(calib_data=samples, **options))


def squant(source, samples, target, **options):
    from msmodelslim.onnx.squant_ptq import OnnxCalibrator, QuantConfig

    calibrator = OnnxCalibrator(source, QuantConfig(**options), calib_data=samples)
    calibrator.run()
    calibrator.export_quant_onnx(target)


MODES = {
    "label_free": (post_training, {}),
    "label_free_per_tensor": (post_training, {"is_per_channel": False}),
    "label_free_unsigned": (post_training, {"is_signed_quant": False}),
    "data_free": (post_training, {"quant_mode": 0}),
    "data_free_unsigned": (post_training, {"quant_mode": 0, "is_signed_quant": False}),
    "squant_data_free": (squant, {}),
    "squant_min_max": (squant, {"quant_mode": 1}),
    "squant_histogram": (squant, {"quant_mode": 1, "act_method": 2}),
}

if __name__ == "__main__":
    source, samples, mode, target = sys.argv[1:]
    quantise, options = MODES[mode]
    quantise(source, [[sample] for sample in np.load(samples)], target, **options)
