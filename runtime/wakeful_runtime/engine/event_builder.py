"""Makes a request's events of the engine's outputs. It runs on the event loop, beside the engine.

The engine ends a sequence at an end-of-sequence token, at its length limit and with its grammar.
Only the text shows a stop string, so the engine may have sampled a few tokens more by the time that
it is told. Those are dropped here, and are not counted.
"""

import logging
from dataclasses import dataclass

from wakeful_api.contract.errors import ErrorCode, Problem, RequestError
from wakeful_api.contract.generation import Aborted, Finished, Token
from wakeful_runtime.engine.outputs import (
    PoolingOutput,
    PromptLogprobs,
    SampledToken,
    SequenceOutput,
)
from wakeful_runtime.engine.sample.logprobs import LogprobsArrays
from wakeful_runtime.engine.sequence import Sequence

logger = logging.getLogger(__name__)

_FAILED = Problem(
    code=ErrorCode.INTERNAL,
    message="The model failed on this request. The replica's log has the cause.",
)


@dataclass(frozen=True, slots=True)
class TokenWithLogprobs:
    """The logprobs stay arrays until a client reads them, since messages take more memory."""

    token: Token
    logprobs: LogprobsArrays


SequenceEvent = Token | TokenWithLogprobs | PromptLogprobs | PoolingOutput | Finished | Aborted


class EventBuilder:
    def __init__(self, sequence: Sequence) -> None:
        """Make it before the engine gets the sequence, and starts to change it."""
        self.sequence = sequence
        self.has_ended = False
        """Whether the last event has been made. The engine may still have to be told."""
        self._num_tokens = sequence.num_output_tokens
        self._num_sent = self._num_tokens + len(sequence.forced_token_ids)
        self._max_tokens = sequence.max_length - sequence.num_prompt_tokens

    def push(self, output: SequenceOutput, now: float) -> list[SequenceEvent]:
        """`now` is by the engine's clock."""
        if self.has_ended:
            return []
        if isinstance(output, int):
            output = SampledToken(output)
        elif not isinstance(output, SampledToken):
            self.has_ended = not isinstance(output, PromptLogprobs)
            return [output]
        try:
            return self._token_events(output, now)
        except Exception as error:
            self.has_ended = True
            return [aborted_by(error)]

    def _token_events(self, token: SampledToken, now: float) -> list[SequenceEvent]:
        processor = self.sequence.output_processor
        self._num_tokens = count = self._num_tokens + 1
        delta = token.delta or processor.push(token.id, is_at_limit=count >= self._max_tokens)
        events: list[SequenceEvent] = []
        if count > self._num_sent:
            event = Token(
                index=count - 1,
                id=token.id,
                text=delta.text,
                reasoning=delta.reasoning,
                tool_calls=delta.tool_calls,
                is_last=True if delta.reason else None,
            )
            events.append(TokenWithLogprobs(event, token.logprobs) if token.logprobs else event)
        if delta.reason:
            self.has_ended = True
            finished = self.sequence.finished(
                delta.reason,
                delta.stop,
                completion_tokens=count,
                reasoning_tokens=processor.reasoning_tokens,
                now=now,
            )
            events.append(finished)
        return events


def aborted_by(error: Exception) -> Aborted:
    """Logs an error that is not the request's own, and keeps its text from the client."""
    if isinstance(error, RequestError):
        return Aborted(problem=error.problem)
    logger.error("A request failed in the engine.", exc_info=error)
    return Aborted(problem=_FAILED)
