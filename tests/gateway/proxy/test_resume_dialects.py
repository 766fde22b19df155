"""A stream of each dialect but OpenAI's, through the loss of its replica."""

import pytest

from tests.api.dialects.scripts import events, objects

DIALECTS = {
    "/chat-stream/": (
        {"messages": [{"speaker": "ユーザー", "text": "Hi"}]},
        lambda body: [(each["text"], not each["continue"]) for each in objects(body)],
    ),
    "/completion": (
        {"prompt": "Hi", "stream": True},
        lambda body: [(each["content"], each["stop"]) for each in events(body)],
    ),
    "/generate_stream": (
        {"inputs": "Hi"},
        lambda body: [(x["token"]["text"], bool(x["generated_text"])) for x in events(body)],
    ),
}


@pytest.mark.parametrize("path", DIALECTS)
async def test_it_resumes_and_ends_once(gateway, path):
    [replica] = await gateway.replicas(1)
    replica.dies_at = lambda request: None if request.produced else 1
    body, read = DIALECTS[path]
    async with gateway.http.post(f"{gateway.url}/endpoints/chat{path}", json=body) as reply:
        texts, (*going_on, is_last) = zip(*read(await reply.text()), strict=True)
    assert ("".join(texts), any(going_on), is_last) == ("one two", False, True)
    assert [len(request.produced) for request in replica.requests] == [0, 1]
