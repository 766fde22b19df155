"""`Ops` that run at once in torch. They work in place where they can, to launch few kernels."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from wakeful_runtime.engine.ops.batch import ImageRows
from wakeful_runtime.engine.ops.interface import (
    Activation,
    AttentionSpec,
    Communicator,
    GateActivation,
    QKNorm,
)
from wakeful_runtime.engine.ops.moe import Experts, Routing
from wakeful_runtime.engine.ops.recurrent import (
    ConvWeights,
    GatedDeltaNetSpec,
    GatedDeltaNetWeights,
)
from wakeful_runtime.engine.ops.torch import moe, recurrent
from wakeful_runtime.engine.ops.torch.activation import ACTIVATIONS, Gate
from wakeful_runtime.engine.ops.torch.attention import Attend
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch
from wakeful_runtime.engine.ops.torch.linear import LinearMethod
from wakeful_runtime.engine.ops.torch.lora import TorchLoRAStack
from wakeful_runtime.engine.ops.torch.rope import DeviceRope, Rotation


def merge_images(embeddings: Tensor, images: ImageRows) -> Tensor:
    for rows, vectors in images:
        embeddings[rows] = torch.from_numpy(vectors[:, : embeddings.shape[1]]).to(embeddings)
    return embeddings


class TorchOps:
    """The ops of one step."""

    def __init__(
        self,
        batch: DeviceBatch,
        attend: Attend,
        specs: Mapping[int, AttentionSpec],
        ropes: Sequence[DeviceRope],
        delta_nets: Mapping[int, recurrent.GatedDeltaNetOp],
        gate: Gate,
        dtype: torch.dtype,
    ) -> None:
        self._batch, self._attend, self._specs = batch, attend, specs
        self._delta_nets, self._gate = delta_nets, gate
        self._lora_scales = batch.lora_scales.to(dtype) if batch.lora_scales.shape[1] else None
        self._rotations = {each.rope: Rotation(each, batch, dtype) for each in ropes}

    def select_rows(self, x: Tensor, rows: Tensor) -> Tensor:
        """Returns some rows of `x`. The ops that follow are for those rows only."""
        if self._lora_scales is not None:
            self._lora_scales = self._lora_scales[rows]
        return x[rows]

    def embedding(
        self, weight: LinearMethod, vocab_range: slice | None, image_token_id: int | None
    ) -> Tensor:
        token_ids = self._token_ids(image_token_id)
        if vocab_range is None:
            return weight.read_rows(token_ids)
        own = (token_ids - vocab_range.start).clamp_(0, weight.out_features - 1)
        is_elsewhere = own + vocab_range.start != token_ids
        return weight.read_rows(own).masked_fill_(is_elsewhere[:, None], 0)

    def embedding_lora(
        self, out: Tensor, lora: TorchLoRAStack, image_token_id: int | None
    ) -> Tensor:
        if self._lora_scales is not None:
            lora.add_embeddings(out, self._token_ids(image_token_id), self._lora_scales)
        return out

    def merge_images(self, x: Tensor) -> Tensor:
        return merge_images(x, self._batch.images)

    def add_deepstack(self, x: Tensor, level: int) -> Tensor:
        columns = slice((1 + level) * x.shape[1], (2 + level) * x.shape[1])
        for rows, vectors in self._batch.images:
            x[rows] += torch.from_numpy(vectors[:, columns]).to(x)
        return x

    def linear(
        self, x: Tensor, weight: LinearMethod, bias: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        if residual is None:
            return weight(x, bias)
        weight.add_to(residual, x, bias)
        return residual

    def lora(self, out: Tensor, x: Tensor, lora: TorchLoRAStack) -> Tensor:
        if self._lora_scales is not None:
            lora.add_linear(out, x, self._lora_scales)
        return out

    def rms_norm(self, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        return torch.rms_norm(x, x.shape[-1:], weight, eps)

    def gated_activation(self, x: Tensor, activation: Activation) -> Tensor:
        return self._gate(x, activation)

    def add(self, residual: Tensor, x: Tensor) -> Tensor:
        return residual.add_(x)

    def scale(self, x: Tensor, factor: float) -> Tensor:
        return x.mul_(factor)

    def soft_cap(self, x: Tensor, cap: float) -> Tensor:
        return x.div_(cap).tanh_().mul_(cap)

    def multiply(self, x: Tensor, y: Tensor, activation: GateActivation | None = None) -> Tensor:
        if activation == "sigmoid":
            return x.mul_(y.sigmoid())
        return x.mul_(ACTIVATIONS[activation](y) if activation else y)

    def columns(self, x: Tensor, *ranges: slice) -> Tensor:
        return torch.cat([x[:, each] for each in ranges], dim=1)

    def attention(
        self, qkv: Tensor, layer: int, qk_norm: QKNorm | None, sinks: Tensor | None
    ) -> Tensor:
        spec = self._specs[layer]
        heads = qkv.view(len(qkv), -1, spec.head_dim)
        rotation = self._rotations[spec.rope] if spec.rope else None
        return self._attend(layer, heads, sinks, qk_norm, rotation).flatten(1)

    def short_conv(self, bcx: Tensor, layer: int, weights: ConvWeights) -> Tensor:
        assert self._batch.state
        return recurrent.short_conv(self._batch.state, layer, bcx, weights)

    def gated_delta_net(
        self,
        qkvz: Tensor,
        ba: Tensor,
        layer: int,
        spec: GatedDeltaNetSpec,
        weights: GatedDeltaNetWeights,
    ) -> Tensor:
        assert self._batch.state
        return self._delta_nets[layer](self._batch.state, layer, qkvz, ba, spec, weights)

    def experts(
        self, x: Tensor, logits: Tensor, routing: Routing, experts: Experts, residual: Tensor | None
    ) -> Tensor:
        def activate(gate_up: Tensor) -> Tensor:
            return self._gate(gate_up, experts.activation)

        return moe.run_experts(x, logits, routing, experts, activate, self._lora_scales, residual)

    def store_hidden_states(self, x: Tensor) -> None:
        cache = self._batch.hidden_state_cache
        assert cache is not None
        cache.flatten(0, 1).index_copy_(0, self._batch.slot_mapping[0], x)

    def previous_hidden_states(self, width: int) -> Tensor:
        batch, cache = self._batch, self._batch.hidden_state_cache
        assert cache is not None
        positions, block_size = (batch.positions - 1).clamp_(min=0), cache.shape[1]
        blocks = batch.block_tables[0][batch.seq_indices, positions // block_size]
        return cache[blocks, positions % block_size]

    def zero_first_position(self, x: Tensor) -> Tensor:
        return x.masked_fill_(self._batch.positions[:, None] == 0, 0)

    def all_reduce(self, x: Tensor, communicator: Communicator) -> Tensor:
        return communicator.all_reduce(x)

    def all_gather(self, x: Tensor, width: int, communicator: Communicator) -> Tensor:
        return communicator.all_gather(x, width)

    def _token_ids(self, image_token_id: int | None) -> Tensor:
        token_ids = self._batch.token_ids
        if image_token_id is not None and self._batch.images:
            token_ids = token_ids.clone()
            for rows, _ in self._batch.images:
                token_ids[rows] = image_token_id
        return token_ids
