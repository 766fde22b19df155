"""Agent SDKs hold one conversation with a tool, through local mode. `make test-agents` runs this.

Each SDK's program is in `clients/`, and runs once in the environment that `install.sh` makes.
"""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

import pytest

from tests.clients import tides
from tests.programs import program

ENVIRONMENT = os.environ.get("WAKEFUL_TEST_AGENTS")
CLIENTS = Path(__file__).with_name("clients")
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}
WAYS = {
    "openai_agents.py": [
        *("responses", "responses, streamed", "chat"),
        *("previous_response_id", "previous_response_id, streamed"),
    ],
    "lite_llm.py": ["openai", "openai, streamed", "anthropic", "anthropic, streamed"],
    "ai_sdk.mjs": [
        *("openai", "openai, streamed", "openai, not stored"),
        *("anthropic", "anthropic, streamed"),
    ],
}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not ENVIRONMENT, reason="`make test-agents` installs the agent SDKs"),
]


@pytest.fixture(scope="module")
def outcomes_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")

    @cache
    def run(client):
        # A program is read from its input, so that Node looks for packages in the environment.
        is_node = client.endswith(".mjs")
        runner = [program("node"), "--input-type=module"] if is_node else ["bin/python"]
        variables = {
            "HOME": str(folder),
            "GATEWAY_URL": gateway.url,
            "OPENAI_BASE_URL": f"{gateway.url}/v1",
            "OPENAI_API_KEY": "test",
            "ANTHROPIC_API_KEY": "test",
        }
        return subprocess.run(
            [*runner, "-", tides.QUESTION, tides.RESULT, tides.FOLLOW_UP],
            input=(CLIENTS / client).read_text(),
            cwd=ENVIRONMENT,
            env=OFFLINE | variables,
            capture_output=True,
            text=True,
        )

    def outcomes_of(client):
        done = run(client)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    with tides.tides_gateway(folder) as gateway:
        yield outcomes_of


@pytest.mark.parametrize(("client", "way"), [(it, way) for it in WAYS for way in WAYS[it]])
def test_the_tool_is_called_and_the_conversation_goes_on(outcomes_of, client, way):
    outcome = outcomes_of(client)[way]
    assert (outcome["ports"], outcome["answers"]) == (["Oban"], [tides.ANSWER, tides.LAST_ANSWER])
    first, second, third = outcome["prompt_tokens"]
    assert second > first + len(tides.RESULT)
    assert third > second + len(tides.ANSWER + tides.FOLLOW_UP)


def test_a_stored_conversation_is_the_one_that_the_client_would_have_sent(outcomes_of):
    outcomes = outcomes_of("openai_agents.py")
    assert outcomes["previous_response_id"] == outcomes["responses"]


def test_the_ai_sdk_sends_references_unless_it_is_told_not_to_store(outcomes_of):
    outcomes = outcomes_of("ai_sdk.mjs")
    assert outcomes["openai"]["references"] > outcomes["openai, not stored"]["references"] == 0


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_litellm_recognises_a_prompt_over_the_context(outcomes_of, provider):
    assert outcomes_of("lite_llm.py")[f"{provider}, too long"] == "ContextWindowExceededError"
