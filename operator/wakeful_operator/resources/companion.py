"""The user's own container, beside the adapter: a RunPod worker, or a registered model's server."""

from wakeful_api.contract import scoring
from wakeful_api.contract.replica import DRAINED_PATH
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_operator.resources.environment import (
    ADAPTER_PORT,
    WORKER_PORT,
    WORKER_PORT_VARIABLE,
    hub_variables,
    merged,
)
from wakeful_operator.resources.volumes import SCORING_DIR
from wakeful_operator.settings import Installation

HANDLER_CONTAINER = "handler"
MODEL_CONTAINER = "model"
AFTER_THE_ADAPTER = {"preStop": {"httpGet": {"path": DRAINED_PATH, "port": ADAPTER_PORT}}}
"""Holds a container's SIGTERM back until the adapter has no work left in it."""

_ADAPTER = f"http://127.0.0.1:$({WORKER_PORT_VARIABLE})"
# The SDK fills in $ID and $RUNPOD_POD_ID, and appends `&...` to the first three.
_SDK_VARIABLES = {
    WORKER_PORT_VARIABLE: str(WORKER_PORT),
    "RUNPOD_WEBHOOK_GET_JOB": f"{_ADAPTER}/job-take/$ID?v=1",
    "RUNPOD_WEBHOOK_POST_OUTPUT": f"{_ADAPTER}/job-done/$RUNPOD_POD_ID/$ID?v=1",
    "RUNPOD_WEBHOOK_POST_STREAM": f"{_ADAPTER}/job-stream/$RUNPOD_POD_ID/$ID?v=1",
    "RUNPOD_WEBHOOK_PING": f"{_ADAPTER}/ping/$RUNPOD_POD_ID",
    "RUNPOD_PING_INTERVAL": "1000",
    # Those checks want 4 GB of memory and a route to the internet.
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
    """All but its resources, mounts and probe."""
    spec = endpoint.spec
    command = (spec.command or []) if spec.is_handler else scoring.command()
    return {
        "name": HANDLER_CONTAINER if spec.is_handler else MODEL_CONTAINER,
        "image": spec.image,
        "command": [as_text(word) for word in command],
        "env": _build_environment(endpoint, installation),
        "envFrom": [source.to_manifest() for source in spec.env_from],
        "lifecycle": AFTER_THE_ADAPTER,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": _build_security(spec.pod.run_as_user),
    }


def _build_environment(endpoint: InferenceEndpoint, installation: Installation) -> list[Manifest]:
    spec, values = endpoint.spec, hub_variables(installation.hub)
    values["NVIDIA_VISIBLE_DEVICES"] = "" if spec.gpus else "void"
    if not spec.is_handler:
        return merged(values | {scoring.FOLDER_VARIABLE: SCORING_DIR}, {}, spec.env)
    values |= _SDK_VARIABLES
    values |= {"RUNPOD_ENDPOINT_ID": endpoint.metadata.name, "RUNPOD_GPU_COUNT": str(spec.gpus)}
    if installation.hub.proxy:
        values["NO_PROXY"] = ",".join(filter(None, [values["NO_PROXY"], "127.0.0.1"]))
    sources = {name: {"fieldRef": {"fieldPath": path}} for name, path in _POD_FIELDS.items()}
    own = [
        each.model_copy(update={"value": each.value and as_text(each.value)}) for each in spec.env
    ]
    return merged(values, sources, own)


def _build_security(user: int | None) -> Manifest:
    """Images made for RunPod expect to be root, and to write where they like."""
    security: Manifest = {"allowPrivilegeEscalation": False}
    if user is not None:
        security |= {"runAsNonRoot": True, "runAsUser": user, "capabilities": {"drop": ["ALL"]}}
    return security


def as_text(text: str) -> str:
    """The kubelet would expand $(NAME), and halve $$."""
    return text.replace("$", "$$")
