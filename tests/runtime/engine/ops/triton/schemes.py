"""The formats of quantized weights, and matrices in them that hold no values."""

import torch

from wakeful_runtime.engine.ops.torch.tiled import Scheme, TiledWeight

SCHEMES = {
    "int8": Scheme("int8"),
    "int4": Scheme("uint4", 32),
    "fp8": Scheme("e4m3"),
    "AWQ": Scheme("uint4", 128),
    "act-order": Scheme("uint4", 128, is_reordered=True),
    "int8 in groups": Scheme("int8", 64),
    "FP8 in blocks": Scheme("e4m3", 128),
    "MXFP8": Scheme("e4m3", 32, has_byte_scales=True),
    "MXFP4": Scheme("e2m1", 32, has_byte_scales=True),
    "NVFP4": Scheme("e2m1", 16, has_byte_scales=True),
}


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def without_values(scheme, outputs, inputs):
    codes = empty(outputs, inputs, dtype=torch.uint8)
    scales = empty(outputs, inputs // (scheme.group_size or inputs), dtype=torch.float32)
    if not scheme.group_size:
        return TiledWeight.by_channel(scheme.element, codes, scales)
    weight = TiledWeight.by_group(scheme, torch.bfloat16, codes, scales, scales)
    return weight._replace(order=empty(inputs, dtype=torch.int32) if scheme.is_reordered else None)
