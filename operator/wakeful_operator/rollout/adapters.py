"""Which LoRA adapters each revision should have.

The latest revision follows the spec. Any other keeps what it had, since the spec's adapters may be
made for another model. The status remembers the content that each name was pinned to.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from pydantic import ValidationError

from wakeful_api.contract.adapters import (
    ADAPTERS_VARIABLE,
    AdapterSet,
    AdapterSource,
    WantedAdapter,
)
from wakeful_api.contract.errors import Failure
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.running import Adapter
from wakeful_api.resource.status import AdapterState, AdapterStatus, FailureReason
from wakeful_operator.resources.adapters import adapters_key, fit_their_variable
from wakeful_operator.resources.config_map import config_map_name
from wakeful_operator.resources.revision import Revision
from wakeful_operator.resources.volumes import model_location
from wakeful_operator.rollout.revisions import Revisions
from wakeful_operator.settings import Installation
from wakeful_operator.workload.base import Workload

_MAX_RETIRED = 16
TAKES_NONE = Failure(
    reason=FailureReason.INVALID_SPEC,
    message="Only a language model that an engine loads takes adapters. Remove spec.adapters.",
)

AdapterSets = dict[str, AdapterSet]
"""By revision."""


def latest_revision(
    endpoint: InferenceEndpoint, workloads: Mapping[str, Workload], installation: Installation
) -> tuple[Revision, Installation]:
    """The revision that the spec asks for, and the installation from which it is built.

    The first release sent replicas no adapters, as if the operator had no key. Its revision stays
    the latest until something else changes the pods, so that a new operator alone restarts none.
    """

    def reads_adapters(revision: Revision) -> bool | None:
        if not (workload := workloads.get(revision.id)):
            return None
        variables = workload.template["spec"]["containers"][0].get("env", ())
        return any(each["name"] == ADAPTERS_VARIABLE for each in variables)

    keyless = installation.model_copy(update={"operator_key": ""})
    if not fit_their_variable(endpoint.spec):  # Then too they are part of a replica's settings.
        installation = keyless
    revision = Revision.of(endpoint, installation)
    if installation.operator_key and workloads and not reads_adapters(revision):
        earlier = Revision.of(endpoint, keyless)
        if reads_adapters(earlier) is False:
            return earlier, keyless
    return revision, installation


def plan_adapters(
    endpoint: InferenceEndpoint,
    revisions: Revisions,
    config_maps: list[Manifest],
    installation: Installation,
) -> AdapterSets:
    """Without the operator's key the latest revision has none, and goes by its settings alone."""
    data, sets = _stored(endpoint, config_maps), {}
    for revision in revisions.workloads:
        with suppress(KeyError, ValidationError):
            sets[revision] = AdapterSet.model_validate_json(data[adapters_key(revision)])
    if (latest := revisions.latest) and not installation.operator_key:
        sets.pop(latest.id, None)
    elif latest:
        known = {each.name: each for each in endpoint.status.adapters or ()}
        wanted = [_wanted(each, known.get(each.name)) for each in endpoint.spec.adapters]
        before = sets.get(latest.id) or sets.get(revisions.serving_id or "") or AdapterSet()
        # With no replica there is no answer left to resume.
        candidates = before.versions if endpoint.status.desired_replicas else []
        sets[latest.id] = AdapterSet(adapters=wanted, retired=_retired(candidates, wanted))
    return sets


def config_map_data(
    endpoint: InferenceEndpoint, sets: AdapterSets, config_maps: list[Manifest]
) -> dict[str, str]:
    """A key that has become empty stays, since only a changed value makes the operator write."""
    stored = _stored(endpoint, config_maps)
    return {
        key: adapters.model_dump_json(exclude_defaults=True)
        for revision, adapters in sets.items()
        if (key := adapters_key(revision)) in stored or adapters.id
    }


def lost_adapter(endpoint: InferenceEndpoint, revisions: Revisions) -> Failure | None:
    """Why the candidate lacks an adapter that answers now, and so must not be promoted."""
    # The serving revision may have given up its GPU, and a model is better than none.
    if not revisions.candidate or (revisions.competes_for_gpus and not revisions.ready):
        return None
    serving = revisions.serving.infos if revisions.serving else []
    working = {name for info in serving for name in info.adapters}
    if not serving:
        known = endpoint.status.adapters or ()
        working = {each.name for each in known if each.state is AdapterState.READY}
    for info in revisions.candidate.infos:
        failures = {each.name: each.failure for each in info.adapter_reports}
        for adapter in endpoint.spec.adapters:
            if adapter.name in working and adapter.name not in info.adapters:
                return failures.get(adapter.name) or TAKES_NONE
    return None


def _stored(endpoint: InferenceEndpoint, config_maps: list[Manifest]) -> dict[str, str]:
    name = config_map_name(endpoint)
    found = (each.get("data") for each in config_maps[::-1] if each["metadata"]["name"] == name)
    return next(found, None) or {}


def _wanted(adapter: Adapter, status: AdapterStatus | None) -> WantedAdapter:
    name, model = adapter.name, model_location(adapter.model)
    wanted = WantedAdapter(name=name, model=model, revision=adapter.revision)
    if not (status and (serving := status.serving)):
        return wanted
    pinned = AdapterSource(
        name=name,
        model=model_location(serving.model),
        revision=serving.revision,
        digest=serving.digest,
        pins=serving.pins or {},
    )
    if pinned.location == wanted.location:
        return WantedAdapter(**dict(pinned))
    return wanted.model_copy(update={"fallback": pinned})


def _retired(known: Iterable[AdapterSource], wanted: list[WantedAdapter]) -> list[AdapterSource]:
    current = {(each.name, each.digest) for each in AdapterSet(adapters=wanted).versions}
    retired = {
        (each.name, each.digest): AdapterSource(**dict(each))
        for each in known
        if each.digest and (each.name, each.digest) not in current
    }
    return list(retired.values())[:_MAX_RETIRED]
