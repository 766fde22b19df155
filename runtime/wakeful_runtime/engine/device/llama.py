"""The Llama layout in torch alone, in few kernels: joined projections, and sums in place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from wakeful_runtime.engine.device.projection import Projection
from wakeful_runtime.engine.lora.weights import Site, read_adapter
from wakeful_runtime.engine.models.layout import Layout
from wakeful_runtime.engine.ops.batch import Batch, picture_rows
from wakeful_runtime.engine.ops.cpu.kernels.cache import AttentionShape
from wakeful_runtime.engine.ops.torch.attention import Attend
from wakeful_runtime.engine.ops.torch.batch import Step
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens


@dataclass(frozen=True, slots=True)
class Layer:
    attention_norm: Tensor
    qkv: Projection
    head_norms: Tensor | None
    """A row of gains for each query and key."""
    output: Projection
    mlp_norm: Tensor
    gate_up: Projection
    down: Projection


class LlamaNetwork:
    def __init__(
        self,
        layout: Layout,
        embedding: Projection,
        layers: list[Layer],
        final_norm: Tensor,
        head: Projection,
    ) -> None:
        self.device = final_norm.device
        self.shapes = [AttentionShape(layout.heads, x.scale, x.window, 0.0) for x in layout.layers]
        self._layout, self._embedding, self._layers = layout, embedding, layers
        self._final_norm, self._head = final_norm, head
        # With the first half negated, the sines have the signs that a rotation gives them.
        frequencies = torch.from_numpy(layout.frequencies).to(self.device)
        self._frequencies = torch.cat([-frequencies, frequencies])

    def add_adapter(self, name: str, folder: Path, info: ModelInfo) -> ModelInfo:
        inner = [
            x for each in self._layers for x in (each.qkv, each.output, each.gate_up, each.down)
        ]
        sites: dict[str, Site] = self._embedding.embedding_site() | self._head.sites(has_rows=True)
        for projection in inner:
            sites |= projection.sites()
        updates, with_adapter = read_adapter(name, folder, sites, info)
        added = sum(
            projection.adapt(len(info.adapters), updates)
            for projection in (self._embedding, *inner, self._head)
        )
        return replace(
            with_adapter,
            weight_bytes=info.weight_bytes + added,
            original_weight_bytes=info.original_weight_bytes + added,
        )

    def begin(self, spans: Sequence[ScheduledTokens], batch: Batch, info: ModelInfo) -> bool:
        return True

    def __call__(
        self, step: Step, attend: Attend, spans: Sequence[ScheduledTokens] = ()
    ) -> tuple[Tensor, Tensor | None]:
        heads, dtype = self._layout.heads, self._final_norm.dtype
        mix = step.mix.to(dtype) if step.mix.shape[1] else None
        hidden = self._embedding.look_up(step.tokens, mix)
        for rows, vectors in picture_rows(spans):
            hidden[rows] = torch.from_numpy(vectors).to(hidden)
        angles = step.positions[:, None, None] * self._frequencies
        cosines, sines = angles.cos().to(dtype), angles.sin().to(dtype)
        for number, (layer, layout) in enumerate(
            zip(self._layers, self._layout.layers, strict=True)
        ):
            joined = layer.qkv(self._norm(hidden, layer.attention_norm), mix)
            joined = joined.view(len(hidden), -1, heads.dim)
            turning = joined[:, : heads.queries + heads.keys]
            if layer.head_norms is not None:
                torch.mul(self._norm(turning, None), layer.head_norms, out=turning)
            if layout.rotates:
                swapped = torch.unflatten(turning, 2, (2, -1)).flip(2).flatten(2)
                turning.mul_(cosines).addcmul_(swapped, sines)
            attended = attend(number, joined[:, : heads.queries], joined[:, heads.queries :])
            layer.output.add_to(hidden, attended.flatten(1), mix)
            gate, up = layer.gate_up(self._norm(hidden, layer.mlp_norm), mix).chunk(2, dim=1)
            layer.down.add_to(hidden, functional.silu(gate).mul_(up), mix)
        states = None
        if step.state_rows is not None:
            states = self._norm(hidden[step.state_rows], self._final_norm)
        if step.logit_rows is not None:
            hidden, mix = hidden[step.logit_rows], None if mix is None else mix[step.logit_rows]
        if not len(hidden):
            return hidden.new_empty(0, self._layout.vocab_size), states
        return self._head(self._norm(hidden, self._final_norm), mix), states

    def _norm(self, x: Tensor, gains: Tensor | None) -> Tensor:
        return torch.rms_norm(x, x.shape[-1:], gains, self._layout.epsilon)
