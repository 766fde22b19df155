"""What a layer may ask of the hardware. `ops.cpu` and `ops.torch` each implement all of it.

A step's tokens, from all of its sequences, are the rows of one matrix. So every activation is
shaped (num_tokens, width), and only attention and the recurrent ops know each row's sequence.

The CPU ops record a forward pass once and replay it at every step. A model therefore treats a
`Tensor` as opaque: it hands it to other ops, and never reads it or branches on it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.kv_cache.spec import KVCacheSpec

if TYPE_CHECKING:
    import torch

    from wakeful_runtime.engine.ops.moe import Experts, Routing
    from wakeful_runtime.engine.ops.recurrent import (
        ConvWeights,
        GatedDeltaNetSpec,
        GatedDeltaNetWeights,
    )

Tensor: TypeAlias = Any
"""An activation, shaped (num_tokens, width)."""

Weight: TypeAlias = Any
"""A matrix, a vector or a `LoRAStack`, in the form that a `WeightFactory` made for these ops."""

Activation: TypeAlias = Literal["silu", "gelu_pytorch_tanh"]
GateActivation: TypeAlias = Activation | Literal["sigmoid"]


class QueryScaling(NamedTuple):
    """Multiplies a query by `1 + beta * log(1 + position // period)`, as in Llama 4."""

    beta: float
    period: int


@dataclass(frozen=True, slots=True, eq=False)
class Rope:
    """Rotary position embeddings. With `n` frequencies, element `i` rotates with element `i + n`.

    The rest of a head, after those `2 * n` elements, stays as it is.
    """

    inv_freq: NDArray[np.float32]
    """The angle per position, for each frequency."""
    attention_factor: float = 1.0
    """YaRN and LongRoPE lengthen the rotated part of queries and keys by this factor."""
    mrope_axes: NDArray[np.int64] | None = None
    """In multimodal RoPE, the row of `InputBatch.mrope_positions` that each frequency follows."""
    query_scaling: QueryScaling | None = None


@dataclass(frozen=True, slots=True)
class AttentionSpec:
    """What one layer's attention computes, and so which kind of KV cache it needs."""

    num_heads: int
    num_kv_heads: int
    head_dim: int
    scale: float
    """Multiplies the scores before the softmax."""
    sliding_window: int | None = None
    soft_cap: float | None = None
    rope: Rope | None = None
    has_sinks: bool = False
    """Whether each head has a learned score that takes part in the softmax, but has no value."""
    has_bidirectional_images: bool = False
    """Whether an image's tokens also attend to its later ones. A window bounds only the past."""
    kv_source: int | None = None
    """An earlier layer whose keys and values this one attends to, in place of any of its own."""
    is_chunked: bool = False
    """Whether the window does not slide, but starts at the last multiple of its size."""
    is_latent: bool = False
    """Whether the keys are the values too, as in MLA. No values are then given."""

    @property
    def qkv_size(self) -> int:
        """The width of a row that holds all queries, then any keys, then any values."""
        num_kv_heads = self.num_kv_heads if self.kv_source is None else 0
        return (self.num_heads + self.kv_parts * num_kv_heads) * self.head_dim

    @property
    def kv_parts(self) -> int:
        return 1 if self.is_latent else 2

    @property
    def output_size(self) -> int:
        return self.num_heads * self.head_dim

    @property
    def kv_cache(self) -> KVCacheSpec:
        return KVCacheSpec(self.num_kv_heads, self.head_dim, self.sliding_window, self.is_latent)


AttentionSpecs: TypeAlias = Sequence[AttentionSpec] | Mapping[int, AttentionSpec]
"""By the layer's index. A mapping may leave out layers that have no attention."""


@dataclass(frozen=True, slots=True)
class QKNorm:
    """An RMS norm over each query head and each key head."""

    weight: Weight
    """Shaped (num_heads + num_kv_heads, head_dim), with no rows for keys that are shared."""
    eps: float
    includes_values: bool = False
    """Whether each value head is normed too, with no weight."""


class LoRAStack(Protocol):
    """The LoRA weights of all adapters for one layer. A row uses only its own adapter's."""

    def add(self, adapter: int, part: int, a: NDArray[np.float32], b: NDArray[np.float32]) -> int:
        """Stores an adapter's weights for one of the layer's matrices. Returns the bytes used.

        `a` is shaped (rank, in_features) and `b` (out_features, rank).
        """

    def remove(self, adapter: int) -> None:
        """Frees an adapter's weights, if this layer has any."""

    def __bool__(self) -> bool:
        """Whether any adapter changes this layer."""


class Communicator(Protocol):
    """The collectives between tensor-parallel ranks."""

    def all_reduce(self, x: "torch.Tensor") -> "torch.Tensor": ...

    def all_gather(self, x: "torch.Tensor", width: int) -> "torch.Tensor": ...


class Ops(Protocol):
    """One forward pass. An op that says "in place" may overwrite that argument."""

    def embedding(
        self, weight: Weight, vocab_range: slice | None, image_token_id: int | None
    ) -> Tensor:
        """Looks up the step's tokens. With a range, the tokens outside it get rows of zeros.

        With `image_token_id`, the rows of images look up that token in place of their own.
        """

    def embedding_lora(self, out: Tensor, lora: Weight, image_token_id: int | None) -> Tensor:
        """Adds each row's adapter's update for the row's token to `out`, in place."""

    def merge_images(self, x: Tensor) -> Tensor:
        """Replaces the rows of image placeholders with the images' embeddings, in place."""

    def add_deepstack(self, x: Tensor, level: int) -> Tensor:
        """Adds one level of the images' DeepStack features to their placeholders, in place."""

    def linear(
        self, x: Tensor, weight: Weight, bias: Weight | None, residual: Tensor | None
    ) -> Tensor:
        """Returns `x @ weight.T + bias`, or adds that to `residual` in place."""

    def lora(self, out: Tensor, x: Tensor, lora: Weight) -> Tensor:
        """Adds `scale * x @ a.T @ b.T` of each row's adapter to `out`, in place."""

    def rms_norm(self, x: Tensor, weight: Weight, eps: float) -> Tensor: ...

    def gated_activation(self, x: Tensor, activation: Activation) -> Tensor:
        """Returns `activation(gate) * up`, where each row of `x` is `gate` and then `up`."""

    def add(self, residual: Tensor, x: Tensor) -> Tensor:
        """Adds `x` to `residual`, in place."""

    def scale(self, x: Tensor, factor: float) -> Tensor:
        """Multiplies `x` by a constant, in place."""

    def soft_cap(self, x: Tensor, cap: float) -> Tensor:
        """Computes `tanh(x / cap) * cap`, in place."""

    def multiply(self, x: Tensor, y: Tensor, activation: GateActivation | None = None) -> Tensor:
        """Multiplies `x` by `activation(y)`, in place. `y` is as wide as `x`, or one wide."""

    def columns(self, x: Tensor, *ranges: slice) -> Tensor:
        """Returns a copy of some ranges of columns, side by side."""

    def attention(
        self, qkv: Tensor, layer: int, qk_norm: QKNorm | None, sinks: Weight | None
    ) -> Tensor:
        """Causal attention over the KV cache, as the layer's `AttentionSpec` describes it.

        Queries and keys are normed and then rotated, in place. The step's keys and values are
        written to the cache before the queries attend.
        """

    def short_conv(self, bcx: Tensor, layer: int, weights: "ConvWeights") -> Tensor:
        """Returns `c * conv(b * x)`, where each row of `bcx` is `b`, `c` and then `x`.

        The convolution is causal, and of each channel by itself. Its last inputs are the state.
        """

    def gated_delta_net(
        self,
        qkvz: Tensor,
        ba: Tensor,
        layer: int,
        spec: "GatedDeltaNetSpec",
        weights: "GatedDeltaNetWeights",
    ) -> Tensor:
        """Linear attention, as `spec` describes it.

        The states are the convolution's last inputs, and each value head's matrix.
        """

    def experts(
        self,
        x: Tensor,
        logits: Tensor,
        routing: "Routing",
        experts: "Experts",
        residual: Tensor | None,
    ) -> Tensor:
        """Returns the weighted sum of each row's chosen experts, or adds it to `residual` in place.

        It may overwrite `logits`, which are the router's. A row's adapter applies to its experts.
        """

    def store_hidden_states(self, x: Tensor) -> None:
        """Keeps each row in the KV cache, for a multi-token prediction head."""

    def previous_hidden_states(self, width: int) -> Tensor:
        """Returns what was stored at the position before each row's. At position 0, anything."""

    def zero_first_position(self, x: Tensor) -> Tensor:
        """Zeroes the rows that are at position 0, in place."""

    def all_reduce(self, x: Tensor, communicator: Communicator) -> Tensor:
        """Sums `x` over the ranks, in place."""

    def all_gather(self, x: Tensor, width: int, communicator: Communicator) -> Tensor:
        """Joins the ranks' columns into rows of `width`."""
