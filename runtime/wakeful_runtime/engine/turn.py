"""One sequence's rows of logits from one step, taken a token at a time.

How a row is steered depends on the token before it, through the grammar and the penalties. So a
row is touched only once the guess that led to it has proved right.
"""

import numpy as np

from wakeful_api.contract.generation import Token
from wakeful_runtime.engine.outputs import ScoredToken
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


class Turn:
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
            self.sequence.sampling, self.sequence.seed, len(self.sequence.tokens)
        )

    def steer(self) -> None:
        sequence = self.sequence
        if not sequence.steering:
            return
        if isinstance(self.logits, DeviceLogits) and not sequence.scores_the_draw:
            self.edits = sequence.steering.edits(sequence.tokens, self._answer)
        if self.edits is None:
            self.steer_on_host()

    def steer_on_host(self) -> None:
        # The model's own row is kept for the score.
        logits = self._own_logits().copy()
        if steering := self.sequence.steering:
            steering.apply(logits, self.sequence.tokens, self._answer)
        self.logits, self.edits = logits[None], None

    def take(self, drawn: int) -> tuple[Token | ScoredToken | None, OutputDelta]:
        """There is no event for a token that was dictated."""
        if drawn == NO_TOKEN:
            raise FloatingPointError("the model's logits are not finite: try a wider dtype")
        sequence, is_dictated = self.sequence, bool(self.sequence.dictated)
        token = sequence.dictated.popleft() if is_dictated else drawn
        if sequence.steering and sequence.steering.mirostat:
            sequence.steering.mirostat.observe(token)
        sequence.tokens.append(token)
        release = self._answer.push(token, is_at_limit=sequence.is_at_limit)
        if is_dictated:
            return None, release
        event = Token(
            index=sequence.generated - 1,
            id=token,
            text=release.text,
            reasoning=release.reasoning,
            tool_calls=release.tool_calls,
            is_last=True if release.reason else None,
        )
        if sequence.alternatives is None:
            return event, release
        if sequence.scores_the_draw:
            logits = processed_logits(np.asarray(self.logits)[0], sequence.sampling)
        else:
            logits = self._own_logits()
        return ScoredToken(event, compute_logprobs(logits, token, sequence.alternatives)), release

    def follow_guess(self) -> bool:
        """Moves to the next row, if the token just taken is the one that was guessed."""
        if self._guesses[self._row : self._row + 1] != self.sequence.tokens[-1:]:
            return False
        self._row += 1
        self.logits = self._rows[self._row : self._row + 1]
        return True

    def _own_logits(self) -> Floats:
        logits: Floats = np.asarray(self._rows[self._row : self._row + 1])[0]
        return logits


def draw_tokens(turns: list[Turn]) -> list[int]:
    """One token for each, drawn where its row is. The turns are all of one step."""
    tokens: dict[Turn, int] = {}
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
