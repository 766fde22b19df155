"""A long chat's first token: new, cached in an awake replica, and restored after a sleep."""

import random
import statistics
import time
from typing import NamedTuple

import openai
from openai.types.chat import ChatCompletionMessageParam

from benchmarks.wake.site import Site, check_claimed_standby, first_token_s, sleeping_endpoint

_NAME = "conversation"
_TURNS = 8
_TEMPLATE_TOKENS = 110
# Each of these is one token.
WORDS = ["the", "ship", "left", "port", "at", "dawn", "and", "crew", "saw", "land", "in", "rain"]


class _Answer(NamedTuple):
    first_token_s: float
    text: str
    prompt_tokens: int
    cached_tokens: int


def run(site: Site, spec: dict[str, object], rounds: int, tokens: int) -> None:
    answers: dict[str, list[_Answer]] = {"New, awake": [], "Cached, awake": [], "After a sleep": []}
    new, cached, restored = answers.values()
    with sleeping_endpoint(site, _NAME, prefixCache={"persist": True}, **spec) as model:
        for number in range(rounds):
            chat = _chat(tokens, seed=number)
            site.wait_until_idle(1)
            first_token_s(site.client, model, "Once")
            new.append(_ask(site.client, model, chat))
            cached.append(_ask(site.client, model, chat))
            site.wait_until_gone(_NAME)
            site.wait_until_idle(1)
            restored.append(_ask(site.client, model, chat))
            site.wait_until_gone(_NAME)
            check_claimed_standby(site, _NAME)

    print(f"\nA chat of {new[0].prompt_tokens} tokens: seconds to the first token, of {rounds}")
    print(f"  {'':14}{'median':>8}{'range':>15}{'cached':>8}")
    medians = []
    for name, own in answers.items():
        times, hits = [x.first_token_s for x in own], min(x.cached_tokens for x in own)
        medians.append(statistics.median(times))
        print(f"  {name:14}{medians[-1]:8.3f}{min(times):7.2f} to{max(times):5.2f}{hits:8}")
    print(f"  After a sleep it takes {medians[2] / medians[0]:.3f} of the time (target: 0.1),")
    print(f"  and {medians[2] - medians[1]:+.2f} s against the cached one (target: +0.5).")
    same = sum(a.text == b.text == c.text for a, b, c in zip(new, cached, restored, strict=True))
    print(f"  The three texts were the same in {same} of {rounds} rounds.")


def _chat(tokens: int, seed: int) -> list[ChatCompletionMessageParam]:
    chance, length = random.Random(seed), (tokens - _TEMPLATE_TOKENS) // (2 * _TURNS)
    chat: list[ChatCompletionMessageParam] = []
    for _ in range(_TURNS):
        question, answer = (" ".join(chance.choices(WORDS, k=length)) for _ in range(2))
        chat += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return [*chat, {"role": "user", "content": "What did the crew see?"}]


def _ask(client: openai.OpenAI, model: str, chat: list[ChatCompletionMessageParam]) -> _Answer:
    began, seconds, text = time.perf_counter(), 0.0, ""
    for chunk in client.chat.completions.create(
        model=model,
        messages=chat,
        max_tokens=16,
        temperature=0,
        stream=True,
        stream_options={"include_usage": True},
        extra_body={"ignore_eos": True},
    ):
        if chunk.choices and (piece := chunk.choices[0].delta.content):
            seconds, text = seconds or time.perf_counter() - began, text + piece
    assert chunk.usage
    details = chunk.usage.prompt_tokens_details
    return _Answer(
        seconds, text, chunk.usage.prompt_tokens, (details and details.cached_tokens) or 0
    )
