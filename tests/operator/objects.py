"""Endpoints and pods as the API server would hand them over."""

import asyncio

from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import Failure
from wakeful_api.contract.replica import ReplicaState, Stage
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.names import API_VERSION, ENDPOINT_LABEL, KIND, EndpointKey
from wakeful_api.resource.status import LoadedModel
from wakeful_operator.kube.fields import format_timestamp

KEY = EndpointKey("team", "chat")
GPU = "nvidia.com/gpu"


class Clock:
    def __init__(self):
        self.now = 1000.0

    def __call__(self):
        return self.now


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.002)


def endpoint_manifest(name=KEY.name, **spec):
    metadata = {"name": name, "namespace": KEY.namespace, "uid": "iep", "resourceVersion": "1"}
    spec = {"model": "org/model", **spec}
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec}


def endpoint(name=KEY.name, **spec):
    return InferenceEndpoint.model_validate(endpoint_manifest(name, **spec))


def pod(uid="pod", *, version=1, node="node", port=None, ready=False, container=None, **status):
    status = {"conditions": [{"type": "Ready", "status": str(ready)}], **status}
    if port:
        status["podIP"] = "127.0.0.1"
    if container:
        defaults = {"name": "runtime", "image": "example/runtime:1", "restartCount": 0}
        status["containerStatuses"] = [defaults | container]
    ports = [{"name": name, "containerPort": port} for name in ("http", "internal")]
    return {
        "kind": "Pod",
        "metadata": {
            "name": uid,
            "uid": uid,
            "namespace": KEY.namespace,
            "resourceVersion": str(version),
            "creationTimestamp": "1970-01-01T00:00:00Z",
            "labels": {ENDPOINT_LABEL: KEY.name},
        },
        "spec": {"nodeName": node, "containers": [{"ports": ports}]},
        "status": status,
    }


def condition(kind, holds, since):
    return {"type": kind, "status": str(holds), "lastTransitionTime": format_timestamp(since)}


def unschedulable(cause):
    message = (
        f"0/1 nodes are available: 1 {cause}. no new claims to deallocate, preemption:"
        " 0/1 nodes are available: 1 No preemption victims found for incoming pod."
    )
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    return {"node": None, "conditions": [{**condition, "message": message}]}


def over_quota(requested, used, limited):
    amounts = {"requested": requested, "used": used, "limited": limited}
    listed = ", ".join(f"{word}: requests.{GPU}={amount}" for word, amount in amounts.items())
    message = f'pods "chat-1" is forbidden: exceeded quota: gpus, {listed}'
    return {"type": "ReplicaFailure", "reason": "FailedCreate", "message": message}


def exit_with(reason, message="It cannot be done."):
    log = Failure(reason=reason, message=message).model_dump_json()
    return {"terminated": {"exitCode": 1, "reason": "Error", "message": log}}


def ended(code, reason):
    return {"terminated": {"exitCode": code, "reason": reason}}


def backing_off(last_state, restarts=0):
    message = "back-off 10s restarting failed container=runtime pod=chat-1_team(0a1b)"
    waiting = {"reason": "CrashLoopBackOff", "message": message}
    return {"state": {"waiting": waiting}, "lastState": last_state, "restartCount": restarts}


def ready_state(model="org/model", weight_bytes=100, tool_format=None):
    loaded = LoadedModel(
        name="/a/folder",
        commit="c0ffee",
        dtype="bfloat16",
        original_weight_bytes=100,
        weight_bytes=weight_bytes,
        context_length=2048,
        execution_path="native",
        tool_format=tool_format,
    )
    pins = {f"{model}@main": "c0ffee"}
    info = Info(engine="builtin", model=loaded, pins=pins, capacity=16, is_batched=True)
    return ReplicaState(stage=Stage.READY, info=info)
