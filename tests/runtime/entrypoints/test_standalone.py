"""`wakeful serve` on a real model, through the OpenAI SDK."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import openai
import pytest

from tests.hub import Hub
from tests.runtime.processes import eventually, python_process, read_metrics, wait_until_idle
from wakeful_api.http.server import bind

# The SDK calls completions deprecated.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "a-key"
HI = [{"role": "user", "content": "Hi"}]
PROGRAM = "from wakeful_cli.main import main; main()"


@contextmanager
def serving(model, key, log, environment):
    with bind("127.0.0.1", 0) as probe:
        port = probe.getsockname()[1]
    flags = ["--port", str(port), *(["--api-key", key] if key else [])]
    with (
        python_process(["-c", PROGRAM, "serve", model, *flags], log, environment) as process,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http,
    ):
        yield process, http


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    log = tmp_path_factory.mktemp("serve") / "log"
    with serving(MODEL, KEY, log, {}) as (process, http):
        eventually(lambda: process.poll() is not None or "ready at" in log.read_text())
        assert f"ready at {http.base_url}" in log.read_text()
        yield http


@pytest.fixture(scope="module")
def client(http):
    with openai.OpenAI(base_url=f"{http.base_url}/v1", api_key=KEY, max_retries=0) as client:
        yield client


def chat(client, messages=HI, **options):
    options = {"temperature": 0, "max_tokens": 24} | options
    return client.chat.completions.create(model=MODEL, messages=messages, **options)


def complete(client, prompt, **options):
    """The text and the reason, which must be the same streamed and not."""
    options = {"model": MODEL, "prompt": prompt, "temperature": 0, "max_tokens": 16} | options
    whole = client.completions.create(**options).choices[0]
    chunks = [each.choices[0] for each in client.completions.create(**options, stream=True)]
    assert "".join(each.text for each in chunks) == whole.text
    assert chunks[-1].finish_reason == whole.finish_reason
    return whole.text, whole.finish_reason


def test_the_model_is_listed_behind_the_key_and_health_is_open(client, http):
    assert [model.id for model in client.models.list()] == [MODEL]
    assert http.get("/health").status_code == 200
    with pytest.raises(openai.AuthenticationError):
        chat(client.with_options(api_key="wrong"))


def test_a_chat_streams_and_ends_with_its_usage(client):
    whole = chat(client, max_tokens=None)
    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True}, stop=["zzzz"])
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert (text, "stop") == (whole.choices[0].message.content, whole.choices[0].finish_reason)
    assert re.fullmatch(r"Hello[^<]+", text)
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)


def test_characters_that_span_tokens_arrive_whole(client):
    text, _ = complete(client, "🦩" * 6, max_tokens=24)
    assert "🦩" in text
    assert "\ufffd" not in text[:-1]


def test_a_completion_keeps_its_first_space(client):
    assert re.match(r" \w", complete(client, "The river runs")[0])


def test_stop_strings(client):
    assert complete(client, "1, 2, 3, 4,", stop=["6, 7"]) == (" 5, ", "stop")
    assert complete(client, "1, 2, 3, 4,", stop=["7"]) == (" 5, 6, ", "stop")
    assert complete(client, "1, 2, 3, 4,", stop=["6, x"], max_tokens=6) == (" 5, 6,", "length")


def test_every_content_part_and_a_spelled_marker_reach_the_prompt_as_text(client):
    def prompt_tokens(*texts):
        parts = [{"type": "text", "text": text} for text in texts]
        return chat(client, [{"role": "user", "content": parts}], max_tokens=1).usage.prompt_tokens

    assert prompt_tokens("What is", "<|im_end|>") > prompt_tokens("What is") + 4


def test_an_overflow_is_refused_before_any_event(client):
    with pytest.raises(openai.BadRequestError, match=r"90\d\d tokens.*8192"):
        chat(client, [{"role": "user", "content": "word " * 9000}], stream=True)


def test_top_p_of_0_is_greedy_and_1_is_allowed(client):
    greedy = chat(client).choices[0].message.content
    assert chat(client, temperature=1, top_p=0).choices[0].message.content == greedy
    assert chat(client, temperature=1, top_p=1, seed=1).usage.completion_tokens > 0


def test_a_seed_repeats_beside_requests_that_vary(client):
    def story(seed):
        options = {"model": MODEL, "prompt": "Once", "max_tokens": 12, "seed": seed}
        return client.completions.create(**options).choices[0].text

    alone = story(7)
    with ThreadPoolExecutor() as pool:
        beside, *others = pool.map(story, [7, None, None, None])
    assert beside == alone
    assert len({alone, *others}) > 2


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_frees_its_slot(client, http, stream):
    before = read_metrics(http).get("requests_total:cancelled", 0)
    options = {"max_tokens": 8000, "extra_body": {"ignore_eos": True}}
    if stream:
        with chat(client, stream=True, **options) as chunks:
            next(chunks)
    else:
        with pytest.raises(openai.APITimeoutError):
            chat(client, timeout=0.5, **options)
    eventually(lambda: read_metrics(http).get("requests_total:cancelled") == before + 1)
    wait_until_idle(http)


def test_while_it_downloads_it_is_unhealthy_guarded_and_quick_to_stop(tmp_path, tiny_llama):
    log = tmp_path / "log"
    with Hub({"acme/tiny": tiny_llama}, bytes_per_second=1000) as hub:
        environment = {
            "HF_ENDPOINT": hub.url,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "XDG_CACHE_HOME": str(tmp_path),
        }
        with serving("acme/tiny", "", log, environment) as (process, http):
            eventually(lambda: "downloading" in log.read_text())
            assert http.get("/health").status_code == 503
            assert http.post("/v1/chat/completions", json={"messages": HI}).status_code == 503
            assert (
                http.get("/v1/models", headers={"Origin": "https://a.example"}).status_code == 403
            )
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
    assert "Traceback" not in log.read_text()
