"""Holds the conversation about tides with LiteLLM, and prints each way's outcome."""

import json
import os
import sys

import litellm

QUESTION, RESULT, FOLLOW_UP = sys.argv[1:]
PORT = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": PORT}}]
BASES = {"openai": os.environ["OPENAI_BASE_URL"], "anthropic": os.environ["GATEWAY_URL"]}

litellm.telemetry = False
litellm.suppress_debug_info = True


def complete(provider, messages, **options):
    return litellm.completion(f"{provider}/chat", messages, api_base=BASES[provider], **options)


def converse(provider, *, is_streamed):
    messages, prompt_tokens = [], []

    def say(message):
        messages.append(message)
        if is_streamed:
            options = {"stream": True, "stream_options": {"include_usage": True}}
            chunks = list(complete(provider, messages, tools=TOOLS, **options))
            response = litellm.stream_chunk_builder(chunks)
        else:
            response = complete(provider, messages, tools=TOOLS)
        prompt_tokens.append(response.usage.prompt_tokens)
        messages.append(reply := response.choices[0].message)
        return reply

    [call] = say({"role": "user", "content": QUESTION}).tool_calls
    first = say({"role": "tool", "tool_call_id": call.id, "content": RESULT})
    last = say({"role": "user", "content": FOLLOW_UP})
    return {
        "ports": [json.loads(call.function.arguments)["port"]],
        "answers": [first.content, last.content],
        "prompt_tokens": prompt_tokens,
    }


def overflow(provider):
    try:
        complete(provider, [{"role": "user", "content": "tide " * 10_000}])
    except litellm.BadRequestError as error:
        return type(error).__name__
    return None


outcomes = {}
for provider in BASES:
    outcomes[provider] = converse(provider, is_streamed=False)
    outcomes[f"{provider}, streamed"] = converse(provider, is_streamed=True)
    outcomes[f"{provider}, too long"] = overflow(provider)
print(json.dumps(outcomes))
