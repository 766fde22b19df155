"""One step of the engine: schedule, propose draft tokens, run the model, sample, and report.

With async scheduling, a step does not wait for its own tokens. They stay on the device, and each
sequence gets a placeholder. The next step is scheduled and launched with those, and only then reads
the tokens, so the device has work queued while the host is busy:

    host:    schedule 2 | launch 2 | read tokens 1 | launch sampling 2 | schedule 3 | launch 3 | ...
    device:  forward 1, sampling 1 ................| forward 2 ............... sampling 2 | ...

So penalties and grammars know every token by the time that they are needed, and only real tokens
reach the prefix cache. A sequence that turns out to have ended has computed one token too many,
which is never committed.
"""

import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from wakeful_api.contract.errors import FatalError
from wakeful_runtime.engine.batch_limits import BatchLimits
from wakeful_runtime.engine.kv_cache.block_pool import BlockPool
from wakeful_runtime.engine.kv_cache.manager import KVCacheManager
from wakeful_runtime.engine.logits_rows import PromptRows
from wakeful_runtime.engine.outputs import (
    EngineCoreOutput,
    MeanPooler,
    PoolingOutput,
    PromptLogprobsCollector,
    StepStats,
)
from wakeful_runtime.engine.runner import ModelInfo, ModelRunner, ScheduledTokens
from wakeful_runtime.engine.sample.device_logits import DeviceLogits, Logits
from wakeful_runtime.engine.sample.filters import Floats
from wakeful_runtime.engine.scheduler import Batch, Scheduler
from wakeful_runtime.engine.sequence import Sequence
from wakeful_runtime.engine.sequence_sampler import SequenceSampler
from wakeful_runtime.engine.sequence_tracker import SequenceTracker
from wakeful_runtime.engine.spec_decode.cost_model import SpeculationCostModel
from wakeful_runtime.engine.spec_decode.proposer import Proposer
from wakeful_runtime.processing.output.processor import OutputProcessor

if TYPE_CHECKING:
    from wakeful_runtime.engine.kv_cache.persistent.jobs import Transfers

logger = logging.getLogger(__name__)

_NO_STATES = np.empty((0, 0), np.float32)
# With nothing to compute, a step waits this long for the disk before it looks for new requests.
_DISK_WAIT_S = 0.005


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
        transfers: "Transfers | None" = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        """The runner must have allocated `block_count` blocks and `state_count` slots.

        With `transfers`, the prefix cache is kept on disk too.
        """
        info = runner.info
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
        if transfers:
            from wakeful_runtime.engine.kv_cache.persistent.cache import PersistentPrefixCache

            self.scheduler.persistent = PersistentPrefixCache(
                self._kv_cache,
                transfers,
                block_bytes=info.block_bytes,
                state_bytes=info.state_bytes,
            )
        self.async_scheduling = limits.max_num_seqs <= info.max_placeholders
        self.num_draft_tokens = 0
        self.num_accepted_tokens = 0
        self.last_step: StepStats | None = None
        """None if the last call of `step` only read the tokens of the one before."""
        self._runner = runner
        self._proposer = proposer
        self._cost_model = SpeculationCostModel()
        self._clock = clock
        self._tracker = SequenceTracker(self.scheduler, self._kv_cache, clock)
        self._sampler = SequenceSampler(self._tracker, self.scheduler)
        self._forward_s = 0.0
        self._has_failed = False

    @property
    def info(self) -> ModelInfo:
        return self._runner.info

    @property
    def has_work(self) -> bool:
        return bool(self._tracker.sequences)

    def add(self, sequence: Sequence, output_processor: OutputProcessor | None) -> None:
        """Only a sequence that is to be pooled has no output processor."""
        if output_processor:
            sequence.output_processor = output_processor
        self._tracker.add(sequence)

    def cancel(self, sequence_id: int) -> None:
        self._tracker.remove(sequence_id)

    def step(self) -> list[EngineCoreOutput]:
        started_at = self._clock()
        # A token in flight may end its sequence, which would make a preemption needless.
        batch = self.scheduler.schedule(may_preempt=not self._sampler.has_in_flight)
        if not batch:
            self._sampler.receive_in_flight()
            started_at = self._clock()
            batch = self.scheduler.schedule()
        if not batch and self.scheduler.persistent:
            self.scheduler.persistent.poll(_DISK_WAIT_S)
        self.last_step = self._run(batch, started_at) if batch else None
        return self._tracker.take_outputs()

    def _run(self, batch: Batch, started_at: float) -> StepStats:
        scheduled_at = self._clock()
        admitted = [each.sequence for each in batch if each.sequence.scheduled_at is None]
        for sequence in admitted:
            sequence.scheduled_at = scheduled_at
        is_prefill = not self.scheduler.is_decoding
        self._forward_s, self._has_failed = 0.0, False
        if not self.info.is_batched:
            for scheduled in batch:
                self._execute([scheduled])
        elif self._proposer and not is_prefill:
            self._execute_with_drafts(batch, self._proposer)
        else:
            # A proposer reads every token before the next step can be scheduled.
            self._execute(batch, may_overlap=self.async_scheduling and not self._proposer)
        return StepStats(
            batch_size=len(batch),
            is_prefill=is_prefill,
            num_admitted=len(admitted),
            has_failed=self._has_failed,
            scheduling_s=scheduled_at - started_at,
            forward_s=self._forward_s,
            sampling_s=self._clock() - scheduled_at - self._forward_s,
        )

    def _execute_with_drafts(self, batch: Batch, proposer: Proposer) -> None:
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
                scheduled.draft_token_ids = tuple(draft)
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

    def _execute(self, batch: Batch, *, may_overlap: bool = False) -> None:
        try:
            inputs, logits = self._forward(batch)
            is_pooling = not self.scheduler.is_decoding and any(x.num_hidden_states for x in inputs)
            hidden_states = self._runner.hidden_states() if is_pooling else _NO_STATES
        except FatalError:
            raise
        except Exception as error:
            self._recover(batch, error)
            return
        self._sampler.receive_in_flight()
        due, prompts = self._commit(batch, inputs, logits, hidden_states)
        self._sampler.sample(due, prompts, logits, may_overlap=may_overlap)

    def _forward(self, batch: Batch) -> tuple[list[ScheduledTokens], Logits]:
        kv_cache = self._kv_cache
        inputs = [each.for_runner(kv_cache) for each in batch]
        started_at = self._clock()
        logits = self._runner.forward(inputs)
        self._forward_s += (seconds := self._clock() - started_at)
        num_tokens = len(inputs)
        if self._proposer or not self.scheduler.is_decoding:
            num_tokens = sum(len(each.token_ids) for each in inputs)
        self.scheduler.mixed_budget.record(len(inputs), num_tokens, seconds)
        return inputs, logits

    def _recover(self, batch: Batch, error: Exception) -> None:
        self._has_failed = True
        starts = [each.sequence.blocks.num_computed_tokens for each in batch]
        self._sampler.receive_in_flight()
        left = [
            scheduled
            for scheduled, start in zip(batch, starts, strict=True)
            if scheduled.sequence.blocks.num_computed_tokens == start
        ]
        if len(batch) == 1 and left:
            self._tracker.fail(left[0].sequence, error)
        # Nothing says which sequence is at fault, so each is computed again alone.
        elif self.info.state_bytes:
            self.scheduler.retry_alone(left)
        else:
            for scheduled in left:
                self._execute([scheduled])

    def _commit(
        self,
        batch: Batch,
        inputs: list[ScheduledTokens],
        logits: Logits,
        hidden_states: Floats,
    ) -> tuple[Batch, list[PromptRows]]:
        """Marks the sequences' own tokens as computed.

        Returns those whose next token is due, and the prompts whose logprobs the device must take.
        """
        due: Batch = []
        prompts: list[PromptRows] = []
        commit, row, hidden_row = self._kv_cache.commit, 0, 0
        for scheduled, tokens in zip(batch, inputs, strict=True):
            sequence, first_row = scheduled.sequence, row
            row += tokens.num_logits
            hidden_row += tokens.num_hidden_states
            if sequence.blocks.num_computed_tokens != tokens.start:
                continue  # It gave up its blocks when the previous step's token came.
            end = tokens.start + scheduled.num_tokens
            scheduled.row = first_row
            try:
                commit(sequence.blocks, sequence.token_ids, end)
                if not sequence.collector:
                    if end == sequence.max_length:
                        self._tracker.finish_without_token(sequence)
                elif isinstance(sequence.collector, MeanPooler):
                    own = hidden_states[hidden_row - tokens.num_hidden_states : hidden_row]
                    self._pool(sequence, sequence.collector, own)
                else:
                    prompts += self._collect(sequence, sequence.collector, logits, first_row, row)
                    scheduled.row = row - 1
            except Exception as error:
                self._tracker.fail(sequence, error)
            if end == len(sequence.token_ids) < sequence.max_length and not sequence.has_ended:
                due.append(scheduled)
        return due, prompts

    def _pool(self, sequence: Sequence, pooler: MeanPooler, hidden_states: Floats) -> None:
        if len(hidden_states):
            pooler.collect(hidden_states, sequence.token_ids)
        if not sequence.num_uncomputed_tokens:
            self._tracker.end(sequence, PoolingOutput(pooler.mean))

    def _collect(
        self,
        sequence: Sequence,
        collector: PromptLogprobsCollector,
        logits: Logits,
        first_row: int,
        end_row: int,
    ) -> list[PromptRows]:
        """Takes a prompt's logprobs of logits on the host, or returns the rows for the device."""
        if is_last := not sequence.num_uncomputed_tokens:
            sequence.collector = None
        if not isinstance(logits, DeviceLogits):
            collector.collect(logits[first_row:end_row], sequence.token_ids)
            if is_last:
                self._tracker.report_prompt(sequence, collector)
            return []
        if is_last and sequence.is_at_limit:
            self.scheduler.remove(sequence)
        token_ids = collector.advance(end_row - first_row, sequence.token_ids)
        return [PromptRows(sequence, collector, first_row, token_ids, is_last)]

    def _release(self, sequence_id: int) -> None:
        self._runner.release(sequence_id)
        if self._proposer:
            self._proposer.release(sequence_id)
