"""The benchmark's namespace on the cluster: its endpoints, its pool, and what its pods hold."""

import re
import time
from collections import Counter
from dataclasses import dataclass

import openai

from tests.e2e.endpoints import Endpoint
from tests.e2e.kubectl import Kubectl, eventually
from wakeful_api.resource.names import API_VERSION, POOL_KIND
from wakeful_api.resource.status import Wake

POOL = "warm"
# For the kubelet and containerd, which go on tidying up after a pod has gone.
_SETTLE_S = 0.7
_READ_MEMORY = "for p in /proc/[0-9]*; do [ $p = /proc/$$ ] || cat $p/smaps_rollup; done"


@dataclass(frozen=True)
class BenchmarkNamespace:
    kubectl: Kubectl
    client: openai.OpenAI
    prompt: str

    def keep_pool(self, size: int) -> None:
        identity = {"apiVersion": API_VERSION, "kind": POOL_KIND, "metadata": {"name": POOL}}
        self.kubectl.apply(identity | {"spec": {"size": size}})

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
        began = time.perf_counter()
        with self.client.completions.create(
            model=endpoint.model,
            prompt=self.prompt,
            max_tokens=4,
            temperature=0,
            stream=True,
            extra_body={"ignore_eos": True},
        ) as stream:
            next(chunk for chunk in stream if chunk.choices[0].text)
            seconds = time.perf_counter() - began
            list(stream)
        return seconds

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
