"""One pod's life: each container has a keeper, and the pod's manifest says how they fare."""

import asyncio
import copy
import secrets
import sys
import tempfile
import time
from contextlib import AbstractAsyncContextManager, ExitStack
from dataclasses import dataclass
from typing import IO, Self

import aiohttp

from wakeful_api.contract import scoring
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import GROUP
from wakeful_api.resource.replica import ReplicaPod
from wakeful_cli.local.cluster import NODE, LocalCluster, is_bare_pod
from wakeful_cli.local.node.environment import LOOPBACK, ContainerConfigError, EnvResolver, expand
from wakeful_cli.local.node.process import ContainerProcess, free_port, run_command, run_runtime
from wakeful_cli.local.node.supervisor import ContainerSupervisor
from wakeful_cli.local.state import StateDir
from wakeful_operator.kube.changes import DELETION_COST
from wakeful_operator.kube.fields import format_timestamp
from wakeful_operator.resources.companion import MODEL_CONTAINER
from wakeful_operator.resources.environment import WORKER_PORT_VARIABLE
from wakeful_operator.resources.pod import RUNTIME_CONTAINER

WORKING_FOLDER = f"{GROUP}/working-folder"
"""An annotation: where a handler's command runs."""


@dataclass(frozen=True)
class LocalNode:
    """What the pods of this machine share."""

    cluster: LocalCluster
    variables: EnvResolver
    state: StateDir
    session: aiohttp.ClientSession


class LocalPod:
    def __init__(self, created: Manifest, node: LocalNode) -> None:
        self._node = node
        self._created = self._logged_as = created
        self.is_deleted = asyncio.Event()
        self.grace_s: float = created["spec"]["terminationGracePeriodSeconds"]
        self._specs: list[Manifest] = copy.deepcopy(created["spec"]["containers"])
        self._keepers = [ContainerSupervisor(spec, self) for spec in self._specs]

    @classmethod
    def of_deployment(cls, deployment: Manifest, node: LocalNode) -> Self:
        template, owner = deployment["spec"]["template"], deployment["metadata"]
        name = f"{owner['name']}-{secrets.token_hex(3)}"
        manifest = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": template["metadata"] | {"namespace": owner["namespace"], "name": name},
            "spec": template["spec"] | {"nodeName": NODE},
        }
        return cls(node.cluster.save(manifest), node)

    @property
    def manifest(self) -> Manifest:
        return self._node.cluster.latest(self._created) or self._created

    @property
    def worth(self) -> tuple[bool, int]:
        """As for a ReplicaSet, the pod that is worth least is the first to go."""
        cost = self.manifest["metadata"].get("annotations", {}).get(DELETION_COST, "")
        return ReplicaPod.from_manifest(self.manifest).is_ready, int(cost) if cost.isdigit() else 0

    def delete(self) -> None:
        """The pod lingers until its process has drained."""
        marked = {"metadata": {"deletionTimestamp": format_timestamp(time.time() + self.grace_s)}}
        self._node.cluster.patch(self._created, marked)
        self.is_deleted.set()

    def stop(self, grace_s: float) -> None:
        self.grace_s = grace_s
        self.is_deleted.set()

    def follow_claim(self) -> None:
        """A standby's log goes to the endpoint that claims it."""
        self._node.state.move_log(self._logged_as, self.manifest)
        self._logged_as = self.manifest

    async def run(self) -> None:
        with ExitStack() as stack:
            self._keep_apart(stack)
            async with asyncio.TaskGroup() as tasks:
                for keeper in self._keepers:
                    tasks.create_task(keeper.run(), name="container")
        self._node.cluster.remove(self._created)

    def variables(self, spec: Manifest) -> dict[str, str]:
        return self._node.variables.of(self._created, spec)

    def open_log(self) -> IO[bytes]:
        return self._node.state.open_log(self._logged_as)

    def start(
        self, spec: Manifest, variables: dict[str, str], log: IO[bytes]
    ) -> AbstractAsyncContextManager[ContainerProcess]:
        if spec["name"] == RUNTIME_CONTAINER:
            return run_runtime(spec["command"][-1], variables, log)
        command = [expand(word, variables) for word in spec.get("command", ())]
        if not command or any("\0" in word for word in command):
            raise ContainerConfigError("spec.command is missing, or holds a NUL")
        if spec["name"] == MODEL_CONTAINER:
            command[0] = sys.executable
        folder = self._created["metadata"].get("annotations", {}).get(WORKING_FOLDER)
        return run_command(command, variables, log, folder)

    async def answers(self, request: Manifest, timeout_s: float) -> bool:
        """For a probe or a hook. They all go to the runtime."""
        if not (port := self._keepers[0].port):
            return False
        url = f"http://{LOOPBACK}:{port}{request['httpGet']['path']}"
        try:
            timeout = aiohttp.ClientTimeout(total=timeout_s)
            async with self._node.session.get(url, timeout=timeout) as reply:
                return reply.ok
        except (aiohttp.ClientError, TimeoutError):
            return False

    def show(self) -> None:
        """With no runtime there is no address, since another program may take its port."""
        if not (known := self._node.cluster.latest(self._created)):
            return
        pod, keepers = copy.deepcopy(known), self._keepers
        pod["status"] = {
            "phase": "Running" if keepers[0].starts else "Pending",
            "conditions": [{"type": "Ready", "status": str(all(k.is_ready for k in keepers))}],
            "containerStatuses": [keeper.status for keeper in keepers],
        }
        if port := keepers[0].port:
            pod["status"]["podIP"] = LOOPBACK
            pod["spec"]["containers"][0]["ports"][0]["containerPort"] = port
        self._node.cluster.save(pod)

    def _keep_apart(self, stack: ExitStack) -> None:
        """Here pods share ports and folders, so what two containers meet at is chosen anew."""
        makers = {
            WORKER_PORT_VARIABLE: lambda: str(free_port(LOOPBACK)),
            scoring.FOLDER_VARIABLE: lambda: stack.enter_context(tempfile.TemporaryDirectory()),
        }
        if is_bare_pod(self._created):  # it keeps its assignment there
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="wakeful-"))
            self._specs[0]["env"].append({"name": "TMPDIR", "value": scratch.replace("$", "$$")})
        chosen: dict[str, str] = {}
        for variable in (each for spec in self._specs for each in spec["env"]):
            if (name := variable["name"]) in makers:
                variable["value"] = chosen[name] = chosen.get(name) or makers[name]()
