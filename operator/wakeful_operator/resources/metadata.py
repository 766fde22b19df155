"""Labels and ownership, which the children of endpoints and of pools share."""

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint, Metadata
from wakeful_api.resource.names import API_VERSION, ENDPOINT_LABEL, KIND, MANAGED_BY_LABEL

MANAGED = {MANAGED_BY_LABEL: "wakeful"}


def child_labels(endpoint: InferenceEndpoint) -> dict[str, str]:
    return {ENDPOINT_LABEL: endpoint.metadata.name, **MANAGED}


def child_metadata(endpoint: InferenceEndpoint, name: str) -> Manifest:
    return {
        "name": name,
        "namespace": endpoint.metadata.namespace,
        "labels": child_labels(endpoint),
        **owner_references(KIND, endpoint.metadata),
    }


def owner_references(kind: str, owner: Metadata) -> Manifest:
    if not owner.uid:  # a manifest that is only rendered has none
        return {}
    reference = {"apiVersion": API_VERSION, "kind": kind, "name": owner.name, "uid": owner.uid}
    return {"ownerReferences": [{**reference, "controller": True}]}


def is_owned_by(manifest: Manifest, owner: Manifest) -> bool:
    references = manifest["metadata"].get("ownerReferences", ())
    return any(each["uid"] == owner["metadata"]["uid"] for each in references)


def without_empty(fields: Manifest) -> Manifest:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}
