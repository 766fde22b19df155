"""The formats in which models write tool calls and reasoning, described as data.

Both the grammar and the parser are derived from these descriptions. The grammar enforces a format,
so the parser can rely on it. A *marker* is a text that a format puts around names and values. Where
a tuple gives several spellings of one, the first is the chat template's own.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass

CALL_ID = "\ue000"
"""Stands in a marker for the id or the number that the model gives to its call."""
CALL_ID_PATTERN = "[A-Za-z0-9_-]{1,40}"

NEWLINES_AFTER_REASONING = 2
"""Up to this many belong to the format, and not to the answer's text."""

CONSTANTS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
"""Jinja prints Python's spellings, so the models that learned from a template write both."""


@dataclass(frozen=True, slots=True)
class ValueSyntax:
    """How strings, numbers, arrays and objects are written: as in JSON, or nearly."""

    quotes: tuple[str, ...] = ('"',)
    has_escapes: bool = True
    has_bare_keys: bool = False


JSON = ValueSyntax()
PYTHON = ValueSyntax(('"', "'"))


@dataclass(frozen=True, slots=True)
class KeyedArguments:
    """Arguments that are written one by one, as XML tags or as `key=value`."""

    before_key: str
    before_value: str
    after_value: str
    separator: str
    values: ValueSyntax
    before_raw_string: str | None = None
    """If set, a string follows this marker as it is, with no quotes, up to `after_value`."""
    item_key: str | None = None
    """If set, each value is an XML element: its key and `before_value` follow `after_value` again,
    an object holds its members as further elements, and an array holds its items under this key."""
    is_sorted: bool = False
    """Whether the template puts the keys in alphabetical order."""
    quotes_every_value: bool = False
    """Whether the template puts even numbers and arrays in quotes."""


@dataclass(frozen=True, slots=True)
class ToolCallFormat:
    """The markers of an answer's calls, in the order of writing.

    White space is free after an opener, and before `before_next_name` and `closer`.
    """

    name: str
    """The shape's name, for the status."""
    openers: tuple[str, ...]
    before_name: str
    before_arguments: tuple[str, ...]
    after_arguments: tuple[str, ...]
    before_next_name: str | None
    """None if an answer has at most one call."""
    closer: str = ""
    keyed: KeyedArguments | None = None
    """None if the arguments are one JSON object."""
    opener_is_optional: bool = False
    """Whether an answer that consists only of calls may start at `before_name`."""
    other_before_names: tuple[str, ...] = ()
    """What the family's models also write in place of `before_name`."""

    @property
    def before_names(self) -> tuple[str, ...]:
        return self.before_name, *self.other_before_names

    @property
    def markers(self) -> tuple[str, ...]:
        markers = [*self.openers, *self.before_names, *self.before_arguments, *self.after_arguments]
        markers += [self.before_next_name or "", self.closer]
        if keyed := self.keyed:
            markers += [keyed.before_key, keyed.before_value, keyed.after_value, keyed.separator]
            markers += [keyed.before_raw_string or "", *keyed.values.quotes]
        return tuple(markers)

    def write(self, calls: Iterable[tuple[str, str]], escape: Callable[[str], str] = str) -> str:
        """Writes names and JSON arguments as the model would, where the template cannot.

        `escape` is applied to all but the markers.
        """
        opening = ("" if self.opener_is_optional else self.openers[0]) + self.before_name
        before, after = (
            x[0].replace(CALL_ID, "0") for x in (self.before_arguments, self.after_arguments)
        )
        written = (
            escape(name) + before + self._write_arguments(text or "{}", escape) + after
            for name, text in calls
        )
        between = (self.before_next_name or opening).replace(CALL_ID, "1")
        return opening.replace(CALL_ID, "0") + between.join(written) + self.closer

    def _write_arguments(self, text: str, escape: Callable[[str], str]) -> str:
        if (keyed := self.keyed) is None:
            return escape(text)
        try:
            return keyed.separator.join(
                keyed.before_key + escape(key) + _write(value, keyed, escape) + keyed.after_value
                for key, value in json.loads(text).items()
            )
        except (ValueError, AttributeError, RecursionError):  # The call may have been cut short.
            return escape(text)


def _write(value: object, keyed: KeyedArguments, escape: Callable[[str], str]) -> str:
    if not isinstance(value, str):
        return keyed.before_value + escape(
            repr(value) if keyed.values == PYTHON else to_json(value)
        )
    if keyed.before_raw_string is not None:
        return keyed.before_raw_string + escape(value)
    quote, content = (
        keyed.values.quotes[0],
        to_json(value)[1:-1] if keyed.values.has_escapes else value,
    )
    return keyed.before_value + quote + escape(content) + quote


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True, slots=True)
class ToolSchema:
    name: str
    schema: str
    is_strict: bool


@dataclass(frozen=True, slots=True)
class AllowedCalls:
    """The tool calls that one answer may make."""

    format: ToolCallFormat
    tools: tuple[ToolSchema, ...]
    is_required: bool
    is_parallel: bool

    def spelling(self, tool: ToolSchema) -> str:
        """Returns the tool's name as the model writes it."""
        is_in_json = self.format.keyed is None and self.format.before_name.endswith('"')
        return to_json(tool.name)[1:-1] if is_in_json else tool.name

    def bare_starts(self, *, beside_constraint: bool) -> dict[str, ToolSchema | None]:
        """Returns the texts that make an answer a call although it has no opener.

        Where `before_name` alone could also begin a plain answer, each text goes on to a tool's
        name, and is mapped to that tool.
        """
        fmt = self.format
        if not fmt.opener_is_optional or (beside_constraint and fmt.openers):
            return {}
        if not beside_constraint and any(map(str.isalpha, fmt.before_name)):
            return dict.fromkeys(fmt.before_names)
        before, after = fmt.before_name, fmt.before_arguments[0]
        return {before + self.spelling(tool) + after: tool for tool in self.tools}


@dataclass(frozen=True, slots=True)
class ReasoningFormat:
    opener: str
    closer: str
    is_open: bool = False
    """Whether the prompt already ends inside the reasoning block."""


@dataclass(frozen=True, slots=True)
class TextFormat:
    """The markers around an answer's text, in a family that writes nothing outside markers."""

    openers: tuple[str, ...]
    closer: str
    preamble_openers: tuple[str, ...] = ()
    """These open a remark before a call, and never the answer itself."""
    is_open: bool = False
    """Whether the prompt already ends inside the text."""


@dataclass(frozen=True, slots=True)
class AnswerFormat:
    """All that gives one answer its structure. None means that the answer has no such part."""

    reasoning: ReasoningFormat | None = None
    text: TextFormat | None = None
    calls: AllowedCalls | None = None

    @property
    def markers(self) -> tuple[str, ...]:
        markers = self.calls.format.markers if self.calls else ()
        if self.reasoning:
            markers += (self.reasoning.opener, self.reasoning.closer)
        if self.text:
            markers += (*self.text.openers, *self.text.preamble_openers, self.text.closer)
        return markers

    @property
    def openers_within_reasoning(self) -> tuple[str, ...]:
        """The openers of calls that count even before the thought is closed.

        A family that puts its text in markers has none, since Harmony's are ordinary words.
        """
        return self.calls.format.openers if self.calls and not self.text else ()


def split_at_tokens(marker: str, tokens: Iterable[str]) -> list[str]:
    """Splits a marker around each of the tokens that it contains, and keeps those."""
    token = max((each for each in tokens if each in marker), key=len, default=None)
    if not token:
        return [marker] if marker else []
    before, _, after = marker.partition(token)
    return [*split_at_tokens(before, tokens), token, *split_at_tokens(after, tokens)]
