"""A `Site` with no cluster: `wakeful up`, whose pool has one standby."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
import openai
import yaml

from tests.cli.commands import Command
from tests.cli.local.helpers import status_of
from tests.e2e.endpoints import manifest
from tests.e2e.kubectl import eventually
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.engines import SERVERS

_POLL_S = 0.02
_SETTLE_S = 0.3
_LOAD_TIMEOUT_S = 1800


class LocalSite:
    def __init__(self, up: Command, file: Path, folders: dict[str, Path]) -> None:
        self._up, self._file, self._folders = up, file, folders
        self._manifests: dict[str, Manifest] = {}
        self._processes_a_pod = 1
        url = up.expect(r"Gateway: +(\S+)")[1]
        self._metrics_url = up.expect(r"(\S+) \(controller\)")[1]
        self._http = httpx2.Client(trust_env=False)
        self.client = openai.OpenAI(base_url=url, api_key="none", max_retries=0)

    def apply(self, name: str, **spec: Any) -> str:
        spec["model"] = str(self._folders.get(spec["model"], spec["model"]))
        self._processes_a_pod = 2 if spec.get("engine") in SERVERS else 1
        self._manifests[name] = manifest(name, **spec)
        self._write()
        self._up.expect(f"{name}: ")
        return name

    def remove(self, name: str) -> None:
        del self._manifests[name]
        self._write()
        self._up.expect(f"{name}: Removed")

    def status(self, name: str) -> Manifest:
        return dict(status_of(self.client, name))

    def process_ids(self) -> set[int]:
        """Of the replicas and the standbys."""
        return {each.pid for each in self._up.children()}

    def wait_until_gone(self, name: str) -> None:
        deadline = time.monotonic() + _LOAD_TIMEOUT_S
        while (status := self.status(name)).get("phase") != "Sleeping":
            if status.get("phase") == "Failed" or time.monotonic() > deadline:
                raise SystemExit(f"{name} does not sleep:\n{self._up.output[-2000:]}")
            time.sleep(10 * _POLL_S)
        while self._pods() > self._standbys("existing"):
            time.sleep(_POLL_S)

    def wait_until_idle(self, pool_size: int) -> None:
        eventually(lambda: self._pods() == self._standbys("ready") == pool_size, 240)
        time.sleep(_SETTLE_S)

    def _pods(self) -> float:
        return len(self._up.children()) / self._processes_a_pod

    def _standbys(self, state: str) -> float:
        samples = (line.split() for line in self._http.get(self._metrics_url).text.splitlines())
        return sum(
            float(value)
            for name, value, *_ in samples
            if name.startswith("wakeful_operator_standbys{") and f'state="{state}"' in name
        )

    def _write(self) -> None:
        self._file.write_text(f"# endpoints\n{yaml.safe_dump_all(self._manifests.values())}")


@contextmanager
def local_site(folders: dict[str, Path], scratch: Path | None) -> Iterator[LocalSite]:
    """`folders` are the models' files, by their names. The model cache is made in `scratch`."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        root = Path(name)
        (file := root / "endpoints.yaml").write_text("# endpoints\n")
        environment = {
            "WAKEFUL_CACHE_DIR": str(root / "cache"),
            "WAKEFUL_KERNEL_CACHE_DIR": os.environ.get("WAKEFUL_KERNEL_CACHE_DIR")
            or f"{tempfile.gettempdir()}/wakeful-kernels",
            # The image has compiled bytecode, and a checkout may not.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": f"{tempfile.gettempdir()}/wakeful-bytecode",
        }
        arguments = ["up", "-f", file, "--port", 0, "--state-dir", root / "state", "--standby", 1]
        up = Command(arguments, root / "log", environment)
        try:
            yield LocalSite(up, file, folders)
        finally:
            up.press_ctrl_c()
            up.process.wait()
