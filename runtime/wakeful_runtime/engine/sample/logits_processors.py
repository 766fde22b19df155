"""The logits processors for biases, penalties and bad words. Each changes a row in place."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.sample.filters import Floats

Ids = NDArray[np.intp]


@dataclass(slots=True)
class LogitsEdits:
    """The effect of a row's processors as data, so that a row on a GPU can stay there.

    The edits are applied in this order. Ids may repeat.
    """

    biases: list[tuple[Ids, Floats]] = field(default_factory=list)
    repetitions: list[tuple[Ids, float]] = field(default_factory=list)
    """Each id's logit is divided by the penalty once, or multiplied if it is negative."""
    presences: list[tuple[Ids, float]] = field(default_factory=list)
    """Subtracted once for each id."""
    frequencies: list[tuple[Ids, float]] = field(default_factory=list)
    """Subtracted each time that an id occurs."""
    bans: list[Ids] = field(default_factory=list)
    allowed: NDArray[np.uint8] | None = None
    """A bitmask of the allowed tokens, shaped (ceil(vocab_size / 8),), lowest bit first."""


class LogitsProcessor(Protocol):
    """It replaces what it remembers and changes none of it in place, so a shallow copy is apart."""

    def apply(self, logits: Floats, tokens: list[int]) -> None:
        """`logits` is (vocab_size,). `tokens` are prompt and output, and grow between calls."""

    def add_edits(self, edits: LogitsEdits, tokens: list[int]) -> bool:
        """Adds the effect of `apply` to `edits`. Returns False if edits cannot express it."""


class LogitBiasProcessor:
    def __init__(self, biases: Mapping[int, float]) -> None:
        self._ids = np.array(list(biases), np.intp)
        self._biases = np.array(list(biases.values()), np.float32)

    def apply(self, logits: Floats, tokens: list[int]) -> None:
        logits[self._ids] += self._biases

    def add_edits(self, edits: LogitsEdits, tokens: list[int]) -> bool:
        edits.biases.append((self._ids, self._biases))
        return True


class PenaltiesProcessor:
    def __init__(self, sampling: SamplingParams, *, first: int, prompt_length: int) -> None:
        """Tokens before `first` never count."""
        self._sampling = sampling
        self._first = first
        self._prompt_length = prompt_length
        self._history: Ids = np.empty(0, np.intp)

    def apply(self, logits: Floats, tokens: list[int]) -> None:
        sampling = self._sampling
        repeated, counted = self._penalized_tokens(tokens)
        # An id that occurs twice in an assignment is still changed once.
        if (penalty := sampling.repetition_penalty) != 1:
            before = logits[repeated]
            logits[repeated] = np.where(before < 0, before * penalty, before / penalty)
        if sampling.presence_penalty:
            logits[counted] -= sampling.presence_penalty
        if sampling.frequency_penalty:
            np.subtract.at(logits, counted, np.float32(sampling.frequency_penalty))

    def add_edits(self, edits: LogitsEdits, tokens: list[int]) -> bool:
        sampling = self._sampling
        repeated, counted = self._penalized_tokens(tokens)
        if sampling.repetition_penalty != 1:
            edits.repetitions.append((repeated, sampling.repetition_penalty))
        if sampling.presence_penalty:
            edits.presences.append((counted, sampling.presence_penalty))
        if sampling.frequency_penalty:
            edits.frequencies.append((counted, sampling.frequency_penalty))
        return True

    def _penalized_tokens(self, tokens: list[int]) -> tuple[Ids, Ids]:
        """Returns the tokens for the repetition penalty, and those for the other two."""
        added = np.array(tokens[len(self._history) :], np.intp)
        history = self._history = np.concatenate([self._history, added])
        if (window := self._sampling.penalty_window) is None:
            return history[self._first :], history[self._prompt_length :]
        recent = history[max(len(history) - window, self._first) :]
        return recent, recent


class _BanProcessor(ABC):
    def apply(self, logits: Floats, tokens: list[int]) -> None:
        for banned in self._banned(tokens):
            logits[banned] = -np.inf

    def add_edits(self, edits: LogitsEdits, tokens: list[int]) -> bool:
        edits.bans += self._banned(tokens)
        return True

    @abstractmethod
    def _banned(self, tokens: list[int]) -> Iterator[Ids]: ...


class BadTokenSequencesProcessor(_BanProcessor):
    """Bans the last token of each sequence when the tokens before it have just been generated."""

    def __init__(self, sequences: Iterable[list[int]]) -> None:
        self._completions: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for *prefix, last in sequences:
            self._completions[tuple(prefix)].append(last)
        self._lengths = {len(prefix) for prefix in self._completions}

    def _banned(self, tokens: list[int]) -> Iterator[Ids]:
        for length in self._lengths:
            if completions := self._completions.get(tuple(tokens[max(len(tokens) - length, 0) :])):
                yield np.array(completions, np.intp)


class TokenBytesIndex:
    """Finds tokens by the bytes that they decode to."""

    def __init__(self, token_bytes: list[bytes]) -> None:
        self.token_bytes = token_bytes
        self.longest = max(map(len, token_bytes))
        self._order = np.array(
            sorted(range(len(token_bytes)), key=token_bytes.__getitem__), np.intp
        )
        self._sorted = sorted(token_bytes)
        # No text has this byte, so no match runs from one token into the next.
        self._joined = b"\xff".join(token_bytes)
        self._ends = list(accumulate(len(each) + 1 for each in token_bytes))

    def starting_with(self, text: bytes) -> Ids:
        first, end = (bisect_left(self._sorted, each) for each in (text, text + b"\xff"))
        return self._order[first:end]

    def containing(self, text: bytes) -> Iterator[int]:
        at = self._joined.find(text)
        while at >= 0:
            yield (token := bisect_left(self._ends, at + 1))
            at = self._joined.find(text, self._ends[token])


class BadWordsProcessor(_BanProcessor):
    """Bans each token that would complete a bad word in the output, however it is tokenized.

    Banning only the word's usual tokens is not enough, since a model then spells it with others.
    """

    def __init__(self, texts: set[bytes], index: TokenBytesIndex, *, prompt_length: int) -> None:
        self._token_bytes = index.token_bytes
        self._num_read = prompt_length
        self._tail = b""
        containing = {token for text in texts for token in index.containing(text)}
        self.always_banned = np.array(list(containing), np.intp)
        self._completions: dict[bytes, list[Ids]] = defaultdict(list)
        for text in texts:
            for cut in range(max(len(text) - index.longest, 1), len(text)):
                if len(completions := index.starting_with(text[cut:])):
                    self._completions[text[:cut]].append(completions)
        self._lengths = {len(prefix) for prefix in self._completions}
        self._longest = max(self._lengths, default=1)

    def _banned(self, tokens: list[int]) -> Iterator[Ids]:
        added = b"".join(self._token_bytes[token] for token in tokens[self._num_read :])
        self._tail, self._num_read = (self._tail + added)[-self._longest :], len(tokens)
        yield self.always_banned
        for length in self._lengths:
            yield from self._completions.get(self._tail[-length:], ())
