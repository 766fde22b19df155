"""llama-server's `timings`, which its own routes and its OpenAI routes both return."""

import time
from dataclasses import dataclass

from wakeful_api.contract.generation import Finished, FinishReason, Started, Token
from wakeful_api.dialects.body import Json


@dataclass(slots=True)
class StreamTimer:
    """Measures `timings_per_token`, since the replica reports its timings only at the end."""

    started_at: float
    first_token_at: float | None = None

    def as_if_finished(self, token: Token) -> Finished:
        now = time.monotonic()
        self.first_token_at = self.first_token_at or now
        return Finished(
            reason=FinishReason.LENGTH,
            completion_tokens=token.index + 1,
            prefill_s=self.first_token_at - self.started_at,
            decode_s=now - self.first_token_at,
        )


def timings(started: Started, finished: Finished) -> Json:
    return {
        "cache_n": finished.cached_tokens,
        **_rates("prompt", started.prompt_tokens - finished.cached_tokens, finished.prefill_s),
        **_rates("predicted", finished.completion_tokens, finished.decode_s),
    }


def _rates(phase: str, tokens: int, seconds: float) -> Json:
    return {
        f"{phase}_n": tokens,
        f"{phase}_ms": 1000 * seconds,
        f"{phase}_per_token_ms": 1000 * seconds / tokens if tokens else 0.0,
        f"{phase}_per_second": tokens / seconds if seconds else 0.0,
    }
