"""Faults of a spec that the CRD cannot catch, since they depend on the pod that it becomes."""

from wakeful_api.contract.errors import Failure
from wakeful_api.resource.base import Manifest, parse_quantity
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.engines import Engine, check_engine
from wakeful_api.resource.spec import EndpointSpec
from wakeful_api.resource.status import FailureReason
from wakeful_operator.resources.engine import engine_of, with_engine
from wakeful_operator.resources.environment import SETTINGS_VARIABLE
from wakeful_operator.settings import Installation

# Linux starts no program with a longer NAME=value, and says only "argument list too long".
_LONGEST_VARIABLE_BYTES = 128 * 1024 - 1


def find_misfit(spec: EndpointSpec, template: Manifest, gpu_resource: str) -> Failure | None:
    message = _gpu_conflict(spec, gpu_resource) or _oversized_variable(template)
    if spec.is_handler and not spec.image:
        message = "On a cluster a handler needs spec.image. A command alone is for `wakeful up`."
    return Failure(reason=FailureReason.INVALID_SPEC, message=message) if message else None


def find_engine_misfit(endpoint: InferenceEndpoint, installation: Installation) -> Failure | None:
    """The engine that the installation makes of the spec may lack what the spec asks for."""
    spec, gpu = endpoint.spec, installation.gpu
    engine, reason = engine_of(endpoint, installation)
    needs_torch = engine in (Engine.AUTO, Engine.BUILTIN) and not spec.image
    message = None
    if needs_torch and spec.gpus and not gpu.has_cuda:
        message = (
            f"The built-in engine needs CUDA, which {gpu.resource_name} does not offer. Set"
            " engine: vllm with the model's own files, or the chart's gpu.platform to cuda if"
            " images.runtimeCuda was built for this accelerator."
        )
    try:
        check_engine(with_engine(endpoint, installation).spec)
    except ValueError as error:
        message = f"{reason} But {error}."
    return Failure(reason=FailureReason.INVALID_SPEC, message=message) if message else None


def _gpu_conflict(spec: EndpointSpec, gpu_resource: str) -> str | None:
    for name, amounts in ("requests", spec.resources.requests), ("limits", spec.resources.limits):
        if parse_quantity(amounts.get(gpu_resource, spec.gpus)) != spec.gpus:
            return (
                f"spec.resources.{name} asks for {amounts[gpu_resource]} {gpu_resource},"
                f" but spec.gpus is {spec.gpus}. Ask for GPUs with spec.gpus alone."
            )
    return None


def _oversized_variable(template: Manifest) -> str | None:
    for variable in (each for c in template["spec"]["containers"] for each in c["env"]):
        size = len(f"{variable['name']}={variable.get('value', '')}".encode())
        if size > _LONGEST_VARIABLE_BYTES:
            subject = f"The variable {variable['name']} takes"
            if variable["name"] == SETTINGS_VARIABLE:
                subject = "spec.prompt, chatTemplate, adapters and defaults together take"
            return (
                f"{subject} {size:,} bytes, and a process can be given"
                f" {_LONGEST_VARIABLE_BYTES:,} in one variable. Shorten the text."
            )
    return None
