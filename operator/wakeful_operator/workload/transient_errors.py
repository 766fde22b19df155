"""Errors in starting a container that the kubelet or the container runtime gets over by itself.

They come under the same reasons as a pod that can never start, so only their words tell them apart.
"""

import re

from wakeful_operator.controller.observed import Replica
from wakeful_operator.kube.fields import parse_timestamp

# Counted from the pod's last change of condition, so it has to cover the pull of a large image.
_PATIENCE_S = 600
_PASSING = re.compile(
    "|".join(
        (
            # The kubelet's view of the API server lags, or the API server is away.
            r"failed to sync \w+ cache",
            "timed out waiting for the condition",
            "services have not yet been read",
            "no relationship found between node",
            r'object "[^"]+"/"[^"]+" not registered',
            "connection refused|connection reset|i/o timeout|TLS handshake timeout",
            "etcdserver: |too many requests|unable to handle the request",
            r'configmap "wakeful-endpoint-[^"]+" not found',
            r"in ConfigMap \S+/wakeful-endpoint-",
            # The container runtime is slow, or has restarted.
            "context deadline exceeded|context canceled",
            "code = (DeadlineExceeded|Unavailable|Canceled|Aborted)",
            "failed to reserve container name|name is reserved|is already in use by",
            "failed to get sandbox container task|failed to find sandbox|ttrpc: closed",
        )
    ),
    re.IGNORECASE,
)
# A registry that cannot be reached is a fault to report. This one is the kubelet's own brake.
_THROTTLED_PULL = "pull QPS exceeded"


def is_passing(cause: str) -> bool:
    return _PASSING.search(cause) is not None


def is_throttled_pull(cause: str) -> bool:
    return _THROTTLED_PULL in cause


def has_lasted(replica: Replica, now: float) -> bool:
    """Local mode's pods may have no times, and then no patience."""
    conditions = replica.manifest["status"].get("conditions", [])
    stamps = [each.get("lastTransitionTime") for each in conditions]
    stamps.append(replica.manifest["metadata"].get("creationTimestamp"))
    return all(now - parse_timestamp(stamp) >= _PATIENCE_S for stamp in stamps if stamp)
