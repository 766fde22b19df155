"""Samples one sequence's tokens from its logits of one step, which verifies its draft tokens.

How a row of logits is processed depends on the token before it, through the grammar and the
penalties. So a row is touched only once the draft token that led to it has been accepted.
"""

import numpy as np

from wakeful_api.contract.generation import Token
from wakeful_runtime.engine.outputs import TokenWithLogprobs
from wakeful_runtime.engine.sample.device_logits import DeviceLogits, Logits
from wakeful_runtime.engine.sample.filters import Floats
from wakeful_runtime.engine.sample.logits_processors import LogitsEdits
from wakeful_runtime.engine.sample.logprobs import compute_logprobs
from wakeful_runtime.engine.sample.sampler import (
    NO_TOKEN,
    SamplingMetadata,
    processed_logits,
    sample,
)
from wakeful_runtime.engine.sequence import Sequence
from wakeful_runtime.processing.output.processor import OutputDelta, OutputProcessor


class SequenceSampler:
    def __init__(
        self,
        sequence: Sequence,
        output_processor: OutputProcessor,
        rows: Logits,
        draft_token_ids: list[int],
    ) -> None:
        """`rows` is (1 + len(draft_token_ids), vocab_size)."""
        self.sequence = sequence
        self.logits: Logits = rows[:1]
        """The one row that the next token is sampled from."""
        self.edits: LogitsEdits | None = None
        """The processing that the row still lacks, if it is on a device."""
        self._output_processor = output_processor
        self._rows = rows
        self._draft_token_ids = draft_token_ids
        self._row = 0

    @property
    def metadata(self) -> SamplingMetadata:
        sequence = self.sequence
        return SamplingMetadata(sequence.sampling, sequence.seed, len(sequence.token_ids))

    def apply_logits_processors(self) -> None:
        sequence = self.sequence
        if not sequence.logits_pipeline:
            return
        if isinstance(self.logits, DeviceLogits) and not sequence.logprobs_after_sampling:
            self.edits = sequence.logits_pipeline.edits(sequence.token_ids, self._output_processor)
        if self.edits is None:
            self.process_on_host()

    def process_on_host(self) -> None:
        logits = self._raw_logits().copy()  # The model's own row is kept for logprobs.
        if pipeline := self.sequence.logits_pipeline:
            pipeline.apply(logits, self.sequence.token_ids, self._output_processor)
        self.logits, self.edits = logits[None], None

    def append(self, sampled: int) -> tuple[Token | TokenWithLogprobs | None, OutputDelta]:
        """Appends the sampled token, or in its place a forced one, for which there is no event."""
        if sampled == NO_TOKEN:
            raise FloatingPointError("the model's logits are not finite: try a wider dtype")
        sequence, is_forced = self.sequence, bool(self.sequence.forced_token_ids)
        token = sequence.forced_token_ids.popleft() if is_forced else sampled
        if sequence.logits_pipeline and sequence.logits_pipeline.mirostat:
            sequence.logits_pipeline.mirostat.observe(token)
        sequence.token_ids.append(token)
        delta = self._output_processor.push(token, is_at_limit=sequence.is_at_limit)
        if is_forced:
            return None, delta
        event = Token(
            index=sequence.num_output_tokens - 1,
            id=token,
            text=delta.text,
            reasoning=delta.reasoning,
            tool_calls=delta.tool_calls,
            is_last=True if delta.reason else None,
        )
        if sequence.num_logprobs is None:
            return event, delta
        if sequence.logprobs_after_sampling:
            logits = processed_logits(np.asarray(self.logits)[0], sequence.sampling)
        else:
            logits = self._raw_logits()
        logprobs = compute_logprobs(logits, token, sequence.num_logprobs)
        return TokenWithLogprobs(event, logprobs), delta

    def accept_draft_token(self) -> bool:
        """Moves to the next row, if the token just appended equals the draft token."""
        if self._draft_token_ids[self._row : self._row + 1] != self.sequence.token_ids[-1:]:
            return False
        self._row += 1
        self.logits = self._rows[self._row : self._row + 1]
        return True

    def _raw_logits(self) -> Floats:
        logits: Floats = np.asarray(self._rows[self._row : self._row + 1])[0]
        return logits


def sample_tokens(samplers: list[SequenceSampler]) -> list[int]:
    """Samples one token for each, on the device that holds its row. All must be of one step."""
    tokens: dict[SequenceSampler, int] = {}
    on_device = {each: each.logits for each in samplers if isinstance(each.logits, DeviceLogits)}
    if on_device:
        sampled = next(iter(on_device.values())).source.sample(
            rows=[logits.rows[0] for logits in on_device.values()],
            metadata=[each.metadata for each in on_device],
            edits=[each.edits for each in on_device],
        )
        for sampler, token in zip(on_device, sampled, strict=True):
            if token == NO_TOKEN and sampler.edits:
                # If every token was banned, the pipeline ends the output or names the cause.
                sampler.process_on_host()
            else:
                tokens[sampler] = token
    on_host = [each for each in samplers if each not in tokens]
    rows = [np.asarray(each.logits)[0] for each in on_host]
    tokens.update(zip(on_host, sample(rows, [each.metadata for each in on_host]), strict=True))
    return [tokens[each] for each in samplers]
