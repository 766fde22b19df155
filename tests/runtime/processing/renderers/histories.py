"""Builds chats, and renders them without tokenizing."""

import json

from wakeful_api.contract.generation import Input

TOOL = {
    "name": "read",
    "description": "Reads a file",
    "parameters": {
        "type": "object",
        "properties": {"path": {"type": "string", "description": "Which"}},
        "required": ["path"],
    },
}
TOOLBOX = {"tools": [TOOL]}


def system(content):
    return {"role": "system", "content": content}


def user(content):
    return {"role": "user", "content": content}


def assistant(content="", *calls, reasoning=None):
    return {"role": "assistant", "content": content, "tool_calls": calls, "reasoning": reasoning}


def call(call_id, path=None, *, arguments=None):
    arguments = json.dumps({"path": path}) if arguments is None else arguments
    return {"id": call_id, "name": "read", "arguments": arguments}


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def render(preprocessor, messages, **request):
    request = Input(messages=messages, **request)
    return preprocessor._renderer.render(request)


def prompt(preprocessor, messages, **request):
    (text,) = render(preprocessor, messages, **request).parts
    return preprocessor.tokenizer.escaper.unescape(text)
