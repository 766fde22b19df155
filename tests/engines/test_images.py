"""Images on the engines that run in a server, through the real gateway.

The model follows a script, so these show that a prompt arrives whole. Each backend's own tests
show that the model sees the right pixels.
"""

import asyncio
import json
import re
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import anthropic
import pytest

from tests.engines.engines import ENGINES
from tests.gateway.real_pods import Forwarder, manifest_of
from tests.hub import Hub
from tests.runtime.pods import UID
from tests.scripted_model import (
    GGUF,
    TOOLS_TEMPLATE,
    Family,
    after,
    tool_call,
    write_scripted_model,
)
from tests.tiny_gguf import ids_of
from tests.tiny_vision import IMAGE_TOKEN, noise, turn_into_llava, url_of, write_projector
from wakeful_runtime.backends.llamacpp.header import read_header

pytestmark = pytest.mark.slow

PHOTO = noise(64, 48)
URL = url_of(PHOTO)
IMAGE_TOKENS = {
    "llamacpp": 3 * 4 + 2 + len("[IMG_END]"),  # patches, breaks between rows, and a byte a token
    "vllm": 4 * 4,
}
ANSWER = "Olé ✓ 😀!"
SCRIPT = {after("this?"): ANSWER, "raw?": ANSWER, after("Zoom in."): tool_call("zoom", by=2)}
# The dialects differ in whether a model thinks by default, so this one cannot.
FAMILY = Family(
    re.sub(r".*<think>.*\n", "{{ '' }}", TOOLS_TEMPLATE),
    special=(IMAGE_TOKEN,),
    tags=("<tool_call>", "</tool_call>"),
)
ZOOM = {"name": "zoom", "parameters": {"type": "object", "properties": {"by": {"type": "integer"}}}}
GREEDY = {"model": "chat", "temperature": 0}


@pytest.fixture(scope="module", params=ENGINES[1:], ids=lambda engine: engine.name)
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    turn_into_llava(write_scripted_model(folder, SCRIPT, FAMILY))
    width = read_header(folder / GGUF, GGUF).number("embedding_length")
    for precision in ("F16", "F32"):
        write_projector(folder / f"mmproj-{precision}.gguf", width)
    with Hub({"acme/vision": folder}) as hub:
        yield hub


@pytest.fixture(scope="module")
def start(start, engine):
    settings = {"llamacpp": {}, "vllm": {"dtype": "float32"}}[engine.name]
    return partial(start, {"model": "acme/vision"} | settings)


def question(text="What is this?", urls=(URL,)):
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"role": "user", "content": [*images, {"type": "text", "text": text}]}]


async def chat(gateway, messages, **fields):
    sdk = await gateway.sdk()
    return await sdk.chat.completions.create(
        **GREEDY | {"max_tokens": 60} | fields, messages=messages
    )


async def test_every_dialect_takes_an_image_and_counts_its_tokens(served, engine, hub):
    plain, one, two = [await chat(served, question(urls=[URL] * count)) for count in range(3)]
    text, count = one.choices[0].message.content, one.usage.prompt_tokens
    assert count - plain.usage.prompt_tokens == IMAGE_TOKENS[engine.name]
    assert two.usage.prompt_tokens - count == IMAGE_TOKENS[engine.name]
    assert text == ANSWER or not engine.runs_the_weights

    parts = [{"type": "input_image", "image_url": URL}]
    parts += [{"type": "input_text", "text": "What is this?"}]
    response = await (await served.sdk()).responses.create(
        **GREEDY, max_output_tokens=60, input=[{"role": "user", "content": parts}], store=False
    )
    assert (response.output_text, response.usage.input_tokens) == (text, count)

    data = URL.partition(",")[2]
    source = {"type": "base64", "media_type": "image/png", "data": data}
    blocks = [{"type": "image", "source": source}, {"type": "text", "text": "What is this?"}]
    asked = {"model": "chat", "messages": [{"role": "user", "content": blocks}]}
    async with anthropic.AsyncAnthropic(base_url=served.url, api_key="test") as client:
        message = await client.messages.create(
            **asked, max_tokens=60, extra_body={"temperature": 0}
        )
        counted = await client.messages.count_tokens(**asked)
    assert (message.content[0].text, counted.input_tokens) == (text, count)

    body = {"inputs": f"![]({URL})Is it raw?", "parameters": {"max_new_tokens": 60}}
    tgi = (await served.call("POST", "/generate", json=body)).data
    marker = (await served.call("GET", "/props")).data["media_marker"]
    prompt = {"prompt_string": f"{marker}Is it raw?", "multimodal_data": [data]}
    body = {"prompt": prompt, "n_predict": 60, "temperature": 0, "repeat_penalty": 1}
    own = (await served.call("POST", "/completion", json=body)).data
    assert own["tokens_evaluated"] == IMAGE_TOKENS[engine.name] + len("Is it raw?")
    assert own["content"] == tgi["generated_text"]
    assert own["content"] == ANSWER or not engine.runs_the_weights
    if engine.name == "llamacpp":
        assert sorted(hub.downloads) == ["mmproj-F16.gguf", GGUF]


async def test_a_tool_is_called_about_an_image_and_may_return_one(served, engine):
    tools = {"tools": [{"type": "function", "function": ZOOM}], "max_tokens": 400}
    # The stand-in for vLLM follows no script, so it is held to a call, and kept from dawdling.
    forced = {"tool_choice": "required", "parallel_tool_calls": False}
    forced["logit_bias"] = dict.fromkeys(map(str, ids_of("}")), 100)
    messages = question("Zoom in.")
    called = await chat(served, messages, **tools, **({} if engine.runs_the_weights else forced))
    [call] = called.choices[0].message.tool_calls
    assert call.function.name == "zoom"
    assert not engine.runs_the_weights or json.loads(call.function.arguments) == {"by": 2}

    messages.append(called.choices[0].message.model_dump(exclude_none=True))
    result = {"role": "tool", "tool_call_id": call.id}
    plain, shown = [
        await chat(served, [*messages, question(urls=urls)[0] | result], **tools)
        for urls in ([], [URL])
    ]
    assert shown.usage.prompt_tokens - plain.usage.prompt_tokens == IMAGE_TOKENS[engine.name]
    assert shown.choices[0].message.content == ANSWER or not engine.runs_the_weights


async def test_an_answer_that_changes_replica_at_every_token_is_the_same(gateway, pod):
    """So also within a character, where a prompt to llama-server cannot end."""
    forwarder = Forwarder(gateway.http, pod)
    for replica in await gateway.replicas(8):
        replica.script = forwarder
    undisturbed = await chat(gateway, question(), max_tokens=18, logprobs=True)
    forwarder.is_disturbed = True
    resumed = await chat(gateway, question(), max_tokens=18, logprobs=True)

    assert resumed.choices[0].message == undisturbed.choices[0].message
    assert resumed.usage.prompt_tokens == undisturbed.usage.prompt_tokens
    assert await gateway.metric("resumes_total") >= len(ANSWER.encode())


async def test_an_answer_outlives_a_kill_and_a_url_is_fetched_only_if_allowed(
    gateway, start, pod, tmp_path
):
    PHOTO.save(tmp_path / "photo.png")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as site,
        start(pod_uid="doomed", url_allow_list="127.0.0.1") as doomed,
    ):
        Thread(target=site.serve_forever, daemon=True).start()
        linked = question(urls=[f"http://127.0.0.1:{site.server_port}/photo.png"])
        gateway.cache.put(manifest_of(doomed, "doomed"))
        fetched, given = await chat(gateway, linked), await chat(gateway, question())
        assert fetched.usage.prompt_tokens == given.usage.prompt_tokens

        biased = {"logit_bias": {"70": 100}, "extra_body": {"ignore_eos": True}, "max_tokens": 700}
        long, text = question("Go on."), ""
        async for chunk in await chat(gateway, long, stream=True, **biased):
            if not text and chunk.choices[0].delta.content:
                doomed.model_process().kill()
                gateway.cache.put(manifest_of(pod, UID))
            text += chunk.choices[0].delta.content or ""
        await asyncio.to_thread(doomed.failure)
        gateway.cache.drop(manifest_of(doomed, "doomed"))
        refused = await gateway.call(
            "POST", "/v1/chat/completions", json=GREEDY | {"messages": linked}
        )
        site.shutdown()

    assert await gateway.metric("resumes_total") == 1
    assert text == (await chat(gateway, long, **biased)).choices[0].message.content
    assert (refused.status, "Image 1" in refused.data["error"]["message"]) == (400, True)
