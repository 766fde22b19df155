"""Requests that have stalled or misled similar servers, sent to a real model."""

import json
from contextlib import contextmanager

import httpx2
import pytest

pytestmark = pytest.mark.slow

CHAT = "/v1/chat/completions"
HI = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0}


def fitting(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


@contextmanager
def beside_another_stream(served):
    """It has begun before the block, and must still be writing after it."""
    body = HI | {"stream": True, "ignore_eos": True, "max_tokens": 4000}
    with httpx2.stream("POST", served.url + CHAT, json=body, timeout=120) as reply:
        lines = filter(None, reply.iter_lines())
        next(lines)
        yield
        assert "wakeful_runtime_running_requests 0.0" not in served.get("/metrics").text
        assert json.loads(next(lines)[6:])["choices"][0]["finish_reason"] is None


IMAGE_PART = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
STRICT_AND_BROKEN = {"name": "a", "parameters": {"$ref": "#/absent"}, "strict": True}
BAD_VALUES = [
    ({"logit_bias": {"999999": 5}}, "logit_bias"),
    ({"logit_bias": {"-1": 5}}, "logit_bias"),
    ({"logit_bias": {"abc": 5}}, "logit_bias"),
    ({"logit_bias": [[999999, False]]}, "logit_bias"),
    ({"guided_regex": "("}, "guided_regex"),
    ({"grammar": "root ::= absent"}, "grammar"),
    (fitting({"type": "nothing"}), "response_format"),
    ({"functions": [STRICT_AND_BROKEN], "function_call": "a"}, "functions"),
    ({"adapter_id": "absent"}, "adapter_id"),
    ({"messages": [{"role": "user", "content": [IMAGE_PART]}]}, "messages"),
]


def test_a_bad_value_is_named_and_touches_no_other_stream(served):
    with beside_another_stream(served):
        for fields, param in BAD_VALUES:
            reply = served.post(CHAT, HI | fields | {"stream": True})
            assert reply.is_client_error, fields
            assert reply.json()["error"]["param"] == param
            assert reply.json()["error"]["message"].count(f"{param}:") == 1


def test_a_deep_schema_is_answered_or_refused_and_all_else_goes_on(served):
    schema = {"type": "null"}
    for depth in range(20):
        schema = {"oneOf": [schema, {"const": depth}]}
    with beside_another_stream(served):
        reply = served.post(CHAT, HI | fitting(schema) | {"max_tokens": 8})
        assert served.get("/health").status_code == 200
    if reply.is_success:
        assert json.loads(reply.json()["choices"][0]["message"]["content"]) in (None, *range(20))
    else:
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, "response_format")


def test_a_taste_for_newlines_cannot_keep_json_from_ending(served):
    schema = {"properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    [newline] = served.post("/tokenize", {"content": "\n"}).json()["tokens"]
    body = HI | fitting(schema) | {"logit_bias": {newline: 20}, "max_tokens": 64}
    [choice] = served.post(CHAT, body).json()["choices"]
    assert choice["finish_reason"] == "stop"
    assert json.loads(choice["message"]["content"]) in ({"ok": True}, {"ok": False})


def test_a_call_and_its_result_reach_a_template_that_knows_no_tools(served):
    call = {"id": "c1", "function": {"name": "get_tide", "arguments": '{"port": "Kobe"}'}}
    history = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "At 14:32."},
    ]
    prompt = served.post("/apply-template", {"messages": HI["messages"] + history}).json()["prompt"]
    assert prompt.index("get_tide") < prompt.index("Kobe") < prompt.index("At 14:32.")


def test_a_long_prompt_is_cut_only_on_request(served):
    body = {"prompt": "word " * 9000 + "1, 2, 3, 4,", "max_tokens": 2, "temperature": 0}
    refusal = served.post("/v1/completions", body).json()["error"]
    cut = served.post("/v1/completions", body | {"truncate_prompt_tokens": 11}).json()
    assert (refusal["code"], "8192" in refusal["message"]) == ("context_length_exceeded", True)
    assert (cut["usage"]["prompt_tokens"], cut["choices"][0]["text"]) == (11, " 5")
