"""Runs the health checks in gitops/ as Argo CD and Flux do."""

from functools import cache

import celpy
import yaml
from lupa.lua51 import LuaRuntime

from tests.programs import ROOT

ARGO = yaml.safe_load((ROOT / "gitops/argocd-cm.yaml").read_text())["data"]
FLUX = yaml.safe_load((ROOT / "gitops/flux.yaml").read_text())["spec"]["healthCheckExprs"]


def argo(resource):
    """Its Lua is 5.1, and by default a script has no string library."""
    lua = LuaRuntime()
    lua.execute("string, io, math = nil; debug.setmetatable('', nil)")
    lua.globals().obj = lua.table_from(resource, recursive=True)
    health = lua.execute(ARGO[f"resource.customizations.health.wakeful.dev_{resource['kind']}"])
    return health.status, health.message


@cache
def _program(source):
    environment = celpy.Environment()
    return environment.program(environment.compile(source))


def flux(resource):
    """An expression cannot be evaluated before there is a status, and Flux then waits."""
    generation = resource["metadata"]["generation"]
    if resource.get("status", {}).get("observedGeneration") != generation:
        return "InProgress"
    [check] = [each for each in FLUX if each["kind"] == resource["kind"]]
    assert check["apiVersion"] == resource["apiVersion"]
    variables = {name: celpy.json_to_cel(value) for name, value in resource.items()}
    for name in ("failed", "current"):
        if _program(check[name]).evaluate(variables):
            return name.title()
    return "InProgress"


def health(resource):
    """Returns Argo CD's health status, after asserting that Flux agrees."""
    word, _ = argo(resource)
    agreeing = {"Degraded": "Failed", "Progressing": "InProgress"}
    assert flux(resource) == agreeing.get(word, "Current"), resource
    return word
