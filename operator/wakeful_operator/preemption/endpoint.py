"""The plan's side of sharing: carrying out a share, and stating a stake. Pure."""

from collections.abc import Iterator
from dataclasses import replace

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.spec import EndpointSpec
from wakeful_operator.autoscaling.autoscaler import ScalingDecision, ScalingReason, replicas_for
from wakeful_operator.controller.observed import Observed, Replica
from wakeful_operator.handover import Handover
from wakeful_operator.preemption.model import Excuse, Holding, Stake, Want
from wakeful_operator.preemption.share import Share
from wakeful_operator.resources.requests import ResourceList, requests_of
from wakeful_operator.rollout.revisions import Revisions
from wakeful_operator.settings import Gpu
from wakeful_operator.workload.admission import PodAdmissionError, condition_of, sentence
from wakeful_operator.workload.health import Health, Wait, WaitReason

_GAVE_WAY = "It was idle, and gave its GPUs to {}."


def give_way(
    endpoint: InferenceEndpoint, decision: ScalingDecision, observed: Observed, gpu: Gpu
) -> ScalingDecision:
    """The line decided on the last plan, and a request may have come since."""
    spec, status, share = endpoint.spec, endpoint.status, observed.share
    if share.keep is not None and _excuse_by_use(spec, observed, gpu) is None:
        keep = max(share.keep, spec.min_replicas)
        if keep < decision.replicas:
            return ScalingDecision(keep, ScalingReason.GAVE_WAY, _GAVE_WAY.format(share.note))
    before = status.condition("Progressing")
    if before and before.reason == ScalingReason.GAVE_WAY and decision.reason is ScalingReason.IDLE:
        return ScalingDecision(0, ScalingReason.GAVE_WAY, before.message)
    return decision


def wait_in_line(
    revisions: Revisions, counts: dict[str, int], share: Share
) -> tuple[Revisions, dict[str, int]]:
    """Withdraws pending pods if told to, and adds to a wait for GPUs how it stands."""
    if not share.note or share.keep is not None:
        return revisions, counts
    # Old replicas that have made room for new ones are not to lose it to a neighbour.
    is_rolling = revisions.retiring or (
        revisions.candidate and revisions.serving and revisions.serving.placed
    )

    def explain(revision: str | None, health: Health | None) -> Health | None:
        if health is None or counts.get(revision or "", 0) <= health.placed:
            return health
        if health.wait.reason is WaitReason.WAITING_FOR_GPU:
            message = f"{sentence(health.wait.message)} {share.note}"
        elif health.wait.is_blocked or health.placed > len(health.ready) or is_rolling:
            return health
        else:
            message = share.note  # it stands back, or its new pod has yet to be refused
        return replace(health, wait=Wait(WaitReason.WAITING_FOR_GPU, message))

    explained = replace(
        revisions,
        serving=explain(revisions.serving_id, revisions.serving),
        candidate=explain(revisions.latest_id, revisions.candidate),
    )
    if share.stands_back and not is_rolling:
        counts = {r: min(count, revisions.healths[r].placed) for r, count in counts.items()}
    return explained, counts


def stake_of(
    endpoint: InferenceEndpoint,
    revisions: Revisions,
    counts: dict[str, int],
    decision: ScalingDecision,
    handover: Handover,
    observed: Observed,
    gpu: Gpu,
) -> Stake | None:
    """None if it neither has GPUs nor would use any. `counts` is before `wait_in_line`."""
    spec, resource = endpoint.spec, gpu.resource_name
    holdings = tuple(_holdings(endpoint, counts, observed.replicas, resource))
    if not (spec.gpus or holdings or revisions.candidate):
        return None
    lacking = _lacking(endpoint, revisions, counts, handover, observed)
    pod_spec = _pod_spec(revisions, lacking or revisions.serving_id or revisions.latest_id)
    requests = requests_of(pod_spec, resource) if pod_spec else ResourceList()
    if not (requests.gpus or holdings):
        return None
    has_want = lacking and requests.gpus
    excuse = _excuse_by_use(spec, observed, gpu) or _excuse_by_pods(revisions, counts)
    return Stake(
        key=endpoint.key,
        priority=spec.priority,
        pod_spec=pod_spec,
        requests=requests,
        holdings=holdings,
        want=_want(revisions, lacking or "", observed, resource) if has_want else None,
        idle_s=observed.demand.idle_s,
        replicas=revisions.serving.placed if revisions.serving else 0,
        minimum=spec.min_replicas,
        excuse=excuse,
        lowered_to=decision.replicas if decision.reason is ScalingReason.GAVE_WAY else None,
    )


def _excuse_by_use(spec: EndpointSpec, observed: Observed, gpu: Gpu) -> Excuse | None:
    demand = observed.demand
    if spec.replicas is not None:
        return Excuse.MINIMUM
    # The load leaves out jobs of low priority.
    is_working = demand.load or any(each.in_flight for each in observed.replicas)
    if is_working or demand.idle_s < gpu.sharing.min_idle:
        return Excuse.BUSY
    return None if demand.is_complete else Excuse.UNKNOWN


def _excuse_by_pods(revisions: Revisions, counts: dict[str, int]) -> Excuse | None:
    serving = revisions.serving
    if serving is None or revisions.retiring:
        return Excuse.CHANGING
    count = counts.get(revisions.serving_id or "", 0)
    is_steady = len(serving.ready) == serving.placed <= count
    has_hope = revisions.candidate and revisions.candidate.wait.reason != WaitReason.UNSCHEDULABLE
    is_proving = has_hope and counts.get(revisions.latest_id or "")
    return None if is_steady and not is_proving else Excuse.CHANGING


def _holdings(
    endpoint: InferenceEndpoint, counts: dict[str, int], replicas: list[Replica], resource: str
) -> Iterator[Holding]:
    for each in replicas:
        pod, pod_spec = each.pod, each.manifest["spec"]
        if pod.node and not each.has_ended and (requests := requests_of(pod_spec, resource)).gpus:
            is_stopping = pod.is_terminating or not counts.get(pod.revision)
            yield Holding(
                uid=pod.uid,
                namespace=endpoint.key.namespace,
                node=pod.node,
                pod_spec=pod_spec,
                requests=requests,
                is_ready=each.is_ready,
                is_leaving=is_stopping and not each.in_flight,
            )


def _lacking(
    endpoint: InferenceEndpoint,
    revisions: Revisions,
    counts: dict[str, int],
    handover: Handover,
    observed: Observed,
) -> str | None:
    """The revision for whose next pod another endpoint may be put to sleep."""
    spec, status, load = endpoint.spec, endpoint.status, observed.demand.load
    serving, candidate = revisions.serving, revisions.candidate
    failing = {retry.revision for retry in status.retries or ()}

    def is_short(revision: str | None, health: Health, needed: int) -> bool:
        is_futile = health.wait.reason is WaitReason.UNSCHEDULABLE or observed.rejection
        is_idle_retry = (health.failure or revision in failing) and not load
        return health.placed < min(counts.get(revision or "", 0), needed) and not (
            is_futile or is_idle_retry
        )

    # The count outlasts the load that called for it.
    needed = spec.replicas or replicas_for(spec, load, status.concurrency)
    is_relieved = handover.revision and candidate and candidate.placed
    if serving and not is_relieved and is_short(revisions.serving_id, serving, needed):
        return revisions.serving_id
    has_own_to_take = handover.revision and serving and serving.placed and not handover.is_futile
    if candidate and not has_own_to_take and is_short(revisions.latest_id, candidate, 1):
        return revisions.latest_id
    return None


def _pod_spec(revisions: Revisions, revision: str | None) -> Manifest:
    if revisions.latest and revisions.latest.id == revision:
        return dict(revisions.latest.template["spec"])
    deployment = revisions.deployments.get(revision or "")
    return deployment["spec"]["template"]["spec"] if deployment else {}


def _want(revisions: Revisions, revision: str, observed: Observed, resource: str) -> Want:
    health, deployment = revisions.healths[revision], revisions.deployments.get(revision)
    refusal = deployment and PodAdmissionError.of(deployment, len(health.live))
    # With a nominated node, the scheduler is making room itself.
    is_turned_down = any(
        f"Insufficient {resource}" in condition_of(each.manifest, "PodScheduled").get("message", "")
        and not each.manifest["status"].get("nominatedNodeName")
        for each in health.live
    )
    shortfall = refusal.shortfall(resource) if refusal and not is_turned_down else 0
    return Want(
        is_refused=is_turned_down or shortfall > 0,
        is_urgent=observed.demand.load > 0 and not revisions.answering,
        quota_shortfall=shortfall,
    )
