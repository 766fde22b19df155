"""What grammars cost a real model, and the streams beside them: `python -m benchmarks.grammar`.

Throughput is that of sixteen streams, between the last one's first token and the first one's last,
against as many with no grammar. Tools also lengthen the prompt, so a hundred of them are cut
from it again, to leave only their grammar. On a busy machine that is noise,
and the share of each step that is spent outside the model says more. A stall is the longest wait
of a plain stream for a token while another request's grammar is compiled.
"""

import argparse
import asyncio
import json
import statistics
import time
from contextlib import aclosing, suppress
from itertools import pairwise
from typing import Any

from tests.runtime.serving import load_model, serving
from wakeful_api.contract.errors import RequestError
from wakeful_api.contract.generation import GenerateRequest, Token
from wakeful_runtime.backends.builtin.async_engine import AsyncEngine
from wakeful_runtime.server.metrics import RuntimeMetrics
from wakeful_runtime.utils.machine import thread_count

Json = dict[str, Any]

_STREAMS, _TOKENS, _ROUNDS = 16, 32, 3
_LEAST_SHARE = 0.9
_CHAT = {"messages": [{"role": "user", "content": "Tell me at length about twenty towns."}]}
_TOWN = {"properties": {"name": {"type": "string"}, "people": {"type": "integer"}}}
_TOWNS = {"items": _TOWN | {"required": ["name", "people"]}, "minItems": 20}
_LISTS = r"""
root ::= "[" item (", " item){20,} "]"
item ::= "\"" ([^"\\\n] | "\\" ["\\n])* "\"" | [0-9]+ | root
"""


def constraint(source: Json | str, kind: str = "json") -> Json:
    text = source if isinstance(source, str) else json.dumps(source)
    return {"constraint": {"kind": kind, "source": text}}


def hundred_tools(choice: str) -> Json:
    """Each has a schema of its own, of about the size of a coding agent's."""
    tools = [
        {
            "name": f"find_town_{n}",
            "parameters": {
                "properties": {
                    f"name_{n}": {"type": "string", "description": "What the town is called"},
                    "limit": {"type": "integer", "minimum": 1, "maximum": 100 + n},
                    "order": {"enum": ["name", "people", f"rank {n}"]},
                    "is_exact": {"type": "boolean"},
                    "near": {"type": "array", "items": _TOWN},
                },
                "required": [f"name_{n}"],
            },
        }
        for n in range(100)
    ]
    return _CHAT | {"toolbox": {"tools": tools, "choice": choice}, "keep_last": 40}


_FEATURES = {
    "JSON Schema": constraint(_TOWNS),
    "regex": constraint(r"([A-Z][a-z]+ has \d{1,6} people\.\n){20}", "regex"),
    "GBNF": constraint(_LISTS, "gbnf"),
    "tools, auto": {"toolbox": {"tools": [{"name": "find_town", "parameters": _TOWN}]}},
    "100 tools, auto": hundred_tools("auto"),
    "100 tools, calling": hundred_tools("required"),
}


def _nested_one_of(depth: int) -> Json:
    schema: Json = {"type": "null"}
    for level in range(depth):
        schema = {"oneOf": [{"const": level}, {"type": "array", "items": schema}]}
    return schema


_COMPILED = {
    "a replica's first": constraint({"type": "object"}),
    "a small schema": constraint(_TOWN),
    "100 tools": hundred_tools("auto") | {"prompt": None},
    "100 tools, again": hundred_tools("auto") | {"prompt": None},
    "oneOf, 20 deep": constraint(_nested_one_of(20)),
    "20,000 enum values": constraint({"enum": [f"town number {n}" for n in range(20_000)]}),
    "1,000 GBNF rules": constraint(
        "root ::= " + " | ".join(f"r{n}" for n in range(1000))
        + "".join(f'\nr{n} ::= "town {n}: " [a-z]+ root?' for n in range(1000)),
        "gbnf",
    ),
}  # fmt: skip


async def listen(service: AsyncEngine, fields: Json, times: list[float]) -> None:
    async with aclosing(service.generate(GenerateRequest.model_validate(fields))) as events:
        async for event in events:
            if isinstance(event, Token):
                times.append(time.perf_counter())


async def tokens_per_second(service: AsyncEngine, fields: Json) -> float:
    streams: list[list[float]] = [[] for _ in range(_STREAMS)]
    async with asyncio.TaskGroup() as group:
        for seed, times in enumerate(streams):
            sampling = {"seed": seed, "min_tokens": _TOKENS}
            request = _CHAT | fields | {"max_tokens": _TOKENS, "sampling": sampling}
            group.create_task(listen(service, request, times))
    start, end = max(times[0] for times in streams), min(times[-1] for times in streams)
    return sum(start < each <= end for times in streams for each in times) / (end - start)


def seconds_so_far(metrics: RuntimeMetrics) -> tuple[float, float]:
    """The time spent in decode steps: from logits to text, and in total."""
    read, labels = metrics.registry.get_sample_value, {"method": "decode"}
    outside = read("tgi_batch_decode_duration_sum", labels)
    return outside or 0, read("tgi_batch_inference_duration_sum", labels) or 0


async def stall(service: AsyncEngine, fields: Json) -> tuple[float, float, float]:
    """The seconds to prepare the request, and another stream's usual and longest wait meanwhile."""
    times: list[float] = []

    async def on_token(count: int) -> None:
        count += len(times)
        while len(times) < count:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    neighbour = asyncio.create_task(listen(service, _CHAT | {"ignore_eos": True}, times))
    await on_token(20)
    usual, before = statistics.median(b - a for a, b in pairwise(times)), len(times) - 1
    began = time.perf_counter()
    with suppress(RequestError):
        await listen(service, {"prompt": "A", "max_tokens": 0} | fields, [])
    took = time.perf_counter() - began
    await on_token(2)
    neighbour.cancel()
    return took, usual, max(b - a for a, b in pairwise(times[before:]))


async def main(model: str, threads: int) -> None:
    loaded, metrics = load_model(model, threads=threads), RuntimeMetrics()
    async with serving(loaded.engine, loaded.preprocessor, metrics) as service:
        print(f"{'Compiling':<20}{'Took, ms':>10}{'Usual gap':>11}{'Longest':>9}")
        for name, fields in _COMPILED.items():
            took, usual, longest = await stall(service, fields)
            print(f"{name:<20}{took * 1e3:>10.0f}{usual * 1e3:>11.0f}{longest * 1e3:>9.0f}")
        print(f"\n{'Throughput':<20}{'Tokens/s':>10}{'Share':>11}  Outside the model")
        rates: dict[str, list[float]] = {name: [] for name in ("plain", *_FEATURES)}
        outside: dict[str, list[float]] = {name: [] for name in rates}
        for _ in range(_ROUNDS):
            for name, each in rates.items():
                before = seconds_so_far(metrics)
                each.append(await tokens_per_second(service, _FEATURES.get(name, {})))
                after = seconds_so_far(metrics)
                outside[name].append((after[0] - before[0]) / (after[1] - before[1]))
        for name, each in rates.items():
            rate = statistics.median(each)
            share = rate / statistics.median(rates["plain"])
            print(f"{name:<20}{rate:>10.0f}{share:>11.2f}{statistics.median(outside[name]):>19.1%}")
        print(f"The target is a share of {_LEAST_SHARE}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=thread_count())
    arguments = parser.parse_args()
    asyncio.run(main(arguments.model, arguments.threads))
