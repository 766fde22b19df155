"""How each server is started, and what its process is seen to hold.

Weights are read once beforehand and the Hub is turned off, so a start waits for neither disk nor
network. Wakeful runs with its defaults. The peers get the settings that suit them:

- `llama-server` fixes its slots and cache at start, so it is started anew for each workload with
  just what that needs. Its copying of idle prompts to a second cache is turned off. ik_llama.cpp's
  `llama-server` gets the same.
- `transformers serve` runs with continuous batching, in bfloat16 where the processor has it and
  else in float32, with a cache just large enough for the work.

Memory is the resident size of the process and its children, mapped weights included.
"""

import asyncio
import json
import math
import os
import socket
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import aiohttp
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.serving.client import TOP_K, BenchmarkError, Client, Json

_START_LIMIT_S = 300
_IDLE_S, _IDLE_PERCENT = 0.5, 5
_BLOCK_TOKENS = 32
_NO_SUCH_TOKEN = 10**7


def program(name: str) -> str:
    return str(Path(sys.executable).with_name(name))


@dataclass(frozen=True)
class Need:
    streams: int
    context: int


@dataclass(frozen=True)
class Server(ABC):
    own_fields: ClassVar[Json]
    is_sized_at_start: ClassVar[bool] = False

    name: str
    model: str
    threads: int
    files: Sequence[Path]
    flags: Sequence[str]

    @abstractmethod
    def command(self, port: int, needs: Sequence[Need]) -> list[str]: ...

    async def weight_bytes(self, client: Client) -> int:
        return sum(path.stat().st_size for path in self.files)


@dataclass(frozen=True)
class Wakeful(Server):
    own_fields: ClassVar[Json] = {"ignore_eos": True, "top_k": TOP_K}
    executable: str

    def command(self, port: int, needs: Sequence[Need]) -> list[str]:
        return [self.executable, "serve", self.model, f"--port={port}", f"--threads={self.threads}"]

    async def weight_bytes(self, client: Client) -> int:
        async with client.session.get(f"{client.url}/metrics") as reply:
            for family in text_string_to_metric_families(await reply.text()):
                if family.name == "wakeful_runtime_weight_bytes":
                    return int(min(sample.value for sample in family.samples))
        raise BenchmarkError("its metrics do not give the size of the weights")


@dataclass(frozen=True)
class LlamaServer(Server):
    own_fields: ClassVar[Json] = {"ignore_eos": True, "top_k": TOP_K, "min_p": 0}
    is_sized_at_start: ClassVar[bool] = True
    executable: str

    def command(self, port: int, needs: Sequence[Need]) -> list[str]:
        [need] = needs
        options = {
            "--model": self.files[0],
            "--port": port,
            "--threads": self.threads,
            "--threads-batch": self.threads,
            "--parallel": need.streams,
            "--ctx-size": need.streams * 256 * math.ceil((need.context + 8) / 256),
            "--cache-ram": 0,
            "--repeat-penalty": 1,
        }
        return [self.executable, *(str(word) for option in options.items() for word in option)]


@dataclass(frozen=True)
class TransformersServe(Server):
    # It refuses `ignore_eos` and `top_k` as fields.
    own_fields: ClassVar[Json] = {
        "generation_config": json.dumps(
            {"do_sample": True, "top_k": TOP_K, "eos_token_id": _NO_SUCH_TOKEN}
        )
    }
    dtype: str

    def command(self, port: int, needs: Sequence[Need]) -> list[str]:
        blocks = max(need.streams * (need.context // _BLOCK_TOKENS + 2) for need in needs)
        return [
            program("transformers"),
            "serve",
            self.model,
            "--host=127.0.0.1",
            f"--port={port}",
            "--device=cpu",
            f"--dtype={self.dtype}",
            "--continuous-batching",
            # Twice the need, as it stops admitting requests well before the cache is full.
            f"--cb-block-size={_BLOCK_TOKENS}",
            f"--cb-num-blocks={max(2 * blocks, 64)}",
            "--cb-max-batch-tokens=512",
        ]

    async def weight_bytes(self, client: Client) -> int:
        """Takes the checkpoint to be of 16 bits, as the comparison does."""
        return await super().weight_bytes(client) * (2 if self.dtype == "float32" else 1)


@dataclass(frozen=True)
class Running:
    client: Client
    process: psutil.Process
    command: list[str]
    started_at: float

    def resident_bytes(self) -> int:
        total = 0
        with suppress(psutil.NoSuchProcess):
            for each in (self.process, *self.process.children(recursive=True)):
                total += each.memory_info().rss
        return total

    async def until_idle(self) -> None:
        """Waits for work in the background to end, such as saving the quantized weights."""
        self.process.cpu_percent()
        for _ in range(int(_START_LIMIT_S / _IDLE_S)):
            await asyncio.sleep(_IDLE_S)
            if self.process.cpu_percent() < _IDLE_PERCENT:
                return


@asynccontextmanager
async def running(server: Server, needs: Sequence[Need]) -> AsyncIterator[Running]:
    """A failure inside the block is raised again with the end of the server's log."""
    for path in server.files:
        _read_through(path)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*server.command(port, needs), *server.flags]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": str(server.threads)}
    with tempfile.TemporaryFile() as log:
        started_at = time.perf_counter()
        process = await asyncio.create_subprocess_exec(
            *command, stdout=log, stderr=log, env=environment
        )
        try:
            async with aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, force_close=True),
                timeout=aiohttp.ClientTimeout(total=1800),
            ) as session:
                client = Client(
                    session, f"http://127.0.0.1:{port}", server.model, server.own_fields
                )
                await _until_healthy(client, process)
                yield Running(client, psutil.Process(process.pid), command, started_at)
        except (BenchmarkError, aiohttp.ClientError, TimeoutError) as error:
            log.seek(0)
            ending = log.read()[-2000:].decode(errors="replace")
            raise BenchmarkError(f"{error!r}\n{ending}") from error
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def _read_through(path: Path) -> None:
    with path.open("rb") as file:
        while file.read(2**24):
            pass


async def _until_healthy(client: Client, process: asyncio.subprocess.Process) -> None:
    async with asyncio.timeout(_START_LIMIT_S):
        while process.returncode is None:
            with suppress(aiohttp.ClientConnectionError):
                async with client.session.get(f"{client.url}/health") as reply:
                    if reply.status == 200:
                        return
            await asyncio.sleep(0.02)
    raise BenchmarkError(f"it ended with status {process.returncode}")
