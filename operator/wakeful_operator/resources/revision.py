"""A revision is one pod template, and has a Deployment of its own."""

import copy
from dataclasses import dataclass
from typing import Self

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.names import COMPONENT_LABEL, ENDPOINT_LABEL, GROUP, REVISION_LABEL
from wakeful_api.resource.spec import EndpointSpec
from wakeful_operator.digests import digest, spec_digest
from wakeful_operator.resources.metadata import child_metadata
from wakeful_operator.resources.pod import build_pod_template
from wakeful_operator.resources.shape import PodShape
from wakeful_operator.settings import Installation

_PREFERRED_NODES = f"{GROUP}/preferred-nodes"
_SPEC_DIGEST = f"{GROUP}/spec-digest"
_PREFERENCES = "preferredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True)
class Revision:
    id: str
    template: Manifest
    shape: PodShape | None = None
    """Only if the endpoint names a pool."""

    @classmethod
    def of(cls, endpoint: InferenceEndpoint, installation: Installation) -> Self:
        template = build_pod_template(endpoint, installation)
        gpu_resource = installation.gpu.resource_name
        shape = PodShape.of(template, gpu_resource) if endpoint.spec.standby_pool else None
        return cls(digest(template), template, shape)


def is_built_from(deployment: Manifest, spec: EndpointSpec) -> bool:
    """If so, and it is not the latest revision, it is the chart that has changed.

    One that does not say is from an older operator, which is such a change.
    """
    built_for = deployment["metadata"].get("annotations", {}).get(_SPEC_DIGEST)
    return built_for in (None, spec_digest(spec))


def uses(deployment: Manifest, resource_name: str) -> bool:
    containers = deployment["spec"]["template"]["spec"]["containers"]
    return any(resource_name in each.get("resources", {}).get("limits", {}) for each in containers)


def revision_of(deployment: Manifest) -> str:
    return str(deployment["metadata"]["labels"].get(REVISION_LABEL, ""))


def deployment_name(endpoint: InferenceEndpoint, revision_id: str) -> str:
    # The template holds the full name, so two long names that are cut alike differ in the id.
    return f"{endpoint.metadata.name[:36].rstrip('-')}-{revision_id}"


def preferred_nodes(endpoint: InferenceEndpoint, existing: Manifest | None) -> list[str]:
    """Follows the weights only while there is no pod, since a new template would restart it."""
    if existing is None or existing["spec"]["replicas"] == 0:
        return endpoint.status.cached_on or []
    return str(existing["metadata"].get("annotations", {}).get(_PREFERRED_NODES, "")).split()


def build_deployment(
    endpoint: InferenceEndpoint, revision: Revision, replicas: int, nodes: list[str]
) -> Manifest:
    selector = {
        ENDPOINT_LABEL: endpoint.metadata.name,
        REVISION_LABEL: revision.id,
        COMPONENT_LABEL: "replica",
    }
    metadata = child_metadata(endpoint, deployment_name(endpoint, revision.id))
    metadata["labels"][REVISION_LABEL] = revision.id
    template = copy.deepcopy(revision.template)
    template["metadata"]["labels"] |= selector
    metadata["annotations"] = {_SPEC_DIGEST: spec_digest(endpoint.spec)}
    if revision.shape:
        metadata["annotations"] |= revision.shape.to_annotation()
    if nodes:
        metadata["annotations"][_PREFERRED_NODES] = " ".join(nodes)
        _prefer(template["spec"], nodes)
    # Only `kubectl rollout restart` or a repair rolls within a revision. A surge pod could wait
    # for ever for the GPU of the pod that it replaces.
    surge = 0 if endpoint.spec.gpus else 1
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata,
        "spec": {
            "replicas": replicas,
            "paused": False,
            "revisionHistoryLimit": 0,
            "selector": {"matchLabels": selector},
            "strategy": {
                "type": "RollingUpdate",
                "rollingUpdate": {"maxSurge": surge, "maxUnavailable": 1 - surge},
            },
            "template": template,
        },
    }


def _prefer(pod_spec: Manifest, nodes: list[str]) -> None:
    ours = [
        {
            "weight": 50,
            "preference": {
                "matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]
            },
        }
        for node in nodes
    ]
    affinity = pod_spec.setdefault("affinity", {})
    theirs = affinity.get("nodeAffinity") or {}
    # The CRD does not look inside an affinity. A malformed one is left for the API to explain.
    if isinstance(theirs, dict) and isinstance(terms := theirs.get(_PREFERENCES) or [], list):
        affinity["nodeAffinity"] = {**theirs, _PREFERENCES: [*terms, *ours]}
