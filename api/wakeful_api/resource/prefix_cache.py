"""Whether the prefix cache is kept on disk. The fields' docstrings are the CRD's descriptions."""

from typing import Self

from pydantic import Field, model_validator

from wakeful_api.resource.base import KubeModel, Quantity, Seconds, parse_quantity

_SMALLEST = "1Mi"


class PrefixCache(KubeModel):
    persist: bool = False
    """Keep the prefix cache on disk, for later replicas. It holds prompts at rest, unencrypted."""
    max_size: Quantity = "10Gi"
    """The most that is kept on each node or claim. The least recently used goes first."""
    ttl: Seconds = Field(default="24h", validate_default=True)
    """How long a prefix is kept after its last use."""

    @model_validator(mode="after")
    def _can_keep_something(self) -> Self:
        if self.persist and parse_quantity(self.max_size) < parse_quantity(_SMALLEST):
            raise ValueError(
                f"maxSize is a number of bytes, such as 10Gi, and at least {_SMALLEST}"
            )
        if self.persist and not self.ttl:
            raise ValueError("with ttl: 0 nothing would be kept. Set persist: false instead")
        return self
