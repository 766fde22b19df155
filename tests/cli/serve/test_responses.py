from contextlib import AsyncExitStack

import openai

from tests.api.dialects.fake_server import NAME, Server
from wakeful_api.dialects.app import create_app
from wakeful_api.http.server import bind, serve_app
from wakeful_cli.serve.responses import ResponsesInMemory


async def test_a_conversation_is_kept_in_memory():
    server = Server()
    app = create_app(server, local_only=True, responses=ResponsesInMemory())
    async with AsyncExitStack() as stack:
        port = await stack.enter_async_context(serve_app(app, bind("127.0.0.1", 0)))
        sdk = openai.AsyncOpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="k")
        create = (await stack.enter_async_context(sdk)).responses.create

        first = await create(model=NAME, input="A")
        await create(model=NAME, input="B", previous_response_id=first.id)

    assert [each.content for each in server.requests[-1].messages] == ["A", "Hello", "B"]
