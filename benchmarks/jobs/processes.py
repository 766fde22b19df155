"""Gateways and workers that can be killed, and started again at the same address."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import aiohttp
import psutil
import uvloop

from tests.servers import free_ports
from wakeful_api.contract.signing import Signer
from wakeful_api.resource.names import ENDPOINT_LABEL, KIND, REVISION_LABEL

HOST = "127.0.0.1"
_SIGNER = Signer.generate()


class Processes:
    """A group of processes that start and are killed together."""

    port: int
    """The port that answers `/readyz`."""
    commands: Sequence[Sequence[str]]
    variables: Mapping[str, object]

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        variables = {"WAKEFUL_LOG_LEVEL": "error"} | dict(self.variables)
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        self._processes = [
            subprocess.Popen([sys.executable, *each], env=environment, stdout=subprocess.DEVNULL)
            for each in self.commands
        ]

    def kill(self) -> None:
        for process in [each for each in self._processes if each.poll() is None]:
            with suppress(psutil.NoSuchProcess):
                for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                    each.kill()
            process.wait()

    def cpu_s(self) -> float:
        return sum(sum(psutil.Process(each.pid).cpu_times()[:2]) for each in self._processes)

    async def ready(self, http: aiohttp.ClientSession) -> None:
        async with asyncio.timeout(120):
            while True:
                if any(each.poll() is not None for each in self._processes):
                    self.kill()  # a passing connection may have had its port
                    self.start()
                with suppress(aiohttp.ClientError):
                    async with http.get(f"http://{HOST}:{self.port}/readyz") as reply:
                        if reply.ok:
                            return
                await asyncio.sleep(0.1)


class Worker(Processes):
    def __init__(self, kind: str, concurrency: int) -> None:
        self.port, worker_port = free_ports(2)
        self.uid, adapter = f"worker-{self.port}", f"http://{HOST}:{worker_port}"
        handler = str(Path(__file__).with_name("handler.py"))
        self.commands = [("-m", "wakeful_runtime"), (handler, kind, str(concurrency))]
        self.variables = {
            "WAKEFUL_SETTINGS": json.dumps({"model": "", "engine": "handler"}),
            "WAKEFUL_POD_UID": self.uid,
            "WAKEFUL_PUBLIC_KEY": _SIGNER.public_key,
            "WAKEFUL_HOST": HOST,
            "WAKEFUL_PORT": self.port,
            "WAKEFUL_WORKER_PORT": worker_port,
            "RUNPOD_WEBHOOK_GET_JOB": f"{adapter}/job-take/$ID?v=1",
            "RUNPOD_WEBHOOK_POST_OUTPUT": f"{adapter}/job-done/$RUNPOD_POD_ID/$ID?v=1",
            "RUNPOD_WEBHOOK_POST_STREAM": f"{adapter}/job-stream/$RUNPOD_POD_ID/$ID?v=1",
            "RUNPOD_WEBHOOK_PING": f"{adapter}/ping/$RUNPOD_POD_ID",
            "RUNPOD_PING_INTERVAL": 1000,
            "RUNPOD_POD_ID": self.uid,
            "RUNPOD_AI_API_KEY": self.uid,
            "RUNPOD_SKIP_AUTO_SYSTEM_CHECKS": "true",
            "RUNPOD_SKIP_GPU_CHECK": "true",
            "RUNPOD_LOG_LEVEL": "ERROR",
        }


class Gateway(Processes):
    """It knows one endpoint, `work`, whose replicas are the workers."""

    def __init__(self, database: str, workers: Sequence[Worker], **settings: object) -> None:
        self.port, public_port = free_ports(2)
        self.url = f"http://{HOST}:{public_port}/v2/work"
        self.commands = [("-m", __name__, json.dumps({each.uid: each.port for each in workers}))]
        settings |= {"host": HOST, "port": public_port, "internal_port": self.port}
        settings |= {"pod_uid": "gateway", "jobs_database": database, "url_allow_list": HOST}
        self.variables = {f"WAKEFUL_{name.upper()}": value for name, value in settings.items()}
        self.variables["SIGNING_KEY"] = _SIGNER.to_pem().decode()


async def _run_gateway(ports: dict[str, int]) -> None:
    from wakeful_api.telemetry.logs import configure_logging
    from wakeful_gateway.cache import EndpointCache
    from wakeful_gateway.server import serving
    from wakeful_gateway.settings import GatewaySettings

    configure_logging()
    cache = EndpointCache()
    cache.put(
        {
            "kind": KIND,
            "metadata": {"name": "work", "namespace": "default", "uid": "work"},
            "spec": {"engine": "handler", "image": "any", "replicas": len(ports) or 1},
            "status": {"servingRevision": "one"},
        }
    )
    for uid, port in ports.items():
        cache.put(_pod(uid, port))
    async with serving(GatewaySettings(), cache, Signer.from_pem(os.environb[b"SIGNING_KEY"])):
        await asyncio.Event().wait()


def _pod(uid: str, port: int) -> dict[str, Any]:
    labels = {ENDPOINT_LABEL: "work", REVISION_LABEL: "one"}
    return {
        "kind": "Pod",
        "metadata": {"name": uid, "namespace": "default", "uid": uid, "labels": labels},
        "spec": {"containers": [{"ports": [{"name": "http", "containerPort": port}]}]},
        "status": {"podIP": HOST},
    }


if __name__ == "__main__":
    uvloop.run(_run_gateway(json.loads(sys.argv[1])))
