import pytest
from hypothesis import given as for_all
from hypothesis import settings
from hypothesis import strategies as st

from tests.api.dialects.scripts import LOST, answering, given, objects
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.dialects.rinna import _pieces

TURNS = [
    {"speaker": "ユーザー", "text": "一\r\n二"},
    {"speaker": "システム", "text": "三<NL>四"},
    {"speaker": "太郎", "text": "五"},
]

PROMPTS = {
    "roles": (None, True, "ユーザー: 一<NL>二<NL>システム: 三<NL>四<NL>太郎: 五<NL>システム: "),
    "no roles": (None, False, "一<NL>二<NL>三<NL>四<NL>五<NL>"),
    "no roles, for a model that knows no <NL>": ("template", False, "一\r\n二\n三\n四\n五\n"),
}


@pytest.mark.parametrize(("template", "role", "prompt"), PROMPTS.values(), ids=PROMPTS)
async def test_the_prompt_has_no_special_tokens(server, template, role, prompt):
    server.info_fields = {"chat_template": template}
    await server.call("/chat/", json={"messages": TURNS, "role": role})
    [request] = server.requests
    assert request.prompt == prompt
    assert not request.add_special_tokens
    assert not request.parses_special_tokens


async def test_a_model_with_a_template_gets_messages(server):
    server.info_fields = {"chat_template": "template"}
    await server.call("/chat/", json={"messages": TURNS})
    assert [(each.role, each.content) for each in server.requests[0].messages] == [
        ("user", "一\r\n二"),
        ("assistant", "三\n四"),
        ("user", "五"),
    ]


async def test_defaults_yield_to_the_request_and_bos_is_banned(server):
    server.info_fields = {"bos_id": 2}
    await server.call("/chat/", json={"messages": TURNS, "temperature": None})
    await server.call("/chat", json={"messages": TURNS, "temperature": "0.5", "max_new_tokens": 9})
    plain, tuned = server.requests
    assert (plain.max_tokens, plain.dialect_max_tokens, tuned.max_tokens) == (None, 512, 9)
    assert given(plain.dialect_sampling) == {"temperature": 0.8}
    assert given(plain.sampling) == {"bad_words": [[2]]}
    assert given(tuned.sampling) == {"bad_words": [[2]], "temperature": 0.5}


@pytest.mark.parametrize("reason", ["eos", "length"])
async def test_each_object_is_one_chunk_and_the_last_says_so(server, reason):
    server.script = answering("京", "<N", "L>", "都", "</s>", reason=reason)
    whole = await server.call("/chat/", json={"messages": TURNS})
    async with server.http.post(f"{server.url}/chat-stream/", json={"messages": TURNS}) as response:
        chunks = [chunk.decode() async for chunk, _ in response.content.iter_chunks() if chunk]
    assert whole.data == {"speaker": "システム", "text": "京\n都"}
    assert "京" in chunks[0]
    assert list(map(objects, chunks)) == [
        [{"speaker": "システム", "text": text, "continue": bool(text)}] for text in [*"京\n都", ""]
    ]


@settings(max_examples=200, derandomize=True, deadline=None)
@for_all(st.lists(st.sampled_from(["<", "N", "L", ">", "<NL", "/", "s>", "</", "<NL>", "a<"])))
async def test_tags_are_found_however_tokens_split_them(texts):
    async def numbered():
        async for event in answering(*texts)(GenerateRequest(prompt="")):
            yield 0, event

    expected = "".join(texts).replace("<NL>", "\n").replace("</s>", "")
    assert "".join([piece async for piece in _pieces(numbered())]) == expected


async def test_a_broken_stream_ends_with_the_error_beside_it(server):
    server.script = answering("京", then=LOST)
    async with server.http.post(f"{server.url}/chat-stream/", json={"messages": TURNS}) as response:
        _, last = objects(await response.text())
    assert (last["continue"], last["error"]) == (False, "The replica went away.")


@pytest.mark.parametrize("path", ["/chat/", "/chat-stream/"])
async def test_errors_are_fastapis(server, path):
    bad = await server.call(path, json={"messages": [{"speaker": "ユーザー"}]})
    server.refusal = RequestError(ErrorCode.CONTEXT_LENGTH_EXCEEDED, "Too long.", field="prompt")
    refused = await server.call(path, json={"messages": TURNS})
    fault = {"loc": ["body", "messages", 0, "text"], "msg": "Field required.", "type": "missing"}
    assert (bad.status, bad.data) == (422, {"detail": [fault]})
    assert (refused.status, refused.data) == (400, {"detail": "messages: Too long."})
