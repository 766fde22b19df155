"""Rotary position embeddings in torch."""

from collections.abc import Iterable

import torch
from torch import Tensor

from wakeful_runtime.engine.ops.interface import AttentionSpec, Rope
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch


class DeviceRope:
    """A `Rope`'s constants on the device, with an entry for each element that is rotated."""

    def __init__(self, rope: Rope, device: torch.device) -> None:
        self.rope = rope
        half = torch.from_numpy(rope.inv_freq)
        # With the first half negated, the sines get the signs that a rotation gives them.
        self.frequencies = torch.cat([-half, half]).to(device)
        axes = rope.mrope_axes
        self.axes = None if axes is None else torch.from_numpy(axes).repeat(2).to(device)


def device_ropes(specs: Iterable[AttentionSpec], device: torch.device) -> list[DeviceRope]:
    return [DeviceRope(rope, device) for rope in {spec.rope for spec in specs} if rope]


class Rotation:
    """What one step's rows are multiplied by. All layers with the same `Rope` share it."""

    def __init__(self, constants: DeviceRope, batch: DeviceBatch, dtype: torch.dtype) -> None:
        rope, positions = constants.rope, batch.positions[:, None, None]
        self.query_scales = None
        if rope.query_scaling:
            beta, period = rope.query_scaling
            self.query_scales = (1 + beta * torch.log1p(positions // period)).to(dtype)
        if constants.axes is not None and batch.mrope_positions is not None:
            positions = batch.mrope_positions[constants.axes].T[:, None]
        angles = positions * constants.frequencies
        cos, sin = angles.cos(), angles.sin()
        if rope.attention_factor != 1:
            cos, sin = cos * rope.attention_factor, sin * rope.attention_factor
        self.cos, self.sin = cos.to(dtype).contiguous(), sin.to(dtype).contiguous()

    def apply(self, heads: Tensor, num_queries: int) -> None:
        """Works in place on the query heads, and the key heads that follow them."""
        rotated = heads[:, :, : self.cos.shape[2]]
        swapped_halves = torch.unflatten(rotated, 2, (2, -1)).flip(2).flatten(2)
        rotated.mul_(self.cos).addcmul_(swapped_halves, self.sin)
        if self.query_scales is not None:
            heads[:, :num_queries].mul_(self.query_scales)
