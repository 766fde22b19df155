"""Two real gateways over local mode's cluster. The test plays the operator."""

import asyncio

import pytest

from wakeful_api.resource.names import KIND
from wakeful_cli.local.cluster import LocalCluster
from wakeful_cli.local.management import LocalWriter
from wakeful_cli.local.state import StateDir
from wakeful_gateway.databricks.settings import ManagementSettings

SETTINGS = ManagementSettings(namespace="team", secret_scopes="team, my-scope", variables="EXTRA")
KEYS = [
    {"name": "ada", "key": "admin", "manage": True},
    {"name": "app", "key": "caller"},
    {"name": "bob", "key": "narrow", "manage": True, "endpoints": ["team/bob-*"]},
]


class Workspace:
    def __init__(self, folder, http):
        self.cluster = LocalCluster(lambda *_: None)
        self.state = StateDir(folder / "state", pytest.fail)
        self.writers = [LocalWriter(self.cluster, self.state, SETTINGS) for _ in range(2)]
        self.urls = []
        self._http = http

    async def call(self, method, path="", body=None, *, key="admin", root=None):
        """The gateways take turns."""
        self.urls.reverse()
        url = self.urls[0] + (root or "/api/2.0/serving-endpoints") + path
        headers = {"Authorization": f"Bearer {key}"}
        async with self._http.request(method, url, json=body, headers=headers) as reply:
            reply.data = await reply.json()
            return reply

    async def get(self, name):
        return (await self.call("GET", f"/{name}")).data

    def resources(self):
        return {each["metadata"]["name"]: each for each in self.cluster.find(KIND)}

    def models(self):
        return sorted(
            it["spec"]["model"] for it in self.cluster.find(KIND) if "model" in it["spec"]
        )

    def traffic(self, router):
        found = self.resources()
        routes = found[router]["spec"]["routes"]
        return {found[it["endpoint"]]["spec"]["model"]: it["weight"] for it in routes}

    async def report(self, phase="Ready", reason="Serving", *, of=None):
        """Writes the status of one model's endpoint, or of all until nothing more changes."""
        holds = str(phase in ("Ready", "Sleeping"))
        ready = {"type": "Ready", "status": holds, "reason": reason, "message": "Why."}
        status = {"phase": phase, "conditions": [ready | {"lastTransitionTime": ""}]}
        for _ in range(3):
            for each in self.cluster.find(KIND):
                if of in (None, each["spec"].get("model")):
                    seen = {"observedGeneration": each["metadata"]["generation"]}
                    await self.cluster.write_status(each, status | seen)
            await asyncio.sleep(0)
