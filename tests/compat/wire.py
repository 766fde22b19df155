"""The messages between a gateway, a pod and the operator, with every field set in some sample."""

import importlib

from pydantic import TypeAdapter

from tests.compat.compare import without_prose

_IMAGE = {"url": "data:image/png;base64,AA==", "is_coarse": True}
_CANDIDATE = {"id": 7, "text": "\ufffd", "partial_bytes": [195], "logprob": -0.5}
_ODDS = {"chosen": _CANDIDATE, "top": [_CANDIDATE]}
_PROBLEM = {"code": "replica_busy", "message": "Full.", "field": "prompt", "retry_after_s": 1}
_SAMPLING = {
    "temperature": 0.5,
    "top_k": 40,
    "top_p": 0.9,
    "min_p": 0.1,
    "typical_p": 0.9,
    "seed": 2**63,
    "repetition_penalty": 1.1,
    "frequency_penalty": 0.1,
    "presence_penalty": 0.2,
    "penalty_window": 64,
    "mirostat": 2,
    "mirostat_tau": 4,
    "mirostat_eta": 0.2,
    "logit_bias": {"5": -1},
    "text_bias": {"a": 1},
    "bad_words": ["no", [5, 6]],
    "min_tokens": 1,
    "watermark": True,
}
_CHAT = {
    "messages": [
        {"role": "user", "name": "Ann", "content": ["What is this?", _IMAGE]},
        {
            "role": "assistant",
            "reasoning": "Look it up.",
            "tool_calls": [{"id": "1", "name": "find", "arguments": "{}"}],
        },
        {"role": "tool", "tool_call_id": "1", "content": "A cat."},
    ],
    "toolbox": {
        "tools": [{"name": "find", "description": "Finds.", "parameters": {"type": "object"}}],
        "only": "find",
        "instructions": "Use tools.",
    },
    "template_options": {"enable_thinking": False},
}
_OPTIONS = {
    "prompt": [1, "Hi", _IMAGE],
    "infill": {"prefix": "a", "suffix": "b", "files": [{"name": "c.py", "text": "d"}]},
    "columns": {"question": "Why?"},
    "keep_last": 100,
    "sampling": _SAMPLING,
    "dialect_sampling": {"temperature": 0.8},
    "max_tokens": 5,
    "dialect_max_tokens": 16,
    "stop": ["END"],
    "stop_token_ids": [2],
    "constraint": {"kind": "regex", "source": "a+"},
    "adapter": "sql",
    "logprobs": 1,
    "prompt_logprobs": 1,
    "produced": [9, 8],
    "extras": {"user": "ann"},
}
_CALL = {"index": 0, "id": "1", "name": "find", "arguments": "{"}
_TOKEN = {"index": 0, "id": 7, "text": "é", "reasoning": "Hm", "tool_calls": [_CALL]}
_DEMAND = {"namespace": "a", "name": "b", "held": 1, "in_flight": {"uid": 2}, "unresponsive": ["c"]}
_SETTINGS = {"model": "acme/tiny", "quantize": "int8", "defaults": {"topK": 4, "stop": ["END"]}}

SAMPLES = {
    "generation.GenerateRequest": [{"prompt": "Hi"}, _CHAT, _OPTIONS],
    "generation.WireEvent": [
        {"type": "started", "prompt_tokens": 3, "seed": 1, "sampling": _SAMPLING},
        {"type": "prompt_scored", "tokens": [_ODDS]},
        {"type": "token", **_TOKEN, "odds": _ODDS, "is_last": True},
        {"type": "finished", "reason": "stop", "stop": "END", "completion_tokens": 1},
        {"type": "finished", "reason": "eos", "completion_tokens": 1, "late_prompt_tokens": 3},
        {"type": "aborted", "problem": _PROBLEM},
    ],
    "vectors.EmbedRequest": [{"inputs": ["a", [1]], "normalize": True, "dimensions": 2}],
    "vectors.Embeddings": [{"vectors": [[0.6, 0.8]], "prompt_tokens": 1}],
    "vectors.RerankRequest": [{"query": "a", "documents": ["b"], "squashes": False}],
    "vectors.Ranking": [{"scores": [0.5], "prompt_tokens": 2}],
    "tokens.TokenizeRequest": [_CHAT],
    "tokens.Tokenized": [{"text": "a", "tokens": [{"id": 1, "text": "a", "start": 0, "end": 1}]}],
    "tokens.DetokenizeRequest": [{"tokens": [1, 2]}],
    "tokens.Detokenized": [{"text": "a"}],
    "running.RunRequest": [{"id": "job-1", "input": {"a": 1}, "extras": {"s3Config": {}}}],
    "running.WireRunEvent": [
        {"type": "taken", "capacity": 1},
        {"type": "chunk", "output": "a"},
        {"type": "progress", "output": 0.5},
        {"type": "returned", "output": [1], "error": "Oh"},
    ],
    "replica.Assignment": [{"endpoint": "uid", "settings": _SETTINGS, "pins": {"a/b@main": "c"}}],
    "replica.ReplicaState": [
        {"stage": "downloading", "download": {"doneBytes": 1, "totalBytes": 2}},
        {"stage": "spent", "trouble": "Hung.", "startup": {"age_s": 2, "load_s": 1}},
    ],
    "errors.Problem": [_PROBLEM],
    "errors.Failure": [{"reason": "InvalidSpec", "message": "No model."}],
    "demand.DemandReport": [{"endpoints": [_DEMAND]}],
}
"""By the message's name in `wakeful_api.contract`."""


def adapter_for(name):
    module, _, attribute = name.partition(".")
    return TypeAdapter(
        getattr(importlib.import_module(f"wakeful_api.contract.{module}"), attribute)
    )


def schema_of(name):
    """A line has the fields' Python names, even where a manifest has them in camel case."""
    return without_prose(adapter_for(name).json_schema(by_alias=False))


def to_line(name, fields):
    """The line that the installed version sends for a message with these fields."""
    return adapter_for(name).validate_python(fields).to_line().decode().strip()
