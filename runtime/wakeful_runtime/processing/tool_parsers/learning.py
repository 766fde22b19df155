"""Learns a family's formats from its chat template, by rendering sample answers with it.

Each name and value of a sample is a word that no template contains, so whatever lies between two
of them is a marker. A format counts as learned only if the parser then reads a sample back.
"""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Any

from wakeful_runtime.processing.tool_parsers import known
from wakeful_runtime.processing.tool_parsers.formats import (
    CALL_ID,
    JSON,
    PYTHON,
    AllowedCalls,
    AnswerFormat,
    KeyedArguments,
    ReasoningFormat,
    ToolCallFormat,
    ToolSchema,
    ValueSyntax,
)
from wakeful_runtime.processing.tool_parsers.parser import AnswerParser

Json = dict[str, Any]
Render = Callable[[list[Json], list[Json] | None], str]
"""Renders messages and tools with no generation prompt. It returns "" if the template refuses."""

_QUESTION, _ANSWER, _THOUGHT, _RESULT = (
    "probequestion",
    "probeanswer",
    "probethought",
    "proberesult",
)
_NAMES, _DESCRIPTION = ("probefirst", "probesecond"), "probedescription"
_ID = "probeid0"
_FLAT = {"probea": "probetext", "probeb": 73517, "probec": 91283}
# These are out of alphabetical order, to show whether the template sorts them.
_NESTED = {"probee": [{"probef": "probeword"}, {}], "probed": True}
_TYPES = {str: "string", int: "integer", list: "array", bool: "boolean"}
_TYPE_OF = {key: _TYPES[type(value)] for key, value in (_FLAT | _NESTED).items()}
_PARAMETERS = {
    "type": "object",
    "properties": {key: {"type": kind, "description": "A"} for key, kind in _TYPE_OF.items()},
    "required": [],
}
_TOOL_MESSAGE = {"role": "tool", "name": _NAMES[0], "tool_call_id": f"{_ID}0", "content": _RESULT}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": _DESCRIPTION, "parameters": _PARAMETERS},
    }
    for name in _NAMES
]

_TAG = r"<[^<>]+>|\[/?[A-Z_ ]+\]"
# Two markers are compared in these units, so that what they share never ends within a tag.
_UNIT = re.compile(rf"{_TAG}|\w+|.", re.S)
# An id before the opener is the template's own note, which the model could not know.
_LEADING_IDS = re.compile(rf"^(\s|{_ID}\d)+")
_NUMBER_OR_ID = re.compile(rf"{_ID}\d|(?<=[:\"])[01]\b")
# Mistral's templates show an id that its models often leave out.
_OPTIONAL_ID = re.compile(rf'\[CALL_ID\]{CALL_ID}|, "id": "{CALL_ID}"')


class TemplateProbe:
    def __init__(self, render: Render, eos_tokens: Collection[str]) -> None:
        self._render, self._eos_tokens = render, eos_tokens

    def lists_tools(self) -> bool:
        return _DESCRIPTION in self._render([{"role": "user", "content": _QUESTION}], _TOOLS)

    def renders_calls(self) -> bool:
        return "probetext" in self._turn(_calling([_FLAT]), _TOOL_MESSAGE)

    def renders_results(self) -> bool:
        plain = {"role": "assistant", "content": _ANSWER}
        return _RESULT in self._turn(
            _calling([_FLAT]) if self.renders_calls() else plain, _TOOL_MESSAGE
        )

    def reasoning_format(self) -> ReasoningFormat | None:
        fields = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT)
        text = self._turn({"role": "assistant", "content": _ANSWER} | fields)
        found = re.search(rf"({_TAG})\s*{_THOUGHT}\s*({_TAG})", text)
        # Without an opener of its own, the tag before a thought is one that each answer has once.
        earlier = self._turn(
            {"role": "assistant", "content": _ANSWER}, {"role": "user", "content": ""}
        )
        if not found or (found[1] in earlier and found[2] not in earlier):
            return None
        return ReasoningFormat(found[1], found[2])

    def call_format(self, reasoning: ReasoningFormat | None) -> ToolCallFormat | None:
        """Returns None if the template renders no calls, or does so in an unknown shape."""
        # Kimi's later templates write only a call's id, and count on it to hold the tool's name.
        for has_named_ids in (False, True):
            try:
                if fmt := self._learn_calls(reasoning, has_named_ids):
                    return fmt
            except ValueError:  # The sample is not of the shape that was assumed.
                continue
        return None

    def _learn_calls(
        self, reasoning: ReasoningFormat | None, has_named_ids: bool
    ) -> ToolCallFormat | None:
        plain = self._turn({"role": "assistant", "content": _ANSWER})
        start_of_turn, _, end_of_turn = plain.partition(_ANSWER)

        def sample(*arguments: Json) -> str:
            """Returns just what the model writes for these calls."""
            text = self._turn(_calling(arguments, has_named_ids))
            head, name, rest = text.partition(_NAMES[0])
            head = head.removeprefix(_common_start(head, start_of_turn))
            if reasoning:
                head = head.rpartition(reasoning.closer)[2]
            head = _LEADING_IDS.sub("", head)
            return head + name + self._up_to_end_of_turn(rest, end_of_turn)

        flat, nested, two = sample(_FLAT), sample(_NESTED), sample(_FLAT, _FLAT)
        if flat.startswith(known.HARMONY.openers):
            return known.HARMONY
        head, call = _cut(flat, _NAMES[0])
        before_arguments, keyed, tail = _learn_arguments(call, nested)
        after_arguments, before_next_name = tail.rstrip(), None
        if _NAMES[1] in two:
            between = _cut(two, *_NAMES)[1][len(call) - len(tail) :]
            after_arguments = _common_start(between, tail).rstrip()
            before_next_name = between.removeprefix(after_arguments)
        opener = _opener_of(head)
        if opener and opener in end_of_turn:
            raise ValueError("the calls are a turn of their own")
        fmt = ToolCallFormat(
            name=_shape_of(keyed),
            openers=(opener,) if opener else (),
            before_name=_with_id(head.removeprefix(opener)),
            before_arguments=_spellings(before_arguments),
            after_arguments=_spellings(after_arguments),
            before_next_name=before_next_name and _with_id(before_next_name),
            closer=tail.removeprefix(after_arguments).rstrip(),
            keyed=keyed,
            opener_is_optional=not opener,
        )
        samples = [(flat, [_FLAT]), (nested, [_NESTED])]
        samples += [(two, [_FLAT, _FLAT])] if before_next_name else []
        is_right = head and all(_parse(fmt, text) == arguments for text, arguments in samples)
        return fmt if is_right and "probe" not in "".join(fmt.markers) else None

    def _turn(self, *messages: Json) -> str:
        """Returns what the template writes after the user's question."""
        text = self._render([{"role": "user", "content": _QUESTION}, *messages], _TOOLS)
        return text.rpartition(_QUESTION)[2]

    def _up_to_end_of_turn(self, text: str, end_of_turn: str) -> str:
        """The tag that ends the turn stays, as the calls' closer, unless it is an EOS token."""
        tags = re.findall(_TAG, end_of_turn)
        # Any further tag belongs to the next turn, which the model does not write.
        for token in (*self._eos_tokens, *(tag for tag in tags if tag != tags[0])):
            text = text.partition(token)[0]
        for tag in tags[:1]:
            text = "".join(text.partition(tag)[:2])
        return text


def _calling(arguments: Sequence[Json], has_named_ids: bool = False) -> Json:
    calls = [
        {
            "id": f"functions.{name}:{number}" if has_named_ids else f"{_ID}{number}",
            "type": "function",
            "function": {"name": name, "arguments": values},
        }
        for number, (name, values) in enumerate(zip(_NAMES, arguments, strict=False))
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _learn_arguments(call: str, nested: str) -> tuple[str, KeyedArguments | None, str]:
    """Splits the text after a name into `before_arguments`, the arguments' format and the rest."""
    words = [str(word) for pair in _FLAT.items() for word in pair]
    first, before_string, after_string, before_value, between, _, last = _cut(call, *words)
    if start := re.search(r'\{\s*"$', first):
        _, end = json.JSONDecoder().raw_decode(call, start.start())
        return call[: start.start()], None, call[end:]
    if words[0] in after_string:
        return _learn_elements(first, before_value, after_string, last, nested)
    after_value = _common_start(between, last)
    before_key = _common_end(first, between.removeprefix(after_value))
    separator = between.removeprefix(after_value).removesuffix(before_key)
    keyed = KeyedArguments(before_key, before_value, after_value, separator, JSON)
    if before_value in ('="', "='") and first == "(":
        keyed = KeyedArguments("", "=", "", separator, PYTHON, quotes_every_value=True)
    elif not (quote := after_string.removesuffix(between)):
        values = PYTHON if "'probeword'" in nested else JSON
        keyed = replace(keyed, values=values, before_raw_string=before_string)
    elif quote in PYTHON.quotes:
        keyed = replace(keyed, values=PYTHON)
    else:
        has_bare_keys = f"{quote}probef" not in nested
        keyed = replace(keyed, values=ValueSyntax((quote,), False, has_bare_keys))
    keyed = replace(keyed, is_sorted=nested.index("probed") < nested.index("probee"))
    if not (keyed.before_value and (keyed.after_value.strip() or keyed.before_raw_string is None)):
        raise ValueError("nothing marks where a key or a value ends")
    return first.removesuffix(before_key), keyed, last.removeprefix(after_value)


def _learn_elements(
    first: str, before_value: str, between: str, last: str, nested: str
) -> tuple[str, KeyedArguments, str]:
    """Like `_learn_arguments`, for a format that names a key again after its value."""
    after_value, before_key = _cut(between, "probea" + before_value)
    item_key = _cut(nested, "probee" + before_value + before_key, before_value)[1]
    keyed = KeyedArguments(before_key, before_value, after_value, "", JSON, before_value, item_key)
    return first.removesuffix(before_key), keyed, _cut(last, "probec" + before_value)[1]


def _parse(fmt: ToolCallFormat, text: str) -> list[Json]:
    """Returns the arguments of each call in the text."""
    tools = tuple(ToolSchema(name, "", is_strict=False) for name in _NAMES)
    answer = AnswerFormat(calls=AllowedCalls(fmt, tools, is_required=True, is_parallel=True))
    parser = AnswerParser(
        answer,
        [],
        lambda _: lambda path: {_type_at(path[-1])},
        is_constrained=False,
    )
    return [json.loads(x.arguments) for x in parser.push(text, is_last=True).calls if not x.name]


def _type_at(key: str | None) -> str:
    """The samples' only array holds objects, and their members are strings."""
    return "object" if key is None else _TYPE_OF.get(key, "string")


def _shape_of(keyed: KeyedArguments | None) -> str:
    if keyed is None:
        return "json"
    if keyed.before_raw_string is not None:
        return "xml"
    return "pythonic" if keyed.values == PYTHON else "gemma"


def _opener_of(head: str) -> str:
    """Calls that start with JSON's or Python's own punctuation have no opener."""
    if tag := re.match(_TAG, head):
        return tag[0]
    if (line := head.partition("\n")[0]).endswith(">"):
        return line
    return head.partition("{")[0].partition("[")[0].rstrip()


def _with_id(marker: str) -> str:
    return _NUMBER_OR_ID.sub(CALL_ID, marker)


def _spellings(marker: str) -> tuple[str, ...]:
    marker = _with_id(marker)
    return tuple(dict.fromkeys([marker, _OPTIONAL_ID.sub("", marker)]))


def _cut(text: str, *words: str) -> list[str]:
    """Returns the texts before, between and after the words. Raises `ValueError`."""
    ends = [(0, 0)]
    for word in words:
        start = text.index(word, ends[-1][1])
        ends.append((start, start + len(word)))
    return [text[start:end] for (_, start), (end, _) in pairwise([*ends, (len(text), 0)])]


def _common_start(one: str, other: str) -> str:
    return "".join(_common_units(_UNIT.findall(one), _UNIT.findall(other)))


def _common_end(one: str, other: str) -> str:
    return "".join(reversed(_common_units(_UNIT.findall(one)[::-1], _UNIT.findall(other)[::-1])))


def _common_units(one: list[str], other: list[str]) -> list[str]:
    pairs = zip(one, other, strict=False)
    return [unit for unit, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
