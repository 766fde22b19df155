"""One sequence's rows of logits from one step, taken a token at a time.

How a row is steered depends on the token before it, through the grammar and the penalties. So a
row is touched only once the guess that led to it has proved right.
"""

import numpy as np

from wakeful_api.contract.generation import Token
from wakeful_runtime.engine.outputs import TokenWithLogprobs
from wakeful_runtime.engine.sample.device_logits import DeviceLogits, Logits
from wakeful_runtime.engine.sample.edits import LogitsEdits
from wakeful_runtime.engine.sample.filters import Floats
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
        guesses: list[int],
    ) -> None:
        self.sequence = sequence
        self.logits: Logits = rows[:1]
        """The one row that the next token is drawn from."""
        self.edits: LogitsEdits | None = None
        """The steering that it still lacks, if it is on a device."""
        self._answer = output_processor
        self._rows = rows
        self._guesses = guesses
        self._row = 0

    @property
    def draw(self) -> SamplingMetadata:
        return SamplingMetadata(
            self.sequence.sampling, self.sequence.seed, len(self.sequence.token_ids)
        )

    def apply_logits_processors(self) -> None:
        sequence = self.sequence
        if not sequence.logits_pipeline:
            return
        if isinstance(self.logits, DeviceLogits) and not sequence.logprobs_after_sampling:
            self.edits = sequence.logits_pipeline.edits(sequence.token_ids, self._answer)
        if self.edits is None:
            self.steer_on_host()

    def steer_on_host(self) -> None:
        # The model's own row is kept for the score.
        logits = self._own_logits().copy()
        if logits_pipeline := self.sequence.logits_pipeline:
            logits_pipeline.apply(logits, self.sequence.token_ids, self._answer)
        self.logits, self.edits = logits[None], None

    def take(self, drawn: int) -> tuple[Token | TokenWithLogprobs | None, OutputDelta]:
        """There is no event for a token that was dictated."""
        if drawn == NO_TOKEN:
            raise FloatingPointError("the model's logits are not finite: try a wider dtype")
        sequence, is_dictated = self.sequence, bool(self.sequence.forced_token_ids)
        token = sequence.forced_token_ids.popleft() if is_dictated else drawn
        if sequence.logits_pipeline and sequence.logits_pipeline.mirostat:
            sequence.logits_pipeline.mirostat.observe(token)
        sequence.token_ids.append(token)
        release = self._answer.push(token, is_at_limit=sequence.is_at_limit)
        if is_dictated:
            return None, release
        event = Token(
            index=sequence.num_output_tokens - 1,
            id=token,
            text=release.text,
            reasoning=release.reasoning,
            tool_calls=release.tool_calls,
            is_last=True if release.reason else None,
        )
        if sequence.num_logprobs is None:
            return event, release
        if sequence.logprobs_after_sampling:
            logits = processed_logits(np.asarray(self.logits)[0], sequence.sampling)
        else:
            logits = self._own_logits()
        return TokenWithLogprobs(
            event, compute_logprobs(logits, token, sequence.num_logprobs)
        ), release

    def follow_guess(self) -> bool:
        """Moves to the next row, if the token just taken is the one that was guessed."""
        if self._guesses[self._row : self._row + 1] != self.sequence.token_ids[-1:]:
            return False
        self._row += 1
        self.logits = self._rows[self._row : self._row + 1]
        return True

    def _own_logits(self) -> Floats:
        logits: Floats = np.asarray(self._rows[self._row : self._row + 1])[0]
        return logits


def sample_tokens(turns: list[SequenceSampler]) -> list[int]:
    """One token for each, drawn where its row is. The turns are all of one step."""
    tokens: dict[SequenceSampler, int] = {}
    if remote := {each: each.logits for each in turns if isinstance(each.logits, DeviceLogits)}:
        source, rows = next(iter(remote.values())).source, [x.rows[0] for x in remote.values()]
        drawn = source.sample(rows, [x.draw for x in remote], [x.edits for x in remote], None)
        for turn, token in zip(remote, drawn, strict=True):
            if token == NO_TOKEN and turn.edits:
                # The steering has a way out of having banned every token, or a reason to give.
                turn.steer_on_host()
            else:
                tokens[turn] = token
    here = [turn for turn in turns if turn not in tokens]
    drawn = sample([np.asarray(turn.logits)[0] for turn in here], [turn.draw for turn in here])
    tokens.update(zip(here, drawn, strict=True))
    return [tokens[turn] for turn in turns]
