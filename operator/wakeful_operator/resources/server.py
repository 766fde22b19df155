"""The container of llama.cpp's or vLLM's server, in its upstream image beside the runtime."""

from wakeful_api.contract import launching
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.spec import EndpointSpec
from wakeful_operator.resources.companion import WAIT_FOR_RUNTIME, escape_expansion
from wakeful_operator.resources.environment import (
    SERVER_CONTAINER,
    WORKER_PORT,
    WORKER_PORT_VARIABLE,
    merge_variables,
)
from wakeful_operator.settings import Installation, ServerImages

# This differs from the runtime's user, whose /proc shows its credentials and the writable cache.
_USER_ID = 2000


def build_server(endpoint: InferenceEndpoint, installation: Installation) -> Manifest:
    """Builds all but its resources, mounts and probe. The runtime sends it its arguments."""
    spec = endpoint.spec
    images = _images(spec, installation)
    values = {
        WORKER_PORT_VARIABLE: str(WORKER_PORT),
        "NVIDIA_VISIBLE_DEVICES": "" if spec.gpus else "void",
    }
    security: Manifest = {"allowPrivilegeEscalation": False}
    if is_restricted(spec, installation):
        # Without these Python looks the user up in /etc/passwd, where the image may not have it.
        values |= {"HOME": "/tmp", "USER": "wakeful"}
        security |= {
            "runAsNonRoot": True,
            "runAsUser": spec.pod.run_as_user or _USER_ID,
            "readOnlyRootFilesystem": images.restricted,
            "capabilities": {"drop": ["ALL"]},
        }
    return {
        "name": SERVER_CONTAINER,
        "image": spec.image or (images.gpu_image if spec.gpus else images.image),
        "imagePullPolicy": installation.images.pull_policy,
        "command": [escape_expansion(word) for word in launching.command(spec.engine)],
        "env": merge_variables(values, {}, spec.env),
        "envFrom": [source.to_manifest() for source in spec.env_from],
        "lifecycle": WAIT_FOR_RUNTIME,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": security,
    }


def is_restricted(spec: EndpointSpec, installation: Installation) -> bool:
    """Whether the server runs as a non-root user with no capabilities."""
    return _images(spec, installation).restricted or spec.pod.run_as_user is not None


def _images(spec: EndpointSpec, installation: Installation) -> ServerImages:
    engines = installation.engines
    return engines.llamacpp if spec.engine is Engine.LLAMACPP else engines.vllm
