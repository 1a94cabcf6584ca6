"""`python executorch_pairs.py FOLDER [MODULE ...]`: ExecuTorch's TOSA exports of one network, with debug information.

It writes float.tosa, int8.tosa and x.npy; and for each module, MODULE.tosa, in which that module's output was
calibrated to an eighth of its range.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.expand, self.norm, self.relu = nn.Conv2d(width, 2 * width, 1), nn.BatchNorm2d(2 * width), nn.ReLU()
        self.depthwise, self.act = nn.Conv2d(2 * width, 2 * width, 3, 1, 1, groups=2 * width), nn.Hardswish()
        self.project = nn.Conv2d(2 * width, width, 1)

    def forward(self, x):
        return x + self.project(self.act(self.depthwise(self.relu(self.norm(self.expand(x))))))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2))
        self.blocks = nn.Sequential(Block(16), Block(16))
        self.gate = nn.Sequential(nn.Conv2d(16, 16, 1), nn.Sigmoid())
        self.pool = nn.AvgPool2d(4)
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(64, 48), nn.Tanh(), nn.Linear(48, 20))

    def forward(self, x):
        x = self.blocks(self.stem(x))
        return self.head(self.pool(x * self.gate(x)))


def narrow(prepared, module):
    def path(node):
        return next(reversed(node.meta.get("nn_module_stack", {None: ("",)}).values()))[0]

    observers = [x for x in prepared.graph.nodes if x.op == "call_module" and path(x.args[0]) == module]
    observer = prepared.get_submodule(observers[-1].target)
    scale, zero_point = observer.calculate_qparams()
    observer.calculate_qparams = lambda: (scale / 8, zero_point)


def export(network, x, path, is_int8, narrowed=None):
    with tempfile.TemporaryDirectory() as folder:
        spec = TosaCompileSpec("TOSA-1.0+INT" if is_int8 else "TOSA-1.0+FP").dump_intermediate_artifacts_to(folder)
        spec.dump_debug_info(TosaCompileSpec.DebugMode.TOSA)
        program = torch.export.export(network, (x,))
        if is_int8:
            quantizer = TOSAQuantizer(spec)
            quantizer.set_global(get_symmetric_quantization_config())
            prepared = prepare_pt2e(program.module(), quantizer)
            for sample in (x, *torch.randn(4, *x.shape, generator=torch.Generator().manual_seed(1))):
                prepared(sample)
            if narrowed is not None:
                narrow(prepared, narrowed)
            program = torch.export.export(convert_pt2e(prepared), (x,))
        config = EdgeCompileConfig(_check_ir_validity=False)
        to_edge_transform_and_lower(program, partitioner=[TOSAPartitioner(spec)], compile_config=config)
        (written,) = Path(folder).glob("*.tosa")
        shutil.copy(written, path)


if __name__ == "__main__":
    folder, *modules = sys.argv[1:]
    torch.manual_seed(0)
    network, x = Network().eval(), torch.randn(1, 3, 32, 32)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    np.save(Path(folder, "x.npy"), x.numpy())
    export(network, x, Path(folder, "float.tosa"), is_int8=False)
    for module in (None, *modules):
        export(network, x, Path(folder, f"{module or 'int8'}.tosa"), is_int8=True, narrowed=module)
