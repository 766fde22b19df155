"""Biases, penalties and bad words. Each changes a row of logits in place."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Protocol

import numpy as np

from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.sample.edits import Ids, LogitsEdits
from wakeful_runtime.engine.sample.filters import Floats


class LogitsProcessor(Protocol):
    def apply(self, logits: Floats, tokens: list[int]) -> None:
        """`tokens` are the prompt and the answer so far. From call to call they only grow."""
        ...

    def note(self, edits: LogitsEdits, tokens: list[int]) -> bool:
        """Adds what `apply` would do to `edits`, if it can be said that way."""
        ...


class LogitBiasProcessor:
    def __init__(self, amounts: Mapping[int, float]) -> None:
        self._ids = np.array(list(amounts), np.intp)
        self._amounts = np.array(list(amounts.values()), np.float32)

    def apply(self, logits: Floats, tokens: list[int]) -> None:
        logits[self._ids] += self._amounts

    def note(self, edits: LogitsEdits, tokens: list[int]) -> bool:
        edits.biases.append((self._ids, self._amounts))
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
        repeated, counted = self._penalised(tokens)
        # An id that occurs twice in an assignment is still changed once.
        if (penalty := sampling.repetition_penalty) != 1:
            before = logits[repeated]
            logits[repeated] = np.where(before < 0, before * penalty, before / penalty)
        if sampling.presence_penalty:
            logits[counted] -= sampling.presence_penalty
        if sampling.frequency_penalty:
            np.subtract.at(logits, counted, np.float32(sampling.frequency_penalty))

    def note(self, edits: LogitsEdits, tokens: list[int]) -> bool:
        sampling = self._sampling
        repeated, counted = self._penalised(tokens)
        if sampling.repetition_penalty != 1:
            edits.repetitions.append((repeated, sampling.repetition_penalty))
        if sampling.presence_penalty:
            edits.presences.append((counted, sampling.presence_penalty))
        if sampling.frequency_penalty:
            edits.frequencies.append((counted, sampling.frequency_penalty))
        return True

    def _penalised(self, tokens: list[int]) -> tuple[Ids, Ids]:
        """The tokens that count as repeated, and those that count for presence and frequency."""
        fresh = np.array(tokens[len(self._history) :], np.intp)
        history = self._history = np.concatenate([self._history, fresh])
        if (window := self._sampling.penalty_window) is None:
            return history[self._first :], history[self._prompt_length :]
        recent = history[max(len(history) - window, self._first) :]
        return recent, recent


class _Ban(ABC):
    def apply(self, logits: Floats, tokens: list[int]) -> None:
        for banned in self._banned(tokens):
            logits[banned] = -np.inf

    def note(self, edits: LogitsEdits, tokens: list[int]) -> bool:
        edits.bans += self._banned(tokens)
        return True

    @abstractmethod
    def _banned(self, tokens: list[int]) -> Iterator[Ids]: ...


class BadTokenSequencesProcessor(_Ban):
    """Bans the last token of a run once the others are there."""

    def __init__(self, runs: Iterable[list[int]]) -> None:
        self._endings: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for *beginning, last in runs:
            self._endings[tuple(beginning)].append(last)
        self._lengths = {len(beginning) for beginning in self._endings}

    def _banned(self, tokens: list[int]) -> Iterator[Ids]:
        for length in self._lengths:
            if endings := self._endings.get(tuple(tokens[max(len(tokens) - length, 0) :])):
                yield np.array(endings, np.intp)


class TokenBytesIndex:
    """Finds tokens by their bytes."""

    def __init__(self, spellings: list[bytes]) -> None:
        self.of_token = spellings
        self.longest = max(map(len, spellings))
        self._order = np.array(sorted(range(len(spellings)), key=spellings.__getitem__), np.intp)
        self._sorted = sorted(spellings)
        # No text has this byte, so no match runs from one token into the next.
        self._joined = b"\xff".join(spellings)
        self._ends = list(accumulate(len(each) + 1 for each in spellings))

    def beginning_with(self, text: bytes) -> Ids:
        first, end = (bisect_left(self._sorted, each) for each in (text, text + b"\xff"))
        return self._order[first:end]

    def containing(self, text: bytes) -> Iterator[int]:
        at = self._joined.find(text)
        while at >= 0:
            yield (token := bisect_left(self._ends, at + 1))
            at = self._joined.find(text, self._ends[token])


class BadWordsProcessor(_Ban):
    """Bans each token that would complete a text in the answer, however the text is divided.

    Banning only its usual tokens would not do: a model spells its way round them.
    """

    def __init__(
        self, texts: set[bytes], spellings: TokenBytesIndex, *, prompt_length: int
    ) -> None:
        self._spellings = spellings.of_token
        self._read = prompt_length
        self._tail = b""
        whole = {token for text in texts for token in spellings.containing(text)}
        self.always_banned = np.array(list(whole), np.intp)
        self._endings: dict[bytes, list[Ids]] = defaultdict(list)
        for text in texts:
            for cut in range(max(len(text) - spellings.longest, 1), len(text)):
                if len(endings := spellings.beginning_with(text[cut:])):
                    self._endings[text[:cut]].append(endings)
        self._lengths = {len(beginning) for beginning in self._endings}
        self._longest = max(self._lengths, default=1)

    def _banned(self, tokens: list[int]) -> Iterator[Ids]:
        fresh = b"".join(self._spellings[token] for token in tokens[self._read :])
        self._tail, self._read = (self._tail + fresh)[-self._longest :], len(tokens)
        yield self.always_banned
        for length in self._lengths:
            yield from self._endings.get(self._tail[-length:], ())
