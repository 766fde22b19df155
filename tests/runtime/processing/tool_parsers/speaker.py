"""Plays a model of one family, token by token, under the grammars of both kinds of backend."""

import asyncio
import json

from tests.runtime.processing.families import FAMILIES
from tests.runtime.processing.helpers import (
    EOS,
    CollectedOutput,
    encode_continuation,
    make_preprocessor,
)
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.limits import Limits
from wakeful_runtime.backends.llamacpp.grammar.compiler import GbnfCompiler
from wakeful_runtime.processing.renderers.chat_template import ChatTemplate

GRAMMARS = ("llguidance", "GBNF")
QUESTION = {"role": "user", "content": "Edit the file."}
_STEP = {"properties": {"done": {"type": "boolean"}, "at": {"type": "integer"}}, "required": ["at"]}
EDIT = {
    "name": "edit",
    "description": "Edits a file",
    "parameters": {
        "type": "object",
        "properties": {
            "path": {"type": "string"},
            "offset": {"type": "integer"},
            "limit": {"type": "number"},
            "text": {"type": "string"},
            "force": {"type": "boolean"},
            "mode": {"type": "string", "enum": ["add", "add_all"]},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "steps": {"type": "array", "items": {"$ref": "#/$defs/step"}},
            "tags": {"type": "object"},
        },
        "required": ["path"],
        "$defs": {"step": _STEP},
    },
}
TOOLS = [EDIT, {"name": "edit_all", "description": "Edits all files"}]


class Speaker:
    def __init__(self, name, folder, *, has_tokens):
        self.family = FAMILIES[name]
        self.family.write_tokenizer(folder, has_tokens=has_tokens)
        self.preprocessors = {each: make_preprocessor(folder, 2**17) for each in GRAMMARS}
        self.preprocessor = self.preprocessors["GBNF"]
        self.tokenizer = tokenizer = self.preprocessor.tokenizer
        size = tokenizer.backend_tokenizer.get_vocab_size()
        self.preprocessor._grammar_compiler = GbnfCompiler(tokenizer, size, Limits())

    def rendering_of(self, *calls):
        """What the template itself writes for these pairs of a name and arguments."""
        has_named_ids = "{{ c.id }}<|tool_call_argument" in self.family.template
        tool_calls = [
            {
                "id": f"functions.{name}:{number}" if has_named_ids else f"aB3dE6gH{number}",
                "function": {"name": name, "arguments": arguments},
            }
            for number, (name, arguments) in enumerate(calls)
        ]
        turn = {"role": "assistant", "content": "", "tool_calls": tool_calls}
        template = ChatTemplate(self.family.template, self.tokenizer.named_tokens)
        text = template.render([QUESTION, turn], {"add_generation_prompt": False})
        text = text.partition(QUESTION["content"])[2]
        text = text[text.index(self.family.start) :]
        return text.partition(self.family.eos)[0]

    def prepare(self, grammar="llguidance", tools=TOOLS, toolbox=(), **request):
        request = {"messages": [QUESTION]} | request
        if tools:
            request["toolbox"] = {"tools": tools} | dict(toolbox)
        return asyncio.run(self.preprocessors[grammar].prepare(GenerateRequest(**request), seed=0))

    def encode(self, text):
        return encode_continuation(self.preprocessor, text)

    def say(self, text, grammar="llguidance", **request):
        """Returns what a client gets, or None if the grammar forbids a token or the end."""
        prompt, output = self.prepare(grammar, **request), CollectedOutput()
        matcher, tokens = prompt.matcher, self.encode(text)
        for at, token in enumerate([*tokens, EOS]):
            if output.reason:
                return None if self.tokenizer.decode(tokens[at:]).strip() else output
            if matcher and not _allows(matcher, token):
                return None
            output.push(prompt.output_processor, token)
        return output


def _allows(matcher, token):
    if hasattr(matcher, "allowed"):
        return matcher.allowed()[token]
    return matcher.is_accepting if token == EOS else matcher.allows(token)


def calls_of(output):
    return [(name, json.loads(arguments)) for name, arguments in output.calls]
