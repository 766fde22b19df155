"""What a served entity becomes, and what it may not ask for."""

import re

import pytest

from tests.gateway.databricks.harness import SETTINGS
from wakeful_api.contract.errors import RequestError
from wakeful_api.contract.limits import Limits
from wakeful_cli.local.management import management_settings
from wakeful_gateway.databricks.bodies import CreateBody
from wakeful_gateway.databricks.record import plan_config
from wakeful_gateway.databricks.specs import member_spec
from wakeful_operator.settings import Installation

MODEL = {"model_name": "main.ml.poet", "model_version": 1}
REFERENCE, SECRET = "{{secrets/team/openai}}", {"name": "team", "key": "openai"}
URL = "https://api.example.com/v1"
LIMITS = Limits()


def plan(*entities, config=None, **top):
    body = {"name": "poet", "config": {"served_models": list(entities)} | (config or {})} | top
    return plan_config(CreateBody.parse(body, LIMITS).config, "poet", None, SETTINGS, 0).served


def spec_of(entity):
    return member_spec(plan(entity)[0].entity, SETTINGS, "")


def external(provider="openai", section="openai_config", **access):
    model = {"name": "gpt-4.1", "provider": provider, "task": "llm/v1/chat", section: access}
    return {"external_model": model}


def custom(**access):
    return external("custom", "custom_provider_config", **{"custom_provider_url": URL} | access)


def variables(**given):
    return MODEL | {"environment_vars": given}


@pytest.mark.parametrize(
    ("fields", "least", "most", "gpus"),
    [
        ({}, 0, 1, None),
        ({"workload_size": "Medium", "scale_to_zero_enabled": "True"}, 0, 4, None),
        ({"workload_size": "large", "scale_to_zero_enabled": "False"}, 4, 16, None),
        ({"workload_size": "Large", "workload_type": "MULTIGPU_MEDIUM"}, 0, 8, 4),
        ({"workload_type": "GPU_SMALL", "scale_to_zero_enabled": False}, 1, 1, 1),
        ({"min_provisioned_concurrency": 8, "max_provisioned_concurrency": 18}, 2, 5, None),
        ({"min_replicas": 0, "max_replicas": 3, "instance_profile_arn": None}, 0, 3, None),
    ],
)
def test_sizes_become_replicas(fields, least, most, gpus):
    spec = spec_of(MODEL | fields)
    bounds = spec["autoscaling"]["minReplicas"], spec["autoscaling"]["maxReplicas"]
    assert (*bounds, spec.get("gpus"), spec["scaleToZero"]) == (least, most, gpus, not least)
    assert (spec["model"], spec.get("engine")) == ("models:/main.ml.poet/1", None)


def test_entities_are_named_as_databricks_names_them():
    assert [plan(each)[0].name for each in (MODEL, external())] == ["poet-1", "gpt-4-1"]


def test_secrets_become_references_and_other_values_stay_text():
    given = {"OPENAI_API_KEY": REFERENCE, "HF_TOKEN": " {{ secrets/My_Scope/a.b }}", "EXTRA": 1}
    spec = spec_of(variables(**given, OPENAI_API_BASE=f"{URL}/$(AWS_SECRET_ACCESS_KEY)"))
    assert spec["engine"] == "external"
    assert spec["env"] == [
        {"name": "OPENAI_API_KEY", "valueFrom": {"secretKeyRef": SECRET}},
        {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "my-scope", "key": "a.b"}}},
        {"name": "EXTRA", "value": "1"},
        {"name": "OPENAI_API_BASE", "value": f"{URL}/$$(AWS_SECRET_ACCESS_KEY)"},
        {"name": "OPENAI_BASE_URL", "value": ""},
    ]


def test_a_url_of_ones_own_inherits_neither_a_key_nor_another_url():
    env = {each["name"]: each["value"] for each in spec_of(variables(OPENAI_BASE_URL=URL))["env"]}
    assert env == {"OPENAI_BASE_URL": URL, "OPENAI_API_KEY": "", "OPENAI_API_BASE": ""}


AZURE = {"openai_api_type": "azure", "openai_api_version": "v", "openai_deployment_name": "a b"}
HEADER = "WAKEFUL_EXTERNAL_KEY_HEADER"
PROVIDERS = [
    (external(openai_api_key=REFERENCE), "https://api.openai.com/v1", {}),
    (
        external(openai_api_key=REFERENCE, openai_api_base=f"{URL}/", **AZURE),
        f"{URL}/openai/deployments/a%20b?api-version=v",
        {HEADER: "api-key"},
    ),
    (custom(api_key_auth={"key": "X-Key", "value": REFERENCE}), URL, {HEADER: "X-Key"}),
    (
        custom(
            custom_provider_url=f"{URL}/chat/completions", bearer_token_auth={"token": REFERENCE}
        ),
        URL,
        {},
    ),
    (
        external(
            provider="databricks-model-serving",
            section="databricks_model_serving_config",
            databricks_workspace_url=URL,
            databricks_api_token=REFERENCE,
        ),
        f"{URL}/serving-endpoints",
        {},
    ),
]


@pytest.mark.parametrize(("entity", "url", "env"), PROVIDERS)
def test_an_external_model_becomes_an_external_engine(entity, url, env):
    spec = spec_of(entity)
    assert (spec["model"], spec["external"]) == ("gpt-4.1", {"url": url, "apiKeySecretRef": SECRET})
    assert {each["name"]: each["value"] for each in spec["env"]} == env


KEY = "sk-never-shown"
DANGEROUS = [
    *("PYTHONPATH", "LD_PRELOAD", "https_proxy", "MLFLOW_TRACKING_URI", "AWS_ENDPOINT_URL"),
    *("HF_ENDPOINT", "SSL_CERT_FILE", "WAKEFUL_SETTINGS", "openai_api_key"),
]
REFUSED = [
    *((MODEL | {name: "x"}, name) for name in ("pod", "image", "command", "trustRemoteCode")),
    *((variables(**{name: KEY}), f"environment_vars.{name}: only") for name in DANGEROUS),
    (variables(HF_TOKEN="{{secrets/wakeful-s3/key}}"), "wakeful-s3 is not a secret scope"),
    (variables(HF_TOKEN="{{secrets/team/..}}"), "a secret's key is"),
    (variables(HF_TOKEN="{secrets/team/a}"), "is written {{secrets/scope/key}}"),
    (variables(HF_TOKEN=f"{KEY} {REFERENCE}"), "with nothing around it"),
    (variables(OPENAI_API_BASE=REFERENCE), "cannot be a secret"),
    (variables(OPENAI_API_BASE=f"https://me:{KEY}@example.com"), "no user or password"),
    (external(openai_api_key=KEY), "openai_api_key: a secret is written"),
    (external(openai_api_key_plaintext=KEY), "openai_api_key_plaintext: a key in plain text"),
    (custom(bearer_token_auth={"token_plaintext": KEY}), "token_plaintext: a key in plain text"),
    (custom(api_key_auth={"key": "k", "value_plaintext": KEY}), "value_plaintext: a key in"),
    (external(microsoft_entra_client_id="x"), "microsoft_entra_client_id is not supported"),
    (external(openai_api_type="azure"), "openai_api_version: Azure needs it"),
    (external(openai_deployment_name="d"), "openai_deployment_name: it applies only"),
    (external("cohere", "cohere_config", cohere_api_key=REFERENCE), "provider: expected openai"),
    (external("custom"), "takes custom_provider_config"),
    (external() | {"workload_type": "GPU_SMALL"}, "workload_type: an external API"),
    (external() | MODEL, "either entity_name or external_model"),
    (MODEL | {"model_version": None}, "give entity_name and entity_version"),
    (MODEL | {"model_version": "1/../2"}, "expected a version's number"),
    (MODEL | {"workload_size": "Huge"}, "served_models[0].workload_size"),
    (MODEL | {"workload_type": "TPU"}, "workload_type: expected one of"),
    (MODEL | {"scale_to_zero_enabled": "maybe"}, "scale_to_zero_enabled"),
    (MODEL | {"min_replicas": 1, "scale_to_zero_enabled": True}, "min_replicas: it is 0 with"),
    (MODEL | {"min_replicas": 2, "max_replicas": 1}, "max_replicas: it is 0, or below"),
    (MODEL | {"max_replicas": 2, "workload_size": "Small"}, "give one of workload_size"),
    (MODEL | {"max_provisioned_throughput": 9}, "max_provisioned_throughput is not supported"),
]


@pytest.mark.parametrize(("entity", "words"), REFUSED, ids=[words for _, words in REFUSED])
def test_what_cannot_be_honoured_is_refused_by_name(entity, words):
    with pytest.raises(RequestError, match=re.escape(words)) as refusal:
        plan(entity)
    assert KEY not in str(refusal.value)


def routes(*pairs):
    shares = [{"served_model_name": name, "traffic_percentage": n} for name, n in pairs]
    return {"traffic_config": {"routes": shares}}


@pytest.mark.parametrize(
    ("config", "top", "words"),
    [
        ({}, {}, "say how the served entities share"),
        (routes(("poet-1", 60), ("b", 30)), {}, "sum to 90"),
        (routes(("poet-1", 50), ("c", 50)), {}, "routes[1]: name each of poet-1, b"),
        (routes(("b", 50), ("b", 50)), {}, "at most once"),
        ({"served_models": [MODEL, MODEL]}, {}, "two entities are named poet-1"),
        ({"served_entities": [MODEL]}, {}, "differs from served_entities"),
        ({"served_models": []}, {}, "give at least 1"),
        ({"auto_capture_config": {"catalog_name": "c"}}, {}, "auto_capture_config is not"),
        ({}, {"route_optimized": True}, "route_optimized is not supported"),
        ({}, {"rate_limits": [{"calls": 1}]}, "rate_limits is not supported"),
        ({}, {"name": "a/b"}, "name: a name is"),
    ],
)
def test_a_config_must_add_up(config, top, words):
    with pytest.raises(RequestError, match=re.escape(words)):
        plan(MODEL, MODEL | {"name": "b"}, config=config, **top)


def test_a_feature_that_is_turned_off_may_be_mentioned():
    off = {"ai_gateway": {"usage_tracking_config": {"enabled": False}}, "rate_limits": []}
    assert plan(MODEL, route_optimized=False, **off)[0].percentage == 100


def test_local_mode_opens_every_folder_but_the_installations_unless_scopes_are_listed(monkeypatch):
    def scopes():
        settings = management_settings("default", Installation())
        return list(filter(settings.is_scope, ["a", "b", "wakeful-mlflow", "wakeful-s3"]))

    assert scopes() == ["a", "b"]
    monkeypatch.setenv("WAKEFUL_DATABRICKS_SECRET_SCOPES", "b")
    assert scopes() == ["b"]
