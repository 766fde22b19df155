"""The grammar of a whole answer: its reasoning, and then its text or its tool calls.

It allows what `AnswerParser` reads. White space between the parts is the model's to choose, since
templates and tokenizers of one family differ in it.
"""

import re

from wakeful_runtime.processing.structured_output.arguments import arguments_grammar
from wakeful_runtime.processing.structured_output.grammar import (
    FreeText,
    GrammarSpec,
    Node,
    OneOf,
    Regex,
    Repeat,
    Rule,
    Text,
    one_of,
)
from wakeful_runtime.processing.tool_parsers.formats import (
    NEWLINES_AFTER_REASONING,
    AllowedCalls,
    TextFormat,
)

# Enough to indent a list of calls, and too little for a model to loop in.
_SPACE = Regex(r"[ \t\n]{0,8}")
_JSON_LEXEME = re.compile(r'"(?:[^"\\]|\\.)*"|.', re.S)


def build_grammar(spec: GrammarSpec) -> Node:
    builder = _AnswerGrammar(spec)
    return builder.marked(spec.answer.text) if spec.answer.text else builder.plain()


class _AnswerGrammar:
    def __init__(self, spec: GrammarSpec) -> None:
        self._answer, calls = spec.answer, spec.answer.calls
        self._is_call_required = bool(calls and calls.is_required)
        self._constraint = None if self._is_call_required else spec.constraint
        self._opened_calls: tuple[tuple[str, Node], ...] = ()
        """Each opener of calls, and what follows it."""
        self._bare_calls: tuple[tuple[str, Node], ...] = ()
        if calls:
            self._add_calls(calls)

    def plain(self) -> Node:
        """An optional thought, then text, then calls."""
        reasoning, is_free = (
            self._answer.reasoning,
            not (self._constraint or self._is_call_required),
        )
        starts = (*self._opened_calls, *self._bare_calls)
        if is_free:
            body: Node = FreeText(self._opened_calls, may_end=True, prefixes=self._bare_calls)
        elif constraint := self._constraint:
            calls = [(_SPACE, *start) for start in self._opened_calls]
            body = Rule(one_of(constraint, *calls, *map(_beside_json, self._bare_calls)))
        else:
            body = Rule(one_of(*((_SPACE, *start) for start in starts)))
        if not reasoning:
            return body
        newlines = Regex(rf"\n{{0,{NEWLINES_AFTER_REASONING}}}") if self._constraint else ()
        thought = self._thought(reasoning.closer, then=(newlines, body))
        if reasoning.is_open:
            return thought
        thoughts = (reasoning.opener, thought), (reasoning.closer, (newlines, body))
        if is_free:
            prefixes = (*self._bare_calls, *thoughts)
            return FreeText(self._opened_calls, may_end=True, prefixes=prefixes)
        return OneOf((body, *((_SPACE, *each) for each in thoughts)))

    def marked(self, text: TextFormat) -> Node:
        """Thoughts and texts in any order, each between its markers, and then calls."""
        reasoning, part = self._answer.reasoning, Rule()
        starts, first = list(self._opened_calls), part
        if not self._is_call_required:
            content = self._constraint or FreeText(((text.closer, OneOf((part, ()))),), True)
            preambles = () if self._constraint else text.preamble_openers
            starts += [(opener, content) for opener in text.openers + preambles]
            first = Rule(content) if text.is_open else part
        elif text.is_open:
            first = Rule((text.closer, part))
        if reasoning:
            thought = self._thought(reasoning.closer, then=part)
            starts.append((reasoning.opener, thought))
            first = Rule(thought) if reasoning.is_open else first
        part.body = one_of(*((_SPACE, *start) for start in starts))
        return first

    def _thought(self, closer: str, then: Node) -> Node:
        openers = self._answer.openers_within_reasoning
        return FreeText(((closer, then), *(x for x in self._opened_calls if x[0] in openers)))

    def _add_calls(self, calls: AllowedCalls) -> None:
        fmt = calls.format
        arguments = {tool: Rule(arguments_grammar(tool, fmt.keyed)) for tool in calls.tools}
        before, after = Rule(one_of(*fmt.before_arguments)), Rule(one_of(*fmt.after_arguments))
        named = ((Text(calls.spelling(tool)), before, arguments[tool]) for tool in calls.tools)
        call = Rule((one_of(*named), after))
        more: Node = ()
        if calls.is_parallel and fmt.before_next_name is not None:
            more = (
                Repeat((_SPACE, fmt.before_next_name.lstrip(), call)),
                () if fmt.closer else _SPACE,
            )
        rest = Rule((more, (_SPACE, fmt.closer.lstrip()) if fmt.closer else ()))
        opened = Rule((_SPACE, one_of(*map(str.lstrip, fmt.before_names)), call, rest))
        self._opened_calls = tuple((opener, opened) for opener in fmt.openers)
        self._bare_calls = tuple(
            (start, (arguments[tool], after, rest) if tool else (call, rest))
            for start, tool in calls.bare_starts(beside_constraint=bool(self._constraint)).items()
        )


def _beside_json(bare_call: tuple[str, Node]) -> Node:
    """llguidance never goes back within a lexeme, so a call's must end where JSON's could."""
    start, then = bare_call
    return *(Rule(Text(lexeme)) for lexeme in _JSON_LEXEME.findall(start)), then
