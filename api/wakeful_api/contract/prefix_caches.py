"""How the operator tells those that sweep a model cache whose prefix caches may stay."""

from wakeful_api.contract.base import Message

OWNERS_KEY = "owners.json"
"""The list's key in its ConfigMap, and so its name where that is mounted."""


class PrefixCacheOwners(Message):
    listed_at: float
    """Seconds since the epoch. The list says nothing of a prefix cache that was made later."""
    namespaces: list[str] = []
    """Those that the list covers. If empty, it covers all."""
    ttl_s: dict[str, dict[str, float]] = {}
    """By namespace and then by UID, for each endpoint that has `prefixCache.persist`."""
