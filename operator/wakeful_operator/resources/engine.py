"""Which engine runs an endpoint.

A choice that has proved itself is kept in the status with a digest of the spec, and holds until
that spec changes. So neither a newer table nor other values of the chart move an endpoint.
"""

from wakeful_api.resource.choice import Choice, choose_engine
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.engines import SERVERS, Engine
from wakeful_api.resource.status import EndpointStatus
from wakeful_operator.digests import spec_digest
from wakeful_operator.settings import Installation


def engine_of(endpoint: InferenceEndpoint, installation: Installation) -> Choice:
    status = endpoint.status
    fresh = choose_engine(endpoint.spec, has_cuda=installation.gpu.has_cuda)
    is_open = endpoint.spec.engine is Engine.AUTO and fresh.engine is not Engine.AUTO
    is_proved = status.engine in (Engine.BUILTIN, *SERVERS)
    if is_open and is_proved and status.engine_chosen_for == spec_digest(endpoint.spec):
        return Choice(Engine(str(status.engine)), status.engine_reason or fresh.reason)
    return fresh


def with_engine(endpoint: InferenceEndpoint, installation: Installation) -> InferenceEndpoint:
    """As its pods are built. To a runtime, `auto` is the built-in engine."""
    engine = engine_of(endpoint, installation).engine
    if engine not in SERVERS:
        return endpoint
    spec = endpoint.spec.model_copy(update={"engine": engine})
    return endpoint.model_copy(update={"spec": spec})


def with_choice(
    status: EndpointStatus, endpoint: InferenceEndpoint, installation: Installation
) -> EndpointStatus:
    """Adds the choice to a new status. During a rollout it is that of the serving revision."""
    if not endpoint.spec.has_replicas:
        return status
    previous = endpoint.status
    if status.serving_revision not in (None, status.latest_revision):
        kept = {name: getattr(previous, name) for name in ("engine_reason", "engine_chosen_for")}
        return status.model_copy(update=kept)
    engine, reason = engine_of(endpoint, installation)
    digest = spec_digest(endpoint.spec)
    is_proved = status.serving_revision or previous.engine_chosen_for == digest
    return status.model_copy(
        update={
            "engine": status.engine if engine is Engine.AUTO else str(engine),
            "engine_reason": reason,
            "engine_chosen_for": digest if is_proved else None,
        }
    )
