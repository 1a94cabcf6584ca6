"""What Huawei's msModelSlim writes, in each of its ONNX modes, against the float model that it was given."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from matplotlib import cbook
from PIL import Image
from torch import nn

import nputwin
from tests.clients.environments import PROGRAMS
from tests.models import exports

REQUIREMENTS = ["msmodelslim==8.2.1", "torch==2.13.0", "onnxruntime", "onnx-simplifier", "tqdm"]
SIGNED = ["label_free", "label_free_per_tensor", "data_free", "squant_data_free", "squant_min_max", "squant_histogram"]
SIGNED += ["data_free_unsigned"]  # that mode writes int8 all the same


def resnet18():
    """With crops of a photograph, since a quantiser's ranges are fitted to its samples."""
    photograph = Image.open(cbook.get_sample_data("grace_hopper.jpg")).resize((256, 300))
    pixels = (np.asarray(photograph, np.float32) / 255 - 0.45).transpose(2, 0, 1) / 0.225
    return exports.ResNet(18), np.stack([pixels[None, :, 20 * n :, 10 * n :][..., :224, :224] for n in range(4)])


def mlp(*widths):
    torch.manual_seed(0)
    layers = [x for pair in itertools.pairwise(widths) for x in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1]), np.random.default_rng(0).standard_normal((8, 16, widths[0]), np.float32)


MODELS = {"resnet18": resnet18, "mlp": lambda: mlp(32, 64, 64, 10), "mlp_of_one_output": lambda: mlp(32, 64, 1)}


def quantised(client, folder, name, mode):
    """The file's path, a sample, and the float model's result."""
    module, samples = MODELS[name]()
    exports.export(module, {"x": samples[0]}, folder / "float.onnx")
    model = onnx.load(folder / "float.onnx")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = len(samples[0])
    onnx.save(model, folder / "float.onnx")
    np.save(folder / "samples.npy", samples)
    client.run(PROGRAMS / "modelslim_quantise.py", "float.onnx", "samples.npy", mode, "int8.onnx", cwd=folder)
    feed = {"x": samples[0]}
    return folder / "int8.onnx", feed, onnxruntime.InferenceSession(folder / "float.onnx").run(None, feed)[0]


@pytest.mark.parametrize("mode", SIGNED)
@pytest.mark.parametrize("name", MODELS)
def test_a_quantised_model_loads_as_written_and_follows_the_float_model(client, tmp_path, name, mode):
    path, feed, expected = quantised(client, tmp_path, name, mode)
    is_left_alone = name == "mlp_of_one_output" and mode.startswith("squant")  # it skips the first and the last layer
    assert is_left_alone or "AscendDequant" in {node.op_type for node in onnx.load(path).graph.node}
    session = nputwin.InferenceSession(path)
    (found,) = session.run(None, feed)
    assert "all compiled" in session.explain(feed)
    assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["resnet18", "mlp"])
def test_unsigned_weights_without_their_zero_point_are_refused(client, tmp_path, name):
    with pytest.raises(nputwin.InvalidModel, match="is_signed_quant=False"):
        nputwin.InferenceSession(quantised(client, tmp_path, name, "label_free_unsigned")[0])
