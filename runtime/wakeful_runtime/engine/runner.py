"""The line between choosing what to compute and computing it.

The scheduler and the block cache deal in token ids and block numbers. A runner owns the weights
and the memory behind the blocks, and knows nothing of requests.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.sample.device_logits import Logits


@dataclass(frozen=True, slots=True, eq=False)
class ImageEmbeddings:
    """Vectors that the model reads in place of some of a prompt's tokens."""

    digest: bytes
    positions: NDArray[np.int64]
    """In the sequence, rising. Those that a truncation cut off are negative."""
    vectors: NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Span:
    """Consecutive tokens of one sequence, to run in one step."""

    sequence_id: int
    tokens: Sequence[int]
    start: int
    """Position of `tokens[0]`. Whatever was computed from there on is overwritten."""
    blocks: Sequence[int]
    """The sequence's cache blocks in order, enough for `start + len(tokens)` positions."""
    logit_rows: int
    """How many of the last positions need logits: 0 within a prompt, above 1 to check guesses
    or to score a prompt."""
    state_rows: int = 0
    """How many of the last positions need their final hidden state."""
    adapter: str | None = None
    adapter_scale: float = 1.0
    images: Sequence[ImageEmbeddings] = ()
    """All of the sequence's, wherever they are."""

    def check(self) -> None:
        length = len(self.tokens)
        has_rows = 0 <= self.logit_rows <= length and 0 <= self.state_rows <= length
        if not length or self.start < 0 or not has_rows:
            raise ValueError(f"the span of sequence {self.sequence_id} is malformed")


@dataclass(frozen=True, slots=True)
class ModelFacts:
    vocab_size: int
    context_length: int
    is_batched: bool
    """If False the runner keeps each sequence's state itself and ignores `Span.blocks`: a prompt
    comes whole, then one token at a time, and nothing is shared or guessed."""
    is_encoder_decoder: bool
    block_size: int
    """Tokens in a cache block."""
    block_bytes: int
    """Memory that a block takes, over all layers. An estimate on the plain path."""
    dtype: str
    quantization: str | None
    original_weight_bytes: int
    weight_bytes: int
    checkpoint_quantization: str | None = None
    is_expanded: bool = False
    adapters: tuple[str, ...] = ()
    shards: int = 1
    """The weights' bytes are those of all ranks together, and `block_bytes` those of one."""


class Runner(Protocol):
    """Used from one thread only."""

    @property
    def facts(self) -> ModelFacts: ...

    def free_device_bytes(self) -> int | None:
        """Memory left on the GPU while a largest step runs. Before `allocate`.

        None if the cache lives in the process's own memory.
        """
        ...

    def add_adapter(self, name: str, folder: Path) -> None:
        """Before `allocate`. Changes `facts`, or raises `FatalError`."""
        ...

    def allocate(self, block_count: int) -> None:
        """Reserves the KV cache, once. On the CPU a page is resident only when it is written."""
        ...

    def forward(self, spans: Sequence[Span]) -> Logits:
        """Shaped (sum of `logit_rows`, vocabulary), and valid until the next call.

        A `FatalError` ends the replica. Any other error fails only the requests at fault.
        """
        ...

    def states(self) -> NDArray[np.float32]:
        """From the last `forward`, after the final norm. Shaped (sum of `state_rows`, width)."""
        ...

    def release(self, sequence_id: int) -> None:
        """Forgets a sequence that has ended or was preempted."""
        ...
