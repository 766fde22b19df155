"""llama.cpp's or vLLM's server, in its makers' own image beside the adapter."""

from wakeful_api.contract import launching
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.spec import EndpointSpec
from wakeful_operator.resources.companion import AFTER_THE_ADAPTER, as_text
from wakeful_operator.resources.environment import (
    SERVER_CONTAINER,
    WORKER_PORT,
    WORKER_PORT_VARIABLE,
    merged,
)
from wakeful_operator.settings import Installation, ServerImages

# Not the adapter's, whose /proc would show its credentials and lead to the writable cache.
_USER_ID = 2000


def build_server(endpoint: InferenceEndpoint, installation: Installation) -> Manifest:
    """All but its resources, mounts and probe. The adapter gives it its arguments."""
    spec = endpoint.spec
    images = _images(spec, installation)
    values = {
        WORKER_PORT_VARIABLE: str(WORKER_PORT),
        "NVIDIA_VISIBLE_DEVICES": "" if spec.gpus else "void",
    }
    security: Manifest = {"allowPrivilegeEscalation": False}
    if is_restricted(spec, installation):
        # Python looks a user's name up unless it is told, and the image may not know this one.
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
        "command": [as_text(word) for word in launching.command(spec.engine)],
        "env": merged(values, {}, spec.env),
        "envFrom": [source.to_manifest() for source in spec.env_from],
        "lifecycle": AFTER_THE_ADAPTER,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": security,
    }


def is_restricted(spec: EndpointSpec, installation: Installation) -> bool:
    """If not, the server may be root."""
    return _images(spec, installation).restricted or spec.pod.run_as_user is not None


def _images(spec: EndpointSpec, installation: Installation) -> ServerImages:
    engines = installation.engines
    return engines.llamacpp if spec.engine is Engine.LLAMACPP else engines.vllm
