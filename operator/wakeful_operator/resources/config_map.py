"""An endpoint's ConfigMap, for what a starting replica reads that may change without a restart."""

import json
from collections.abc import Mapping

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_operator.resources.metadata import child_metadata, without_empty
from wakeful_operator.settings import Installation

PINS_KEY = "pins.json"
CA_BUNDLE_KEY = "ca-bundle.crt"


def config_map_name(endpoint: InferenceEndpoint) -> str:
    return f"wakeful-endpoint-{endpoint.metadata.name}"


def build_config_map(
    endpoint: InferenceEndpoint,
    installation: Installation,
    adapters: Mapping[str, str] | None = None,
) -> Manifest:
    """`adapters` has the keys and values of the revisions' adapters."""
    pins = json.dumps(endpoint.status.pins or {}, sort_keys=True)
    data = without_empty({PINS_KEY: pins, CA_BUNDLE_KEY: installation.hub.ca_bundle})
    data |= adapters or {}
    return config_map(child_metadata(endpoint, config_map_name(endpoint)), data)


def config_map(metadata: Manifest, data: Manifest) -> Manifest:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
