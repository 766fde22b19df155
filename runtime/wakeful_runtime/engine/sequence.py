"""One request, as the engine sees it."""

from collections import deque
from dataclasses import dataclass, field

from wakeful_api.contract.generation import Finished, FinishReason
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.kv_cache.manager import SequenceBlocks
from wakeful_runtime.engine.outputs import MeanPooler, PromptLogprobsCollector
from wakeful_runtime.engine.runner import ImageEmbeddings
from wakeful_runtime.engine.sample.pipeline import LogitsPipeline


@dataclass(slots=True, eq=False)
class Sequence:
    id: int
    token_ids: list[int]
    """The prompt, and then what has been generated."""
    max_length: int
    sampling: SamplingParams = field(default_factory=SamplingParams)
    seed: int = 0
    logits_pipeline: LogitsPipeline | None = None
    num_logprobs: int | None = None
    """If set, each output token comes with its logprob and this many of the likeliest tokens."""
    logprobs_after_sampling: bool = False
    """Whether logprobs are of the processed logits, and not of the model's own."""
    collector: PromptLogprobsCollector | MeanPooler | None = None
    """Takes the model's output at every position of the prompt. None once it has them all."""
    forced_token_ids: deque[int] = field(default_factory=deque)
    """Tokens already sent to the client. After a resume they replace sampling, with no events."""
    adapter: str | None = None
    adapter_scale: float = 1.0
    images: tuple[ImageEmbeddings, ...] = ()
    cache_salt: str | None = None
    """Sequences share cached prefixes only if their salts are equal."""

    num_prompt_tokens: int = field(init=False)
    blocks: SequenceBlocks = field(init=False)
    num_cached_tokens: int = 0
    num_accepted_tokens: int = 0
    queued_at: float = 0.0
    scheduled_at: float | None = None
    first_token_at: float | None = None

    def __post_init__(self) -> None:
        self.num_prompt_tokens = len(self.token_ids)
        lora = (self.adapter, float(self.adapter_scale)) if self.adapter else None
        self.blocks = SequenceBlocks(
            salt=repr((self.cache_salt, lora)).encode(),
            extra_keys=[
                (image.span.start, image.digest + image.positions.tobytes())
                for image in self.images
            ],
        )

    @property
    def num_output_tokens(self) -> int:
        return len(self.token_ids) - self.num_prompt_tokens

    @property
    def num_uncomputed_tokens(self) -> int:
        """Tokens that the model has yet to see: 1 while decoding."""
        return len(self.token_ids) - self.blocks.num_computed_tokens

    @property
    def first_output_position(self) -> int:
        """The first position at which the model's output is still needed."""
        return self.collector.position if self.collector else len(self.token_ids) - 1

    @property
    def is_decoding(self) -> bool:
        return self.num_uncomputed_tokens == 1 and not (
            self.collector or self.forced_token_ids or self.is_at_limit
        )

    @property
    def is_at_limit(self) -> bool:
        return len(self.token_ids) >= self.max_length

    def chunk_length(self, budget: int) -> int:
        """How many tokens to compute next. Only an image that must be whole exceeds the budget."""
        start = self.blocks.num_computed_tokens
        end = start + min(self.num_uncomputed_tokens, max(budget, 0))
        for span in (image.span for image in self.images if image.is_bidirectional):
            if max(start, span.start) < end < span.stop:
                end = span.start if start < span.start else span.stop
        return end - start

    def finished(
        self, reason: FinishReason, stop: str | None, *, reasoning_tokens: int, now: float
    ) -> Finished:
        scheduled_at = now if self.scheduled_at is None else self.scheduled_at
        first_token_at = now if self.first_token_at is None else self.first_token_at
        return Finished(
            reason=reason,
            stop=stop,
            completion_tokens=self.num_output_tokens,
            reasoning_tokens=reasoning_tokens,
            cached_tokens=min(self.num_cached_tokens, self.num_prompt_tokens),
            queue_s=scheduled_at - self.queued_at,
            prefill_s=first_token_at - scheduled_at,
            decode_s=now - first_token_at,
        )
