"""Rounds a matrix of floats to the formats of `quantize`, on the device that it is on."""

import torch
from torch import Tensor
from torch.nn import functional

from wakeful_runtime.engine.ops.torch.tiled import Scheme, TiledWeight

SCHEMES = {"int8": Scheme("int8"), "int4": Scheme("uint4", 32), "fp8": Scheme("e4m3")}

_SLICE_WEIGHTS = 1 << 25
_TINY = 1e-30
_REFITS = 4


def quantize(weight: Tensor, scheme: Scheme) -> TiledWeight:
    """Works on a few rows at a time, in float32."""
    slices = torch.split(weight, max(_SLICE_WEIGHTS // weight.shape[1], 1))
    rounding = _round_by_group if scheme.group_size else _round_by_channel
    parts = [rounding(each, scheme) for each in slices]
    if len(parts) == 1:
        return parts[0]
    scales = [part.scales for part in parts if part.scales is not None]
    return TiledWeight(
        torch.cat([part.codes for part in parts], dim=1),
        torch.cat([part.factors for part in parts]),
        torch.cat(scales, dim=1) if scales else None,
    )


def _round_by_channel(weight: Tensor, scheme: Scheme) -> TiledWeight:
    is_fp8 = scheme.element == "e4m3"
    peaks = weight.abs().amax(dim=1, keepdim=True).float().clamp_min_(_TINY)
    factors = peaks / (448 if is_fp8 else 127)
    scaled = weight / factors
    codes = scaled.to(torch.float8_e4m3fn) if is_fp8 else scaled.round_().to(torch.int8)
    return TiledWeight.by_channel(scheme.element, codes.view(torch.uint8), factors)


def _round_by_group(weight: Tensor, scheme: Scheme) -> TiledWeight:
    """Alternates between rounding to 4 bits, and fitting scale and offset by least squares."""
    padded = functional.pad(weight.float(), (0, -weight.shape[1] % scheme.group_size))
    groups = padded.reshape(len(weight), -1, scheme.group_size)
    low, high = groups.aminmax(dim=2, keepdim=True)
    scales, means = (high - low) / 15, groups.mean(dim=2, keepdim=True)
    offsets = low + 8 * scales

    def signed_levels() -> Tensor:
        return (groups - offsets).div_(scales.clamp_min(_TINY)).round_().clamp_(-8, 7)

    for _ in range(_REFITS):
        levels = signed_levels()
        mean_levels = levels.mean(dim=2, keepdim=True)
        levels -= mean_levels
        spread = levels.square().sum(dim=2, keepdim=True).clamp_min_(_TINY)
        scales = (levels * groups).sum(dim=2, keepdim=True) / spread
        offsets = means - scales * mean_levels
    scales, offsets = scales.bfloat16().float(), offsets.bfloat16().float()
    codes = signed_levels().add_(8).to(torch.uint8).flatten(1)
    return TiledWeight.by_group(scheme, weight.dtype, codes, scales[..., 0], offsets[..., 0])
