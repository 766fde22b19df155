"""An endpoint's Standby condition, which says whether its pool can serve it, and if not why."""

from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.status import Condition, EndpointStatus, LoadedModel
from wakeful_operator.kube.events import KubeEvent
from wakeful_operator.resources.shape import MismatchReason
from wakeful_operator.rollout.revisions import Revisions
from wakeful_operator.rollout.upgrade import DEFERRED
from wakeful_operator.standby.template import ResolvedPool
from wakeful_operator.status.conditions import ConditionState, build_condition

_CONDITION = "Standby"
_UPGRADE_PENDING = ConditionState(
    is_true=False,
    reason="UpgradePending",
    message="The pool has taken up the chart's change, and this endpoint has yet to.",
)


def add_standby_condition(
    status: EndpointStatus,
    endpoint: InferenceEndpoint,
    revisions: Revisions,
    pool: ResolvedPool | None,
    now: float,
) -> tuple[EndpointStatus, list[KubeEvent]]:
    """Also returns a warning if the pool has just stopped being able to serve the endpoint."""
    name = endpoint.spec.standby_pool
    if name is None or not (state := _check_pool(name, pool, revisions, status.model)):
        return status, []
    if status.upgrade in DEFERRED and state.reason in set(MismatchReason):
        state = _UPGRADE_PENDING
    before = endpoint.status.condition(_CONDITION)
    condition = build_condition(Condition, _CONDITION, state, before, endpoint.metadata, now)
    is_failure = not state.is_true and state is not _UPGRADE_PENDING
    is_new = is_failure and not (before and before.reason == state.reason)
    events = [KubeEvent(state.reason, state.message, is_warning=True)] if is_new else []
    return status.model_copy(update={"conditions": [*status.conditions, condition]}), events


def _check_pool(
    name: str, pool: ResolvedPool | None, revisions: Revisions, model: LoadedModel | None
) -> ConditionState | None:
    """It ignores how full the pool is, or each claim would rewrite every endpoint's status."""
    if pool is None:
        return _unserved("PoolNotFound", f"There is no StandbyPool {name} in this namespace.")
    if pool.template is None:
        return _unserved("PoolFailed", f"The pool {name} can start no pod: its status says why.")
    revision = revisions.latest or revisions.serving_workload
    if not (shape := revision and revision.shape):
        return None
    if mismatch := shape.mismatch(pool.template.shape, model):
        cause = f"The pool {name} cannot serve this endpoint. {mismatch.message}"
        return _unserved(mismatch.reason, cause)
    if pool.resource.spec.size == 0:
        return _unserved("PoolPaused", f"The pool {name} has size 0.")
    message = f"A wake takes a standby of the pool {name}, if one is ready."
    return ConditionState(True, "Fits", message)


def _unserved(reason: str, cause: str) -> ConditionState:
    return ConditionState(False, reason, f"{cause} Each wake starts a new pod.")
