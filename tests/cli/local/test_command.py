"""`wakeful up` as a user runs it: the real command, real replicas and the OpenAI SDK."""

import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import psutil
import pytest

from tests.cli.local.helpers import complete, connect, has_ended, status_of
from tests.cli.samples import endpoint
from tests.hub import Hub
from tests.programs import ROOT
from tests.runtime.processes import eventually

# The SDK deprecates the completions API, which has the `ignore_eos` that these tests need.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]

CHAT_EXAMPLE = ROOT / "examples/chat.yaml"


def save_as_editors_do(path, text):
    draft = path.with_suffix(".tmp")
    draft.write_text(text)
    draft.replace(path)


def test_the_example_answers_its_own_curl_line_and_dies_with_the_command(start):
    up = start("up", "-f", CHAT_EXAMPLE, "--port", 0)
    client = connect(up)
    curl = up.expect(r"chat: Ready.*\n +(curl .*)\n")[1]
    reply = json.loads(subprocess.check_output(curl, shell=True, stderr=subprocess.DEVNULL))
    assert reply["choices"][0]["message"]["content"]
    question = [{"role": "user", "content": "What is the capital of France?"}]
    chunks = client.chat.completions.create(
        model="chat", messages=question, temperature=0, max_tokens=20, stream=True
    )
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    [replica] = up.children()
    listeners = [each for each in replica.net_connections() if each.status == psutil.CONN_LISTEN]
    assert {each.laddr.ip for each in listeners} == {"127.0.0.1"}
    up.process.kill()
    eventually(lambda: has_ended(replica))


def test_an_endpoint_sleeps_wakes_follows_edits_and_drains(start, tmp_path, tiny):
    manifest = tmp_path / "project/chat.yaml"
    manifest.parent.mkdir()
    (manifest.parent / "model").symlink_to(tiny)
    spec = {"model": "./model", "pod": {"nodeSelector": {"disk": "ssd"}}}
    manifest.write_text(endpoint("chat", **spec, autoscaling={"idleTimeout": "1s"}))
    up = start("up", "-f", manifest, "--port", 0)
    client = connect(up)
    metrics = up.expect(r"Metrics: +(\S+) \(gateway\), (\S+) ").groups()

    answer = complete(client).choices[0].text  # held until the first replica is ready
    up.expect("chat: Sleeping")
    eventually(lambda: not up.children())
    manifest.write_text(endpoint("chat", **spec))
    up.expect("chat: Changed")
    assert "".join(chunk.choices[0].text for chunk in complete(client, stream=True)) == answer
    up.expect(r"chat: Waking.*\n.*chat: Ready, after")
    gateway, controller = (httpx2.get(url).text for url in metrics)
    assert 'endpoint="chat"' in gateway
    assert 'wake_seconds_count{endpoint="chat",namespace="default"} 1.0' in controller

    save_as_editors_do(manifest, endpoint("chat", **spec, quantise="int8"))
    up.expect(r"chat.yaml:\d+: spec.quantise: .*\nThis edit was not applied")
    console = str(client.base_url.join("/console/api/endpoints"))
    assert "spec.quantise" in httpx2.get(console).json()["notice"]
    assert complete(client).choices[0].text == answer

    [old] = up.children()
    has_rolled = threading.Event()

    def keep_asking():
        counts = []
        while not has_rolled.wait(0.02):
            counts.append(complete(client).usage.completion_tokens)
        return counts

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(keep_asking)
        try:
            save_as_editors_do(manifest, endpoint("chat", **spec, maxContext=20_000))
            up.expect("now gets the requests")
            eventually(lambda: has_ended(old))
        finally:
            has_rolled.set()
    assert set(asking.result()) == {8}
    assert httpx2.get(console).json()["notice"] is None
    assert status_of(client, "chat")["model"]["contextLength"] == 20_000
    assert up.output.count("spec.pod.nodeSelector: has no effect") == 1

    [replica] = up.children()
    assert os.getpgid(replica.pid) != up.process.pid
    chunks = complete(client, tokens=500, stream=True, stream_options={"include_usage": True})
    replica.suspend()  # so that the stream is surely open when the command begins to stop
    up.press_ctrl_c()
    up.expect("Stopping")
    replica.resume()
    assert list(chunks)[-1].usage.completion_tokens == 500
    assert up.process.wait(60) == 0
    assert has_ended(replica)


def test_failures_can_be_fixed_and_a_restart_needs_no_hub(start, tmp_path, tiny):
    manifests, secrets, keys = tmp_path / "manifests", tmp_path / "secrets", tmp_path / "keys.yaml"
    manifests.mkdir()
    secrets.mkdir()
    keys.write_text("- {name: app, key: open-sesame}")
    gated = endpoint("chat", model="acme/gated", tokenSecretRef={"name": "hub"})
    (manifests / "chat.yaml").write_text(gated)
    arguments = ("up", "-f", manifests, "--port", 0, "--keys", keys, "--secrets-dir", secrets)

    with Hub(bytes_per_second=200_000) as hub:
        commit = hub.publish("acme/gated", tiny, token="hf_secret")
        environment = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "cache")}
        up = start(*arguments, **environment)
        client = connect(up, "open-sesame")
        up.expect(r'chat: Failed. SecretMissing: .*secret "hub" not found.*\n.*secrets/NAME/KEY')
        with pytest.raises(openai.InternalServerError, match="SecretMissing"):
            complete(client)
        with pytest.raises(openai.AuthenticationError):
            complete(client.with_options(api_key="guess"))

        (manifests / "typo.yaml").write_text(endpoint("typo", model="acme/gatde"))
        up.expect("typo: Failed. ModelNotFound: .*Check the spelling")
        with pytest.raises(openai.InternalServerError, match="ModelNotFound"):
            complete(client, "typo")
        (manifests / "typo.yaml").unlink()
        up.expect("typo: Removed")
        with pytest.raises(openai.NotFoundError):
            complete(client, "typo")

        (tmp_path / "hub").mkdir()
        (tmp_path / "hub/token").write_text("hf_secret\n")
        (tmp_path / "hub").rename(secrets / "hub")
        up.expect(r"chat: downloading, \d+%")
        up.expect(r"chat: Ready.*\n.*Bearer \$WAKEFUL_API_KEY")
        answer = complete(client).choices[0].text
        up.process.send_signal(signal.SIGTERM)
        assert up.process.wait(60) == 0

        hub.publish("acme/gated", tiny, token="hf_secret")
        hub.requests.clear()
        again = start(*arguments, **environment)
        client = connect(again, "open-sesame")
        assert complete(client).choices[0].text == answer
        assert status_of(client, "chat")["model"]["commit"] == commit
        assert hub.requests == []

    logs = [log.read_text() for log in (tmp_path / "state").rglob("chat-*.log")]
    assert len(logs) == 2
    assert not any("hf_secret" in text or "open-sesame" in text for text in [*logs, up.output])

    [replica] = again.children()
    with complete(client, tokens=30_000, stream=True):
        again.press_ctrl_c()
        again.expect("Stopping")
        again.press_ctrl_c()
        assert again.process.wait(60) == -signal.SIGINT
    eventually(lambda: has_ended(replica))


def test_a_second_command_on_a_state_folder_is_refused_until_the_first_is_killed(start):
    arguments = "up", "--state-dir", "state", "--port", 0, "--standby", 0
    connect(first := start(*arguments))
    second = start(*arguments)
    second.expect("Another `wakeful up` is using state")
    assert second.process.wait(60) == 1
    first.process.kill()
    first.process.wait()
    assert connect(start(*arguments)).models.list().data == []
