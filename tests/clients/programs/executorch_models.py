"""Quantise and export models with ExecuTorch's default settings, run them as its tester does, and save the calls.

python executorch_models.py FOLDER MODEL-PRECISION ...    # such as resnet18-int8 or lstm-a16w8
"""

import gc
import os
import sys
import tempfile
from pathlib import Path

import executorch_calls
import torch
from executorch.backends.arm import quantizer as quantizers
from executorch.backends.arm.test.runner_utils import TosaReferenceModelDispatch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

PRECISIONS = {
    "int8": ("TOSA-1.0+INT", quantizers.get_symmetric_quantization_config),
    "a16w8": ("TOSA-1.0+INT+int16", quantizers.get_symmetric_a16w8_quantization_config),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs)[0]


def resnet18():
    from transformers import ResNetForImageClassification

    return ResNetForImageClassification.from_pretrained("microsoft/resnet-18"), torch.randn(3, 1, 3, 224, 224)


def mobilenet(version=2):
    """With seeded weights. A pass in training mode gives its norms statistics that keep a signal alive."""
    import transformers

    config = getattr(transformers, f"MobileNetV{version}Config")(num_labels=1000, tf_padding=False)
    model = transformers.AutoModelForImageClassification.from_config(config)
    images = torch.randn(3, 1, 3, 224, 224)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    model.train()(images[:, 0])
    return model, images


def mobilenet_v1():
    return mobilenet(1)


def minilm():
    from transformers import AutoModel

    return AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), torch.randint(1000, 20000, (3, 1, 32))


def lstm():
    return torch.nn.LSTM(32, 64), torch.randn(3, 5, 1, 32)


def export_and_run(name, precision):
    torch.manual_seed(0)
    model, samples = {x.__name__: x for x in (resnet18, mobilenet, mobilenet_v1, minilm, lstm)}[name]()
    target, configuration = PRECISIONS[precision]
    specification = TosaCompileSpec(target)
    quantizer = quantizers.TOSAQuantizer(specification).set_global(configuration())
    observed = prepare_pt2e(torch.export.export(FirstOutput(model).eval(), (samples[0],)).module(), quantizer)
    for sample in samples:
        observed(sample)
    program = to_edge_transform_and_lower(
        torch.export.export(convert_pt2e(observed), (samples[0],)),
        partitioner=[TOSAPartitioner(specification)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    module = program.exported_program().module()
    with TosaReferenceModelDispatch():
        for sample in samples[:2]:
            try:
                module(sample)
            except AssertionError as error:  # Arm's model finds some exports unpredictable. That call is saved too.
                assert "Non-valid TOSA" in str(error)


def main(folder, *cases):
    os.environ["PATH"] = str(Path(sys.executable).parent)  # Arm's model starts gdb at a failed check, if it finds it.
    gc.freeze()
    Path(folder).mkdir(parents=True, exist_ok=True)
    for case in cases:
        if not Path(folder, case).exists():
            with tempfile.TemporaryDirectory(dir=folder) as staging, torch.no_grad():
                executorch_calls.record(Path(staging, case))
                export_and_run(*case.split("-"))
                Path(staging, case).rename(Path(folder, case))


if __name__ == "__main__":
    main(*sys.argv[1:])
