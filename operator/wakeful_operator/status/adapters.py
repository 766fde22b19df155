"""Says of each LoRA adapter whether the replicas have it, and pins the first content loaded."""

from wakeful_api.contract.adapters import AdapterReport
from wakeful_api.contract.backend import Info
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.running import Adapter
from wakeful_api.resource.status import (
    AdapterState,
    AdapterStatus,
    AdapterVersion,
    Condition,
    EndpointStatus,
)
from wakeful_operator.resources.adapters import restart_reason
from wakeful_operator.resources.engine import with_engine
from wakeful_operator.resources.volumes import model_location
from wakeful_operator.rollout.adapters import TAKES_NONE
from wakeful_operator.rollout.revisions import Revisions
from wakeful_operator.settings import Installation
from wakeful_operator.status.conditions import ConditionState, build_condition

CONDITION = "Adapters"


def add_adapter_status(
    status: EndpointStatus,
    endpoint: InferenceEndpoint,
    revisions: Revisions,
    installation: Installation,
    now: float,
    *,
    is_readable: bool,
) -> EndpointStatus:
    """Returns the status with its adapters and their condition."""
    previous = endpoint.status.condition(CONDITION)
    if not is_readable:  # The pins must outlast a mistake in the spec.
        kept = [*status.conditions, *filter(None, [previous])]
        return status.model_copy(update={"adapters": endpoint.status.adapters, "conditions": kept})
    if not endpoint.spec.adapters:
        return status
    known = {each.name: each for each in endpoint.status.adapters or ()}
    if not installation.operator_key:  # Nothing holds replicas to a pin, so theirs is reported.
        known = {
            name: it.model_copy(update={"serving": None}) if revisions.ready else it
            for name, it in known.items()
        }
    waiting = _why_waiting(endpoint, revisions, installation)
    adapters = [
        _describe(it, known.get(it.name), revisions, waiting) for it in endpoint.spec.adapters
    ]
    state = _summarize(adapters)
    condition = build_condition(Condition, CONDITION, state, previous, endpoint.metadata, now)
    changes = {"adapters": adapters, "conditions": [*status.conditions, condition]}
    return status.model_copy(update=changes)


def _why_waiting(
    endpoint: InferenceEndpoint, revisions: Revisions, installation: Installation
) -> str:
    if revisions.serving is None:
        return "It is loaded with the model."
    if revisions.serving_id != revisions.latest_id:
        reason = restart_reason(with_engine(endpoint, installation).spec, installation)
        return f"It comes with a rolling update, since {reason or 'the pods must change for it'}."
    return "The replicas are loading it." if revisions.ready else "It is loaded at the next wake."


def _describe(
    adapter: Adapter, before: AdapterStatus | None, revisions: Revisions, waiting: str
) -> AdapterStatus:
    infos = revisions.serving.infos if revisions.serving else []
    reports = [_report_on(adapter, info) for info in infos]
    location, serving = (adapter.model, adapter.revision), before.serving if before else None
    is_pinned = serving is not None and (serving.model, serving.revision) == location
    loaded = [each for each in reports if each and not each.failure]
    if loaded and loaded[0].digest and not is_pinned:
        digest, pins = loaded[0].digest, loaded[0].pins or None
        serving = AdapterVersion(
            model=adapter.model, revision=adapter.revision, digest=digest, pins=pins
        )
    agreeing = [each for each in loaded if not serving or each.digest in (None, serving.digest)]

    failure = next((each.failure for each in reports if each and each.failure), None)
    if not loaded and revisions.candidate and not is_pinned:
        failure = failure or revisions.candidate.failure
    elif (
        not loaded and revisions.serving_id == revisions.latest_id and any(map(_takes_none, infos))
    ):
        failure = failure or TAKES_NONE
    pending = AdapterStatus(
        **dict(adapter), state=AdapterState.PENDING, message=waiting, serving=serving
    )
    if failure:
        changes = {
            "state": AdapterState.FAILED,
            "reason": failure.reason,
            "message": failure.message,
        }
        return pending.model_copy(update=changes)
    if infos and len(agreeing) == len(infos):
        return pending.model_copy(update={"state": AdapterState.READY, "message": None})
    is_unchanged = before is not None and (before.model, before.revision) == location
    if before and is_unchanged and not infos and before.state is not AdapterState.PENDING:
        return before
    return pending


def _report_on(adapter: Adapter, info: Info) -> AdapterReport | None:
    location = model_location(adapter.model), adapter.revision
    if adapter.name in info.adapters and not info.adapter_reports:  # A replica of an older release.
        return AdapterReport(**dict(adapter))
    reports = (each for each in info.adapter_reports if each.name == adapter.name)
    return next((each for each in reports if each.location == location), None)


def _takes_none(info: Info) -> bool:
    return info.adapter_set is None and not info.adapter_reports


def _summarize(adapters: list[AdapterStatus]) -> ConditionState:
    for state in AdapterState.FAILED, AdapterState.PENDING:
        if found := [each for each in adapters if each.state is state]:
            first, others = found[0], len(found) - 1
            which = f"{first.name} (and {others} more)" if others else first.name
            return ConditionState(False, first.reason or state, f"{which}: {first.message}")
    return ConditionState(True, "Loaded", "Every adapter has loaded.")
