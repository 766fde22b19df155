import pytest
import torch

from wakeful_runtime.engine.ops.torch import packed_linear, quantize
from wakeful_runtime.engine.ops.torch.packed_linear import PackedLinearMethod

# How far the rounded weights may be from the given ones.
FORMATS = {"int8": 0.012, "int4": 0.08, "fp8": 0.03}


def random(*shape, device):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device, torch.float16)


def error(result, expected):
    return float((result.float() - expected).norm() / expected.norm())


def quantized(weights, name):
    scheme = quantize.SCHEMES[name]
    tiled = quantize.quantize(weights, scheme)
    return PackedLinearMethod(scheme, tiled, weights.shape[1], weights.dtype)


@pytest.mark.parametrize(("name", "rounding"), FORMATS.items(), ids=list(FORMATS))
def test_few_rows_and_many_meet_the_same_weights(device, monkeypatch, name, rounding):
    for module in (quantize, packed_linear):
        monkeypatch.setattr(module, "_SLICE_WEIGHTS", 3700)
    weights = random(37, 201, device=device) / 50
    weights[5], weights[6] = 0, 0.25
    matrix = quantized(weights, name)
    rounded = matrix.read_rows(torch.arange(37, device=device)).float()
    assert error(rounded[7:], weights[7:].float()) < rounding
    torch.testing.assert_close(rounded[5, :], weights[5].float(), atol=1e-6, rtol=0)
    torch.testing.assert_close(rounded[6, :192], weights[6, :192].float(), atol=1e-3, rtol=0)
    for count in (1, 17, 300):
        rows = random(1, count, 201, device=device)
        assert error(matrix(rows), rows.float() @ rounded.T) < 0.002
    assert not matrix(torch.zeros_like(rows[:, :2])).any()
    assert matrix(rows[0, :0]).shape == (0, 37)


@pytest.mark.parametrize(("name", "rounding"), FORMATS.items(), ids=list(FORMATS))
@pytest.mark.parametrize("size", [2e-4, 1e3])
def test_float16_holds_the_scales_of_any_weights(device, name, rounding, size):
    weights = random(8, 256, device=device) * size
    assert error(quantized(weights, name).dense(), weights.float()) < rounding


def test_int8_keeps_the_inputs_beside_an_outlier(device):
    weights, rows = random(32, 256, device=device), random(2, 256, device=device)
    weights[:, 0], rows[:, 0] = 0, 300
    assert error(quantized(weights, "int8")(rows), rows.float() @ weights.float().T) < 0.012
