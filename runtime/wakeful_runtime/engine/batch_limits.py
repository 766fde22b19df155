"""The most that the scheduler asks of a model runner in one step."""

from dataclasses import dataclass
from typing import Self

from wakeful_runtime.tuning import Tuning

MAX_EXTRA_LOGITS = 128
"""Rows of logits in a step beyond one for each sequence, for prompt logprobs and forced tokens.
Each is a vocabulary wide."""
_MAX_UNBATCHED_SEQS = 8
_MIN_MIXED_STEP_TOKENS = 32


@dataclass(frozen=True, slots=True)
class BatchLimits:
    max_num_seqs: int
    max_prefill_tokens: int
    """Prompt tokens in a step in which nothing decodes."""
    max_mixed_prefill_tokens: int
    """Prompt tokens in a step that also decodes. Fewer, since every stream waits for the step."""
    max_image_tokens: int = 0
    """Of an image that must be computed in one step, even if that exceeds the two limits above."""
    min_mixed_step_tokens: int | None = None
    """If set, such a step shrinks to keep the streams' gaps short, but not below this size."""

    @classmethod
    def of(cls, tuning: Tuning, *, on_gpu: bool, is_batched: bool = True) -> Self:
        seqs, prefill, mixed_prefill = (256, 4096, 1024) if on_gpu else (64, 256, 64)
        prefill = tuning.prefill_tokens or prefill
        return cls(
            max_num_seqs=tuning.capacity or (seqs if is_batched else _MAX_UNBATCHED_SEQS),
            max_prefill_tokens=prefill,
            max_mixed_prefill_tokens=min(prefill, mixed_prefill),
            # On a GPU a step with a prompt is launched from Python, so a small one saves no time.
            min_mixed_step_tokens=None if on_gpu else _MIN_MIXED_STEP_TOKENS,
        )

    @property
    def max_chunk_tokens(self) -> int:
        """Tokens of one sequence in a step, draft tokens aside."""
        return max(self.max_prefill_tokens, self.max_image_tokens)

    @property
    def max_num_tokens(self) -> int:
        """Tokens in the largest step, draft tokens aside."""
        return max(self.max_prefill_tokens, self.max_mixed_prefill_tokens + self.max_num_seqs)
