"""What each sampling feature costs a real model's throughput: `python -m benchmarks.sampling`.

Sixteen streams go through the engine in this process. Each feature's run is followed by a plain
one, and the two are compared by their median time between tokens, which leaves out the prompts
and resists noise.
"""

import argparse
import asyncio
import json
import statistics
import time
from itertools import pairwise
from typing import Any

from tests.runtime.serving import load_model, serving
from wakeful_api.contract.generation import GenerateRequest, Token
from wakeful_runtime.backends.builtin.async_engine import AsyncEngine
from wakeful_runtime.utils.machine import thread_count

_STREAMS = 16
_TOKENS = 40
_TOWN = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "people": {"type": "integer"}},
    "required": ["name", "people"],
    "additionalProperties": False,
}
_SCHEMA = json.dumps({"type": "array", "items": _TOWN, "minItems": 20})
_FEATURES: dict[str, dict[str, Any]] = {
    "JSON Schema": {"constraint": {"kind": "json", "source": _SCHEMA}},
    "min-p and top-p": {"sampling": {"min_p": 0.05, "top_p": 0.95}},
    "typical-p": {"sampling": {"typical_p": 0.9}},
    "Mirostat 2": {"sampling": {"mirostat": 2}},
    "three penalties": {
        "sampling": {"repetition_penalty": 1.1, "frequency_penalty": 0.1, "presence_penalty": 0.1}
    },
    "bad words": {"sampling": {"bad_words": ["city", "river", "the north"]}},
    "5 alternatives": {"logprobs": 5},
    "watermark": {"sampling": {"watermark": True}},
}


async def token_times(service: AsyncEngine, request: GenerateRequest) -> list[float]:
    events = service.generate(request)
    return [time.perf_counter() async for event in events if isinstance(event, Token)]


async def gap_s(service: AsyncEngine, fields: dict[str, Any]) -> float:
    requests = (
        GenerateRequest.model_validate(
            {"prompt": "Some towns, as JSON:", "max_tokens": _TOKENS, "ignore_eos": True}
            | fields
            | {"sampling": {"seed": seed, **fields.get("sampling", {})}}
        )
        for seed in range(_STREAMS)
    )
    streams = await asyncio.gather(*(token_times(service, each) for each in requests))
    return statistics.median(end - start for times in streams for start, end in pairwise(times))


async def main(model: str, threads: int) -> None:
    loaded = load_model(model, threads=threads)
    async with serving(loaded.engine, loaded.preprocessor) as service:
        await gap_s(service, {})
        print(f"{'Feature':<18}{'Tokens/s':>9}{'Plain':>8}{'Share':>8}")
        for name, fields in _FEATURES.items():
            gap, plain = await gap_s(service, fields), await gap_s(service, {})
            print(f"{name:<18}{_STREAMS / gap:>9.0f}{_STREAMS / plain:>8.0f}{plain / gap:>8.2f}")
    print("The target for JSON Schema is a share of 0.90.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=thread_count())
    arguments = parser.parse_args()
    asyncio.run(main(arguments.model, arguments.threads))
