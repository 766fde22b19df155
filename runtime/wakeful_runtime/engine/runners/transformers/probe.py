"""Learns what a transformers model keeps for a sequence, by running it on three tokens."""

import logging
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from wakeful_runtime.engine.ops.interface import AttentionSpec
from wakeful_runtime.engine.ops.state_layout import Shape
from wakeful_runtime.engine.ops.torch.sparse_attention import PagedLayer
from wakeful_runtime.engine.ops.torch.state_pool import Advance
from wakeful_runtime.engine.runners.transformers.attention import (
    IMPLEMENTATION,
    give_positions,
    read_spec,
)
from wakeful_runtime.engine.runners.transformers.indexer import replace_indexers
from wakeful_runtime.engine.runners.transformers.latent import LatentAttention
from wakeful_runtime.engine.runners.transformers.recurrent import replace_scans
from wakeful_runtime.engine.runners.transformers.step import CannotBatch, running

logger = logging.getLogger(__name__)

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
_RECURRENT_LAYERS = {"linear_attention", "conv", "hybrid", "hybrid_sliding"}
_KNOWN_LAYERS = _ATTENTION_LAYERS | _RECURRENT_LAYERS | {"indexed_attention", "mlp", "moe"}
_TOLERANCE = 0.01


class Probe:
    """A `Step` in which no row can reach another, through attention or through a state."""

    def __init__(self, model: Any) -> None:
        self._config = model.config.get_text_config(decoder=True)
        self.specs: list[AttentionSpec] = []
        self.state_shapes: list[Shape] = []
        self.positions = torch.tensor([0, 1, 0], device=model.device)
        self.lora_scales, self.sizes = torch.zeros(3, 0), [(1, 1)] * 3
        self.is_sparse = False
        ids = self.positions[None] + self._config.vocab_size // 2
        self.are_rows_independent = True
        with ExitStack() as hooks, torch.inference_mode(), running(self):
            for module in model.modules():
                if isinstance(module, nn.Linear):
                    hooks.enter_context(module.register_forward_pre_hook(self._compare_rows))
            model(input_ids=ids, position_ids=self.positions[None], use_cache=False)

    def attend(self, module: Any, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
        self.specs.append(read_spec(self._config, module, q, k, v, options))
        return q[..., : v.shape[2]].tanh()

    def next_layer(self, size: int) -> PagedLayer:
        self.is_sparse = True
        self.specs.append(AttentionSpec(1, 1, size, scale=1.0, is_latent=True))
        blocks = torch.arange(len(self.sizes), device=self.positions.device)[:, None]
        return PagedLayer(torch.zeros(len(blocks), 1, size, device=blocks.device), blocks, 1)

    def scan(self, shape: Shape, advance: Advance, *inputs: Tensor) -> Tensor:
        self.state_shapes.append(shape)
        zeros = torch.zeros(len(self.positions), *shape, device=self.positions.device)
        return advance(zeros, *(x[:, None] for x in inputs))[0][:, 0].contiguous()

    def _compare_rows(self, _: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        """The first and the last row have one token and one position, and so should be equal.

        Rounding may depend on a row's place. They are made equal again, so that it cannot add up.
        """
        if not args or args[0].ndim < 3 or args[0].shape[:2] != (1, len(self.positions)):
            return None
        first, _middle, last = args[0][0].float()
        if torch.dist(first, last) > _TOLERANCE * torch.linalg.vector_norm(first):
            self.are_rows_independent = False
        return args[0][:, self.positions], *args[1:]


def prepare_for_batches(model: Any) -> Probe:
    """Replaces all that looks back along a sequence, or raises `CannotBatch` with the reason.

    The model then still runs as before outside a step.
    """
    config = model.config.get_text_config(decoder=True)
    layer_types = getattr(config, "layer_types", None) or []
    if unknown := set(layer_types) - _KNOWN_LAYERS:
        raise CannotBatch(f"the paged KV cache cannot hold its {min(unknown)} layers")
    if not model.get_decoder()._can_set_attn_implementation():
        raise CannotBatch("its attention does not go through transformers' attention interface")
    replace_scans(model)
    replace_indexers(model)
    give_positions(model)
    for module in model.modules():
        if hasattr(module, "expand_kv"):
            LatentAttention(module, model.dtype, model.device)
    original = config._attn_implementation
    model.set_attn_implementation(IMPLEMENTATION)
    try:
        return _checked_probe(model, layer_types)
    except CannotBatch:
        model.set_attn_implementation(original)
        raise


def _checked_probe(model: Any, layer_types: list[str]) -> Probe:
    try:
        probe = Probe(model)
    except (CannotBatch, MemoryError, torch.OutOfMemoryError):
        raise
    # Code that was not written for this may fail in any way.
    except Exception as error:
        logger.debug("The model cannot be batched.", exc_info=True)
        raise CannotBatch(f"it fails with paged attention ({type(error).__name__})") from error
    # A layer of linear attention has a convolution and a scan, and both must have been replaced.
    num_states = 2 * sum(each in ("linear_attention", "hybrid") for each in layer_types)
    if len(probe.state_shapes) < num_states:
        raise CannotBatch("its recurrent layers have a scan of their own")
    # transformers vouches for the attention of some families, but for no other kind of layer.
    is_vouched_for = model._supports_attention_backend and _ATTENTION_LAYERS.issuperset(layer_types)
    is_replaced = is_vouched_for or probe.are_rows_independent
    if not (is_replaced and (probe.specs or probe.state_shapes)):
        raise CannotBatch("it tracks a sequence in a way of its own")
    return probe
