"""Holds the engine's sequences: appends their tokens, ends them, and gathers their outputs."""

from collections.abc import Callable

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.generation import FinishReason
from wakeful_runtime.engine.event_builder import aborted_by
from wakeful_runtime.engine.kv_cache.manager import KVCacheManager
from wakeful_runtime.engine.outputs import (
    EngineCoreOutput,
    PromptLogprobs,
    PromptLogprobsCollector,
    SampledToken,
    SequenceOutput,
)
from wakeful_runtime.engine.sample.logprobs import LogprobsArrays
from wakeful_runtime.engine.scheduler import ScheduledSequence, Scheduler
from wakeful_runtime.engine.sequence import Sequence


class SequenceTracker:
    def __init__(
        self, scheduler: Scheduler, kv_cache: KVCacheManager, clock: Callable[[], float]
    ) -> None:
        self.sequences: dict[int, Sequence] = {}
        self._scheduler = scheduler
        self._kv_cache = kv_cache
        self._clock = clock
        self._outputs: list[EngineCoreOutput] = []

    def add(self, sequence: Sequence) -> None:
        sequence.queued_at = self._clock()
        self.sequences[sequence.id] = sequence
        self._scheduler.add(sequence)

    def remove(self, sequence_id: int) -> None:
        if sequence := self.sequences.pop(sequence_id, None):
            sequence.has_ended = True
            if sequence.token_ids[-1] < 0:
                sequence.token_ids.pop()
            self._scheduler.remove(sequence)

    def take_outputs(self) -> list[EngineCoreOutput]:
        outputs, self._outputs = self._outputs, []
        return outputs

    def retry_on_host(self, sequence: Sequence) -> None:
        """Computes its last token again, since the next step may have overwritten those logits."""
        sequence.samples_on_host = True
        # From its first token on, a sequence's own blocks do not count as cache hits.
        if sequence.first_token_at is None:
            sequence.first_token_at = self._clock()
        self._scheduler.recompute(sequence)

    def append(
        self, scheduled: ScheduledSequence, token: int, logprobs: LogprobsArrays | None
    ) -> bool:
        """Returns whether the token is the next draft token, so that its row can be sampled."""
        sequence = scheduled.sequence
        token_ids, processor = sequence.token_ids, sequence.output_processor
        token_ids.append(token)
        is_at_limit = len(token_ids) >= sequence.max_length
        output: SequenceOutput
        if processor.is_constrained:
            delta = processor.push(token, is_at_limit=is_at_limit)
            output, is_last = SampledToken(token, logprobs, delta), delta.reason is not None
        else:
            output = SampledToken(token, logprobs) if logprobs else token
            is_last = is_at_limit or token in processor.eos_ids
        self._outputs.append((sequence.id, output))
        if is_forced := bool(sequence.forced_token_ids):
            sequence.forced_token_ids.popleft()
        elif sequence.first_token_at is None:
            sequence.first_token_at = self._clock()
        if is_last:
            self.remove(sequence.id)
            return False
        drafts = scheduled.draft_token_ids
        if not drafts or drafts[0] != token:
            return False
        scheduled.draft_token_ids, scheduled.row = drafts[1:], scheduled.row + 1
        sequence.num_accepted_tokens += not is_forced
        self._kv_cache.commit(sequence.blocks, token_ids, len(token_ids))
        return True

    def report_prompt(self, sequence: Sequence, collector: PromptLogprobsCollector) -> None:
        self._outputs.append((sequence.id, PromptLogprobs(collector.logprobs)))
        if sequence.num_prompt_tokens == sequence.max_length:
            self.finish_without_token(sequence)

    def finish_without_token(self, sequence: Sequence) -> None:
        finished = sequence.finished(
            FinishReason.LENGTH,
            None,
            completion_tokens=sequence.num_output_tokens,
            reasoning_tokens=0,
            now=self._clock(),
        )
        self.end(sequence, finished)

    def fail(self, sequence: Sequence, error: Exception) -> None:
        # A GPU's fault shows up wherever its logits are first read, which can be anywhere above.
        if isinstance(error, FatalError):
            raise error
        if not sequence.has_ended:
            self.end(sequence, aborted_by(error))

    def end(self, sequence: Sequence, output: SequenceOutput) -> None:
        self.remove(sequence.id)
        self._outputs.append((sequence.id, output))
