"""One step of the engine: schedule, guess, compute, draw, and say what came of it."""

import logging
import time
from collections.abc import Callable

import numpy as np

from wakeful_api.contract.errors import ErrorCode, FatalError, Problem, RequestError
from wakeful_api.contract.generation import Aborted, FinishReason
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
from wakeful_runtime.engine.scheduler import Chunking, Scheduler, Work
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
    """Used from one thread. Others may only read its counts."""

    def __init__(
        self,
        runner: ModelRunner,
        *,
        block_count: int,
        max_running: int,
        chunking: Chunking,
        proposer: Proposer | None = None,
        draft_cache_bytes: int = 0,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        """The runner must have allocated `block_count` blocks."""
        self.info = info = runner.info
        self.max_running = max_running
        self.cache_bytes = block_count * info.block_bytes * info.shards + draft_cache_bytes
        self.block_pool = KVCacheManager(
            block_count, info.block_size, shares_prefixes=info.is_batched
        )
        self.scheduler = Scheduler(
            self.block_pool,
            max_running=max_running,
            chunking=chunking if info.is_batched else None,
            has_encoder=info.is_encoder_decoder,
            on_release=self._release,
        )
        self.num_draft_tokens = 0
        self.num_accepted_tokens = 0
        self.last_step: StepStats | None = None
        self._runner = runner
        self._guesser = proposer
        self._pacer = SpeculationCostModel()
        self._clock = clock
        self._live: dict[int, Sequence] = {}
        self._answers: dict[int, OutputProcessor] = {}
        self._outputs: list[EngineCoreOutput] = []
        self._forward_s = 0.0
        self._has_failed = False

    @property
    def has_work(self) -> bool:
        return bool(self._live)

    def add(self, sequence: Sequence, output_processor: OutputProcessor | None) -> None:
        """Only a sequence that is to be pooled has no answer."""
        sequence.added_at = self._clock()
        self._live[sequence.id] = sequence
        if output_processor:
            self._answers[sequence.id] = output_processor
        self.scheduler.add(sequence)

    def cancel(self, sequence_id: int) -> None:
        if sequence := self._live.pop(sequence_id, None):
            self._answers.pop(sequence_id, None)
            self.scheduler.remove(sequence)

    def step(self) -> list[EngineCoreOutput]:
        began = self._clock()
        batch = self.scheduler.schedule()
        scheduled = self._clock()
        admitted = [work.sequence for work in batch if work.sequence.begun_at is None]
        for sequence in admitted:
            sequence.begun_at = scheduled
        is_prefill = not all(work.sequence.is_decoding for work in batch)
        self._forward_s, self._has_failed = 0.0, False
        if not self.info.is_batched:
            for work in batch:
                self._run([work])
        elif self._guesser and not is_prefill:
            self._run_with_guesses(batch, self._guesser)
        else:
            self._run(batch)
        self.last_step = StepStats(
            size=len(batch),
            is_prefill=is_prefill,
            admitted=len(admitted),
            has_failed=self._has_failed,
            scheduling_s=scheduled - began,
            forward_s=self._forward_s,
            sampling_s=self._clock() - scheduled - self._forward_s,
        )
        outputs, self._outputs = self._outputs, []
        return outputs

    def _run_with_guesses(self, batch: list[Work], proposer: Proposer) -> None:
        began = self._clock()
        try:
            guesses = proposer.propose(
                [work.sequence for work in batch], self._pacer.budget(len(batch))
            )
        except FatalError:
            raise
        except Exception:
            logger.exception("Speculation failed, and is off until the replica restarts.")
            self._guesser = None
            self._run(batch)
            return
        for work, tokens in zip(batch, guesses, strict=True):
            sequence = work.sequence
            if self.block_pool.allocate(sequence.table, len(sequence.token_ids) + len(tokens)):
                work.guesses = tokens
        guessed = sum(len(work.guesses) for work in batch)
        accepted_before = sum(work.sequence.num_accepted_tokens for work in batch)
        guessed_at = self._clock()
        self._run(batch)
        accepted = sum(work.sequence.num_accepted_tokens for work in batch) - accepted_before
        self.num_draft_tokens += guessed
        self.num_accepted_tokens += accepted
        self._pacer.record(
            len(batch),
            guessed=guessed,
            accepted=accepted,
            guessing_s=guessed_at - began,
            checking_s=self._clock() - guessed_at,
        )

    def _run(self, batch: list[Work]) -> None:
        try:
            outputs = self._compute(batch)
        except FatalError:
            raise
        except Exception as error:
            self._has_failed = True
            if len(batch) == 1:
                self._fail(batch[0].sequence, error)
            else:
                # Nothing says whose fault it was, and a span can be computed again.
                for work in batch:
                    self._run([work])
            return
        turns = []
        for work, rows in zip(batch, outputs, strict=True):
            try:
                if turn := self._read(work, rows):
                    turns.append(turn)
            except Exception as error:
                self._fail(work.sequence, error)
        while turns:
            turns = self._draw(self._steer(turns))

    def _compute(self, batch: list[Work]) -> list[Logits]:
        """The wanted rows of each span: logits, or for a pooled one, hidden states."""
        spans = [work.to_span() for work in batch]
        began = self._clock()
        logits = self._runner.forward(spans)
        self._forward_s += self._clock() - began
        states = (
            self._runner.hidden_states()
            if any(span.num_hidden_states for span in spans)
            else logits
        )
        outputs = []
        for span in spans:
            outputs.append(
                states[: span.num_hidden_states]
                if span.num_hidden_states
                else logits[: span.num_logits]
            )
            logits, states = logits[span.num_logits :], states[span.num_hidden_states :]
        return outputs

    def _read(self, work: Work, rows: Logits) -> SequenceSampler | None:
        """Takes in a span's own tokens. Gives a turn if there is now a token to draw."""
        sequence, reader = work.sequence, work.sequence.collector
        self.block_pool.commit(
            sequence.table, sequence.token_ids, sequence.table.computed + work.count
        )
        if reader and len(rows):
            reader.read(np.asarray(rows), sequence.token_ids)
        if sequence.num_uncomputed_tokens:
            return None
        if isinstance(reader, MeanPooler):
            self._end(sequence, PoolingOutput(reader.mean))
            return None
        if reader:
            self._outputs.append((sequence.id, PromptLogprobs(reader.scores)))
            sequence.collector, rows = None, rows[-1:]
        if sequence.is_at_limit:
            self._finish(sequence, FinishReason.LENGTH, None)
            return None
        return SequenceSampler(sequence, self._answers[sequence.id], rows, work.guesses)

    def _steer(self, turns: list[SequenceSampler]) -> list[SequenceSampler]:
        steered = []
        for turn in turns:
            try:
                turn.apply_logits_processors()
                steered.append(turn)
            except Exception as error:
                self._fail(turn.sequence, error)
        return steered

    def _draw(self, turns: list[SequenceSampler]) -> list[SequenceSampler]:
        """One token for each. Gives those that guessed it, and so have logits for another."""
        try:
            tokens = sample_tokens(turns)
        except FatalError:
            raise
        except Exception as error:
            if len(turns) == 1:
                self._fail(turns[0].sequence, error)
                return []
            return [each for turn in turns for each in self._draw([turn])]
        going_on, now = [], self._clock()
        for turn, token in zip(turns, tokens, strict=True):
            sequence = turn.sequence
            try:
                event, release = turn.take(token)
            except Exception as error:
                self._fail(sequence, error)
                continue
            if event:
                self._outputs.append((sequence.id, event))
                if sequence.first_token_at is None:
                    sequence.first_token_at = now
            if release.reason:
                self._finish(sequence, release.reason, release.stop)
            elif turn.follow_guess():
                sequence.num_accepted_tokens += event is not None
                self.block_pool.commit(sequence.table, sequence.token_ids, len(sequence.token_ids))
                going_on.append(turn)
        return going_on

    def _finish(self, sequence: Sequence, reason: FinishReason, stop: str | None) -> None:
        reasoning = self._answers[sequence.id].reasoning_tokens
        event = sequence.finished(reason, stop, reasoning_tokens=reasoning, now=self._clock())
        self._end(sequence, event)

    def _fail(self, sequence: Sequence, error: Exception) -> None:
        # Logits that are still on a GPU are read wherever they are needed, and show its faults.
        if isinstance(error, FatalError):
            raise error
        if isinstance(error, RequestError):
            self._end(sequence, Aborted(problem=error.problem))
        else:
            logger.error("A request failed in the engine.", exc_info=error)
            self._end(sequence, Aborted(problem=_FAILED))

    def _end(self, sequence: Sequence, result: SequenceOutput) -> None:
        self.cancel(sequence.id)
        self._outputs.append((sequence.id, result))

    def _release(self, sequence_id: int) -> None:
        self._runner.release(sequence_id)
        if self._guesser:
            self._guesser.release(sequence_id)
