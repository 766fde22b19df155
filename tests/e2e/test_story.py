"""From `kubectl apply` to streamed tokens, to zero and back."""

from tests.chart.dashboard import queries_of, read_dashboard
from tests.chart.helm import Rendered
from tests.e2e.endpoints import Endpoint
from tests.e2e.kubectl import eventually
from tests.e2e.mirror import REAL_MODEL
from tests.e2e.prometheus import prometheus
from tests.programs import ROOT

EXAMPLE = ROOT / "examples/chat.yaml"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
MONITORING = {
    "podMonitor": {"enabled": True},
    "alerts": {"enabled": True, "kind": "ConfigMap", "thresholds": {"wakeSeconds": 0.01}},
    "dashboard": {"enabled": True},
}
EMPTY_POOL = {
    "apiVersion": "wakeful.dev/v1alpha1",
    "kind": "StandbyPool",
    "metadata": {"name": "spare"},
    "spec": {"size": 0},
}


def test_a_chat_model_streams_sleeps_wakes_and_is_measured(release, kubectl, client, tmp_path):
    rendered = Rendered(MONITORING, namespace=release.kubectl.namespace)
    rules_file = rendered.one("ConfigMap", "alerts")["data"]["wakeful.rules.yaml"]
    dashboard = read_dashboard(rendered.one("ConfigMap", "dashboard"))
    chat = Endpoint(kubectl, "chat")

    def ask():
        stream = client.chat.completions.create(
            model=chat.model, messages=QUESTION, temperature=0, max_tokens=24, stream=True
        )
        return [chunk.choices[0].delta.content for chunk in stream]

    with prometheus(kubectl, rendered.all("PodMonitor"), rules_file, tmp_path) as server:
        value_of = server.value_of
        kubectl.apply(EMPTY_POOL)
        kubectl("apply", "--filename", EXAMPLE)
        download = eventually(lambda: chat.status().get("download"))
        assert download["doneBytes"] <= download["totalBytes"] > 250e6
        kubectl("wait", "iep/chat", "--for=condition=Ready", "--timeout=3m")

        model = chat.status()["model"]
        assert (model["name"], model["quantization"]) == (REAL_MODEL, "int8")
        assert model["weightBytes"] < 0.6 * model["originalWeightBytes"]
        pieces = ask()
        assert len(pieces) > 5
        assert "Paris" in "".join(pieces)

        ours = f'namespace="{kubectl.namespace}",endpoint="chat"'
        for query in (
            f"wakeful_runtime_generated_tokens_total{{{ours}}}",
            f"wakeful_runtime_time_to_first_token_seconds_count{{{ours}}}",
            f"wakeful_runtime_kv_cache_bytes{{{ours}}}",
            f'wakeful_operator_replicas{{{ours},state="ready"}}',
        ):
            eventually(lambda query=query: value_of(query))

        chat.change(autoscaling={"idleTimeout": "3s"})
        chat.falls_asleep()
        assert "Sleeping" in kubectl("get", "iep")
        assert chat.reports("Ready", "Sleeping")["status"] == "True"

        chat.change(autoscaling={"idleTimeout": "5m"})
        eventually(lambda: value_of(f"wakeful_operator_saved_replica_seconds_total{{{ours}}}"))
        with release.mirror.cut_off():
            assert ask() == pieces
        status = eventually(lambda: chat.status().get("lastWakeSeconds") and chat.status())
        # A replica reports its tool format only after its first token.
        eventually(lambda: chat.status()["model"] == model | {"toolFormat": "generic"})
        assert status["pins"] == {f"{REAL_MODEL}@main": model["commit"]}

        for query, expected in {
            f"sum(wakeful_gateway_requests_total{{{ours}}})": 2,
            f"sum(wakeful_gateway_time_to_first_token_seconds_count{{{ours}}})": 2,
            f"sum(wakeful_gateway_held_requests{{{ours}}})": 0,
            f"sum(wakeful_operator_wake_seconds_count{{{ours}}})": 1,
            f'max_over_time(wakeful_operator_endpoint_phase{{{ours},phase="Sleeping"}}[5m])': 1,
            "sum(wakeful_operator_leader)": 1,
        }.items():
            eventually(lambda query=query, expected=expected: value_of(query) == expected)
        assert value_of(f'sum(wakeful_gateway_tokens_total{{{ours},kind="completion"}})') > 10
        assert value_of(f"wakeful_operator_replica_seconds_total{{{ours}}}") > 1

        # A rate needs a request after the first that a gateway or a replica has counted.
        empty = queries_of(dashboard, namespace=kubectl.namespace, endpoint="chat", window="10m")

        def every_panel_has_data():
            ask()
            for name in [name for name, query in empty.items() if server.has_data(query)]:
                del empty[name]
            assert not empty
            return True

        eventually(every_panel_has_data, timeout=40)

        # Only the alert with the impossible threshold has anything to say of this endpoint.
        eventually(lambda: value_of(f'ALERTS{{{ours},alertname="WakefulWakeSlow"}}'))
        assert value_of(f'count(ALERTS{{{ours},alertstate="firing"}})') == 1
        rules = {rule["name"]: rule for rule in server.rules()}
        assert {rule["health"] for rule in rules.values()} == {"ok"}
        assert rules["WakefulOperatorSilent"]["state"] == "inactive"


def test_five_rounds_of_sleep_and_wake_start_five_pods_and_leave_the_spec(kubectl, client):
    # It idles for less time than it takes to load.
    endpoint = Endpoint.create(kubectl, autoscaling={"idleTimeout": "500ms"})
    applied = kubectl.get("iep/tiny")

    answers = set()
    for _ in range(5):
        endpoint.falls_asleep()
        answers.add(endpoint.answer(client))

    assert len(answers) == 1
    scheduled = kubectl.get("events", "--field-selector=reason=Scheduled")
    assert len({event["involvedObject"]["uid"] for event in scheduled}) == 1 + 5
    after = kubectl.get("iep/tiny")
    assert after["spec"] == applied["spec"]
    assert after["metadata"]["generation"] == 1
    assert after["metadata"]["annotations"] == applied["metadata"]["annotations"]
    assert "finalizers" not in after["metadata"]
    [deployment] = endpoint.deployments()
    assert endpoint.status()["cachedOn"][0] in str(deployment["spec"]["template"]["spec"])
