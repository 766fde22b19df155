"""What the configs of the mixture-of-experts families share."""

from typing import Annotated, Self

from pydantic import AliasChoices, Field, PositiveInt, model_validator

from wakeful_runtime.engine.models.base import ModelConfig
from wakeful_runtime.engine.models.llama import LlamaConfig
from wakeful_runtime.engine.ops.moe import RoutingSpec

ExpertCount = Annotated[
    PositiveInt,
    Field(validation_alias=AliasChoices("n_routed_experts", "num_experts", "num_local_experts")),
]
"""Its name depends on the family, and on the version of transformers that wrote config.json."""


class RoutingConfig(ModelConfig):
    """The ranks need not divide the experts evenly, so those are not among `sharded_parts`."""

    num_experts: ExpertCount
    num_experts_per_tok: PositiveInt

    @model_validator(mode="after")
    def _check_routing(self) -> Self:
        self.routing_spec()
        return self

    def routing_spec(self) -> RoutingSpec:
        return RoutingSpec(self.num_experts, self.num_experts_per_tok)


class MoEConfig(LlamaConfig, RoutingConfig):
    """For a family that has Llama's other fields."""
