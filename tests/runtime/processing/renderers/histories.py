"""Builds chats, and renders them without tokenizing."""

import json
from itertools import count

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


def random_history(rng):
    """Returns messages in any order, and the texts that must reach the prompt."""
    texts, ids, numbers = [], [], count()

    def text(chance_of_none=0.15):
        if rng.random() < chance_of_none:
            return ""
        texts.append(f"text{next(numbers)}x")
        return texts[-1]

    def any_call():
        ids.append(rng.choice(["call_0", "", f"toolu_{rng.getrandbits(80):x}", f"id{len(ids):07}"]))
        forms = ['{"path": "%s"}'] * 4 + ['{"path": "%s', '["%s"]', '"{\\"path\\": \\"%s\\"}"']
        is_empty = rng.random() < 0.2
        arguments = rng.choice(["", "null", "{}"]) if is_empty else rng.choice(forms) % text(0)
        return call(ids[-1], arguments=arguments)

    messages = []
    for _ in range(rng.randint(1, 9)):
        reasoning = rng.choice([None, "Hm."])
        match rng.choice(["system", "user", "user", "answer", "calls", "calls", "result"]):
            case "system":
                messages.append(system(text()))
            case "user":
                messages.append(user(text()))
            case "answer":
                messages.append(assistant(text(), reasoning=reasoning))
            case "result":
                messages.append(result(rng.choice([*ids, "gone", None]), text()))
            case "calls":
                calls = [any_call() for _ in range(rng.randint(1, 3))]
                messages.append(assistant(text(0.5), *calls, reasoning=reasoning))
                answered = rng.sample(calls, rng.choice([len(calls), rng.randint(0, len(calls))]))
                messages += [result(each["id"], text()) for each in answered]
    return messages, texts


def render(preprocessor, messages, **request):
    request = Input(messages=messages, **request)
    return preprocessor._renderer.render(request)


def prompt(preprocessor, messages, **request):
    (text,) = render(preprocessor, messages, **request).parts
    return preprocessor.tokenizer.escaper.unescape(text)
