"""Serves streams through the torch runner, with nothing in place of the device's work.

It runs as a script over whichever tree is on the path, and answers each line of its input. The
model returns fixed logits, a CUDA graph only waits, and a Triton launch does nothing. torch's
own operators still run, on the CPU. So the logits are only 64 wide, and each operator costs little
more than its launch would. All else is a replica's own code, up to the line of JSON for each event.
"""

import asyncio
import gc
import hashlib
import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from wakeful_api.contract.errors import ErrorCode, Problem
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.backends.builtin.async_engine import AsyncEngine
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.runners import cuda_graphs
from wakeful_runtime.engine.runners.torch import NativeTorchModel
from wakeful_runtime.engine.startup.loading import LoadedGenerator, load
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.server.metrics import RuntimeMetrics
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.background import in_background

_TRITON = "wakeful_runtime.engine.ops.triton"
_PROMPT = list(range(100, 1125))
_STEPS, _SKIPPED_STEPS = 32, 4
_MAX_ROWS, _LOGITS_WIDTH = 256, 64
# The ids below this are SmolLM2's special tokens, which have no text.
_FIRST_TEXT_ID = 17


class Device:
    """Notes the CPU clocks at each decoding step that has all of the streams."""

    def __init__(self) -> None:
        self.rows = 0
        self.num_running: Callable[[], int] = lambda: -1
        self.clocks: list[list[float]] = []
        self._waited_s, self._round_s = 0.0, _spin(50_000) / 50_000

    def install(self) -> None:
        os.environ["WAKEFUL_KERNELS"] = "torch"
        torch.set_num_threads(1)
        logits = torch.randn(2 * _MAX_ROWS, _LOGITS_WIDTH).bfloat16()
        logits[:, :_FIRST_TEXT_ID] = -30

        def model(_: object, batch: Any, attend: object) -> tuple[torch.Tensor, None]:
            wanted = batch.token_ids if batch.logits_rows is None else batch.logits_rows
            return logits[: len(wanted)], None

        def passes_self_test(_: object, what: str, instead: str, test: cuda.Work) -> bool:
            if "graph" in what:
                test()
            return True

        patches: list[tuple[Any, str, Any]] = [
            (NativeTorchModel, "__call__", model),
            (cuda, "graph_capturer", lambda _: self._capture),
            (cuda, "passes_self_test", passes_self_test),
            (cuda, "check_close", lambda *_: None),
            (cuda_graphs, "_MAX_MISSES", 0),
        ]
        if find_spec(_TRITON):
            switch, tokens = import_module(_TRITON), logits.argmax(1).numpy()

            def launch(_: object, *arguments: Any, grid: tuple[int], **options: Any) -> None:
                """The model never runs, so this is the sampler's kernel."""
                arguments[2].numpy()[:] = tokens[: grid[0]]

            simulation = switch.Simulation(switch.Card(90, 132), set(switch.KERNELS))
            patches.append((switch, "simulation", simulation))
            patches.append((import_module("triton").JITFunction, "run", launch))
        for patch in patches:
            setattr(*patch)

    def _capture(self, work: cuda.Work) -> cuda.Work:
        work()
        return self._replay

    def _replay(self) -> None:
        """Spins without the GIL, as CUDA's wait does. That time is taken off both clocks."""
        if self.num_running() == self.rows:
            clocks = time.thread_time(), time.process_time()
            self.clocks.append([each - self._waited_s for each in clocks])
            # Long enough for the event loop to keep up, so that its work is of the same steps.
            self._waited_s += _spin(round((0.002 + 0.00007 * self.rows) / self._round_s))
        else:
            time.sleep(0.01)


def _spin(rounds: int) -> float:
    """Returns the CPU seconds that it took."""
    began = time.thread_time()
    hashlib.pbkdf2_hmac("sha256", b"", b"", rounds)
    return time.thread_time() - began


async def step_seconds(
    service: AsyncEngine, device: Device, rows: int, fields: dict[str, Any]
) -> list[float]:
    async def stream() -> None:
        request = {"prompt": _PROMPT, "max_tokens": 4000, "ignore_eos": True} | fields
        async for event in service.generate(GenerateRequest.model_validate(request)):
            event.to_line()

    device.rows, device.clocks = rows, []
    async with asyncio.TaskGroup() as group:
        streams = [group.create_task(stream()) for _ in range(rows)]
        while len(device.clocks) <= _SKIPPED_STEPS + _STEPS:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        for each in streams:
            each.cancel()
    while device.num_running():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    first, last = device.clocks[_SKIPPED_STEPS], device.clocks[_SKIPPED_STEPS + _STEPS]
    return [(end - start) / _STEPS for start, end in zip(first, last, strict=True)]


async def main(model: str) -> None:
    (device := Device()).install()
    tuning = Tuning(threads=1, capacity=_MAX_ROWS, prefill_tokens=4096, kv_cache_tokens=1 << 19)
    with closing(ModelCache.of_user()) as cache:
        loaded = load(RuntimeSettings(model=model), ModelStore(cache, {}), tuning)
    assert isinstance(loaded, LoadedGenerator)
    gc.freeze()  # as a replica does after its imports
    device.num_running = lambda: len(loaded.engine.scheduler.running)
    loop = asyncio.get_running_loop()
    service = AsyncEngine(loaded.engine, loaded.preprocessor, RuntimeMetrics(), loop)
    thread = asyncio.wrap_future(in_background("engine", service.run))
    try:
        while line := await asyncio.to_thread(sys.stdin.readline):
            print(json.dumps(await step_seconds(service, device, *json.loads(line))), flush=True)
    finally:
        service.close(Problem(code=ErrorCode.REPLICA_LOST, message="The benchmark is over."))
        await thread


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
