"""A checkpoint's multi-token prediction (MTP) head: one more decoder layer, which drafts tokens.

At each position the head takes that position's token and the model's final hidden state at the one
before, and predicts the next token. So it can guess what follows a token that the model has just
sampled, and then go on from its own hidden state.

The head's keys and values, and the model's hidden states, lie in the model's own blocks of the KV
cache. Every step of the model fills them, so they follow a sequence through cache hits, preemption
and rejected drafts with no bookkeeping of their own.
"""

from wakeful_runtime.engine.layers.linear import Linear
from wakeful_runtime.engine.layers.norm import RMSNorm
from wakeful_runtime.engine.loader.weights import WeightLoader, WeightShard
from wakeful_runtime.engine.models.base import CausalLM, DecoderModel, ModelConfig, MtpNames
from wakeful_runtime.engine.ops.interface import Ops, Tensor
from wakeful_runtime.engine.runner import AdapterFiles, ModelInfo


class MtpHead(CausalLM):
    """It shares the model's embedding and LM head, of which GLM's checkpoints store copies."""

    def __init__(
        self, config: ModelConfig, weights: WeightLoader, model: DecoderModel, names: MtpNames
    ) -> None:
        size = config.hidden_size

        def norm(name: str) -> RMSNorm:
            return config.load_norm(weights.at(name))

        def projection(inputs: slice) -> Linear:
            return Linear(weights, [WeightShard(names.projection, size, 2 * size, inputs=inputs)])

        self.embed_tokens, self.lm_head = model.embed_tokens, model.lm_head
        self.embedding_norm, self.hidden_norm = norm(names.embedding_norm), norm(names.hidden_norm)
        # The stored matrix takes both inputs side by side. Splitting it saves joining them.
        self.embedding_proj = projection(slice(0, size))
        self.hidden_proj = projection(slice(size, 2 * size))
        self.layer = model.layer_class(config, config.num_hidden_layers, weights.at(names.layer))
        self.norm = norm(names.final_norm)
        self.hidden_size = size

    def forward(self, ops: Ops) -> Tensor:
        """Stores its hidden states for the next draft token. The model overwrites them later."""
        hidden = self.norm(ops, self.layer(ops, self._inputs(ops)))
        ops.store_hidden_states(hidden)
        return hidden

    def compute_logits(self, ops: Ops, hidden: Tensor) -> Tensor:
        return self.lm_head(ops, hidden)

    def fill_cache(self, ops: Ops) -> None:
        """Runs only as far as its keys and values are written."""
        self.layer.self_attn(ops, self.layer.input_layernorm(ops, self._inputs(ops)), None)

    def _inputs(self, ops: Ops) -> Tensor:
        x = self.embedding_proj(ops, self.embedding_norm(ops, self.embed_tokens(ops)))
        previous = ops.previous_hidden_states(self.hidden_size)
        x = self.hidden_proj(ops, self.hidden_norm(ops, previous), residual=x)
        # No hidden state comes before the first token, but the cache must hold something there.
        return ops.zero_first_position(x)


class CausalLMWithHead(CausalLM):
    def __init__(self, model: CausalLM, head: MtpHead) -> None:
        self.model = model
        self.mtp_head: MtpHead = head

    def forward(self, ops: Ops) -> Tensor:
        hidden = self.model.forward(ops)
        ops.store_hidden_states(hidden)
        self.mtp_head.fill_cache(ops)
        return hidden

    def compute_logits(self, ops: Ops, hidden: Tensor) -> Tensor:
        return self.model.compute_logits(ops, hidden)

    def add_adapter(self, name: str, files: AdapterFiles, info: ModelInfo) -> ModelInfo:
        """An adapter was trained without the head, and changes only the model."""
        return self.model.add_adapter(name, files, info)

    def remove_adapter(self, name: str, info: ModelInfo) -> ModelInfo:
        return self.model.remove_adapter(name, info)


def with_mtp_head(model: DecoderModel, config: ModelConfig, weights: WeightLoader) -> CausalLM:
    """Returns the model as it is if the checkpoint has no head. Of several, it loads the first."""
    names = config.mtp_names()
    # A fine-tuned or quantized checkpoint often drops the head, and keeps its field in the config.
    if not names or f"{names.projection}.weight" not in weights.tensors:
        return model
    return CausalLMWithHead(model, MtpHead(config, weights, model, names))
