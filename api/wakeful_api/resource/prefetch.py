"""Keeping an endpoint's weights and images on nodes. The docstrings are the CRD's descriptions."""

from wakeful_api.resource.base import KubeModel
from wakeful_api.resource.pod import Text


class Prefetch(KubeModel):
    node_selector: dict[str, Text] = {}
    """Labels that a node must have, beside pod's. With gpus, the default is the GPU nodes."""
