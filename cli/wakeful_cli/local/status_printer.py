"""Tells the person at the terminal what `kubectl get` and `describe` would have told them."""

import shlex
import time
from functools import partial
from pathlib import Path

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.names import POOL_KIND, EndpointKey
from wakeful_api.resource.status import Condition, EndpointStatus, FailureReason, Phase, Task
from wakeful_cli.hints import curl_line
from wakeful_cli.local.state import StateDir
from wakeful_cli.terminal import Terminal
from wakeful_operator.autoscaling.autoscaler import ScalingReason
from wakeful_operator.kube.events import KubeEvent
from wakeful_operator.status.phase import ALIAS_CLASH, ROUTING_FAILURES

# The other notices come with a change of status, which is told already.
_SCALING = (ScalingReason.GROWING, ScalingReason.SHRINKING, ScalingReason.FIXED)


class StatusPrinter:
    """Watches endpoints."""

    def __init__(
        self,
        terminal: Terminal,
        state: StateDir,
        url: str,
        needs_key: bool,
        secrets_dir: Path | None,
    ) -> None:
        self._terminal = terminal
        self._state = state
        self._url = url
        self._needs_key = needs_key
        self._secrets_dir = secrets_dir
        self._known: dict[EndpointKey, InferenceEndpoint] = {}

    def put(self, manifest: Manifest) -> None:
        endpoint = InferenceEndpoint.model_validate(manifest)
        key, status = endpoint.key, endpoint.status
        known = self._known.get(key, endpoint)
        before, self._known[key] = known.status, endpoint
        self._terminal.show_download(_name(key), status.download)
        if endpoint.spec != known.spec:
            self._tell(key, "Changed.")
        if (clash := _clash(status)) and clash != _clash(before):
            self._tell(key, clash)
        if failure := _failure(status):
            if _gist(status) != _gist(before):
                self._tell(key, f"{status.phase}. {failure.reason}: {failure.message}")
                self._terminal.say(f"  {self._advice(key, failure)}")
        elif status.phase != before.phase:
            self._tell(key, _describe(endpoint, before))
        if status.serving_revision != before.serving_revision and status.serving_revision:
            if before.serving_revision:
                self._tell(key, f"Revision {status.serving_revision} now gets the requests.")
            else:
                self._show_how_to_call(endpoint)
        elif not endpoint.spec.has_replicas and status.phase is Phase.READY is not before.phase:
            self._show_how_to_call(endpoint)

    def drop(self, manifest: Manifest) -> None:
        key = EndpointKey.of_endpoint(manifest)
        del self._known[key]
        self._terminal.show_download(_name(key), None)
        self._tell(key, "Removed.")

    def notice(self, resource: Manifest, notice: KubeEvent) -> None:
        key = EndpointKey.of_endpoint(resource)
        if resource["kind"] == POOL_KIND and notice.is_warning:
            self._tell(key, f"A standby of this pool cannot start. {notice.message}")
            self._terminal.say(f"  Logs: {self._state.logs_of_pool(*key)}")
        elif notice.reason in _SCALING:
            self._tell(key, notice.message)

    def _show_how_to_call(self, endpoint: InferenceEndpoint) -> None:
        task = endpoint.status.model.task if endpoint.status.model else Task.GENERATE
        takes_jobs = endpoint.spec.is_handler or task is Task.RUN
        line = _job_line if takes_jobs else partial(curl_line, task=task)
        self._terminal.say(f"  {line(self._url, _name(endpoint.key), needs_key=self._needs_key)}")

    def _advice(self, key: EndpointKey, failure: Condition) -> str:
        if failure.reason in ROUTING_FAILURES:
            return "That route gets no requests until it is mended. An edit is picked up."
        if failure.reason != FailureReason.SECRET_MISSING:
            return f"It is retried, and an edit is picked up. Logs: {self._state.logs_of(key)}"
        if self._secrets_dir:
            return f"Here a Secret is a file for each key: {self._secrets_dir}/NAME/KEY."
        return "Here a Secret is a file for each key, DIR/NAME/KEY. Start with --secrets-dir DIR."

    def _tell(self, key: EndpointKey, news: str) -> None:
        self._terminal.say(f"{time.strftime('%H:%M:%S')} {_name(key)}: {news}")


def _name(key: EndpointKey) -> str:
    """As a request names it."""
    return key.name if key.namespace == "default" else f"{key.name}.{key.namespace}"


def _job_line(url: str, name: str, *, needs_key: bool) -> str:
    key = ' -H "Authorization: Bearer $WAKEFUL_API_KEY"' if needs_key else ""
    return f"curl {shlex.quote(f'{url}/v2/{name}/runsync')}{key} -d '{{\"input\": {{}}}}'"


def _failure(status: EndpointStatus) -> Condition | None:
    has_failed = status.phase in (Phase.FAILED, Phase.DEGRADED)
    return status.condition("Progressing") if has_failed else None


def _clash(status: EndpointStatus) -> str | None:
    routed = status.condition("Routed")
    return routed.message if routed and routed.reason == ALIAS_CLASH else None


def _gist(status: EndpointStatus) -> object:
    failure = _failure(status)
    return failure and (status.phase, failure.reason, failure.message)


def _describe(endpoint: InferenceEndpoint, before: EndpointStatus) -> str:
    status = endpoint.status
    match status.phase:
        case Phase.STARTING if endpoint.spec.command:
            return f"Starting {shlex.join(endpoint.spec.command)}."
        case Phase.STARTING:
            return f"Starting {endpoint.spec.model or 'with the targets of its routes'}."
        case Phase.READY if before.phase is Phase.WAKING and before.serving_revision:
            is_timed = status.last_wake_seconds != before.last_wake_seconds
            return f"Ready, after {status.last_wake_seconds} s." if is_timed else "Ready."
        case Phase.READY if not before.serving_revision:
            return "Ready. Try:"
        case Phase.SLEEPING if ready := status.condition("Ready"):
            return f"Sleeping. {ready.message}"
    return f"{status.phase}."
