"""The line between choosing what to compute and computing it.

The scheduler and the KV cache manager deal in token ids and block numbers. A model runner owns the
weights and the memory behind the blocks, and knows nothing of requests.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.kv_cache.spec import FULL_ATTENTION, KVCacheGroup
from wakeful_runtime.engine.sample.device_logits import Logits

if TYPE_CHECKING:
    from wakeful_runtime.engine.kv_cache.memory import KVMemory


@dataclass(frozen=True, slots=True, eq=False)
class ImageEmbeddings:
    """The embeddings of one image, which the model reads in place of its placeholder tokens."""

    digest: bytes
    positions: NDArray[np.int64]
    """Of the placeholders in the sequence, ascending. Those cut off by truncation are negative."""
    vectors: NDArray[np.float32]
    """A row of `hidden_size` for each position. Any DeepStack features follow in the same row."""
    mrope_width: int | None = None
    """The placeholders in one row of the image, if the model gives them multimodal positions."""
    is_bidirectional: bool = False
    """Whether its placeholders attend to each other. No step may then end among them."""

    @property
    def span(self) -> range:
        """The positions from its first placeholder to its last, without those cut off."""
        return range(max(int(self.positions[0]), 0), max(int(self.positions[-1]) + 1, 0))


@dataclass(slots=True)
class ScheduledTokens:
    """Consecutive tokens of one sequence, to compute in one step.

    It is not frozen only because a frozen one takes several times as long to make.
    """

    sequence_id: int
    token_ids: Sequence[int]
    """A negative one is a placeholder: an index from the end of the tokens that were last
    sampled on the device from this runner's logits. The host need not know them yet."""
    start: int
    """Position of `token_ids[0]`. Whatever was computed from there on is overwritten."""
    block_tables: Sequence[Sequence[int]]
    """One table for each of `ModelInfo.cache_groups`, indexed by `position // block_size`.

    Each covers at least `start + len(token_ids)` positions. In a sliding-window group, the entries
    wholly behind the window of `start` may hold block 0. That is an ordinary block with another
    sequence's data, so it must be neither written nor attended to through such an entry.
    """
    num_logits: int
    """How many of the last positions need logits: 0 within a prompt, and more than 1 to verify
    draft tokens or to compute a prompt's logprobs."""
    num_hidden_states: int = 0
    """How many of the last positions need their final hidden state."""
    adapter: str | None = None
    """The name of a LoRA adapter."""
    adapter_scale: float = 1.0
    images: Sequence[ImageEmbeddings] = ()
    """All of the sequence's images, including those outside these tokens."""
    state_read: int | None = None
    """The slot with the recurrent state after `start` tokens. None, at `start` 0, means zeros.

    Several sequences may read one slot in a step, and none of them then writes it.
    """
    state_writes: Sequence[tuple[int, int]] = ()
    """Ascending pairs of a length and a slot, which gets the state after that many tokens.

    The last is at the end of these tokens. Its slot alone may be `state_read`, and the runner may
    use it as its working state. Any slot may hold another sequence's data until it is written.
    """

    def check(self) -> None:
        length = len(self.token_ids)
        has_outputs = 0 <= self.num_logits <= length and 0 <= self.num_hidden_states <= length
        if not length or self.start < 0 or not has_outputs:
            raise ValueError(f"the scheduled tokens of sequence {self.sequence_id} are malformed")


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelInfo:
    """What the rest of the engine needs to know about a loaded model."""

    vocab_size: int
    context_length: int
    is_batched: bool = True
    """If False, the runner keeps each sequence's state itself and ignores block tables. A prompt
    comes whole, then one token at a time, with no prefix caching and no speculative decoding."""
    is_encoder_decoder: bool = False
    fallback_reason: str | None = None
    """Why the model is not batched or, if it is, why it is not native. It follows "because"."""
    block_size: int = 0
    """Tokens in a block of the KV cache. The runner sets it, and the next field."""
    block_bytes: int = 0
    """Memory of one block of the pool, on one rank. An estimate if the runner is not batched."""
    dtype: str
    quantization: str | None
    original_weight_bytes: int
    """Before quantization. Like `weight_bytes`, it is the sum over all ranks."""
    weight_bytes: int
    checkpoint_quantization: str | None = None
    is_expanded: bool = False
    """Whether a quantized checkpoint's weights were dequantized when they were loaded."""
    adapters: tuple[str, ...] = ()
    """The names of the loaded LoRA adapters, by index. One that was removed leaves "" behind."""
    adapter_bytes: tuple[int, ...] = ()
    """The memory of each, on one rank. It is part of `weight_bytes`."""
    shards: int = 1
    """The number of tensor-parallel ranks."""
    cache_groups: tuple[KVCacheGroup, ...] = FULL_ATTENTION
    """Empty for a model with no attention, which still has a `block_size`."""
    mtp_hidden_size: int = 0
    """The width of a multi-token prediction head, if one is loaded. Then it is an `MtpRunner`."""
    state_bytes: int = 0
    """Memory of one slot of recurrent state, over all layers, on one rank. 0 if there is none."""
    max_placeholders: int = 0
    """The most placeholders among the tokens of a step. With none, no steps can overlap."""


@dataclass(frozen=True, slots=True)
class PeftAdapter:
    """An adapter whose tensors are in memory. Reading them needs no model, so any thread can."""

    folder: Path
    tensors: dict[str, NDArray[np.float32]]


AdapterFiles = Path | PeftAdapter
"""An adapter's folder, or what has been read from it."""


class ModelRunner(Protocol):
    """Runs a model's forward pass over its KV cache. Used from one thread only."""

    @property
    def info(self) -> ModelInfo: ...

    def free_device_bytes(self) -> int | None:
        """Memory left on the GPU while the largest possible step runs. Call before `allocate`.

        None if the KV cache lives in the process's own memory.
        """

    def add_adapter(self, name: str, files: AdapterFiles) -> None:
        """Loads a LoRA adapter and updates `info`, or raises `FatalError` and changes nothing.

        It may come before `allocate`, or between any two steps.
        """

    def remove_adapter(self, name: str) -> None:
        """Frees an adapter that no sequence uses any more, and updates `info`."""

    def allocate(self, block_count: int, state_count: int = 0) -> None:
        """Reserves the pools of KV blocks and of state slots, once.

        On the CPU a page is resident only once written.
        """

    def forward(self, batch: Sequence[ScheduledTokens], /) -> Logits:
        """Returns logits shaped (sum of `num_logits`, vocab_size), valid until the next call.

        A `FatalError` ends the replica. Any other error fails only the requests at fault.
        """

    def hidden_states(self) -> NDArray[np.float32]:
        """Those of the last `forward`, after the final norm.

        Shaped (sum of `num_hidden_states`, hidden_size).
        """

    def release(self, sequence_id: int) -> None:
        """Forgets a sequence that has ended or was preempted."""


@runtime_checkable
class GraphRunner(Protocol):
    """A runner that may replay steps as CUDA graphs. Call these after `allocate`."""

    def start_graphs(self, max_rows: int) -> None:
        """Captures the few graphs that a replica needs before it serves steps of so many rows."""

    def capture_next_graph(self) -> bool:
        """Captures one more, between any two steps. Returns False if none is left for now."""


class PagedRunner(Protocol):
    """A batched runner of one rank, whose blocks and slots can be copied."""

    def kv_memory(self) -> "KVMemory":
        """Call it after `allocate`, on the thread that runs the steps."""


class MtpRunner(Protocol):
    """A runner whose model has a multi-token prediction head."""

    @property
    def info(self) -> ModelInfo: ...

    def forward_mtp(self, batch: Sequence[ScheduledTokens], /) -> Logits:
        """Runs the head alone, on one token of each sequence. It has no recurrent state.

        The model or the head must have computed every position before that token.
        """
