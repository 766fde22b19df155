"""`wakeful up` in front of a `wakeful serve` that wants a key, with the OpenAI SDK on both."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import httpx2
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cli.commands import Command
from tests.cli.samples import endpoint
from tests.clients.servers import serving
from tests.runtime.backends.external.api import KEY
from tests.runtime.processes import eventually

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]

HI = [{"role": "user", "content": "Hi"}]
FLAG = {
    "type": "object",
    "properties": {"a": {"type": "boolean"}},
    "required": ["a"],
    "additionalProperties": False,
}
ENDLESS = {"prompt": "Hi", "max_tokens": 60000, "ignore_eos": True, "stream": True}


@pytest.fixture(scope="module")
def both(tmp_path_factory, tiny_llama):
    folder = tmp_path_factory.mktemp("front")
    with ExitStack() as stack:
        outside = stack.enter_context(
            serving(tmp_path_factory.mktemp("outside"), tiny_llama, "--api-key", KEY)
        )
        (secret := folder / "secrets/outside").mkdir(parents=True)
        (secret / "front").write_text(f"{KEY}\n")
        (secret / "wrong").write_text("sk-wrong")
        manifests = [
            endpoint(
                name,
                model="theirs",
                engine="external",
                external={
                    "url": f"{outside.url}/v1",
                    "apiKeySecretRef": {"name": "outside", "key": name},
                },
            )
            for name in ("front", "wrong")
        ]
        (folder / "up.yaml").write_text("\n---\n".join(manifests))
        arguments = ["up", "-f", "up.yaml", "--port", 0, "--secrets-dir", "secrets"]
        up = Command(arguments, folder / "log", {"XDG_STATE_HOME": str(folder / "state")})
        stack.callback(up.process.wait)
        stack.callback(up.process.kill)
        url = up.expect(r"Gateway: +(\S+)/v1")[1]
        yield SimpleNamespace(
            up=up,
            metrics=up.expect(r"Metrics: +(\S+)")[1],
            front=httpx2.Client(base_url=f"{url}/endpoints/front", timeout=120),
            outside=httpx2.Client(
                base_url=outside.url, headers={"Authorization": KEY}, timeout=120
            ),
            clients=[
                openai.OpenAI(base_url=f"{base}/v1", api_key=key, max_retries=0)
                for base, key in ((url, "none"), (outside.url, KEY))
            ],
        )
        assert KEY not in up.output + httpx2.get(f"{url}/endpoints/front").text
        assert "Traceback" not in up.output


def same(both, ask):
    ours, theirs = map(ask, both.clients)
    assert ours == theirs
    return ours


@pytest.mark.parametrize(
    "fields",
    [
        {"max_tokens": 12, "logprobs": True, "top_logprobs": 2, "temperature": 0},
        {"max_tokens": 12, "n": 2, "extra_body": {"top_k": 3, "ignore_eos": True}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": FLAG}}},
        {"extra_body": {"guided_regex": "[ab]{5}"}},
    ],
)
def test_a_chat_is_answered_as_the_api_answers_it(both, fields):
    def ask(client):
        reply = client.chat.completions.create(model="front", messages=HI, seed=1, **fields)
        logprobs = [each.logprobs.content if each.logprobs else [] for each in reply.choices]
        return (
            [(each.message.content, each.finish_reason) for each in reply.choices],
            [
                (it.bytes, round(it.logprob, 2), len(it.top_logprobs))
                for run in logprobs
                for it in run
            ],
            (reply.usage.prompt_tokens, reply.usage.completion_tokens),
        )

    assert same(both, ask)[0][0][0]


def test_a_tool_call_streams(both):
    tools = [{"type": "function", "function": {"name": "f", "parameters": FLAG, "strict": True}}]
    with both.clients[0].chat.completions.stream(
        model="front", messages=HI, tools=tools, tool_choice="required", parallel_tool_calls=False
    ) as stream:
        [call] = stream.get_final_completion().choices[0].message.tool_calls
    assert (call.function.name, set(json.loads(call.function.arguments))) == ("f", {"a"})


def test_completions_responses_and_embeddings(both):
    asked = {"model": "front", "temperature": 0}
    assert same(
        both, lambda it: it.completions.create(prompt="Hi", logprobs=1, **asked).choices[0].text
    )
    assert same(
        both, lambda it: it.responses.create(input="Hi", max_output_tokens=8, **asked).output_text
    )
    ours, theirs = (it.embeddings.create(model="front", input=["a", "b"]) for it in both.clients)
    assert ours.data[1].embedding == pytest.approx(theirs.data[1].embedding, abs=1e-4)


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        (
            "/generate",
            {"inputs": "Hi", "parameters": {"max_new_tokens": 8, "details": True}},
            "generated_text",
        ),
        (
            "/completion",
            {"prompt": "Hi", "n_predict": 8, "temperature": 0, "repeat_penalty": 1},
            "content",
        ),
        (
            "/chat",
            {
                "messages": [{"speaker": "user", "text": "Hi"}],
                "temperature": 0,
                "max_new_tokens": 8,
            },
            "text",
        ),
    ],
)
def test_the_other_dialects(both, path, body, field):
    ours, theirs = (it.post(path, json=body).json()[field] for it in (both.front, both.outside))
    assert ours == theirs != ""


def test_a_field_that_only_the_api_can_judge_reaches_it(both):
    reply = both.front.post("/v1/chat/completions", json={"messages": HI, "use_beam_search": True})
    assert reply.status_code == 400
    assert "external API refused the request (status 400): use_beam_search" in reply.text


def test_the_gateway_counts_the_tokens_that_the_api_reports(both):
    def counted():
        families = text_string_to_metric_families(httpx2.get(both.metrics).text)
        samples = [it for family in families for it in family.samples]
        return sum(it.value for it in samples if it.name.endswith("tokens_total"))

    before = counted()
    usage = both.clients[0].completions.create(model="front", prompt="Hello", seed=1).usage
    assert usage.prompt_tokens >= 5
    assert counted() - before == usage.total_tokens


def test_a_wrong_key_is_not_the_callers(both):
    with pytest.raises(openai.InternalServerError, match="this endpoint's key") as caught:
        both.clients[0].chat.completions.create(model="wrong", messages=HI)
    assert (caught.value.status_code, caught.value.code) == (502, "upstream_error")


def ended_outside(both):
    lines = both.outside.get("/metrics").text.splitlines()
    counts = [line for line in lines if line.startswith("wakeful_runtime_requests_total")]
    return {line.split('"')[1]: float(line.split()[-1]) for line in counts}


def test_a_client_that_leaves_cancels_the_apis_work(both):
    before = ended_outside(both)["cancelled"]
    with both.front.stream("POST", "/v1/completions", json=ENDLESS) as reply:
        next(reply.iter_lines())
    eventually(lambda: ended_outside(both)["cancelled"] == before + 1)


def test_a_lost_replica_ends_its_stream_and_repeats_nothing(both):
    before = sum(ended_outside(both).values())
    with both.front.stream("POST", "/v1/completions", json=ENDLESS) as reply:
        lines = filter(None, reply.iter_lines())
        next(lines)
        for adapter in both.up.children():
            assert not any("torch" in each.path for each in adapter.memory_maps())
            adapter.kill()
        *_, last = lines
    assert "The answer is incomplete" in last
    assert both.front.post("/v1/completions", json={"prompt": "Hi"}).is_success
    eventually(lambda: sum(ended_outside(both).values()) == before + 2)
