"""What persisting costs: the throughput of 16 new chats at once, and the sleep after them."""

import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import openai

from benchmarks.wake.conversation import WORDS
from benchmarks.wake.site import Site, first_token_s, sleeping_endpoint

_STREAMS, _PROMPT_TOKENS, _NEW_TOKENS = 16, 256, 128
_SPECS: dict[str, dict[str, object]] = {
    "memory-only": {},
    "persisting": {"prefixCache": {"persist": True}},
}


def run(site: Site, spec: dict[str, object], rounds: int) -> None:
    rates: dict[str, list[float]] = {name: [] for name in _SPECS}
    sleeps: dict[str, list[float]] = {name: [] for name in _SPECS}
    with ExitStack() as stack:
        models = {
            name: stack.enter_context(sleeping_endpoint(site, name, **spec, **own))
            for name, own in _SPECS.items()
        }
        for number in range(rounds):
            for name in sorted(models, reverse=bool(number % 2)):
                site.wait_until_idle(1)
                _stay_awake_while_the_pool_fills(site.client, models[name])
                rates[name].append(_tokens_per_s(site.client, models[name], seed=number))
                ended_at = time.perf_counter()
                site.wait_until_gone(name)
                sleeps[name].append(time.perf_counter() - ended_at)

    print(f"\n{_STREAMS} streams of {_PROMPT_TOKENS} + {_NEW_TOKENS} tokens, medians of {rounds}")
    print(f"  {'':14}{'tokens/s':>9}{'range':>16}{'last token to no replica':>27}")
    for name, own in rates.items():
        spread = f"{min(own):8.1f} to{max(own):6.1f}"
        sleep = f"{statistics.median(sleeps[name]):.2f} s, at most {max(sleeps[name]):.2f}"
        print(f"  {name:14}{statistics.median(own):9.1f}{spread}{sleep:>27}")
    cost = 1 - statistics.median(on / off for off, on in zip(*rates.values(), strict=True))
    print(f"  Persisting costs {cost:.1%} of the throughput (target: under 3%).")
    print("  The sleep includes an idleTimeout of 1 s, and its drain may take 300 s.")


def _stay_awake_while_the_pool_fills(client: openai.OpenAI, model: str) -> None:
    """The next standby's start would otherwise take a core from the streams."""
    for _ in range(8):
        first_token_s(client, model, "Once")
        time.sleep(0.4)


def _tokens_per_s(client: openai.OpenAI, model: str, seed: int) -> float:
    chance = random.Random(seed)
    prompts = [" ".join(chance.choices(WORDS, k=_PROMPT_TOKENS)) for _ in range(_STREAMS)]

    def stream(prompt: str) -> None:
        options = {"max_tokens": _NEW_TOKENS, "extra_body": {"ignore_eos": True}}
        list(client.completions.create(model=model, prompt=prompt, stream=True, **options))  # type: ignore[call-overload]

    began = time.perf_counter()
    with ThreadPoolExecutor(_STREAMS) as pool:
        list(pool.map(stream, prompts))
    return _STREAMS * _NEW_TOKENS / (time.perf_counter() - began)
