"""Sends a running backend its adapters, as the operator does."""

import asyncio
from types import SimpleNamespace

from wakeful_api.contract.adapters import AdapterSet, WantedAdapter
from wakeful_api.contract.generation import GenerateRequest, Token


def wanted(name, model, **fields):
    return WantedAdapter(name=name, model=str(model), **fields)


def set_of(*adapters):
    return AdapterSet(adapters=adapters)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


async def update(backend, adapters):
    backend.set_adapters(adapters)
    await until(lambda: backend.state.info.adapter_set == adapters.id)
    return backend.state.info


def request(prompt, count, **fields):
    return GenerateRequest(
        prompt=prompt, max_tokens=count, ignore_eos=True, sampling={"temperature": 0}, **fields
    )


async def answer(backend, prompt, count=6, **fields):
    events = [each async for each in backend.generate(request(prompt, count, **fields))]
    ids = [each.id for each in events if isinstance(each, Token)]
    return SimpleNamespace(started=events[0], ids=ids, finished=events[-1])
