"""One step of the engine: schedule, propose draft tokens, run the model, sample, and report."""

import logging
import time
from collections.abc import Callable

import numpy as np

from wakeful_api.contract.errors import ErrorCode, FatalError, Problem, RequestError
from wakeful_api.contract.generation import Aborted, FinishReason
from wakeful_runtime.engine.batch_limits import BatchLimits
from wakeful_runtime.engine.kv_cache.block_pool import BlockPool
from wakeful_runtime.engine.kv_cache.manager import KVCacheManager
from wakeful_runtime.engine.outputs import (
    EngineCoreOutput,
    MeanPooler,
    PoolingOutput,
    PromptLogprobs,
    SequenceOutput,
    StepStats,
)
from wakeful_runtime.engine.runner import ModelRunner
from wakeful_runtime.engine.sample.device_logits import Logits
from wakeful_runtime.engine.scheduler import ScheduledSequence, Scheduler
from wakeful_runtime.engine.sequence import Sequence
from wakeful_runtime.engine.sequence_sampler import SequenceSampler, sample_tokens
from wakeful_runtime.engine.spec_decode.cost_model import SpeculationCostModel
from wakeful_runtime.engine.spec_decode.proposer import Proposer
from wakeful_runtime.processing.output.processor import OutputProcessor

logger = logging.getLogger(__name__)

_FAILED = Problem(
    code=ErrorCode.INTERNAL,
    message="The model failed on this request. The replica's log has the cause.",
)


class EngineCore:
    """Used from one thread. Others may only read its counts.

    A `FatalError` ends the replica. Any other error ends only the sequence that caused it.
    """

    def __init__(
        self,
        runner: ModelRunner,
        limits: BatchLimits,
        *,
        block_count: int,
        state_count: int = 0,
        proposer: Proposer | None = None,
        idle_work: Callable[[], bool] | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        """The runner must have allocated `block_count` blocks and `state_count` slots."""
        self.info = info = runner.info
        self.max_num_seqs = limits.max_num_seqs
        self.idle_work = idle_work
        """Does a short piece of what can wait until no request does. False if there was none."""
        self._kv_cache = KVCacheManager(
            block_count,
            info.block_size,
            info.cache_groups,
            state_count=state_count,
            max_chunk_tokens=limits.max_chunk_tokens,
            enable_prefix_caching=info.is_batched,
        )
        self.block_pool = self._kv_cache.pool
        self.state_pool = self._kv_cache.states.pool if self._kv_cache.states else BlockPool(0)
        self.scheduler = Scheduler(info, self._kv_cache, limits, on_release=self._release)
        self.num_draft_tokens = 0
        self.num_accepted_tokens = 0
        self.last_step: StepStats | None = None
        self._runner = runner
        self._proposer = proposer
        self._cost_model = SpeculationCostModel()
        self._clock = clock
        self._sequences: dict[int, Sequence] = {}
        self._output_processors: dict[int, OutputProcessor] = {}
        self._outputs: list[EngineCoreOutput] = []
        self._forward_s = 0.0
        self._has_failed = False

    @property
    def has_work(self) -> bool:
        return bool(self._sequences)

    def add(self, sequence: Sequence, output_processor: OutputProcessor | None) -> None:
        """Only a sequence that is to be pooled has no output processor."""
        sequence.queued_at = self._clock()
        self._sequences[sequence.id] = sequence
        if output_processor:
            self._output_processors[sequence.id] = output_processor
        self.scheduler.add(sequence)

    def cancel(self, sequence_id: int) -> None:
        if sequence := self._sequences.pop(sequence_id, None):
            self._output_processors.pop(sequence_id, None)
            self.scheduler.remove(sequence)

    def step(self) -> list[EngineCoreOutput]:
        started_at = self._clock()
        batch = self.scheduler.schedule()
        scheduled_at = self._clock()
        admitted = [each.sequence for each in batch if each.sequence.scheduled_at is None]
        for sequence in admitted:
            sequence.scheduled_at = scheduled_at
        is_prefill = not all(each.sequence.is_decoding for each in batch)
        self._forward_s, self._has_failed = 0.0, False
        if not self.info.is_batched:
            for scheduled in batch:
                self._execute([scheduled])
        elif self._proposer and not is_prefill:
            self._execute_with_drafts(batch, self._proposer)
        else:
            self._execute(batch)
        self.last_step = StepStats(
            batch_size=len(batch),
            is_prefill=is_prefill,
            num_admitted=len(admitted),
            has_failed=self._has_failed,
            scheduling_s=scheduled_at - started_at,
            forward_s=self._forward_s,
            sampling_s=self._clock() - scheduled_at - self._forward_s,
        )
        outputs, self._outputs = self._outputs, []
        return outputs

    def _execute_with_drafts(self, batch: list[ScheduledSequence], proposer: Proposer) -> None:
        started_at, sequences = self._clock(), [each.sequence for each in batch]
        max_tokens = self._kv_cache.max_draft_tokens(len(batch))
        budget = self._cost_model.budget(len(batch))
        budget = budget._replace(max_tokens=max_tokens, allocate=self._allocate_drafts)
        try:
            drafts = proposer.propose(sequences, budget)
        except FatalError:
            raise
        except Exception:
            logger.exception("Speculation failed, and is off until the replica restarts.")
            self._proposer = None
            self._execute(batch)
            return
        for scheduled, sequence, proposal in zip(batch, sequences, drafts, strict=True):
            if self._allocate_drafts(sequence, len(draft := proposal[:max_tokens])):
                scheduled.draft_token_ids = draft
        proposed = sum(len(each.draft_token_ids) for each in batch)
        accepted_before = sum(each.num_accepted_tokens for each in sequences)
        proposed_at = self._clock()
        self._execute(batch)
        for sequence in sequences:
            self._kv_cache.reject_drafts(sequence.blocks)
        accepted = sum(each.num_accepted_tokens for each in sequences) - accepted_before
        self.num_draft_tokens += proposed
        self.num_accepted_tokens += accepted
        self._cost_model.record(
            len(batch),
            proposed=proposed,
            accepted=accepted,
            propose_s=proposed_at - started_at,
            verify_s=self._clock() - proposed_at,
        )

    def _allocate_drafts(self, sequence: Sequence, count: int) -> bool:
        return self._kv_cache.allocate(sequence.blocks, len(sequence.token_ids), draft_tokens=count)

    def _execute(self, batch: list[ScheduledSequence]) -> None:
        try:
            model_outputs = self._forward(batch)
        except FatalError:
            raise
        except Exception as error:
            self._has_failed = True
            if len(batch) == 1:
                self._fail(batch[0].sequence, error)
            # Nothing says which sequence is at fault, so each is computed again alone.
            elif self.info.state_bytes:
                self.scheduler.retry_alone(batch)
            else:
                for scheduled in batch:
                    self._execute([scheduled])
            return
        samplers = []
        for scheduled, rows in zip(batch, model_outputs, strict=True):
            try:
                if sampler := self._commit(scheduled, rows):
                    samplers.append(sampler)
            except Exception as error:
                self._fail(scheduled.sequence, error)
        while samplers:
            samplers = self._sample(self._apply_logits_processors(samplers))

    def _forward(self, batch: list[ScheduledSequence]) -> list[Logits]:
        """Returns each sequence's logits or, if it is pooled, its hidden states."""
        inputs = [each.for_runner(self._kv_cache) for each in batch]
        started_at = self._clock()
        logits = self._runner.forward(inputs)
        self._forward_s += (seconds := self._clock() - started_at)
        num_tokens = sum(len(each.token_ids) for each in inputs)
        self.scheduler.mixed_budget.record(len(inputs), num_tokens, seconds)
        is_pooling = any(each.num_hidden_states for each in inputs)
        states = self._runner.hidden_states() if is_pooling else logits
        outputs = []
        for each in inputs:
            num_logits, num_states = each.num_logits, each.num_hidden_states
            outputs.append(states[:num_states] if num_states else logits[:num_logits])
            logits, states = logits[num_logits:], states[num_states:]
        return outputs

    def _commit(self, scheduled: ScheduledSequence, rows: Logits) -> SequenceSampler | None:
        """Marks the sequence's own tokens as computed. Returns a sampler if a token is due."""
        sequence, collector = scheduled.sequence, scheduled.sequence.collector
        end = sequence.blocks.num_computed_tokens + scheduled.num_tokens
        self._kv_cache.commit(sequence.blocks, sequence.token_ids, end)
        if collector and len(rows):
            collector.collect(np.asarray(rows), sequence.token_ids)
        if sequence.num_uncomputed_tokens:
            return None
        if isinstance(collector, MeanPooler):
            self._end(sequence, PoolingOutput(collector.mean))
            return None
        if collector:
            self._outputs.append((sequence.id, PromptLogprobs(collector.logprobs)))
            sequence.collector, rows = None, rows[-1:]
        if sequence.is_at_limit:
            self._finish(sequence, FinishReason.LENGTH, None)
            return None
        output_processor = self._output_processors[sequence.id]
        return SequenceSampler(sequence, output_processor, rows, scheduled.draft_token_ids)

    def _apply_logits_processors(self, samplers: list[SequenceSampler]) -> list[SequenceSampler]:
        processed = []
        for sampler in samplers:
            try:
                sampler.apply_logits_processors()
                processed.append(sampler)
            except Exception as error:
                self._fail(sampler.sequence, error)
        return processed

    def _sample(self, samplers: list[SequenceSampler]) -> list[SequenceSampler]:
        """Samples a token for each. Returns those that accepted a draft token, and so go on."""
        try:
            tokens = sample_tokens(samplers)
        except FatalError:
            raise
        except Exception as error:
            if len(samplers) == 1:
                self._fail(samplers[0].sequence, error)
                return []
            return [each for sampler in samplers for each in self._sample([sampler])]
        accepted, now = [], self._clock()
        for sampler, token in zip(samplers, tokens, strict=True):
            sequence = sampler.sequence
            try:
                event, delta = sampler.append(token)
            except Exception as error:
                self._fail(sequence, error)
                continue
            if event:
                self._outputs.append((sequence.id, event))
                if sequence.first_token_at is None:
                    sequence.first_token_at = now
            if delta.reason:
                self._finish(sequence, delta.reason, delta.stop)
            elif sampler.accept_draft_token():
                sequence.num_accepted_tokens += event is not None
                self._kv_cache.commit(sequence.blocks, sequence.token_ids, len(sequence.token_ids))
                accepted.append(sampler)
        return accepted

    def _finish(self, sequence: Sequence, reason: FinishReason, stop: str | None) -> None:
        reasoning = self._output_processors[sequence.id].reasoning_tokens
        event = sequence.finished(reason, stop, reasoning_tokens=reasoning, now=self._clock())
        self._end(sequence, event)

    def _fail(self, sequence: Sequence, error: Exception) -> None:
        # A GPU's fault shows up wherever its logits are first read, which can be anywhere above.
        if isinstance(error, FatalError):
            raise error
        if isinstance(error, RequestError):
            self._end(sequence, Aborted(problem=error.problem))
        else:
            logger.error("A request failed in the engine.", exc_info=error)
            self._end(sequence, Aborted(problem=_FAILED))

    def _end(self, sequence: Sequence, output: SequenceOutput) -> None:
        self.cancel(sequence.id)
        self._outputs.append((sequence.id, output))

    def _release(self, sequence_id: int) -> None:
        self._runner.release(sequence_id)
        if self._proposer:
            self._proposer.release(sequence_id)
