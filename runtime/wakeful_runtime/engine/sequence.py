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
    """With a number, each generated token is scored."""
    logprobs_after_sampling: bool = False
    """Whether by its chance in the draw, and not by the model's own."""
    collector: PromptLogprobsCollector | MeanPooler | None = None
    """Until it has read the prompt."""
    forced_token_ids: deque[int] = field(default_factory=deque)
    """Tokens to take in silence, in place of the next draws."""
    adapter: str | None = None
    adapter_scale: float = 1.0
    cache_salt: str | None = None
    images: tuple[ImageEmbeddings, ...] = ()

    num_prompt_tokens: int = field(init=False)
    table: SequenceBlocks = field(init=False)
    cached_tokens: int = 0
    num_accepted_tokens: int = 0
    added_at: float = 0.0
    begun_at: float | None = None
    first_token_at: float | None = None

    def __post_init__(self) -> None:
        self.num_prompt_tokens = len(self.token_ids)
        self.table = SequenceBlocks(
            scope=repr(
                (self.cache_salt, self.adapter, self.adapter and self.adapter_scale)
            ).encode(),
            marks=[
                (max(int(each.positions[0]), 0), each.digest + each.positions.tobytes())
                for each in self.images
            ],
        )

    @property
    def num_output_tokens(self) -> int:
        return len(self.token_ids) - self.num_prompt_tokens

    @property
    def num_uncomputed_tokens(self) -> int:
        """Tokens that the model has yet to see: 1 while decoding."""
        return len(self.token_ids) - self.table.computed

    @property
    def wanted(self) -> int:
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

    def finished(
        self, reason: FinishReason, stop: str | None, *, reasoning_tokens: int, now: float
    ) -> Finished:
        begun_at = now if self.begun_at is None else self.begun_at
        first_token_at = now if self.first_token_at is None else self.first_token_at
        return Finished(
            reason=reason,
            stop=stop,
            completion_tokens=self.num_output_tokens,
            reasoning_tokens=reasoning_tokens,
            cached_tokens=min(self.cached_tokens, self.num_prompt_tokens),
            queue_s=begun_at - self.added_at,
            prefill_s=first_token_at - begun_at,
            decode_s=now - first_token_at,
        )
