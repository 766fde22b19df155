"""Multi-head latent attention (MLA) over the compressed latent, which is all that is cached.

transformers expands the latent into every head's keys and values with `kv_b_proj`. Here the keys'
half of that matrix is applied to the queries instead, and the values' half to the results. What is
left is attention with one key-value head: in DeepSeek V3, 576 numbers a token and not 40,960.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from wakeful_runtime.engine.lora.types import LoRAWeights
from wakeful_runtime.engine.runners.transformers.kernel_weight import KernelWeight
from wakeful_runtime.engine.runners.transformers.step import current_step


class LatentAttention:
    """Within a step, it makes the module pass the latent on as its keys and its values."""

    def __init__(self, module: Any, dtype: torch.dtype, device: torch.device) -> None:
        self.projection, self._expand = module.kv_b_proj, module.expand_kv
        self._sizes = [module.qk_nope_head_dim, module.v_head_dim]
        self._dtype, self._device = dtype, device
        self._adapters: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        module.latent_attention, module.expand_kv = self, self._keys_and_values

    @property
    def copied_bytes(self) -> int:
        """A plain weight is used where it is, and any other is dequantized."""
        is_plain = type(self.projection.weight) is nn.Parameter
        return 0 if is_plain else sum(half.nbytes for half in self._halves)

    def add_lora(self, adapter: int, update: LoRAWeights) -> int:
        a, b = (torch.tensor(x).to(self._device, self._dtype) for x in (update.a, update.b))
        self._adapters[adapter] = a, *self._split(b)
        return a.nbytes + b.nbytes

    def remove_lora(self, adapter: int) -> None:
        self._adapters.pop(adapter, None)

    def __call__(self, attend: Callable[[Tensor], Tensor], q: Tensor, scales: Tensor) -> Tensor:
        """`attend` takes queries in the latent's space. `scales` are the rows' `lora_scales`."""
        adapters = self._adapters.items() if scales.shape[1] else ()
        updates = [(scales[:, index, None].to(q.dtype), *each) for index, each in adapters]
        to_keys, to_values = self._halves
        by_head, rotated = q[..., : self._sizes[0]].transpose(0, 1), q[..., self._sizes[0] :]
        absorbed = by_head @ to_keys
        for scale, a, b, _ in updates:
            absorbed += (by_head @ b * scale) @ a
        attended = attend(torch.cat([absorbed.transpose(0, 1), rotated], dim=2))
        latents = attended[..., : absorbed.shape[2]].transpose(0, 1)
        out = latents @ to_values.mT
        for scale, a, _, b in updates:
            out += (latents @ a.T * scale) @ b.mT
        return out.transpose(0, 1)

    def _keys_and_values(self, latent: Tensor, rotated: Tensor) -> Any:
        if current_step.get() is None:
            return self._expand(latent, rotated)
        keys = torch.cat([latent, rotated], dim=-1)
        return keys, keys

    @cached_property
    def _halves(self) -> tuple[Tensor, Tensor]:
        weight = self.projection.weight
        if isinstance(weight, KernelWeight):
            return self._split(weight.dense())
        if type(weight) is nn.Parameter:
            return self._split(weight.detach())
        # Only its own module can read a weight of bitsandbytes'.
        identity = torch.eye(self.projection.in_features, dtype=self._dtype, device=self._device)
        return self._split(self.projection(identity).T.contiguous())

    def _split(self, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the rows for keys and those for values, each shaped (heads, size, columns)."""
        heads = matrix.reshape(-1, sum(self._sizes), matrix.shape[1])
        return heads[:, : self._sizes[0]], heads[:, self._sizes[0] :]


def latent_attentions(model: Any) -> list[LatentAttention]:
    return [each.latent_attention for each in model.modules() if hasattr(each, "latent_attention")]
