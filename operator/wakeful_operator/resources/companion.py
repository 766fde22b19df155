"""The user's own container beside the runtime: a RunPod handler, or an MLflow model server."""

from wakeful_api.contract import scoring
from wakeful_api.contract.replica import DRAINED_PATH
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_operator.resources.environment import (
    SHARED_POD_PORT,
    WORKER_PORT,
    WORKER_PORT_VARIABLE,
    hub_variables,
    merge_variables,
)
from wakeful_operator.resources.volumes import SCORING_DIR
from wakeful_operator.settings import Installation

HANDLER_CONTAINER = "handler"
MODEL_CONTAINER = "model"
WAIT_FOR_RUNTIME = {"preStop": {"httpGet": {"path": DRAINED_PATH, "port": SHARED_POD_PORT}}}
"""Delays a container's SIGTERM until the runtime has drained the requests that it serves."""

_RUNTIME_URL = f"http://127.0.0.1:$({WORKER_PORT_VARIABLE})"
# RunPod's SDK fills in $ID and $RUNPOD_POD_ID, and appends `&...` to the first three URLs.
_SDK_VARIABLES = {
    WORKER_PORT_VARIABLE: str(WORKER_PORT),
    "RUNPOD_WEBHOOK_GET_JOB": f"{_RUNTIME_URL}/job-take/$ID?v=1",
    "RUNPOD_WEBHOOK_POST_OUTPUT": f"{_RUNTIME_URL}/job-done/$RUNPOD_POD_ID/$ID?v=1",
    "RUNPOD_WEBHOOK_POST_STREAM": f"{_RUNTIME_URL}/job-stream/$RUNPOD_POD_ID/$ID?v=1",
    "RUNPOD_WEBHOOK_PING": f"{_RUNTIME_URL}/ping/$RUNPOD_POD_ID",
    "RUNPOD_PING_INTERVAL": "1000",
    # The SDK's checks require 4 GB of memory and a route to the internet.
    "RUNPOD_SKIP_AUTO_SYSTEM_CHECKS": "true",
    "RUNPOD_SKIP_GPU_CHECK": "true",
    # At its default level the SDK logs every output.
    "RUNPOD_LOG_LEVEL": "INFO",
    "PYTHONUNBUFFERED": "1",
}
_POD_FIELDS = {
    "RUNPOD_POD_ID": "metadata.name",
    "RUNPOD_POD_HOSTNAME": "metadata.name",
    "RUNPOD_AI_API_KEY": "metadata.uid",
}


def build_companion(endpoint: InferenceEndpoint, installation: Installation) -> Manifest:
    """Builds the container, except for its resources, volume mounts and probe."""
    spec = endpoint.spec
    command = (spec.command or []) if spec.is_handler else scoring.command()
    return {
        "name": HANDLER_CONTAINER if spec.is_handler else MODEL_CONTAINER,
        "image": spec.image,
        "command": [escape_expansion(word) for word in command],
        "env": _build_environment(endpoint, installation),
        "envFrom": [source.to_manifest() for source in spec.env_from],
        "lifecycle": WAIT_FOR_RUNTIME,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": _build_security_context(spec.pod.run_as_user),
    }


def _build_environment(endpoint: InferenceEndpoint, installation: Installation) -> list[Manifest]:
    spec, values = endpoint.spec, hub_variables(installation.hub)
    values["NVIDIA_VISIBLE_DEVICES"] = "" if spec.gpus else "void"
    if not spec.is_handler:
        return merge_variables(values | {scoring.FOLDER_VARIABLE: SCORING_DIR}, {}, spec.env)
    values |= _SDK_VARIABLES
    values |= {"RUNPOD_ENDPOINT_ID": endpoint.metadata.name, "RUNPOD_GPU_COUNT": str(spec.gpus)}
    if installation.hub.proxy:
        values["NO_PROXY"] = ",".join(filter(None, [values["NO_PROXY"], "127.0.0.1"]))
    sources = {name: {"fieldRef": {"fieldPath": path}} for name, path in _POD_FIELDS.items()}
    user_env = [
        each.model_copy(update={"value": each.value and escape_expansion(each.value)})
        for each in spec.env
    ]
    return merge_variables(values, sources, user_env)


def _build_security_context(user: int | None) -> Manifest:
    """Images made for RunPod expect to be root, and to write where they like."""
    security: Manifest = {"allowPrivilegeEscalation": False}
    if user is not None:
        security |= {"runAsNonRoot": True, "runAsUser": user, "capabilities": {"drop": ["ALL"]}}
    return security


def escape_expansion(text: str) -> str:
    """Escapes `$`, since the kubelet would expand $(NAME) and turn $$ into $."""
    return text.replace("$", "$$")
