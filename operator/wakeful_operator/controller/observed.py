"""Everything that a plan may depend on, beside the endpoint and the installation."""

from dataclasses import dataclass, field
from functools import cached_property

from wakeful_api.contract.errors import Failure
from wakeful_api.contract.replica import ReplicaState, Stage
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.replica import ReplicaPod
from wakeful_api.resource.status import UpgradeState
from wakeful_operator.autoscaling.autoscaler import Demand
from wakeful_operator.preemption.share import Share
from wakeful_operator.resources.companion import HANDLER_CONTAINER, MODEL_CONTAINER
from wakeful_operator.resources.environment import SERVER_CONTAINER
from wakeful_operator.resources.pod import RUNTIME_CONTAINER
from wakeful_operator.status.routes import ResolvedRoutes

LOST_AFTER_S = 15
_STRANDED_AFTER_S = 30


@dataclass(frozen=True)
class Replica:
    manifest: Manifest
    state: ReplicaState | None = None
    """What the runtime last said of itself."""
    warning: str | None = None
    """The kubelet's last warning about a pod that is slow to start."""
    restarts_when_ready: int | None = None
    """Its restart count when it was last seen ready, if it ever was."""
    in_flight: int = 0
    is_yielding: bool = False
    """Another endpoint waits for its GPUs."""
    silent_s: float | None = None
    """How long it has not answered the operator, since the kubelet or a gateway also lost it."""
    stranded_s: float = 0
    """How long its node has not taken it up. One that has vanished still gets pods for a while."""
    is_unassignable: bool = False
    """It was claimed, and would not take its settings."""
    began_at: float | None = None
    """When its process began or its assignment came, by the operator's clock."""

    @cached_property
    def pod(self) -> ReplicaPod:
        return ReplicaPod.from_manifest(self.manifest)

    @property
    def container(self) -> Manifest:
        """The status of the container that does the work."""
        return self.containers[-1]

    @property
    def containers(self) -> list[Manifest]:
        """Their statuses, without injected ones. An engine's server only obeys, so comes first."""
        statuses = self.manifest.get("status", {}).get("containerStatuses", [])
        ours = (SERVER_CONTAINER, RUNTIME_CONTAINER, HANDLER_CONTAINER, MODEL_CONTAINER)
        if self.pod.is_claimed:  # its startup probe passed before it had a model
            statuses = [{**each, "started": self.pod.is_ready} for each in statuses]
        return [each for name in ours for each in statuses if each["name"] == name] or [{}]

    @property
    def is_retiring(self) -> bool:
        """Its handler is to be replaced, and may exit meanwhile."""
        is_draining = self.state is not None and self.state.stage is Stage.DRAINING
        return self.is_spent or (is_draining and self.container.get("name") == HANDLER_CONTAINER)

    @property
    def is_spent(self) -> bool:
        """Only a new pod gives its handler a fresh start, with no back-off."""
        return self.state is not None and self.state.stage is Stage.SPENT

    @property
    def has_ended(self) -> bool:
        """Evicted, for one. Such a pod lingers, but holds nothing and has been replaced."""
        return self.manifest.get("status", {}).get("phase") in ("Failed", "Succeeded")

    @property
    def has_served(self) -> bool:
        return self.restarts_when_ready is not None

    @property
    def is_lost(self) -> bool:
        """It hangs, or its node is gone. Kubernetes would take from one to six minutes to act."""
        return (self.silent_s or 0) >= LOST_AFTER_S or self.stranded_s >= _STRANDED_AFTER_S

    @property
    def removal_cost(self) -> int:
        """A scale-down takes the lowest first."""
        return self.in_flight or -self.is_yielding

    @property
    def is_live(self) -> bool:
        return not self.has_ended and not self.pod.is_terminating

    @property
    def is_ready(self) -> bool:
        says_ready = self.state is not None and self.state.stage is Stage.READY
        return self.is_live and self.silent_s is None and (self.pod.is_ready or says_ready)


@dataclass(frozen=True)
class Observed:
    now: float
    """Seconds since the epoch."""
    deployments: list[Manifest] = field(default_factory=list)
    config_maps: list[Manifest] = field(default_factory=list)
    replicas: list[Replica] = field(default_factory=list)
    demand: Demand = field(default_factory=Demand)
    held_s: float = 0
    """How long the oldest held request has waited."""
    rejection: Failure | None = None
    """Why the latest revision cannot be created: the spec is invalid, or the API refused it."""
    routing: ResolvedRoutes = field(default_factory=ResolvedRoutes)
    share: Share = field(default_factory=Share)
    standbys_may_yield: bool = False
    """Standbys hold GPUs, and give them up before any replica has to."""
    standbys_hold_quota: bool = False
    """Standbys of the namespace can still make room in its quota."""
    state_for: UpgradeState = UpgradeState.PROVING
    """Whether a revision that only the chart has changed may start now."""
