"""A pod that waits in a pool."""

from dataclasses import dataclass

from wakeful_api.resource.names import PoolKey
from wakeful_operator.controller.observed import Replica
from wakeful_operator.kube.fields import parse_timestamp
from wakeful_operator.resources.shape import PodShape, shape_of
from wakeful_operator.workload.admission import condition_of


@dataclass(frozen=True)
class StandbyPod(Replica):
    @property
    def pool(self) -> PoolKey | None:
        return PoolKey.of_child(self.manifest)

    @property
    def shape(self) -> PodShape | None:
        return shape_of(self.manifest)

    @property
    def gpus(self) -> int:
        return self.shape.gpus if self.shape else 0

    @property
    def is_warm(self) -> bool:
        """Its startup probe has passed."""
        return self.is_live and self.pod.url is not None and bool(self.container.get("started"))

    @property
    def is_claimable(self) -> bool:
        """The exit of an earlier run would be held against the endpoint."""
        return self.is_warm and self.pod.restarts == 0

    @property
    def is_unschedulable(self) -> bool:
        return condition_of(self.manifest, "PodScheduled").get("reason") == "Unschedulable"

    @property
    def created(self) -> str:
        return str(self.manifest["metadata"].get("creationTimestamp", ""))

    def is_going(self, now: float) -> bool:
        """On a lost node a pod outstays its grace period, and frees nothing."""
        end = self.manifest["metadata"].get("deletionTimestamp")
        return end is not None and now < parse_timestamp(end)
