"""Texts embedded in a second, by a replica and by sentence-transformers, and how far they differ.

python -m benchmarks.embedding [--model ID] [--threads N]
"""

import argparse
import asyncio
import os
import random
import time
from collections.abc import Awaitable, Callable

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.vectors import EmbedRequest
from wakeful_api.resource.running import Quantize
from wakeful_runtime.backends.builtin.backend import BuiltinBackend
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.machine import thread_count

Embed = Callable[[list[str]], Awaitable[NDArray[np.float32]]]

_WORDS = ("the", "ferry", "crosses", "a", "quiet", "lake", "before", "dawn", "with", "timber")
_CLIENTS = 64


async def measure(name: str, embed: Embed, texts: list[str], expected: NDArray[np.float32]) -> None:
    async def client(share: list[str]) -> None:
        for text in share:
            await embed([text])

    began = time.perf_counter()
    difference = np.abs(await embed(texts) - expected).max()
    middle = time.perf_counter()
    await asyncio.gather(*(client(texts[n::_CLIENTS]) for n in range(_CLIENTS)))
    rates = (len(texts) / seconds for seconds in (middle - began, time.perf_counter() - middle))
    print(f"| {name} | {' | '.join(f'{rate:.0f}' for rate in rates)} | {difference:.0e} |")


async def main(model: str, threads: int, count: int) -> None:
    # A replica sets this itself, but here torch is imported before it can.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    import torch
    from sentence_transformers import SentenceTransformer

    chance = random.Random(0)
    texts = [" ".join(chance.choices(_WORDS, k=chance.randint(4, 96))) for _ in range(count)]
    torch.set_num_threads(threads)
    reference = SentenceTransformer(model, device="cpu")
    expected = np.asarray(reference.encode(texts))

    async def by_reference(some: list[str]) -> NDArray[np.float32]:
        return np.asarray(reference.encode(some))

    print(f"| | One request | {_CLIENTS} clients, a text each | Largest difference |")
    print("|---|---|---|---|")
    await measure("sentence-transformers", by_reference, texts, expected)
    for quantize in (None, Quantize.INT8):
        ready, stop = asyncio.Event(), asyncio.Event()
        replica = BuiltinBackend(
            RuntimeSettings(model=model, quantize=quantize),
            ModelCache.of_user(),
            pins={},
            tuning=Tuning(threads=threads),
            on_ready=ready.set,
        )

        async def by_replica(
            some: list[str], replica: BuiltinBackend = replica
        ) -> NDArray[np.float32]:
            reply = await replica.embed(EmbedRequest(inputs=list(some)))
            return np.array(reply.vectors, np.float32)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(replica.run(stop, drain_seconds=0))
            await ready.wait()
            await measure(f"Wakeful, {quantize or 'as stored'}", by_replica, texts, expected)
            stop.set()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--threads", type=int, default=thread_count())
    parser.add_argument("--count", type=int, default=512)
    asyncio.run(main(**vars(parser.parse_args())))
