"""Local mode's standby, by the operator's own pool and claim."""

import subprocess

import httpx2
import pytest

from tests.cli.commands import WAKEFUL
from tests.cli.local.helpers import complete, connect, has_ended, status_of
from tests.cli.samples import endpoint
from tests.runtime.processes import eventually

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]


def test_a_wake_takes_the_standby_which_is_replaced(start, tmp_path, tiny):
    manifest = tmp_path / "chat.yaml"
    manifest.write_text(endpoint("chat", model=str(tiny), autoscaling={"idleTimeout": "1s"}))
    up = start("up", "-f", manifest, "--port", 0, "--state-dir", "state", WAKEFUL_STANDBY="")
    client = connect(up)
    metrics = up.expect(r"(\S+) \(controller\)")[1]
    answer = complete(client).choices[0].text
    up.expect("chat: Sleeping")
    manifest.write_text(endpoint("chat", model=str(tiny)))
    up.expect("chat: Changed")
    ready = 'wakeful_operator_standbys{namespace="default",pool="local",state="ready"} 1.0'
    eventually(lambda: ready in httpx2.get(metrics).text and len(up.children()) == 1)
    [standby] = up.children()

    assert complete(client).choices[0].text == answer
    wake = eventually(lambda: status_of(client, "chat").get("lastWake"))
    assert (wake["standby"], wake["import"]) == (True, 0)
    assert wake["load"] > 0
    assert wake.keys() >= {"decide", "firstToken"}  # either may round to 0 ms
    assert 'stage_seconds_count{stage="load",standby="true"} 1.0' in httpx2.get(metrics).text
    shown = subprocess.check_output([WAKEFUL, "status", "--url", str(client.base_url)], text=True)
    assert shown.splitlines()[-1].split()[:2] == ["chat.default", "standby"]
    [log] = (tmp_path / "state/default/chat/logs").glob("local-standby-*.log")
    assert "is ready after" in log.read_text()

    successor = eventually(lambda: next((it for it in up.children() if it != standby), None))
    chunks = complete(client, tokens=300, stream=True, stream_options={"include_usage": True})
    standby.suspend()  # so that the stream is surely open when its endpoint goes
    manifest.write_text("# nothing\n")
    up.expect("chat: Removed")
    standby.resume()
    assert list(chunks)[-1].usage.completion_tokens == 300
    eventually(lambda: has_ended(standby) and has_ended(successor))
    up.press_ctrl_c()
    assert up.process.wait(60) == 0
