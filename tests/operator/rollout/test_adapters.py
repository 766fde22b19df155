"""Adapters in the simulated cluster, whose replicas load what the operator has for them."""

import json
from dataclasses import replace

import pytest

from tests.operator.simulator import NEW, OLD, QUICK, Simulator
from wakeful_api.contract.adapters import ADAPTERS_VARIABLE, AdapterReport, AdapterSet
from wakeful_api.contract.errors import Failure
from wakeful_operator.resources.environment import SETTINGS_VARIABLE, variable_of
from wakeful_operator.settings import Installation

LAW, SQL = {"name": "law", "model": "org/law"}, {"name": "sql", "model": "org/sql"}
BROKEN = Failure(reason="UnsupportedModel", message="It does not fit.")


class Cluster(Simulator):
    def __init__(self, **spec):
        super().__init__(autoscaling=QUICK, **spec)
        self.installation = Installation(operator_key="key")
        self.broken, self.load = set(), 1
        self.run(15).forget_history()

    def adapters_of(self, template):
        """As the kubelet resolves the variable."""
        [config_map] = self.config_maps.values()
        variables = template["spec"]["containers"][0]["env"]
        keys = [
            x["valueFrom"]["configMapKeyRef"] for x in variables if x["name"] == ADAPTERS_VARIABLE
        ]
        text = config_map["data"].get(keys[0]["key"]) if keys else None
        return AdapterSet.model_validate_json(text or "{}")

    @property
    def states(self):
        return {each.name: each.state for each in self.status.adapters or ()}

    def _observe(self, each):
        replica, wanted = super()._observe(each), self.adapters_of(each.template)
        if not replica.state:
            return replica
        reports = []
        for it in wanted.adapters:
            found = {"digest": it.digest or f"of {it.model}"}
            if (each.model, it.model) in self.broken:
                found = {"digest": it.fallback and it.fallback.digest, "failure": BROKEN}
            reports.append(AdapterReport(name=it.name, model=it.model, **found))
        names = [it.name for it in reports if it.digest]
        changes = {"adapters": names, "adapter_reports": reports, "adapter_set": wanted.id}
        info = replica.state.info.model_copy(update=changes)
        return replace(replica, state=replica.state.model_copy(update={"info": info}))


VLLM, GGUF = {"engine": "vllm"}, {"model": "org/model-GGUF"}
ON_A_CLAIM = {"name": "a", "model": "pvc://models/a"}
CHANGES = {
    "the first": ({}, [LAW], None),
    "the last is removed": ({"adapters": [LAW]}, [], None),
    "another on a mounted claim": ({"adapters": [ON_A_CLAIM]}, [ON_A_CLAIM | {"name": "b"}], None),
    "the first on a claim": ({}, [ON_A_CLAIM], "the pods must change"),
    "vLLM's second": (VLLM | {"adapters": [LAW]}, [LAW, SQL], None),
    "vLLM's first": (VLLM, [LAW], "the pods must change"),
    "vLLM's first, when asked for": (VLLM | {"engineArgs": ["--enable-lora"]}, [LAW], None),
    "vLLM with data parallelism": (VLLM | {"engineArgs": ["-dp=2"]}, [LAW], "API servers"),
    "llama.cpp": (GGUF | {"adapters": [LAW]}, [SQL], "only as it starts"),
}


@pytest.mark.parametrize(("spec", "adapters", "cause"), CHANGES.values(), ids=CHANGES)
def test_only_what_needs_a_restart_gets_a_rolling_update(spec, adapters, cause):
    cluster = Cluster(**spec).edit(adapters=adapters).run(15)
    assert cluster.states == {each["name"]: "Ready" for each in adapters}
    assert len(cluster.started) == bool(cause)
    assert min(each.ready_replicas for each in cluster.statuses) >= 1
    assert not any(each.upgrade for each in cluster.statuses)
    assert len(cluster.adapters_of(cluster.pods[-1].template).adapters) == len(adapters)
    if cause:
        assert cause in cluster.statuses[1].condition("Adapters").message
    assert cluster.forget_history().run(3).changes == []


@pytest.mark.parametrize("spec", [{}, {"adapters": [LAW]}, GGUF | {"adapters": [LAW]}])
def test_replicas_of_the_first_release_stay_until_something_else_changes_them(spec):
    cluster = Simulator(autoscaling=QUICK, **spec)
    cluster.load = 1
    revision = cluster.run(15).status.serving_revision
    cluster.installation = Installation(operator_key="key")
    assert cluster.forget_history().run(15).status.latest_revision == revision
    assert (cluster.started, cluster.changes) == ([], [])
    cluster.edit(maxContext=64).run(15)
    assert ADAPTERS_VARIABLE in str(cluster.pods[-1].template)


def test_a_broken_replacement_leaves_the_last_version_and_a_good_one_retires_it():
    cluster = Cluster(adapters=[LAW, SQL])
    cluster.broken = {(OLD, "org/bad")}
    cluster.edit(adapters=[LAW | {"model": "org/bad"}, SQL]).run(3)
    assert (cluster.status.phase, cluster.states) == ("Ready", {"law": "Failed", "sql": "Ready"})
    assert cluster.status.condition("Adapters").message == "law: It does not fit."
    assert cluster.events == ["UnsupportedModel"]
    assert cluster.adapters_of(cluster.pods[0].template).adapters[0].fallback.digest == "of org/law"
    cluster.edit(adapters=[LAW | {"model": "org/good"}]).run(3).restart_operator()
    adapters = cluster.run(1).adapters_of(cluster.pods[0].template)
    assert [(each.digest, each.fallback) for each in adapters.adapters] == [("of org/good", None)]
    assert {each.digest for each in adapters.retired} == {"of org/law", "of org/sql"}


def test_a_sleeping_endpoint_takes_the_change_at_its_next_wake():
    cluster = Cluster(adapters=[LAW])
    cluster.load = 0
    cluster.run(40).edit(adapters=[LAW, SQL]).run(10)
    assert (cluster.started, cluster.states) == ([], {"law": "Ready", "sql": "Pending"})
    assert "next wake" in cluster.status.adapters[1].message
    cluster.load = 1
    assert cluster.run(10).states == {"law": "Ready", "sql": "Ready"}


def test_a_new_model_is_not_promoted_without_an_adapter_that_answers_now():
    cluster = Cluster(adapters=[LAW, SQL])
    cluster.broken, revision = {(NEW, "org/law")}, cluster.status.serving_revision
    cluster.edit(model=NEW, adapters=[LAW]).run(15)
    assert (cluster.status.serving_revision, cluster.reason("Progressing")) == (
        revision,
        BROKEN.reason,
    )
    assert [each.name for each in cluster.adapters_of(cluster.pods[0].template).adapters] == [
        "law",
        "sql",
    ]
    assert cluster.edit(adapters=[]).run(10).running == [NEW]


def test_pins_outlast_a_spec_that_cannot_be_read():
    cluster = Cluster(adapters=[LAW])
    before = json.dumps(cluster.config_maps), cluster.status.adapters
    cluster.edit(adapters=[LAW, LAW]).run(3)
    assert (json.dumps(cluster.config_maps), cluster.status.adapters) == before


def test_adapters_too_long_for_their_variable_go_in_the_settings_as_in_the_first_release():
    adapters = [{"name": f"a{n}", "model": "/" + "x" * 1000} for n in range(20)]
    cluster = Cluster().edit(adapters=adapters).run(15)
    assert "over 20,000 bytes" in cluster.statuses[1].condition("Adapters").message
    assert cluster.status.serving_revision == cluster.status.latest_revision
    template = cluster.pods[-1].template
    assert json.loads(variable_of(template, SETTINGS_VARIABLE))["adapters"] == adapters
    assert ADAPTERS_VARIABLE not in str(template)
