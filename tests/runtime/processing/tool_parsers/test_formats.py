"""Each family's own rendering of a call fits its grammar, and is read back as that call."""

import json
import random

import jsonschema
import pytest

from tests.runtime.processing.families import NAMES, OWN
from tests.runtime.processing.helpers import EOS, CollectedOutput
from tests.runtime.processing.tool_parsers.speaker import EDIT, GRAMMARS, QUESTION, calls_of
from wakeful_api.contract.generation import GenerateRequest

every_family = pytest.mark.parametrize("name", NAMES)
every_shape = pytest.mark.parametrize("name", OWN)
every_grammar = pytest.mark.parametrize("grammar", GRAMMARS)

# The keys are against the schema's order, and the strings look like other things.
ARGUMENTS = {
    "limit": -1.5,
    "offset": 30,
    "text": "    a = {\"b\": [1]} < 2 </par \\d '神戸'\n\n",
    "path": "12",
    "force": True,
    "mode": "add",
    "note": None,
    "steps": [{"at": 1, "done": False}, {"at": 2}],
    "tags": {"k": ["v", 1, None, {"n": 2}], "e": ""},
}
CALLS = [("edit", ARGUMENTS), ("edit_all", {}), ("edit", {"path": "", "note": "true", "steps": []})]


def calls_for(speaker):
    return CALLS if speaker.family.is_parallel else CALLS[:1]


@every_grammar
@every_family
def test_a_rendered_call_fits_the_grammar_and_comes_back(speaker_of, name, grammar):
    speaker = speaker_of(name)
    assert speaker.preprocessor.tool_format == speaker.family.shape
    for choice in ("auto", "required"):
        text = speaker.rendering_of(*calls_for(speaker))
        output = speaker.say(text, grammar, toolbox={"choice": choice})
        assert (output.text, output.reasoning, output.reason) == ("", "", "tool_calls")
        assert calls_of(output) == calls_for(speaker)
        assert max(len(delta.arguments) for delta in output.deltas) < 24


@every_grammar
@every_shape
def test_markers_need_not_be_tokens(speaker_of, name, grammar):
    speaker = speaker_of(name, has_tokens=False)
    calls = calls_for(speaker)
    if name == "nested XML elements":  # Only a token tells an untyped element from text.
        calls = [("edit", ARGUMENTS | {"tags": {}}), *calls[1:]]
    assert calls_of(speaker.say(speaker.rendering_of(*calls), grammar)) == calls


@every_family
def test_a_call_comes_back_wherever_its_text_is_split(speaker_of, name):
    speaker = speaker_of(name, has_tokens=False)
    calls = [("edit", {"path": ' "a"\n', "steps": [{"at": 10}], "force": False}), CALLS[1]]
    calls = calls[: len(calls_for(speaker))]
    text = speaker.rendering_of(*calls)
    request = GenerateRequest(messages=[QUESTION], toolbox={"tools": [EDIT, {"name": "edit_all"}]})
    chat = speaker.preprocessor._renderer.chat
    answer = chat.render(request, request.toolbox, is_constrained=False).answer
    for cut in range(len(text)):
        parser, read = chat._planners[chat.template].parser(answer, is_constrained=False), []
        for piece, is_last in ((text[:cut], False), (text[cut:], True)):
            for delta in parser.push(piece, is_last=is_last).calls:
                read += [[delta.name, ""]] if delta.name else []
                read[-1][1] += delta.arguments
        assert [(name, json.loads(arguments)) for name, arguments in read] == calls


WRONG = {
    "a tool that was not offered": ("erase", {"path": "a"}),
    "a required argument left out": ("edit", {"offset": 1}),
    "an unknown argument": ("edit", {"path": "a", "colour": "red"}),
    "a value of another type": ("edit", {"path": "a", "offset": "many"}),
    "a value that is not listed": ("edit", {"path": "a", "mode": "cut"}),
    "a nested value of another type": ("edit", {"path": "a", "steps": [{"at": True}]}),
}


@every_grammar
@every_shape
def test_a_call_is_held_to_the_tools(speaker_of, name, grammar):
    speaker = speaker_of(name)
    for why, call in WRONG.items():
        text = speaker.rendering_of(call)
        assert speaker.say(text, grammar, toolbox={"choice": "required"}) is None, why
    one = speaker.rendering_of(CALLS[1])
    assert speaker.say(one, grammar, toolbox={"choice": "required", "only": "edit"}) is None
    assert speaker.say("No.", grammar, toolbox={"choice": "required"}) is None
    assert speaker.say(one, grammar, toolbox={"is_parallel": False}).calls == [("edit_all", "{}")]
    if speaker.family.is_parallel:
        two = speaker.rendering_of(CALLS[1], CALLS[1])
        assert speaker.say(two, grammar, toolbox={"is_parallel": False}) is None


STRICT = {
    "name": "book",
    "is_strict": True,
    "parameters": {
        "properties": {
            "code": {"type": "string", "pattern": "^[A-Z]{2}$"},
            "day": {"type": "string", "format": "date"},
            "seats": {"type": "array", "items": {"type": "integer", "maximum": 9}, "maxItems": 2},
            "who": {"type": ["string", "null"], "maxLength": 5},
        },
        "required": ["code", "day", "seats", "who"],
    },
}
BOOKING = {"code": "NO", "day": "2031-02-28", "seats": [1, 9], "who": None}


@every_grammar
@every_shape
def test_a_strict_tool_is_held_to_its_whole_schema(speaker_of, name, grammar):
    speaker = speaker_of(name)

    def say(arguments):
        return speaker.say(speaker.rendering_of(("book", arguments)), grammar, tools=[STRICT])

    for right in (BOOKING, BOOKING | {"who": "Åse"}):
        assert calls_of(say(right)) == [("book", right)]
    for wrong in ({"code": "no"}, {"day": "soon"}, {"seats": [10]}, {"seats": [1, 2, 3]}):
        assert say(BOOKING | wrong) is None, wrong


@every_shape
def test_whatever_is_sampled_is_a_valid_call(speaker_of, name):
    speaker, dice = speaker_of(name), random.Random(0)
    script = [*speaker.encode(speaker.rendering_of(*calls_for(speaker))), EOS]
    closers = speaker.encode('/>"]})')
    for _ in range(4):
        # A model that follows a right call, but now and then writes any token or jumps about.
        prompt, output, at = speaker.prepare(toolbox={"choice": "required"}), CollectedOutput(), 0
        while not output.reason:
            assert len(output.tokens) < 5000
            allowed = prompt.output_processor.allowed()
            ahead = (place for place in range(at, len(script)) if allowed[script[place]])
            if (place := next(ahead, None)) is not None and dice.random() < 0.97:
                token, at = script[place], place + 1
            else:
                likely = [each for each in closers if allowed[each] and dice.random() < 0.5]
                token = dice.choice(likely or allowed.nonzero()[0].tolist())
                at = dice.randrange(len(script)) if place is None else at
            output.push(prompt.output_processor, token)
        assert output.reason == "tool_calls"
        for called, arguments in calls_of(output):
            jsonschema.validate(arguments, EDIT["parameters"] if called == "edit" else {})
