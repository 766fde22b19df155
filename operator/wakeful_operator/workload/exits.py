"""A container's exit, in a sentence."""

import json
from contextlib import suppress

from wakeful_api.contract.errors import Failure
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.status import FailureReason
from wakeful_operator.resources.companion import HANDLER_CONTAINER
from wakeful_operator.resources.environment import SERVER_CONTAINER
from wakeful_operator.workload.admission import sentence

# What RunPod's SDK logs after the line that names a failed check.
_SAYS_NOTHING = "Worker is unhealthy, exiting."
_ROUTINE = ("trace", "debug", "info", "tip")
_KILLED = 128 + 9


def companion_failure(name: str, ended: Manifest) -> Failure:
    """For the container beside the adapter."""
    if ended.get("reason") == "OOMKilled":
        message = (
            f"The {name} was killed for using more memory than its limit (OOMKilled)."
            " Raise resources.limits.memory."
        )
        return Failure(reason=FailureReason.OUT_OF_MEMORY, message=message)
    advice = f"The log of the container {name} has more."
    if ended.get("reason") == "StartError":
        advice = "Its image must have bash." if name == SERVER_CONTAINER else "Check spec.command."
    elif ended["exitCode"] == 0 and name == HANDLER_CONTAINER:
        advice = "Its command must get to runpod.serverless.start, and stay in the foreground."
    reason = (
        FailureReason.HANDLER_FAILED if name == HANDLER_CONTAINER else FailureReason.RUNTIME_CRASHED
    )
    return Failure(reason=reason, message=f"The {name} {describe_exit(ended)} {advice}")


def describe_exit(ended: Manifest) -> str:
    code, words = ended["exitCode"], _last_words(ended.get("message", ""))[:300]
    how = f"was killed (code {code})" if code == _KILLED else f"exited with code {code}"
    return f"{how}: {sentence(words)}" if words else f"{how}."


def _last_words(log: str) -> str:
    first, *rest = log.split("\n")
    # The kubelet keeps only the log's end, which may begin inside a JSON line.
    is_cut = any(rest) and first.endswith("}") and not first.startswith("{")
    lines = (_complaint_in(line).strip() for line in reversed(rest if is_cut else [first, *rest]))
    return next((line for line in lines if line and line != _SAYS_NOTHING), "")


def _complaint_in(line: str) -> str:
    """The runtime and that SDK log JSON, with a level that tells routine from trouble."""
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        record = json.loads(line)
        message = str(record["message"])
        return "" if str(record.get("level")).lower() in _ROUTINE else message
    return line
