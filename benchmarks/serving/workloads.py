"""The work, which is the same for every server.

Prompts are random words of one token each, seeded by workload and round: every server gets the
same ones, and none gets one twice unless the cache is what is measured. Rates are generated tokens
over the whole time, reading the prompts included. Lengths are for `scale` 1.
"""

import asyncio
import random
import re
import statistics
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tokenizers import Tokenizer

from benchmarks.serving.client import SAMPLING, Answer, BenchmarkError, Client
from benchmarks.serving.servers import Need

Figures = dict[str, float]

_ARRIVALS_PER_S = 8
_PASSAGE = (
    "The ferry leaves the north pier at seven, and in winter it is often the only boat on the "
    "lake. Its captain has made the crossing for thirty years. She knows where the ice forms "
    "first, which passengers will be late, and how long the baker on the far shore will keep the "
    "morning's bread warm. When the fog is thick she sounds the horn twice a minute and listens "
    "for the echo from the cliffs. The school on the island starts when the ferry arrives, not "
    "when the clock says so, and nobody there has ever thought this strange."
)


def one_token_words(tokenizer: Tokenizer) -> list[str]:
    pieces = (tokenizer.decode([each]) for each in range(tokenizer.get_vocab_size()))
    words = sorted({f" {piece.strip()}" for piece in pieces if re.fullmatch(" ?[a-z]{3,}", piece)})
    encodings = tokenizer.encode_batch([word * 2 for word in words], add_special_tokens=False)
    return [word for word, twice in zip(words, encodings, strict=True) if len(twice) == 2]


@dataclass(frozen=True)
class Round:
    client: Client
    words: Sequence[str]
    scale: float
    dice: random.Random

    def scaled(self, tokens: int) -> int:
        return max(round(tokens * self.scale), 2)

    def prompt(self, tokens: int) -> str:
        return "".join(self.dice.choices(self.words, k=self.scaled(tokens)))

    async def ask(self, prompt: str, tokens: int, after_s: float = 0) -> Answer:
        await asyncio.sleep(after_s)
        answer = await self.client.complete(prompt, tokens)
        # Allows for a BOS token, and for the first space.
        if abs(answer.prompt_tokens - prompt.count(" ")) > 2:
            raise BenchmarkError(f"{prompt.count(' ')} tokens counted as {answer.prompt_tokens}")
        return answer

    async def together(self, streams: int, prompt: int, tokens: int) -> list[Answer]:
        asks = [self.ask(self.prompt(prompt), self.scaled(tokens)) for _ in range(streams)]
        return await asyncio.gather(*asks)


def _seconds(answers: Sequence[Answer]) -> float:
    return max(each.ended_at for each in answers) - min(each.sent_at for each in answers)


def _rate(answers: Sequence[Answer]) -> float:
    return sum(each.tokens for each in answers) / _seconds(answers)


def _p99_gap_ms(answers: Sequence[Answer]) -> float:
    gaps = sorted(gap for each in answers for gap in each.gaps_s)
    return 1000 * gaps[len(gaps) * 99 // 100] if gaps else float("nan")


async def _one_stream(work: Round) -> Figures:
    [answer] = await work.together(1, 128, 128)
    decoding_s = _seconds([answer]) - answer.first_token_s
    return {"rate": _rate([answer]), "decode_rate": (answer.tokens - 1) / decoding_s}


async def _sixteen_streams(work: Round) -> Figures:
    answers = await work.together(16, 128, 128)
    return {"rate": _rate(answers), "p99_gap_ms": _p99_gap_ms(answers)}


async def _mixed(work: Round) -> Figures:
    """64 requests, 8 to 96 tokens in and 8 to 40 out, arriving at random, eight a second."""
    asks, after_s = [], 0.0
    for _ in range(64):
        prompt, tokens = work.prompt(work.dice.randint(8, 96)), work.dice.randint(8, 40)
        asks.append(work.ask(prompt, work.scaled(tokens), after_s))
        after_s += work.dice.expovariate(_ARRIVALS_PER_S) * work.scale
    answers = await asyncio.gather(*asks)
    return {
        "rate": _rate(answers),
        "p99_gap_ms": _p99_gap_ms(answers),
        "first_token_s": statistics.median(each.first_token_s for each in answers),
    }


async def _long_prompt(work: Round) -> Figures:
    prompt = work.prompt(1000)
    new, cached = await work.ask(prompt, 1), await work.ask(prompt, 1)
    return {"new_s": new.first_token_s, "cached_s": cached.first_token_s}


async def _longer_prompt(work: Round) -> Figures:
    return {"new_s": (await work.ask(work.prompt(8000), 1)).first_token_s}


async def _rewrite(work: Round) -> Figures:
    """Greedy, as editing is done. The number in front keeps the prompt out of the cache."""
    task = "Repeat this text word for word, but change seven to eight."
    message = f"Task {work.dice.randrange(10**6)}. {task}\n\n{_PASSAGE}"
    return {"rate": _rate([await work.client.chat(message, work.scaled(112), temperature=0)])}


async def _story(work: Round) -> Figures:
    """Sampled, since a small model that is greedy repeats itself, which flatters speculation."""
    message = f"Write a long story in which these words come up:{work.prompt(3)}."
    seed = work.dice.randrange(2**31)
    answer = await work.client.chat(message, work.scaled(128), seed=seed, **SAMPLING)
    return {"rate": _rate([answer])}


async def _timed(streams: int, prompt: int, tokens: int, work: Round) -> Figures:
    return {"seconds": _seconds(await work.together(streams, prompt, tokens))}


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    """The name that selects it on the command line."""
    run: Callable[[Round], Awaitable[Figures]]
    need: Need
    is_alone: bool = False
    """Runs once, on a server of its own: earlier work's cache would hide what this adds."""


def _growth(name: str, streams: int, prompt: int, tokens: int) -> Workload:
    run = partial(_timed, streams, prompt, tokens)
    return Workload(name, "growth", run, Need(streams, prompt + tokens), is_alone=True)


WORKLOADS = [
    Workload("one", "one", _one_stream, Need(1, 256)),
    Workload("sixteen", "sixteen", _sixteen_streams, Need(16, 256)),
    Workload("prompt", "prompt", _long_prompt, Need(1, 1001)),
    Workload("long", "long", _longer_prompt, Need(1, 8001)),
    Workload("rewrite", "speculation", _rewrite, Need(1, 512)),
    Workload("story", "speculation", _story, Need(1, 512)),
    Workload("mixed", "mixed", _mixed, Need(64, 136)),
    _growth("streams_1x", 4, 64, 32),
    _growth("streams_10x", 40, 64, 32),
    _growth("context_1x", 1, 200, 8),
    _growth("context_10x", 1, 2000, 80),
]
