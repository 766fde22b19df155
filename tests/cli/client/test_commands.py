"""`wakeful chat` and `wakeful status`, against the real servers."""

import json
import os
import pty
import subprocess

import openai
import pytest

from tests.cli.commands import WAKEFUL
from wakeful_api.http.server import bind
from wakeful_cli.client.api import printable

pytestmark = pytest.mark.slow

ENDPOINTS = """
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata: {{name: tiny}}
spec: {{model: {folder}, autoscaling: {{idleTimeout: 2s}}}}
---
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata: {{name: lost}}
spec: {{model: ./absent}}
"""
GREEDY = ("--temperature", "0", "--max-tokens", "8")


def wakeful(*arguments, input="", **environment):
    return subprocess.run(
        [WAKEFUL, *arguments],
        input=input,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=100,
    )


def answer(url, *contents):
    roles = ["user", "assistant"] * len(contents)
    messages = [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]
    with openai.OpenAI(base_url=f"{url}/v1", api_key="k") as sdk:
        reply = sdk.chat.completions.create(
            model="tiny", messages=messages, temperature=0, max_tokens=8
        )
    return reply.choices[0].message.content


def test_status_gives_causes_and_chat_wakes(start, tiny, tmp_path):
    (tmp_path / "both.yaml").write_text(ENDPOINTS.format(folder=tiny))
    up = start("up", "-f", "both.yaml", "--port", 0)
    url = up.expect(r"http://127\.0\.0\.1:\d+")[0]
    up.expect("tiny.*Sleeping")

    heading, lost, tiny_row, _, cause = wakeful("status", "--url", url).stdout.splitlines()
    assert heading.split()[:3] == ["NAMESPACE", "NAME", "PHASE"]
    assert lost.split()[:3] == ["default", "lost", "Failed"]
    assert tiny_row.split()[:5] == ["default", "tiny", "Sleeping", "0/0", str(tiny)]
    assert cause.startswith("lost.default: ModelNotFound: ")
    [item] = json.loads(wakeful("status", "tiny", "--json", WAKEFUL_URL=url).stdout)["items"]
    assert item["status"]["phase"] == "Sleeping"
    assert "Choose from: lost, tiny" in wakeful("status", "other", WAKEFUL_URL=url).stderr

    asked = wakeful("chat", "tiny", "-p", "Hi", *GREEDY, "--url", f"{url}/v1/")
    piped = wakeful("chat", "tiny", *GREEDY, "--url", url[7:], input="\ufeffHi\r\n")
    assert asked.stdout == piped.stdout == answer(url, "Hi") + "\n"
    refused = wakeful("chat", "lost", "-p", "Hi", WAKEFUL_URL=url)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "ModelNotFound" in refused.stderr


def test_a_conversation_remembers_until_it_is_cleared(start, tiny):
    serve = start("serve", tiny, "--port", 0, "--alias", "tiny", "--api-key", "k", "-t", 1)
    url = serve.expect(r"ready at (\S+)/v1")[1]
    assert "WAKEFUL_API_KEY" in wakeful("chat", "-p", "Hi", WAKEFUL_URL=url).stderr
    assert "tiny is served" in wakeful("status", "--api-key", "k", WAKEFUL_URL=url).stdout

    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"Hi\nMore\n/clear\nMore\n/exit\n")
    command = [WAKEFUL, "chat", *GREEDY, "--url", url, "--api-key", "k"]
    said = subprocess.check_output(command, stdin=terminal, timeout=100).decode()
    os.close(keyboard)
    os.close(terminal)

    first, alone = answer(url, "Hi"), answer(url, "More")
    following = answer(url, "Hi", first, "More")
    assert following != alone
    assert said == f"> {first}\n> {following}\n> > {alone}\n> "


def test_a_server_that_is_not_there_is_named():
    with bind("127.0.0.1", 0) as probe:
        url = f"http://127.0.0.1:{probe.getsockname()[1]}"
    assert f"Nothing answers at {url}" in wakeful("status", "--url", url).stderr
    assert "--url: " in wakeful("status", "--url", "file:///tmp").stderr


def test_a_model_cannot_drive_the_terminal():
    assert printable("a\x1b]0;title\x07\r\x9b2J\tb\n") == "a]0;title2J\tb\n"
