"""The `npu` device, against PyTorch's CPU."""

import copy
import io

import pytest
import torch
import torch_npu
from torch import nn


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 16)]
    return nn.Sequential(*layers, nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 4))


def test_tensors_are_made_on_the_device_and_come_back():
    for x in (torch.tensor([1.0, 2], device="npu"), torch.arange(1.0, 3, device="npu:0"), torch.tensor([1.0, 2]).npu()):
        assert (str(x.device), x.is_npu, x.tolist(), x.cpu().device.type) == ("npu:0", True, [1, 2], "cpu")
    assert torch.npu.is_available() and torch.npu.device_count() == 1
    with pytest.raises(RuntimeError, match="one device"):
        torch.ones(1, device="npu:1")


def test_a_view_shares_its_bases_memory():
    x = torch.zeros(2, 3, device="npu")
    x.t()[1].add_(1)
    x[x > 0] = 5
    assert x.tolist() == [[0, 5, 0], [0, 5, 0]]


def test_mixing_devices_fails_but_for_a_scalar():
    x = torch.ones(2, device="npu")
    assert (x + torch.tensor(1.0)).tolist() == [2, 2]
    for call in (lambda: x + torch.ones(2), lambda: torch_npu.npu_rms_norm(x, torch.ones(2))):
        with pytest.raises(RuntimeError, match="same device"):
            call()
    with pytest.raises(NotImplementedError, match="'CPU' backend"):
        torch_npu.npu_swiglu(torch.ones(2))
    with pytest.raises(TypeError, match="npu"):
        x.numpy()


def test_training_follows_the_cpu():
    torch.manual_seed(0)
    x, labels, losses = torch.randn(8, 3, 8, 8), torch.arange(8) % 4, {}
    for device in ("cpu", "npu"):
        model = network().to(device)
        optimiser = torch.optim.AdamW(model.parameters(), 0.01)
        for _ in range(5):
            optimiser.zero_grad()
            (loss := nn.functional.cross_entropy(model(x.to(device)), labels.to(device))).backward()
            optimiser.step()
            losses.setdefault(device, []).append(loss.item())
    assert losses["npu"] == pytest.approx(losses["cpu"], rel=1e-4) and losses["npu"][-1] < 0.8 * losses["npu"][0]


def test_autocast_narrows_products_and_widens_norms():
    x = torch.randn(4, 4, device="npu")
    with torch.autocast("npu", torch.bfloat16):
        product = x @ x
        assert (product.dtype, nn.functional.layer_norm(product, [4]).dtype) == (torch.bfloat16, torch.float32)
        assert (x.cpu() @ x.cpu()).dtype is torch.float32
    torch.testing.assert_close(product.cpu(), x.cpu().bfloat16() @ x.cpu().bfloat16())


def test_a_scaler_skips_a_step_whose_gradient_overflowed():
    weight = torch.ones(2, device="npu", requires_grad=True)
    scaler, optimiser = torch.npu.amp.GradScaler(2.0**20), torch.optim.SGD([weight], 1)
    scaler.scale(weight.half().sum().float()).backward()
    scaler.step(optimiser)
    scaler.update()
    assert (weight.tolist(), scaler.get_scale()) == ([1, 1], 2.0**19)


def test_the_device_has_random_numbers_of_its_own():
    torch.manual_seed(3)
    on_device, on_cpu = torch.rand(4, device="npu"), torch.rand(4)
    seeded = torch.rand(4, device="npu", generator=torch.Generator("npu").manual_seed(3))
    assert on_device.tolist() == on_cpu.tolist() == seeded.tolist() != torch.rand(4, device="npu").tolist()


def test_saving_loading_and_copying_keep_the_device():
    model = network().npu()
    torch.save(model.state_dict(), file := io.BytesIO())
    for place, kind in ((None, "npu"), ("cpu", "cpu")):
        weight = torch.load(io.BytesIO(file.getvalue()), map_location=place)["0.weight"]
        assert weight.device.type == kind and weight.tolist() == model[0].weight.tolist()
    assert copy.deepcopy(model)[0].weight.data_ptr() != model[0].weight.data_ptr()


def test_memory_figures_follow_live_tensors():
    before = torch.npu.memory_allocated()
    x = torch.empty(1000, device="npu")
    assert torch.npu.memory_allocated() == before + 4000 <= torch.npu.max_memory_allocated()
    del x
    assert torch.npu.memory_allocated() == before


def test_streams_nest_and_events_measure():
    start, stop, stream = torch.npu.Event(True), torch.npu.Event(True), torch.npu.Stream()
    with torch.npu.stream(stream):
        start.record()
        assert torch.npu.current_stream() is stream
        stop.record()
    assert torch.npu.current_stream() is torch.npu.default_stream() and start.elapsed_time(stop) >= 0


def test_a_missing_function_is_named():
    assert not hasattr(torch_npu, "npu_mla_prolog")
    with pytest.raises(AttributeError, match=r"does not have torch_npu\.npu_mla_prolog"):
        torch_npu.npu_mla_prolog()


def test_a_broken_limit_warns_once_at_the_users_line_or_fails(monkeypatch):
    def too_long():
        x = torch.zeros(1, 1, 32, 8224, device="npu")
        return torch_npu.npu_scaled_masked_softmax(x, x > 0)

    with pytest.warns(torch_npu.DeviceLimitWarning) as caught:
        too_long()
        count = len(caught)
        too_long()
    assert len(caught) == count and {warning.filename for warning in caught} == {__file__}
    monkeypatch.setenv("NPUTWIN_DEVICE_LIMITS", "error")
    with pytest.raises(torch_npu.DeviceLimitWarning, match="npu_scaled_masked_softmax"):
        too_long()


def test_a_storage_format_is_remembered_and_changes_no_element():
    x = torch.randn(16, 16, device="npu")
    cast = torch_npu.npu_format_cast(x, torch_npu.Format.FRACTAL_NZ)
    assert (torch_npu.get_npu_format(x), torch_npu.get_npu_format(cast), cast.tolist()) == (2, 29, x.tolist())


def test_a_script_for_cuda_can_be_transferred():
    """It comes last, since nothing undoes it."""
    from torch_npu.contrib import transfer_to_npu  # noqa: F401

    assert torch.cuda.is_available()
    assert network().cuda()(torch.ones(2, 3, 8, 8, device="cuda")).to("cuda:0").device.type == "npu"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x & 6,
        lambda x: 1 | x,
        lambda x: x ^ 3,
        lambda x: x.clone().bitwise_and_(2),
        lambda x: x % 2.5,
        lambda x: x << 1,
    ],
)
def test_a_number_stands_for_a_tensor(function):
    x = torch.arange(5, dtype=torch.int8)
    torch.testing.assert_close(function(x.npu()).cpu(), function(x))
