"""Databricks' SDK and MLflow's client over `wakeful up`, with a real registry and external API."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
from databricks.sdk import errors
from databricks.sdk.service.serving import ChatMessage, ChatMessageRole, EndpointTag

from tests.cli.commands import Command
from tests.runtime.processes import eventually
from tests.workspace import (
    GREEDY,
    OUTSIDE_KEY,
    POET,
    REFERENCE,
    OutsideApi,
    config,
    create_and_wait,
    log_poets,
    score,
    update_and_wait,
    workspace,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*mlflow.openai.*deprecated")]

TOKEN = "dapi-notebook"
ENDPOINTS = "/api/2.0/serving-endpoints"
HELLO = {"role": "user", "content": "Hello"}


class Up:
    def __init__(self, folder, environment):
        self.folder, self._environment = folder, environment | {"WAKEFUL_THREADS": "1"}
        (folder / "secrets/team").mkdir(parents=True)
        (folder / "secrets/team/openai").write_text(f"{OUTSIDE_KEY}\n")
        (folder / "keys.yaml").write_text(f"- {{name: ada, key: {TOKEN}, manage: true}}")
        self._runs = 0

    def start(self):
        self._runs += 1
        flags = ["--state-dir", "state", "--keys", "keys.yaml", "--secrets-dir", "secrets"]
        log = self.folder / f"up-{self._runs}.log"
        self.command = Command(["up", "--port", 0, *flags], log, self._environment)
        self.url = self.command.expect(r"Gateway: +(\S+)/v1\n")[1]
        self.sdk = workspace(self.url, TOKEN)

    def stop(self):
        self.command.process.send_signal(signal.SIGTERM)
        self.command.process.wait()
        assert "Traceback" not in self.command.output

    def call(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        return httpx2.request(method, self.url + path, json=body, headers=headers, timeout=120)

    def await_update(self, name, state):
        def check():
            endpoint = self.call("GET", f"{ENDPOINTS}/{name}").json()
            return endpoint["state"]["config_update"] == state and endpoint

        return eventually(check)


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    with OutsideApi.start(tmp_path_factory.mktemp("outside")) as outside:
        yield outside


@pytest.fixture(scope="module")
def up(tmp_path_factory, mlflow_server, outside):
    log_poets(mlflow_server)
    # The call that names no base URL must reach the test's own API too.
    environment = mlflow_server.environment | {"OPENAI_BASE_URL": outside.url}
    up = Up(tmp_path_factory.mktemp("up"), environment)
    up.start()
    yield up
    up.stop()
    for path in up.folder.rglob("*"):
        if path.is_file() and path.parent.name != "team":
            assert OUTSIDE_KEY.encode() not in path.read_bytes(), path


def test_plain_http_creates_and_scores_across_a_restart(up, outside):
    served = {
        "name": "main_ml_poet_1",
        "model_name": POET,
        "model_version": "1",
        "workload_type": "CPU",
        "workload_size": "Small",
        "scale_to_zero_enabled": "True",
        "environment_vars": {"OPENAI_API_KEY": REFERENCE},
    }
    created = up.call("POST", ENDPOINTS, {"name": "poet", "config": {"served_models": [served]}})
    assert (created.status_code, created.json()["state"]["ready"]) == (200, "NOT_READY")

    def check_scoring():
        frame = {"dataframe_split": {"columns": ["user_prompt"], "data": [["At dawn the harbour"]]}}
        reply = up.call("POST", "/serving-endpoints/poet/invocations", frame)
        assert reply.json() == {"predictions": [outside.poem("1", "At dawn the harbour")]}
        assert (reply.status_code, reply.headers["served-model-name"]) == (200, "main_ml_poet_1")

    check_scoring()
    up.await_update("poet", "NOT_UPDATING")
    up.stop()
    up.start()
    check_scoring()
    assert up.sdk.serving_endpoints.get("poet").id == created.json()["id"]
    up.sdk.serving_endpoints.delete("poet")
    assert not list(up.folder.rglob("serving-endpoint.json"))


def test_the_sdk_creates_scores_splits_and_deletes(up, outside):
    name, api = "Haiku_Poet", up.sdk.serving_endpoints
    created = create_and_wait(up.sdk, name, config(outside.poet("1")))
    assert (created.name, created.creator, created.state.ready.value) == (name, "ada", "READY")
    assert created.config.served_models[0].environment_vars["OPENAI_API_KEY"] == REFERENCE

    lines = ["古池や", "{user_prompt} and {{this}} stay {text", *map(str, range(150))]
    with ThreadPoolExecutor(4) as pool:
        poems = list(pool.map(lambda line: outside.poem("1", line), lines))
    assert len(set(poems)) > 10
    reply = score(up.sdk, name, *lines)
    assert (reply.predictions, reply.served_model_name) == (poems, "poet-1")
    assert api.query(name, inputs=lines[:1]).predictions == poems[:1]
    assert api.query(name, dataframe_records=[{"n": 1, "x": lines[1]}]).predictions == poems[1:2]
    with pytest.raises(errors.InvalidParameterValue, match="lacks the column user_prompt"):
        api.query(name, dataframe_records=[{"n": 1}])

    both = outside.poet("1", name="poet-1"), outside.poet("2", name="next")
    updated = update_and_wait(up.sdk, name, config(*both, **{"poet-1": 50, "next": 50}))
    assert (updated.config.config_version, updated.pending_config) == (2, None)
    replies = [score(up.sdk, name, lines[0]) for _ in range(30)]
    assert {(each.served_model_name, *each.predictions) for each in replies} == {
        ("poet-1", poems[0]),
        ("next", outside.poem("2", lines[0])),
    }

    logs = api.logs(name, "next").logs
    assert "Listening on port" in logs
    assert OUTSIDE_KEY not in logs
    assert "DEPLOYMENT_READY" in api.build_logs(name, "next").logs
    assert b"wakeful_gateway_routed_requests_total" in api.export_metrics(name).contents.read()
    tags = [EndpointTag("team", "詩")]
    assert api.patch(name, add_tags=tags).tags == tags
    assert [(each.name, each.tags) for each in api.list()] == [(name, tags)]
    api.delete(name)
    with pytest.raises(errors.ResourceDoesNotExist):
        score(up.sdk, name, "gone")
    assert list(api.list()) == []


def test_wakeful_serve_scores_more_rows_than_it_has_room_for(outside):
    body = {"inputs": ["a", "b"] * 200, "params": GREEDY}
    headers = {"Authorization": f"Bearer {OUTSIDE_KEY}"}
    url = outside.url.replace("/v1", "/invocations")
    answers = [outside.answer({"role": "user", "content": text}) for text in "ab"]
    reply = httpx2.post(url, json=body, headers=headers, timeout=120)
    assert reply.json() == {"predictions": answers * 200}


def test_mlflow_and_openai_chat_through_an_external_model(up, outside, monkeypatch):
    from mlflow.deployments import get_deploy_client
    from requests import HTTPError

    for name, value in {"HOST": up.url, "TOKEN": TOKEN, "AUTH_TYPE": "pat"}.items():
        monkeypatch.setenv(f"DATABRICKS_{name}", value)
    client = get_deploy_client("databricks")
    access = {"openai_api_key": "{{secrets/team/later}}", "openai_api_base": outside.url}
    model = {"name": "gpt-x", "provider": "openai", "task": "llm/v1/chat", "openai_config": access}
    client.create_endpoint(config={"name": "GPT", "config": config({"external_model": model})})

    [failed] = up.await_update("GPT", "UPDATE_FAILED")["pending_config"]["served_entities"]
    assert "SecretMissing" in failed["state"]["deployment_state_message"]
    refusal = up.call("POST", "/serving-endpoints/GPT/invocations", {"messages": [HELLO]})
    assert "SecretMissing" in refusal.json()["message"]
    access["openai_api_key"] = REFERENCE
    client.update_endpoint_config("GPT", config({"external_model": model}))
    assert OUTSIDE_KEY not in json.dumps(up.await_update("GPT", "NOT_UPDATING"))
    assert [each["task"] for each in client.list_endpoints()] == ["llm/v1/chat"]

    answer, body = outside.answer(HELLO), {"messages": [HELLO], **GREEDY}
    assert client.predict(endpoint="GPT", inputs=body).choices[0]["message"]["content"] == answer
    chunks = client.predict_stream(endpoint="GPT", inputs=body)
    assert "".join(it["choices"][0]["delta"].get("content", "") for it in chunks) == answer

    messages = [ChatMessage("Hello", ChatMessageRole.USER)]
    options = {name: str(value) for name, value in GREEDY.items()}
    [choice] = up.sdk.serving_endpoints.query(
        "GPT", messages=messages, extra_params=options
    ).choices
    assert (choice.message.content, choice.finish_reason) == (answer, "length")
    with openai.OpenAI(base_url=f"{up.url}/serving-endpoints", api_key=TOKEN) as sdk:
        reply = sdk.chat.completions.create(model="GPT", **body)
    assert (reply.model, reply.choices[0].message.content) == ("GPT", answer)

    client.delete_endpoint("GPT")
    with pytest.raises(HTTPError, match=r"404.*RESOURCE_DOES_NOT_EXIST"):
        client.get_endpoint("GPT")
