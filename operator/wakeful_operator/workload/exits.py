"""Explains a container's last exit, from its exit code and the end of its log."""

import json
from contextlib import suppress
from typing import NamedTuple

from wakeful_api.contract.errors import Failure
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.status import FailureReason
from wakeful_operator.kube.fields import as_sentence, condition_of
from wakeful_operator.resources.companion import HANDLER_CONTAINER
from wakeful_operator.resources.environment import SERVER_CONTAINER
from wakeful_operator.resources.pod import RUNTIME_CONTAINER
from wakeful_operator.workload.replica import Replica

# RunPod's SDK logs this after the line that names a failed check.
_SDK_LAST_LINE = "Worker is unhealthy, exiting."
_ROUTINE_LEVELS = ("trace", "debug", "info", "tip")
_SIGKILL_CODE = 128 + 9


class ContainerExit(NamedTuple):
    failure: Failure
    failed_starts: int
    """How many runs in a row have ended without having been ready."""
    is_explained: bool


def last_exit(replica: Replica, container: Manifest) -> ContainerExit | None:
    """Returns None once a later run has started up, since the kubelet keeps `lastState`."""
    state, name = container.get("state", {}), container.get("name", "")
    terminated = state.get("terminated") or container.get("lastState", {}).get("terminated")
    if not terminated or ("running" in state and container.get("started")):
        return None
    failed_starts = replica.pod.restarts + ("running" not in state)
    if replica.restarts_when_ready is not None:
        failed_starts -= replica.restarts_when_ready + 1
    # A restarted operator lacks that count, but the pod shows if it was ready during the last run.
    unready_since = condition_of(replica.manifest, "Ready").get("lastTransitionTime")
    if unready_since and unready_since > (terminated.get("startedAt") or unready_since):
        failed_starts = min(failed_starts, 0)

    is_runtime = name == RUNTIME_CONTAINER
    if is_runtime and (reported := Failure.from_termination_log(terminated.get("message", ""))):
        return ContainerExit(reported, failed_starts, is_explained=True)
    # A companion's other exits prove nothing: a job may have ended it before it was seen ready.
    explained = ("OOMKilled",) if is_runtime else ("OOMKilled", "StartError")
    failure = _exit_failure(name, terminated)
    return ContainerExit(failure, failed_starts, is_explained=terminated.get("reason") in explained)


def _exit_failure(name: str, terminated: Manifest) -> Failure:
    if terminated.get("reason") == "OOMKilled":
        message = (
            f"The {name} was killed for using more memory than its limit (OOMKilled)."
            f" Raise resources.limits.memory{', or set quantize' * (name == RUNTIME_CONTAINER)}."
        )
        return Failure(reason=FailureReason.OUT_OF_MEMORY, message=message)
    advice = f"The log of the container {name} has more."
    if name == RUNTIME_CONTAINER:
        advice = "Its log has more."
    elif terminated.get("reason") == "StartError":
        advice = "Its image must have bash." if name == SERVER_CONTAINER else "Check spec.command."
    elif terminated["exitCode"] == 0 and name == HANDLER_CONTAINER:
        advice = "Its command must get to runpod.serverless.start, and stay in the foreground."
    reason = (
        FailureReason.HANDLER_FAILED if name == HANDLER_CONTAINER else FailureReason.RUNTIME_CRASHED
    )
    return Failure(reason=reason, message=f"The {name} {describe_exit(terminated)} {advice}")


def describe_exit(terminated: Manifest) -> str:
    code, error = terminated["exitCode"], _last_error(terminated.get("message", ""))[:300]
    how = f"was killed (code {code})" if code == _SIGKILL_CODE else f"exited with code {code}"
    return f"{how}: {as_sentence(error)}" if error else f"{how}."


def _last_error(log: str) -> str:
    first, *rest = log.split("\n")
    # The kubelet keeps only the log's end, which may begin inside a JSON line.
    is_cut = any(rest) and first.endswith("}") and not first.startswith("{")
    lines = (_error_in(line).strip() for line in reversed(rest if is_cut else [first, *rest]))
    return next((line for line in lines if line and line != _SDK_LAST_LINE), "")


def _error_in(line: str) -> str:
    """The runtime and RunPod's SDK log JSON, whose level shows if a line may be an error."""
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        record = json.loads(line)
        message = str(record["message"])
        return "" if str(record.get("level")).lower() in _ROUTINE_LEVELS else message
    return line
