"""Which rows of a step's logits belong to which sequence, and what each needs done to it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.outputs import PromptLogprobsCollector
from wakeful_runtime.engine.sample.device_logits import DeviceLogits, SamplingBatch
from wakeful_runtime.engine.sample.filters import Floats
from wakeful_runtime.engine.sample.logits_processors import LogitsEdits
from wakeful_runtime.engine.sample.logprobs import NOT_FINITE, LogprobsArrays, compute_logprobs
from wakeful_runtime.engine.sample.sampler import NO_TOKEN, SamplingMetadata, processed_logits
from wakeful_runtime.engine.scheduler import Batch, ScheduledSequence
from wakeful_runtime.engine.sequence import Sequence

if TYPE_CHECKING:
    from wakeful_runtime.engine.sample.torch_sampler import PendingSamples


class HostRow:
    """One row of logits on the host, after the sequence's logits processors."""

    def __init__(self, scheduled: ScheduledSequence, raw_logits: Floats) -> None:
        sequence = scheduled.sequence
        self.scheduled = scheduled
        self.metadata = SamplingMetadata(sequence.sampling, sequence.seed, len(sequence.token_ids))
        self.logits = self._raw_logits = raw_logits
        if pipeline := sequence.logits_pipeline:
            self.logits = raw_logits.copy()  # The model's own row is kept for logprobs.
            pipeline.apply(self.logits, sequence.token_ids, sequence.output_processor)

    def choose(self, sampled: int) -> tuple[int, LogprobsArrays | None]:
        """Returns the sampled token with its logprobs, or in its place a forced one with none."""
        if sampled == NO_TOKEN:
            raise FloatingPointError(NOT_FINITE)
        sequence = self.scheduled.sequence
        token = sequence.forced_token_ids[0] if sequence.forced_token_ids else sampled
        if sequence.logits_pipeline and sequence.logits_pipeline.mirostat:
            sequence.logits_pipeline.mirostat.observe(token)
        if sequence.num_logprobs is None or sequence.forced_token_ids:
            return token, None
        logits = self._raw_logits
        if sequence.logprobs_after_sampling:
            logits = processed_logits(self.logits, sequence.sampling)
        return token, compute_logprobs(logits, token, sequence.num_logprobs)


@dataclass(frozen=True, slots=True)
class PromptRows:
    """Rows of a step's logits, and the tokens of a prompt that they predict."""

    sequence: Sequence
    collector: PromptLogprobsCollector
    first_row: int
    token_ids: list[int]
    is_last: bool


class DeviceRows:
    """The rows of a step that are sampled on the device, from their launch to their results."""

    _samples: "PendingSamples"

    def __init__(self, logits: DeviceLogits, prompts: list[PromptRows]) -> None:
        self.prompts = prompts
        self.owners: list[ScheduledSequence] = []
        """For each token to sample. A sequence has a further one for each of its draft tokens."""
        self._logits = logits
        self._batch = batch = SamplingBatch()
        for each in prompts:
            batch.prompt_rows += logits.rows[each.first_row : each.first_row + len(each.token_ids)]
            batch.prompt_token_ids += each.token_ids
            batch.num_logprobs = max(batch.num_logprobs, each.collector.num_logprobs)

    def add_plain(self, due: Batch) -> Batch:
        """Adds all at once those that need one row sampled as it is. Returns the others."""
        plain, others = [], []
        for scheduled in due:
            sequence = scheduled.sequence
            if (
                sequence.logits_pipeline
                or sequence.samples_on_host
                or sequence.forced_token_ids
                or scheduled.draft_token_ids
            ):
                others.append(scheduled)
            else:
                plain.append(scheduled)
        batch, rows, sequences = self._batch, self._logits.rows, [each.sequence for each in plain]
        numbered = enumerate(sequences, len(self.owners))
        batch.logprob_indices += [n for n, each in numbered if each.num_logprobs is not None]
        self.owners += plain
        batch.rows += [rows[each.row] for each in plain]
        batch.positions += [len(each.token_ids) for each in sequences]
        batch.packed_samplings += [each.packed_sampling for each in sequences]
        return others

    def add(self, scheduled: ScheduledSequence) -> bool:
        """Returns False, and adds nothing, if the sequence must be sampled on the host."""
        sequence = scheduled.sequence
        if sequence.samples_on_host or sequence.forced_token_ids:
            return False
        drafts = scheduled.draft_token_ids
        if drafts and sequence.output_processor.is_constrained:
            drafts = ()
        if sequence.logits_pipeline:
            if (edits := _edits(sequence, drafts)) is None:
                return False
            self._batch.edits.update(enumerate(edits, len(self.owners)))
        batch, row, position = self._batch, scheduled.row, len(sequence.token_ids)
        for nth in range(1 + len(drafts)):
            if sequence.num_logprobs is not None:
                batch.logprob_indices.append(len(self.owners))
            self.owners.append(scheduled)
            batch.rows.append(self._logits.rows[row + nth])
            batch.positions.append(position + nth)
            batch.packed_samplings.append(sequence.packed_sampling)
        return True

    def launch(self, *, feeds_next_step: bool) -> None:
        batch, owners = self._batch, self.owners
        counts = [owners[index].sequence.num_logprobs or 0 for index in batch.logprob_indices]
        batch.num_logprobs = max([batch.num_logprobs, *counts])
        batch.feeds_next_step = feeds_next_step
        self._samples = self._logits.source.sample(batch)

    def wait(self) -> tuple[list[int], list[LogprobsArrays | None], list[list[LogprobsArrays]]]:
        """Returns a token and its logprobs for each owner, and the logprobs of each prompt."""
        output = self._samples.result()
        logprobs: list[LogprobsArrays | None] = [None] * len(self.owners)
        if not (self._batch.logprob_indices or self.prompts):
            return output.token_ids, logprobs, []
        rows = zip(output.logprob_ids, output.logprobs, strict=True)
        for index in self._batch.logprob_indices:
            logprobs[index] = _cut(*next(rows), self.owners[index].sequence.num_logprobs or 0)
        of_prompts = [
            [_cut(*next(rows), each.collector.num_logprobs) for _ in each.token_ids]
            for each in self.prompts
        ]
        return output.token_ids, logprobs, of_prompts


def _cut(ids: NDArray[np.int32], logprobs: Floats, alternatives: int) -> LogprobsArrays:
    """The device takes as many alternatives of every row as any row needs."""
    if len(ids) > 1 + alternatives:
        ids, logprobs = ids[: 1 + alternatives], logprobs[: 1 + alternatives]
    return LogprobsArrays(ids, logprobs)


def _edits(sequence: Sequence, drafts: tuple[int, ...]) -> list[LogitsEdits] | None:
    """For the next token's row, and for each further one as if the drafts before it were kept."""
    pipeline, token_ids = sequence.logits_pipeline, sequence.token_ids
    assert pipeline
    found = []
    for nth in range(1 + len(drafts)):
        if nth:
            pipeline, token_ids = pipeline.fork(), [*token_ids, drafts[nth - 1]]
        if (edits := pipeline.edits(token_ids, sequence.output_processor)) is None:
            return None
        found.append(edits)
    return found
