"""`executorch_pair.py FOLDER` exports one small network as float.tosa, int8.tosa and narrow.tosa, with samples.

In the last, the range after the module `blocks.1.conv` is eight times too narrow.
"""

import sys
import tempfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from executorch.backends.arm import quantizer as quantizers
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.mix = nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 16, 1)

    def forward(self, x):
        return x + self.mix(self.conv(x))


def quantised(model, samples, specification, narrowed):
    quantizer = quantizers.TOSAQuantizer(specification).set_global(quantizers.get_symmetric_quantization_config())
    observed = prepare_pt2e(torch.export.export(model, (samples[0],)).module(), quantizer)
    for sample in samples:
        observed(sample)
    for node in observed.graph.nodes:
        if "conv" in node.name and list(node.meta.get("nn_module_stack", {"": [""]}).values())[-1][0] == narrowed:
            observer = getattr(observed, next(iter(node.users)).target)
            if hasattr(observer, "histogram"):
                observer.min_val /= 8
                observer.max_val /= 8
    return convert_pt2e(observed)


def main(folder):
    torch.manual_seed(0)
    parts = {"stem": nn.Conv2d(3, 16, 3), "relu": nn.ReLU(), "blocks": nn.Sequential(Block(), Block(), Block())}
    model, samples = nn.Sequential(OrderedDict(parts, head=nn.Conv2d(16, 8, 1))).eval(), torch.randn(4, 1, 3, 18, 18)
    for name, narrowed in (("float", None), ("int8", None), ("narrow", "blocks.1.conv")):
        with tempfile.TemporaryDirectory() as artefacts:
            specification = TosaCompileSpec("TOSA-1.0+FP" if name == "float" else "TOSA-1.0+INT")
            specification.dump_intermediate_artifacts_to(artefacts).dump_debug_info(TosaCompileSpec.DebugMode.TOSA)
            module = model if name == "float" else quantised(model, samples, specification, narrowed)
            to_edge_transform_and_lower(
                torch.export.export(module, (samples[0],)),
                partitioner=[TOSAPartitioner(specification)],
                compile_config=EdgeCompileConfig(_check_ir_validity=False),
            )
            (file,) = Path(artefacts).glob("*.tosa")
            Path(folder, f"{name}.tosa").write_bytes(file.read_bytes())
    np.save(Path(folder, "samples.npy"), samples.numpy())


if __name__ == "__main__":
    main(sys.argv[1])
