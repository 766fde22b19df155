import pytest
import torch

from wakeful_runtime.engine.ops.torch import linear
from wakeful_runtime.engine.ops.torch.linear import (
    INT4_GROUP_SIZES,
    Fp8LinearMethod,
    Int4LinearMethod,
    Int8LinearMethod,
    pack_int4,
)

# The capability, how far the rounded weights may be from the given ones, and products from theirs.
FORMATS = {
    "int8": (Int8LinearMethod.quantize, (7, 5), 0.012, 0.008),
    "int4": (Int4LinearMethod.quantize, (8, 0), 0.08, 0.008),
    "fp8": (Fp8LinearMethod.quantize, (8, 9), 0.03, 0.04),
}


def random(*shape, device):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device, torch.float16)


def error(result, expected):
    return float((result.float() - expected).norm() / expected.norm())


@pytest.mark.parametrize("case", FORMATS.values(), ids=list(FORMATS))
def test_few_rows_and_many_meet_the_same_weights(device, needs, monkeypatch, case):
    make, capability, rounding, tolerance = case
    needs(*capability)
    monkeypatch.setattr(linear, "_SLICE_WEIGHTS", 4000)
    weights = random(37, 201, device=device) / 50
    weights[5], weights[6] = 0, 0.25
    matrix = make(weights)
    rounded = matrix.read_rows(torch.arange(37, device=device)).float()
    assert error(rounded[7:], weights[7:].float()) < rounding
    torch.testing.assert_close(rounded[5:7], weights[5:7].float(), atol=1e-3, rtol=0)
    for count in (1, 17, 300):
        rows = random(1, count, 201, device=device)
        assert error(matrix(rows), rows.float() @ rounded.T) < tolerance
    assert not matrix(torch.zeros_like(rows[:, :2])).any()
    assert matrix(rows[0, :0]).shape == (0, 37)


@pytest.mark.parametrize("group", INT4_GROUP_SIZES)
@pytest.mark.parametrize("has_kernel", [True, False])
def test_int4_holds_each_level_where_torch_would_put_it(device, needs, group, has_kernel):
    needs(8, 0)
    generator = torch.Generator().manual_seed(0)
    levels = torch.randint(16, (24, 768), generator=generator, dtype=torch.uint8).to(device)
    params = random(24, 768 // group, 2, device=device).bfloat16()
    matrix = Int4LinearMethod(levels.shape, torch.float16, *pack_int4(levels, params, group))
    matrix.has_kernel = has_kernel
    scales, offsets = params.float().repeat_interleave(group, dim=1).unbind(2)
    rows = random(3, 768, device=device)
    assert error(matrix(rows), rows.float() @ ((levels - 8.0) * scales + offsets).T) < 0.008
    if device.type == "cuda":
        pairs = levels[:, ::2] << 4 | levels[:, 1::2]
        assert torch.equal(matrix.tensors[0], torch._convert_weight_to_int4pack(pairs, 8))


def test_int8_keeps_the_inputs_beside_an_outlier(device):
    weights, rows = random(32, 256, device=device), random(2, 256, device=device)
    weights[:, 0], rows[:, 0] = 0, 300
    assert error(Int8LinearMethod.quantize(weights)(rows), rows.float() @ weights.float().T) < 0.03
