"""The two ways in which vLLM gets a LoRA adapter. Either serves it under its digest."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from wakeful_api.contract.errors import RequestError
from wakeful_runtime.model_store import files
from wakeful_runtime.utils.errors import unsupported_model

if TYPE_CHECKING:
    from wakeful_runtime.backends.servers.client import ServerClient


def rank_of(folder: Path) -> int:
    """The largest of an adapter's ranks, or 0 if its config names none."""
    config = files.read_json(folder / files.ADAPTER.config)
    patterns = config.get("rank_pattern")
    ranks = [config.get("r"), *(patterns.values() if isinstance(patterns, dict) else ())]
    return max((each for each in ranks if isinstance(each, int)), default=0)


class RuntimeAdapters:
    """An `AdapterLoader` for a server that is running."""

    def __init__(self, client: "ServerClient", max_rank: int) -> None:
        self._client, self._max_rank = client, max_rank
        self._loop = asyncio.get_running_loop()

    def load(self, digest: str, name: str, path: Path) -> None:
        if (rank := rank_of(path)) > self._max_rank:
            raise unsupported_model(
                f"The adapter {name} has a rank of {rank}, and vLLM was started for up to"
                f" {self._max_rank}. Raise --max-lora-rank in engineArgs."
            )
        try:
            self._post("/v1/load_lora_adapter", {"lora_name": digest, "lora_path": str(path)})
        except RequestError as error:
            cause = error.problem.message.replace(digest, name)
            raise unsupported_model(f"vLLM cannot load the adapter {name}. {cause}") from None

    def unload(self, digest: str) -> None:
        self._post("/v1/unload_lora_adapter", {"lora_name": digest})

    def _post(self, path: str, body: dict[str, str]) -> None:
        asyncio.run_coroutine_threadsafe(self._client.post(path, body), self._loop).result()


class CommandLineAdapters:
    """An `AdapterLoader` that lists the folders for `--lora-modules`."""

    def __init__(self) -> None:
        self.paths: dict[str, Path] = {}

    def load(self, digest: str, name: str, path: Path) -> None:
        self.paths[digest] = path

    def unload(self, digest: str) -> None:
        raise NotImplementedError("vLLM keeps the adapters of its command line until it stops")
