"""Warms a standby for vLLM up: starts vLLM, which imports its modules and waits for arguments."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass

from wakeful_api.resource.engines import Engine
from wakeful_runtime.backends.servers.process import LaunchSpec, launch_server
from wakeful_runtime.backends.servers.warmup import warm_up_failed
from wakeful_runtime.backends.vllm.arguments import environment
from wakeful_runtime.backends.vllm.hook.main import PLACEHOLDER
from wakeful_runtime.backends.vllm.hook_client import HookClient, WaitingVllm
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.utils.background import to_daemon_thread
from wakeful_runtime.utils.imports import importing


@dataclass(frozen=True)
class VllmWarmup:
    listener: socket.socket | None
    cache: ModelCache
    threads: int
    gpus: int
    hand_over: Callable[[WaitingVllm], None]
    """Called at the assignment."""

    async def __call__(self, is_assigned: asyncio.Event, on_warm: Callable[[], None]) -> None:
        async def stand_by() -> None:
            with importing():
                await to_daemon_thread("warm-up", _import_backend)
            await hook.accept()
            on_warm()
            await is_assigned.wait()

        async with AsyncExitStack() as stack:
            hook = HookClient(self.cache, gpus=self.gpus)
            stack.callback(hook.close)
            variables = environment(gpus=self.gpus, threads=self.threads) | hook.variables
            launch = launch_server(Engine.VLLM, LaunchSpec([PLACEHOLDER], variables), self.listener)
            server = await stack.enter_async_context(launch)
            exited = asyncio.create_task(server.wait(), name="server")
            assigned = asyncio.create_task(stand_by(), name="standby")
            try:
                await asyncio.wait([exited, assigned], return_when=asyncio.FIRST_COMPLETED)
                if exited.done():
                    raise warm_up_failed(Engine.VLLM, server, exited.result())
                assigned.result()
            finally:
                for task in (exited, assigned):
                    task.cancel()
                await asyncio.wait([exited, assigned])
            self.hand_over(WaitingVllm(server, hook, stack.pop_all()))


def _import_backend() -> None:
    from wakeful_runtime.backends.servers import client  # noqa: F401
    from wakeful_runtime.backends.vllm import backend  # noqa: F401
    from wakeful_runtime.processing.tool_parsers import learning  # noqa: F401
