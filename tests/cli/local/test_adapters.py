"""Adapters that change under load, through the real operator, gateway and replicas."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import psutil
import pytest

from tests.cli.local.helpers import complete, connect, status_of
from tests.cli.samples import endpoint
from tests.runtime.engine.lora.adapters import ALL, base_model, digest_of, write_adapter
from tests.runtime.processes import eventually

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]

LONG = 2000


def test_adapters_change_with_no_restart_and_no_failed_request(start, tmp_path, tiny):
    one, two = (write_adapter(tmp_path / f"v{n}", base_model(tiny), seed=n, **ALL) for n in (1, 2))
    (shutil.copytree(one, tmp_path / "cut") / "adapter_model.safetensors").write_bytes(b"cut")
    manifest = tmp_path / "chat.yaml"

    def write(**adapters):
        listed = [{"name": name, "model": str(folder)} for name, folder in adapters.items()]
        manifest.write_text(endpoint("chat", model=str(tiny), replicas=2, adapters=listed))

    def reach(**expected):
        def check():
            listed = status_of(client, "chat").get("adapters", [])
            found = {x["name"]: (x["state"], x.get("serving", {}).get("digest")) for x in listed}
            return found == expected and listed

        return eventually(check)

    def text(model, tokens=8):
        return complete(client, model, tokens).choices[0].text

    def keep_asking():
        answers = []
        while not is_over.wait(0.02):
            answers.append(text("chat"))
        return answers

    write()
    arguments = "up", "-f", manifest, "--port", 0, "--state-dir", "state", "--standby", 0
    up, is_over = start(*arguments), threading.Event()
    client = connect(up)
    plain = text("chat")
    eventually(lambda: status_of(client, "chat")["readyReplicas"] == 2)
    pods, revision = up.children(), status_of(client, "chat")["servingRevision"]
    with ThreadPoolExecutor(2) as pool:
        load = [pool.submit(keep_asking) for _ in range(2)]
        try:
            write(law=one, cut=tmp_path / "cut")
            up.expect("chat: Changed")
            first = text("chat:law")
            _, cut = reach(law=("Ready", digest_of(one)), cut=("Failed", None))
            assert "damaged" in cut["message"]
            with pytest.raises(openai.APIStatusError, match="damaged"):
                text("chat:cut")
            assert [each.id for each in client.models.list()] == ["chat", "chat:law"]
            write(law=two)
            reach(law=("Ready", digest_of(two)))
            assert len({plain, first, text("chat:law")}) == 3
        finally:
            is_over.set()
        assert {answer for each in load for answer in each.result()} == {plain}
    assert (up.children(), status_of(client, "chat")["latestRevision"]) == (pods, revision)

    # Both replicas are killed in an answer whose version has been replaced and freed meanwhile.
    whole = text("chat:law", LONG)
    chunks = complete(client, "chat:law", LONG, stream=True)
    begun = next(chunks).choices[0].text
    for each in pods:
        each.suspend()
    write(law=one)
    reach(law=("Pending", digest_of(two)))
    for each in pods:
        each.kill()
    assert begun + "".join(each.choices[0].text for each in chunks) == whole
    logs = (each.read_text() for each in tmp_path.glob("state/default/chat/logs/*.log"))
    assert sum(each.count(f"adapter law, at {digest_of(two)}") for each in logs) > len(pods)
    reach(law=("Ready", digest_of(one)))
    assert text("chat:law") == first

    # The pin outlasts the command.
    children = up.children()
    up.press_ctrl_c()
    assert up.process.wait(60) == 0
    psutil.wait_procs(children)
    pinned = digest_of(one)
    shutil.copytree(two, one, dirs_exist_ok=True)
    client = connect(start(*arguments))
    assert "has changed since" in reach(law=("Failed", pinned))[0]["message"]
    assert text("chat") == plain


def test_a_claimed_standby_starts_with_the_adapters_and_takes_later_ones(start, tmp_path, tiny):
    one, two = (write_adapter(tmp_path / f"v{n}", base_model(tiny), seed=n, **ALL) for n in (1, 2))
    manifest = tmp_path / "chat.yaml"

    def write(idle_timeout, **adapters):
        listed = [{"name": name, "model": str(folder)} for name, folder in adapters.items()]
        scaling = {"idleTimeout": idle_timeout}
        manifest.write_text(endpoint("chat", model=str(tiny), adapters=listed, autoscaling=scaling))

    def text(model):
        return complete(client, model, 8).choices[0].text

    write("1s", law=one)
    up = start("up", "-f", manifest, "--port", 0, "--state-dir", "state", "--standby", 1)
    client = connect(up)
    metrics = up.expect(r"(\S+) \(controller\)")[1]
    plain, first = text("chat"), text("chat:law")
    eventually(lambda: status_of(client, "chat")["phase"] == "Sleeping")
    write("1h", law=one)
    up.expect("chat: Changed")
    eventually(lambda: 'pool="local",state="ready"} 1.0' in httpx2.get(metrics).text)
    assert text("chat:law") == first != plain
    assert eventually(lambda: status_of(client, "chat").get("lastWake"))["standby"]
    revision = status_of(client, "chat")["servingRevision"]
    write("1h", law=one, sql=two)
    up.expect("chat: Changed")
    assert text("chat:sql") not in (plain, first)
    assert status_of(client, "chat")["latestRevision"] == revision
