"""The backend in this process, and the real SDK beside it with the variables that a pod gets."""

import asyncio
import sys
import uuid
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from wakeful_api.contract.running import RunRequest
from wakeful_api.http.server import bind
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_cli.local.node.environment import EnvResolver
from wakeful_cli.local.node.process import run_command
from wakeful_operator.resources.environment import WORKER_PORT_VARIABLE
from wakeful_operator.resources.pod import build_pod_template
from wakeful_operator.settings import Installation
from wakeful_runtime.backends.handler.backend import HandlerBackend
from wakeful_runtime.backends.handler.limits import HandlerLimits

WORKERS = Path(__file__).with_name("workers.py")
TOKEN = "pod-uid"


async def until(condition):
    async with asyncio.timeout(90):
        while not condition():
            await asyncio.sleep(0.01)


def pod_variables(port):
    spec = {"engine": "handler", "image": "any"}
    pod = build_pod_template(InferenceEndpoint(metadata={"name": "h"}, spec=spec), Installation())
    pod["metadata"] = {"name": "h-1", "namespace": "default", "uid": TOKEN}
    pod["spec"]["nodeName"] = "localhost"
    handler = pod["spec"]["containers"][1]
    next(v for v in handler["env"] if v["name"] == WORKER_PORT_VARIABLE)["value"] = str(port)
    return EnvResolver(None, None).of(pod, handler)


class HandlerPod:
    def __init__(self, folder, drain_seconds, limits):
        listener = bind("127.0.0.1", 0)
        self.folder, self.port, self.stop = folder, listener.getsockname()[1], asyncio.Event()
        self.backend = HandlerBackend(listener, TOKEN, HandlerLimits(**limits), drain_seconds)
        self.task = asyncio.create_task(self.backend.run(self.stop, drain_seconds=drain_seconds))

    @property
    def log(self):
        return (self.folder / "log").read_text()

    async def reaches(self, stage):
        await until(lambda: self.backend.state.stage == stage)
        return self.backend.state

    @asynccontextmanager
    async def worker(self, kind, concurrency=1):
        variables = pod_variables(self.port) | {"CONCURRENCY": str(concurrency)}
        command = [sys.executable, str(WORKERS), kind]
        with (self.folder / "log").open("a+b") as log:
            async with run_command(command, variables, log, str(self.folder)) as container:
                await self.reaches("ready")
                yield container.process

    def job(self, job_input, **fields):
        request = RunRequest(**{"id": uuid.uuid4().hex, "input": job_input} | fields)
        return aclosing(self.backend.run_job(request))

    async def events(self, job_input, **fields):
        async with self.job(job_input, **fields) as events:
            return [event async for event in events]

    async def result(self, job_input, **fields):
        return (await self.events(job_input, **fields))[-1]
