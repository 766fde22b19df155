"""One request, as the engine sees it."""

from collections import deque
from dataclasses import dataclass, field

from wakeful_api.contract.generation import Finished, FinishReason
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.blocks import BlockTable
from wakeful_runtime.engine.readers import Pooler, Scorer
from wakeful_runtime.engine.runner import ImageEmbeddings
from wakeful_runtime.engine.sample.pipeline import LogitsPipeline


@dataclass(slots=True, eq=False)
class Sequence:
    id: int
    tokens: list[int]
    """The prompt, and then what has been generated."""
    max_length: int
    sampling: SamplingParams = field(default_factory=SamplingParams)
    seed: int = 0
    steering: LogitsPipeline | None = None
    alternatives: int | None = None
    """With a number, each generated token is scored."""
    scores_the_draw: bool = False
    """Whether by its chance in the draw, and not by the model's own."""
    reader: Scorer | Pooler | None = None
    """Until it has read the prompt."""
    dictated: deque[int] = field(default_factory=deque)
    """Tokens to take in silence, in place of the next draws."""
    adapter: str | None = None
    adapter_scale: float = 1.0
    images: tuple[ImageEmbeddings, ...] = ()

    prompt_length: int = field(init=False)
    table: BlockTable = field(init=False)
    cached_tokens: int = 0
    accepted_guesses: int = 0
    added_at: float = 0.0
    begun_at: float | None = None
    first_token_at: float | None = None

    def __post_init__(self) -> None:
        self.prompt_length = len(self.tokens)
        self.table = BlockTable(
            scope=f"{self.adapter} {self.adapter_scale}".encode() if self.adapter else b"",
            marks=[
                (max(int(each.positions[0]), 0), each.digest + each.positions.tobytes())
                for each in self.images
            ],
        )

    @property
    def generated(self) -> int:
        return len(self.tokens) - self.prompt_length

    @property
    def backlog(self) -> int:
        """Tokens that the model has yet to see: 1 while decoding."""
        return len(self.tokens) - self.table.computed

    @property
    def wanted(self) -> int:
        """The first position at which the model's output is still needed."""
        return self.reader.position if self.reader else len(self.tokens) - 1

    @property
    def is_decoding(self) -> bool:
        return self.backlog == 1 and not (self.reader or self.dictated or self.is_at_limit)

    @property
    def is_at_limit(self) -> bool:
        return len(self.tokens) >= self.max_length

    def finished(
        self, reason: FinishReason, stop: str | None, *, reasoning_tokens: int, now: float
    ) -> Finished:
        begun_at = now if self.begun_at is None else self.begun_at
        first_token_at = now if self.first_token_at is None else self.first_token_at
        return Finished(
            reason=reason,
            stop=stop,
            completion_tokens=self.generated,
            reasoning_tokens=reasoning_tokens,
            cached_tokens=min(self.cached_tokens, self.prompt_length),
            queue_s=begun_at - self.added_at,
            prefill_s=first_token_at - begun_at,
            decode_s=now - first_token_at,
        )
