"""What a pool's spec and the chart add up to. It is worked out once for each change of the spec."""

from dataclasses import dataclass
from typing import Self

from pydantic import ValidationError

from wakeful_api.contract.errors import Failure
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.mistakes import describe_mistakes
from wakeful_api.resource.names import REVISION_LABEL
from wakeful_api.resource.standby import StandbyPool
from wakeful_api.resource.status import FailureReason
from wakeful_operator.digests import digest
from wakeful_operator.resources.pod import build_pod_template
from wakeful_operator.resources.shape import PodShape
from wakeful_operator.resources.standby import (
    build_pool_config_map,
    build_standby,
    placeholder_endpoint,
)
from wakeful_operator.resources.validation import find_engine_misfit, find_misfit
from wakeful_operator.settings import Installation

_NO_KEY = Failure(
    reason=FailureReason.SECRET_MISSING,
    message="The operator has no key with which to give a standby its settings. Add an Ed25519"
    " operator-key.pem to the chart's signing Secret, and restart the operator.",
)


@dataclass(frozen=True)
class StandbyTemplate:
    revision: str
    pod: Manifest
    config_map: Manifest | None
    shape: PodShape


@dataclass(frozen=True)
class ResolvedPool:
    pool: StandbyPool
    """Without its status. If the spec cannot be read, only the metadata mean anything."""
    template: StandbyTemplate | None
    failure: Failure | None = None
    """Why there is no design."""

    @classmethod
    def of(cls, manifest: Manifest, installation: Installation, operator_key: str | None) -> Self:
        try:
            pool = StandbyPool.model_validate({**manifest, "status": {}})
            endpoint = placeholder_endpoint(pool)
        except ValidationError as error:
            message = "; ".join(map(str, describe_mistakes(error))) + "."
            pool = StandbyPool.model_validate({"metadata": manifest["metadata"]})
            return cls(pool, None, Failure(reason=FailureReason.INVALID_SPEC, message=message))
        if operator_key is None:
            return cls(pool, None, _NO_KEY)
        gpu_resource = installation.gpu.resource_name
        template = build_pod_template(endpoint, installation)
        misfit = find_misfit(endpoint.spec, template, gpu_resource)
        if misfit := misfit or find_engine_misfit(endpoint, installation):
            return cls(pool, None, misfit)
        pod = build_standby(pool, template, installation, operator_key)
        shape = PodShape.of(template, gpu_resource)
        pod["metadata"]["annotations"] |= shape.to_annotation()
        revision = pod["metadata"]["labels"][REVISION_LABEL] = digest(pod)
        return cls(
            pool, StandbyTemplate(revision, pod, build_pool_config_map(pool, installation), shape)
        )
