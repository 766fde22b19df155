"""The benchmark's namespace on the cluster: its endpoints, its pool, and what its pods hold."""

import re
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import openai

from benchmarks.wake.site import first_token_s
from tests.e2e.endpoints import Endpoint
from tests.e2e.kubectl import Kubectl, eventually
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import API_VERSION, POOL_KIND
from wakeful_api.resource.status import Wake

POOL = "warm"
# For the kubelet and containerd, which go on tidying up after a pod has gone.
_SETTLE_S = 0.7
_LOAD_TIMEOUT_S = 1800
_READ_MEMORY = "for p in /proc/[0-9]*; do [ $p = /proc/$$ ] || cat $p/smaps_rollup; done"


@dataclass(frozen=True)
class BenchmarkNamespace:
    kubectl: Kubectl
    client: openai.OpenAI
    prompt: str

    def keep_pool(self, size: int) -> None:
        identity = {"apiVersion": API_VERSION, "kind": POOL_KIND, "metadata": {"name": POOL}}
        self.kubectl.apply(identity | {"spec": {"size": size}})

    def apply(self, name: str, **spec: Any) -> str:
        self.keep_pool(1)
        return str(Endpoint.create(self.kubectl, name, standbyPool=POOL, **spec).model)

    def remove(self, name: str) -> None:
        self.kubectl("delete", f"iep/{name}")

    def status(self, name: str) -> Manifest:
        return dict(Endpoint(self.kubectl, name).status())

    def wait_until_gone(self, name: str) -> None:
        endpoint = Endpoint(self.kubectl, name)
        eventually(lambda: endpoint.status()["phase"] == "Sleeping", timeout=_LOAD_TIMEOUT_S)
        endpoint.falls_asleep()

    def wait_until_idle(self, pool_size: int) -> None:
        """Waits until the only pods are warm standbys."""

        def is_at_rest() -> bool:
            pods = self.kubectl.get("pods")
            return len(pods) == pool_size and all(
                "wakeful.dev/pool" in pod["metadata"]["labels"]
                and "deletionTimestamp" not in pod["metadata"]
                and pod["status"].get("containerStatuses", [{}])[0].get("started")
                for pod in pods
            )

        eventually(is_at_rest, timeout=240)
        time.sleep(_SETTLE_S)

    def first_token_s(self, endpoint: Endpoint) -> float:
        return first_token_s(self.client, endpoint.model, self.prompt)

    def wake(self, endpoint: Endpoint) -> tuple[float, Wake]:
        """The wake's time as the client saw it, and its stages as the operator reported them."""
        before = endpoint.status().get("lastWake")
        seconds = self.first_token_s(endpoint)
        timed = eventually(lambda: (now := endpoint.status().get("lastWake")) != before and now)
        return seconds, Wake.model_validate(timed)

    def memory(self) -> Counter[str]:
        """Bytes in all pods, by the names of /proc/PID/smaps_rollup."""
        total = Counter[str]()
        for pod in self.kubectl.get("pods"):
            text = self.kubectl("exec", pod["metadata"]["name"], "--", "sh", "-c", _READ_MEMORY)
            total.update(
                {name: int(kb) * 1024 for name, kb in re.findall(r"(\w+): +(\d+) kB", text)}
            )
        return total
