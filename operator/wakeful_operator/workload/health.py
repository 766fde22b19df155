"""From what Kubernetes says about a revision to why it is not ready, and what would mend it."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import Failure
from wakeful_api.contract.replica import Stage
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.status import Download, FailureReason
from wakeful_operator.controller.observed import LOST_AFTER_S, Replica
from wakeful_operator.kube.fields import parse_timestamp
from wakeful_operator.resources.companion import HANDLER_CONTAINER
from wakeful_operator.resources.environment import SERVER_CONTAINER
from wakeful_operator.resources.pod import RUNTIME_CONTAINER
from wakeful_operator.workload.admission import (
    PodAdmissionError,
    condition_of,
    ended_at,
    eviction_failure,
    eviction_of,
    pod_rejected,
    sentence,
)
from wakeful_operator.workload.exits import companion_failure, describe_exit
from wakeful_operator.workload.transient_errors import has_lasted, is_passing, is_throttled_pull

_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
_IMAGE_SOURCES = {
    RUNTIME_CONTAINER: "the chart's image values",
    SERVER_CONTAINER: "spec.image or the chart's engines values,",
}
_CREATE_FAILURES = {"CreateContainerConfigError", "CreateContainerError"}
_MISSING_SECRET = re.compile(r'secret "[^"]+" not found|couldn.t find key \S+ in Secret \S+')
# The kubelet alternates between a pull's error with this before it, and without.
_PULL_BACK_OFF = re.compile(r'^Back-off pulling image "[^"]*": (ErrImagePull: )?')
# One unexplained exit may be bad luck, and failing every held request for it would be worse.
_CRASHES_TOLERATED = 1
# An evicted pod lingers, and is not the reason for a start long after.
_REPLACEMENT_S = 300
# A new attempt that has reached one of these stages has got past the failure of the last.
_MENDED_AT = {
    FailureReason.MODEL_NOT_FOUND: (Stage.DOWNLOADING, Stage.LOADING),
    FailureReason.GATED_MODEL: (Stage.DOWNLOADING, Stage.LOADING),
    FailureReason.HUB_UNREACHABLE: (Stage.DOWNLOADING, Stage.LOADING),
    FailureReason.REGISTRY_UNREACHABLE: (Stage.DOWNLOADING, Stage.LOADING),
    FailureReason.STORAGE_UNREACHABLE: (Stage.LOADING,),
    FailureReason.CACHE_FULL: (Stage.LOADING,),
    FailureReason.IMAGE_PULL_FAILED: tuple(Stage),
    FailureReason.SECRET_MISSING: tuple(Stage),
    FailureReason.POD_REJECTED: tuple(Stage),
}


class WaitReason(StrEnum):
    """Ordered by how much each needs the reader's attention."""

    WAITING_FOR_GPU = "WaitingForGPU"
    UNSCHEDULABLE = "Unschedulable"
    UNRESPONSIVE = "Unresponsive"
    RESTARTING = "Restarting"
    DOWNLOADING = "Downloading"
    LOADING = "Loading"
    STARTING = "Starting"


@dataclass(frozen=True)
class Wait:
    reason: WaitReason
    message: str
    download: Download | None = None

    @property
    def is_blocked(self) -> bool:
        return self.reason in (WaitReason.WAITING_FOR_GPU, WaitReason.UNSCHEDULABLE)


_STARTING = Wait(WaitReason.STARTING, "A replica is starting.")
_UNRESPONSIVE = Wait(
    WaitReason.UNRESPONSIVE,
    f"A replica hangs, or its node is gone. After {LOST_AFTER_S} s of silence it is replaced.",
)
_UNANSWERED = Wait(
    WaitReason.STARTING,
    "A replica is ready, but has not yet told the operator what it loaded."
    " If this lasts, check that no NetworkPolicy keeps the operator from the pods.",
)


@dataclass(frozen=True)
class Health:
    """One revision's pods, summed up."""

    live: list[Replica]
    ready: list[Replica]
    draining: list[Replica]
    evicted: list[Replica]
    failure: Failure | None
    wait: Wait
    is_over_quota: bool

    @classmethod
    def of(
        cls, deployment: Manifest | None, replicas: list[Replica], gpu_resource: str, now: float
    ) -> Self:
        live = [replica for replica in replicas if replica.is_live]
        ready = [replica for replica in live if replica.is_ready]
        unready = [replica for replica in live if not replica.is_ready]
        evicted = [replica for replica in replicas if eviction_of(replica)]
        failures = [_failure_of(replica, now) for replica in unready]
        failures.append(eviction_failure(evicted, bool(ready), now))
        waits = [_wait_of(replica, gpu_resource) for replica in unready]
        if any(replica.state is None for replica in ready):
            waits.append(_UNANSWERED)
        is_replacing = evicted and now - ended_at(evicted[-1]) < _REPLACEMENT_S
        if is_replacing and all(wait == _STARTING for wait in waits):
            waits = [Wait(WaitReason.RESTARTING, eviction_of(evicted[-1]) or "")]

        its_own = sum(not replica.pod.is_claimed for replica in live)
        refusal = deployment and PodAdmissionError.of(deployment, its_own)
        if refusal and refusal.awaits(gpu_resource):
            waits.append(Wait(WaitReason.WAITING_FOR_GPU, sentence(refusal.cause)))
        elif refusal:
            failures.append(pod_rejected(refusal.cause))
        return cls(
            live=live,
            ready=ready,
            draining=[each for each in replicas if each.pod.is_terminating and not each.has_ended],
            evicted=evicted,
            failure=next((failure for failure in failures if failure), None),
            wait=min(waits, key=lambda w: list(WaitReason).index(w.reason), default=_STARTING),
            is_over_quota=bool(refusal and refusal.is_by_quota),
        )

    @property
    def placed(self) -> int:
        """How many pods have a node."""
        return sum(replica.pod.node is not None for replica in self.live)

    def is_draining(self, now: float) -> bool:
        """On a lost node a pod outstays its grace period, and frees nothing."""
        ends = (each.manifest["metadata"]["deletionTimestamp"] for each in self.draining)
        return any(now < parse_timestamp(end) for end in ends)

    def is_past(self, reason: FailureReason) -> bool:
        return any(_is_past(replica, reason) for replica in self.live)

    @property
    def infos(self) -> list[Info]:
        """What the ready replicas say they loaded."""
        return [each.state.info for each in self.ready if each.state and each.state.info]


@dataclass(frozen=True)
class _Exit:
    failure: Failure
    failed_starts: int
    """Attempts in a row that ended without having been ready."""
    is_explained: bool = True


def _failure_of(replica: Replica, now: float) -> Failure | None:
    if replica.is_retiring:
        return None
    # An adapter has read its server's output, and knows more than the kubelet does.
    ordered = sorted(replica.containers, key=lambda each: each.get("name") != RUNTIME_CONTAINER)
    suspects = (each for each in ordered if not _hiccup_in(each) or has_lasted(replica, now))
    return next(filter(None, (_failure_in(replica, each) for each in suspects)), None)


def _hiccup_in(container: Manifest) -> str | None:
    state = container.get("state", {})
    latest = state.get("waiting") or state.get("terminated") or {}
    if latest.get("reason") in ("CrashLoopBackOff", "RunContainerError"):
        latest = container.get("lastState", {}).get("terminated") or latest
    reason, cause = latest.get("reason"), _PULL_BACK_OFF.sub("", latest.get("message", ""))
    if reason in _PULL_FAILURES:
        return cause if is_throttled_pull(cause) else None
    return cause if reason in (*_CREATE_FAILURES, "StartError") and is_passing(cause) else None


def _failure_in(replica: Replica, container: Manifest) -> Failure | None:
    waiting = container.get("state", {}).get("waiting", {})
    cause = _PULL_BACK_OFF.sub("", waiting.get("message") or replica.warning or "")
    if waiting.get("reason") in _PULL_FAILURES:
        source = _IMAGE_SOURCES.get(container["name"], "spec.image")
        return Failure(
            reason=FailureReason.IMAGE_PULL_FAILED,
            message=f"Cannot pull {container['image']}: {sentence(cause)}"
            f" Check {source} and the pull secrets of this namespace.",
        )
    if missing := _MISSING_SECRET.search(cause):
        return Failure(
            reason=FailureReason.SECRET_MISSING,
            message=f"Cannot start: {missing[0]}. Create it in the endpoint's namespace.",
        )
    if waiting.get("reason") in _CREATE_FAILURES:
        return pod_rejected(cause)
    ended = _last_exit(replica, container)
    if ended is None or ended.failed_starts <= (0 if ended.is_explained else _CRASHES_TOLERATED):
        return None
    return None if _is_past(replica, ended.failure.reason) else ended.failure


def _is_past(replica: Replica, reason: FailureReason) -> bool:
    return replica.state is not None and replica.state.stage in _MENDED_AT.get(reason, ())


def _last_exit(replica: Replica, container: Manifest) -> _Exit | None:
    """None once a later attempt has started up: the kubelet remembers an exit for ever."""
    state = container.get("state", {})
    ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
    if not ended or ("running" in state and container.get("started")):
        return None
    failed_starts = replica.pod.restarts + ("running" not in state)
    if replica.restarts_when_ready is not None:
        failed_starts -= replica.restarts_when_ready + 1
    # That is lost with the operator, but the pod tells if it was ready after this run began.
    unready_since = condition_of(replica.manifest, "Ready").get("lastTransitionTime")
    if unready_since and unready_since > (ended.get("startedAt") or unready_since):
        failed_starts = min(failed_starts, 0)

    if container["name"] != RUNTIME_CONTAINER:
        # A job may have ended it before anyone saw that it was ready.
        is_explained = ended.get("reason") in ("OOMKilled", "StartError")
        return _Exit(companion_failure(container["name"], ended), failed_starts, is_explained)
    if failure := Failure.from_termination_log(ended.get("message", "")):
        return _Exit(failure, failed_starts)
    if ended.get("reason") == "OOMKilled":
        message = (
            "The runtime was killed for using more memory than its limit (OOMKilled)."
            " Raise resources.limits.memory, or set quantize."
        )
        return _Exit(Failure(reason=FailureReason.OUT_OF_MEMORY, message=message), failed_starts)
    message = f"The runtime {describe_exit(ended)} Its log has more."
    failure = Failure(reason=FailureReason.RUNTIME_CRASHED, message=message)
    return _Exit(failure, failed_starts, is_explained=False)


def _wait_of(replica: Replica, gpu_resource: str) -> Wait:
    if replica.silent_s is not None:
        return _UNRESPONSIVE
    scheduled = condition_of(replica.manifest, "PodScheduled")
    if scheduled.get("reason") == "Unschedulable":
        # What follows these words changes with each attempt, and would keep rewriting the status.
        cause = re.split(r" no new claims| preemption:", scheduled.get("message", ""))[0]
        lacks_gpu = f"Insufficient {gpu_resource}" in cause
        return Wait(WaitReason.WAITING_FOR_GPU if lacks_gpu else WaitReason.UNSCHEDULABLE, cause)
    state, containers = replica.state, replica.containers
    if state and replica.is_retiring:
        return Wait(WaitReason.RESTARTING, state.trouble) if state.trouble else _STARTING
    for container in containers:
        if cause := _hiccup_in(container):
            return Wait(WaitReason.STARTING, f"The node is trying again: {sentence(cause)}")
        if (ended := _last_exit(replica, container)) and ended.failed_starts == 0:
            # It was serving, so it is likely to start again, and requests had better wait for it.
            return Wait(WaitReason.RESTARTING, ended.failure.message)
    if containers[-1].get("name") == HANDLER_CONTAINER and "running" in containers[-1]["state"]:
        return Wait(WaitReason.LOADING, "Waiting for the handler to ask for a job.")
    if state and state.stage is Stage.DOWNLOADING and state.download:
        progress = f"{state.download.percent}% of {state.download.total_bytes / 1e6:,.0f} MB"
        return Wait(WaitReason.DOWNLOADING, f"Downloading the model: {progress}.", state.download)
    if state and state.stage is Stage.LOADING:
        return Wait(WaitReason.LOADING, "Loading the model.")
    return Wait(WaitReason.STARTING, replica.warning) if replica.warning else _STARTING
