"""The Standby condition of an endpoint: whether its pool can serve it, and if not why."""

from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.status import Condition, EndpointStatus, LoadedModel
from wakeful_operator.kube.events import KubeEvent
from wakeful_operator.resources.shape import MismatchReason, shape_of
from wakeful_operator.rollout.revisions import Revisions
from wakeful_operator.rollout.upgrade import WAITING
from wakeful_operator.standby.claims import AvailableStandbys
from wakeful_operator.status.conditions import build_condition
from wakeful_operator.status.phase import ConditionState

_CONDITION = "Standby"
_UPGRADE_PENDING = ConditionState(
    False,
    "UpgradePending",
    "The pool has taken up the chart's change, and this endpoint has yet to.",
)


def describe_fit(
    status: EndpointStatus,
    endpoint: InferenceEndpoint,
    revisions: Revisions,
    offer: AvailableStandbys,
    now: float,
) -> tuple[EndpointStatus, list[KubeEvent]]:
    """Adds the condition to a new status, with a warning if the pool has ceased to serve."""
    if not (verdict := _judge_fit(endpoint, revisions, offer, status.model)):
        return status, []
    if status.upgrade in WAITING and verdict.reason in set(MismatchReason):
        verdict = _UPGRADE_PENDING
    before = endpoint.status.condition(_CONDITION)
    condition = build_condition(Condition, _CONDITION, verdict, before, endpoint.metadata, now)
    is_fault = not verdict.holds and verdict is not _UPGRADE_PENDING
    is_news = is_fault and not (before and before.reason == verdict.reason)
    notices = [KubeEvent(verdict.reason, verdict.message, is_warning=True)] if is_news else []
    return status.model_copy(update={"conditions": [*status.conditions, condition]}), notices


def _judge_fit(
    endpoint: InferenceEndpoint,
    revisions: Revisions,
    offer: AvailableStandbys,
    model: LoadedModel | None,
) -> ConditionState | None:
    """It does not follow how full the pool is, or each claim would rewrite every status."""
    name, blueprint = endpoint.spec.standby_pool, offer.blueprint
    if name is None:
        return None
    if blueprint is None:
        return _unserved("PoolNotFound", f"There is no StandbyPool {name} in this namespace.")
    if blueprint.template is None:
        return _unserved("PoolFailed", f"The pool {name} can start no pod: its status says why.")
    deployment = revisions.deployments.get(revisions.serving_id or "")
    shape = revisions.latest.shape if revisions.latest else deployment and shape_of(deployment)
    if not shape:
        return None
    if mismatch := shape.mismatch(blueprint.template.shape, model):
        cause = f"The pool {name} cannot serve this endpoint. {mismatch.message}"
        return _unserved(mismatch.reason, cause)
    if blueprint.pool.spec.size == 0:
        return _unserved("PoolPaused", f"The pool {name} has size 0.")
    return ConditionState(
        True, "Fits", f"A wake takes a standby of the pool {name}, if one is ready."
    )


def _unserved(reason: str, cause: str) -> ConditionState:
    return ConditionState(False, reason, f"{cause} Each wake starts a new pod.")
