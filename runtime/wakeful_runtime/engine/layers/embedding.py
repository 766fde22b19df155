"""The token embedding and the LM head. A tensor-parallel rank holds a range of the vocabulary."""

from collections.abc import Mapping
from functools import partial

from wakeful_runtime.engine.layers.linear import Linear, LoRALayer
from wakeful_runtime.engine.loader.weights import WeightLoader, WeightShard
from wakeful_runtime.engine.lora.types import LoRATarget, LoRAWeights
from wakeful_runtime.engine.ops.interface import Ops, Tensor


class VocabParallelEmbedding(LoRALayer):
    def __init__(
        self,
        weights: WeightLoader,
        name: str,
        vocab_size: int,
        hidden_size: int,
        *,
        scale: float = 1.0,
    ) -> None:
        own = weights.tp.partition(vocab_size)
        self.shard = WeightShard(weights.path(name), vocab_size, hidden_size, outputs=own)
        super().__init__(weights, [self.shard])
        self.weight = weights.load_vocab_matrix(self.shard)
        self.scale = scale

    def __call__(self, ops: Ops) -> Tensor:
        """Returns the embeddings of the step's tokens, or of the images that they stand for."""
        return ops.merge_images(self.look_up(ops))

    def look_up(self, ops: Ops, image_token_id: int | None = None) -> Tensor:
        """With `image_token_id`, the rows of images get that token's embedding."""
        communicator = self.tp.communicator
        x = ops.embedding(self.weight, self.shard.outputs if communicator else None, image_token_id)
        if communicator:
            x = ops.all_reduce(x, communicator)
        if self.lora:
            x = ops.embedding_lora(x, self.lora, image_token_id)
        return x if self.scale == 1 else ops.scale(x, self.scale)

    def lora_targets(self) -> dict[str, LoRATarget]:
        # To LoRA, an embedding is a linear layer whose input is a one-hot token.
        target = LoRATarget(
            in_features=self.shard.out_features,
            out_features=self.shard.in_features,
            is_embedding=True,
            read_rows=partial(self.factory.read_rows, self.weight),
            vocab_range=self.shard.outputs,
        )
        return {self.shard.name: target}

    def add_lora(self, adapter: int, updates: Mapping[str, LoRAWeights]) -> int:
        """The update follows the all-reduce, so every rank holds all of it."""
        if not (update := updates.get(self.shard.name)):
            return 0
        self.lora = self.lora or self.factory.lora([self.shard.in_features])
        return self.lora.add(adapter, 0, update.a, update.b)


class ParallelLMHead(Linear):
    def __init__(
        self, weights: WeightLoader, name: str, embedding: VocabParallelEmbedding, *, is_tied: bool
    ) -> None:
        """A stored head is used even if the config ties it. transformers does the same."""
        vocab_size, hidden_size = embedding.shard.out_features, embedding.shard.in_features
        own = embedding.shard.outputs
        self.shard = WeightShard(weights.path(name), vocab_size, hidden_size, outputs=own)
        if is_tied and not weights.has_matrix(self.shard):
            weight = embedding.weight
        else:
            weight = weights.load_vocab_matrix(self.shard)
        super().__init__(weights, [self.shard], weight)

    def __call__(self, ops: Ops, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """Returns the logits of the whole vocabulary, on every rank."""
        logits = super().__call__(ops, x, residual)
        if self.tp.communicator:
            return ops.all_gather(logits, self.shard.out_features, self.tp.communicator)
        return logits

    def lora_targets(self) -> dict[str, LoRATarget]:
        target = LoRATarget(
            in_features=self.shard.in_features,
            out_features=self.shard.out_features,
            read_rows=partial(self.factory.read_rows, self.weight),
            vocab_range=self.shard.outputs,
        )
        return {self.shard.name: target}
