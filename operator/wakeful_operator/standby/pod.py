"""A standby: a runtime pod that waits in a pool with no model."""

from dataclasses import dataclass

from wakeful_operator.kube.fields import condition_of
from wakeful_operator.resources.shape import PodShape, shape_of
from wakeful_operator.workload.replica import Replica


@dataclass(frozen=True)
class StandbyPod(Replica):
    @property
    def shape(self) -> PodShape | None:
        return shape_of(self.manifest)

    @property
    def is_warm(self) -> bool:
        """Whether its startup probe has passed."""
        has_started = bool(self.main_container.get("started"))
        return self.is_live and self.pod.url is not None and has_started

    @property
    def is_claimable(self) -> bool:
        """One that has restarted is not, since its last exit would count against the endpoint."""
        return self.is_warm and self.pod.restarts == 0

    @property
    def is_unschedulable(self) -> bool:
        return condition_of(self.manifest, "PodScheduled").get("reason") == "Unschedulable"

    @property
    def created(self) -> str:
        return str(self.manifest["metadata"].get("creationTimestamp", ""))
