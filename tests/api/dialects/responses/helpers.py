"""Tools in the shapes that Codex sends, and scripts that call them."""

import json

from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from wakeful_api.contract.generation import Finished, Started, Token, ToolCallDelta

PATH = "/v1/responses"
HI = {"role": "user", "content": "Hi"}
EDITS = r"""
start: "BEGIN" LF edit+ "END" LF?  // one or more files
edit: "* " path LF line+ -> change
    | "- " path LF
path: /(.+)/
line: ("+" | "-") /(.*)/ LF

%import common.LF
"""
EDIT = {
    "type": "custom",
    "name": "edit",
    "description": "Edits files.",
    "format": {"type": "grammar", "syntax": "lark", "definition": EDITS},
}
PORT = {"type": "object", "properties": {"port": {"type": "string"}}}
TIDE = {"type": "function", "name": "tide", "description": "When?", "parameters": PORT}
NOTE = {"type": "custom", "name": "note"}
SEA = {"type": "namespace", "name": "mcp__sea", "description": "The sea.", "tools": [TIDE, NOTE]}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": PORT}


def playing(*tokens, reason="eos"):
    """Each token is given as its fields."""

    async def script(request):
        yield Started(prompt_tokens=5)
        for index, fields in enumerate(tokens):
            yield Token(**{"index": index, "id": 0, "text": ""} | fields)
        yield Finished(reason=reason, completion_tokens=len(tokens))

    return script


def call_of(name, arguments, index=0, **fields):
    """The tokens of a call, with one character of its arguments in each."""
    deltas = [ToolCallDelta(index=index, id=f"c{index}", name=name, **fields)]
    deltas += [ToolCallDelta(index=index, arguments=each) for each in json.dumps(arguments)]
    return [{"tool_calls": [delta]} for delta in deltas]


async def stream(server, **body):
    """Returns the events, once the SDK's own types have accepted each."""
    reply = await server.call(PATH, json={"input": "Hi", "stream": True} | body)
    assert reply.status == 200, reply.body
    events = [json.loads(it[6:]) for it in reply.body.splitlines() if it.startswith("data: ")]
    TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
    return events


def deltas(events, kind):
    return [each["delta"] for each in events if each["type"] == f"response.{kind}.delta"]


async def sent(server, **body):
    """Returns the request that the backend gets, and the response."""
    reply = await server.call(PATH, json={"input": "Hi"} | body)
    assert reply.status == 200, reply.body
    return server.requests[-1], reply.data
