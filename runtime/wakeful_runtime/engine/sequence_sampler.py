"""Samples each sequence's tokens from the logits of a step, which also verifies its draft tokens.

A device samples all of a step's rows at once, those after draft tokens too, and the host then keeps
the tokens up to the first that differs from its draft. On the host, sampling a row takes time, so
one is touched only once the draft token that led to it has been accepted. The same goes for the
rows of a sequence with a grammar, which cannot take a token back.
"""

from math import isnan

from wakeful_api.contract.errors import FatalError
from wakeful_runtime.engine.logits_rows import DeviceRows, HostRow, PromptRows
from wakeful_runtime.engine.sample.device_logits import DeviceLogits, Logits
from wakeful_runtime.engine.sample.filters import Floats
from wakeful_runtime.engine.sample.logprobs import NOT_FINITE
from wakeful_runtime.engine.sample.sampler import NO_TOKEN, sample
from wakeful_runtime.engine.scheduler import Batch, Scheduler
from wakeful_runtime.engine.sequence_tracker import SequenceTracker


class SequenceSampler:
    def __init__(self, tracker: SequenceTracker, scheduler: Scheduler) -> None:
        self._tracker = tracker
        self._scheduler = scheduler
        self._in_flight: DeviceRows | None = None

    @property
    def has_in_flight(self) -> bool:
        return self._in_flight is not None

    def sample(
        self, due: Batch, prompts: list[PromptRows], logits: Logits, *, may_overlap: bool
    ) -> None:
        """With `may_overlap`, the tokens stay in flight, unless a row must come to the host."""
        while due or prompts:
            if isinstance(logits, DeviceLogits):
                due = self._sample_on_device(due, prompts, logits, may_overlap=may_overlap)
            else:
                due = self._sample_on_host(due, [logits[each.row] for each in due])
            prompts, may_overlap = [], False

    def receive_in_flight(self) -> None:
        """Waits for any tokens in flight, and puts them in place of their placeholders."""
        if rows := self._in_flight:
            self._in_flight = None
            for scheduled in rows.owners:
                if not scheduled.sequence.has_ended:
                    scheduled.sequence.token_ids.pop()
            self._receive(rows)

    def _sample_on_host(self, due: Batch, logits: list[Floats]) -> Batch:
        """Samples a token for each. Returns those that accepted a draft token, and so go on."""
        rows = []
        for scheduled, raw_logits in zip(due, logits, strict=True):
            try:
                rows.append(HostRow(scheduled, raw_logits))
            except Exception as error:
                self._tracker.fail(scheduled.sequence, error)
        return self._sample_rows(rows)

    def _sample_rows(self, rows: list[HostRow]) -> Batch:
        try:
            tokens = sample([each.logits for each in rows], [each.metadata for each in rows])
        except Exception as error:
            if len(rows) > 1:
                return [each for row in rows for each in self._sample_rows([row])]
            self._tracker.fail(rows[0].scheduled.sequence, error)
            return []
        accepted = []
        for row, token in zip(rows, tokens, strict=True):
            try:
                if self._tracker.append(row.scheduled, *row.choose(token)):
                    accepted.append(row.scheduled)
            except Exception as error:
                self._tracker.fail(row.scheduled.sequence, error)
        return accepted

    def _sample_on_device(
        self,
        due: Batch,
        prompts: list[PromptRows],
        logits: DeviceLogits,
        *,
        may_overlap: bool = False,
    ) -> Batch:
        """Returns those that accepted a draft token, and have rows that are not sampled yet."""
        rows, on_host = DeviceRows(logits, prompts), []
        for scheduled in rows.add_plain(due):
            try:
                if not rows.add(scheduled):
                    on_host.append(scheduled)
            except Exception as error:
                self._tracker.fail(scheduled.sequence, error)
        accepted = []
        if rows.owners or prompts:
            overlaps = may_overlap and not on_host
            try:
                rows.launch(feeds_next_step=overlaps)
            except Exception as error:
                return self._sample_each_alone(due, prompts, logits, error)
            if overlaps:
                self._leave_in_flight(rows)
                return []
            accepted = self._receive(rows)
        if not (on_host := [each for each in on_host if not each.sequence.has_ended]):
            return accepted
        try:
            fetched = logits.source.fetch([logits.rows[each.row] for each in on_host])
        except Exception as error:
            return accepted + self._sample_each_alone(on_host, [], logits, error)
        return accepted + self._sample_on_host(on_host, list(fetched))

    def _sample_each_alone(
        self, due: Batch, prompts: list[PromptRows], logits: DeviceLogits, error: Exception
    ) -> Batch:
        """After an error that does not say which sequence is at fault."""
        if isinstance(error, FatalError) or len(due) + len(prompts) == 1:
            self._tracker.fail(due[0].sequence if due else prompts[0].sequence, error)
            return []
        for prompt in prompts:
            self._sample_on_device([], [prompt], logits)
        return [
            accepted
            for each in due
            if not each.sequence.has_ended
            for accepted in self._sample_on_device([each], [], logits)
        ]

    def _leave_in_flight(self, rows: DeviceRows) -> None:
        self._in_flight = rows
        for placeholder, scheduled in enumerate(rows.owners, -len(rows.owners)):
            sequence = scheduled.sequence
            sequence.token_ids.append(placeholder)
            if len(sequence.token_ids) >= sequence.max_length:
                # Whatever its last token is, another sequence can have its place in the next step.
                self._scheduler.remove(sequence)

    def _receive(self, rows: DeviceRows) -> Batch:
        """Waits for the device. Returns those whose last row here accepted a draft token."""
        try:
            tokens, logprobs, prompt_logprobs = rows.wait()
        except Exception as error:
            for sequence in [x.sequence for x in rows.owners] + [x.sequence for x in rows.prompts]:
                self._tracker.fail(sequence, error)
            return []
        for prompt, of_prompt in zip(rows.prompts, prompt_logprobs, strict=True):
            prompt.collector.logprobs += of_prompt
            if any(isnan(each.logprobs[0]) for each in of_prompt):
                self._tracker.fail(prompt.sequence, FloatingPointError(NOT_FINITE))
            elif prompt.is_last and not prompt.sequence.has_ended:
                self._tracker.report_prompt(prompt.sequence, prompt.collector)
        accepted: Batch = []
        append, previous = self._tracker.append, None
        for scheduled, token, of_token in zip(rows.owners, tokens, logprobs, strict=True):
            if scheduled is previous:
                # This row follows a draft token, and counts only if that was accepted.
                if not accepted or accepted[-1] is not scheduled:
                    continue
                accepted.pop()
            previous, sequence = scheduled, scheduled.sequence
            if sequence.has_ended:
                continue
            try:
                if token == NO_TOKEN and sequence.logits_pipeline:
                    # If every token was banned, the pipeline ends the output or names the cause.
                    self._tracker.retry_on_host(sequence)
                elif token == NO_TOKEN:
                    raise FloatingPointError(NOT_FINITE)
                elif append(scheduled, token, of_token):
                    accepted.append(scheduled)
            except Exception as error:
                self._tracker.fail(sequence, error)
        return accepted
