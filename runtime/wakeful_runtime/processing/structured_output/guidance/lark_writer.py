"""One grammar for a whole answer: its thinking, and then its text or its calls."""

from collections.abc import Mapping
from dataclasses import dataclass

from llguidance import regex_to_lark

from wakeful_runtime.processing.structured_output import lark, schema
from wakeful_runtime.processing.structured_output.guidance.gbnf_to_lark import gbnf_rules
from wakeful_runtime.processing.structured_output.lark import GrammarError, ToolError
from wakeful_runtime.processing.tool_parsers.formats import (
    AFTER_REASONING,
    AllowedCalls,
    ReasoningFormat,
    split_at_tags,
)

_ANY = "(?s:.*)"
_SPACE = r"[\x20\t\n]*"


@dataclass(frozen=True, slots=True)
class Outline:
    constraint: tuple[str, str] | None
    """Its kind and its source."""
    calls: AllowedCalls | None
    thinking: ReasoningFormat | None

    @property
    def size(self) -> int:
        sources = [each.name + each.schema for each in self.calls.functions] if self.calls else []
        sources += self.constraint[1:] if self.constraint else []
        return sum(len(each.encode(errors="replace")) for each in sources)


@dataclass(frozen=True, slots=True)
class Tokens:
    """What writing a grammar needs to know of a vocabulary."""

    count: int
    added: Mapping[str, int]
    control_tokens: Mapping[str, int]
    """These have no text to a grammar, and are asked for by id."""


def write_grammar(outline: Outline, tokens: Tokens) -> str:
    try:
        return _Writer(outline, tokens).grammar
    except RecursionError as error:
        raise GrammarError("It is nested too deeply.") from error
    except UnicodeEncodeError as error:
        raise GrammarError("It holds half of a surrogate pair.") from error


class _Writer:
    def __init__(self, outline: Outline, tokens: Tokens) -> None:
        self._outline = outline
        self._tokens = tokens
        self._lines: list[str] = []
        calls = outline.calls
        is_free = not outline.constraint and not (calls and calls.is_required)
        if calls and is_free:
            self._lines.append(f"body: {self._text_or_calls(calls)}")
        else:
            options = [self._only_calls(calls)] if calls else []
            if outline.constraint and not (calls and calls.is_required):
                options.append(self._constraint(*outline.constraint))
            self._lines.append(f"body: {' | '.join(options)}")
        start = f"start: {self._thought('' if is_free else AFTER_REASONING)} body"
        self.grammar = "\n".join([start, *self._lines])

    def _thought(self, gap: str) -> str:
        if not (thinking := self._outline.thinking):
            return ""
        rest = f"{self._up_to(thinking.closer, f'/{_ANY}/', 'thought')} {self._exactly(gap)}"
        return rest if thinking.has_begun else f"({self._exactly(thinking.opener)} {rest})?"

    def _constraint(self, kind: str, source: str) -> str:
        if kind == "json":
            return schema.answer_rule(source)
        if kind == "regex":
            return f"/{regex_to_lark(source, use_ascii='d')}/"
        root, rules = gbnf_rules(source, self._tokens.added, self._tokens.count)
        self._lines += rules
        return root

    def _only_calls(self, calls: AllowedCalls) -> str:
        syntax = calls.syntax
        opening = self._exactly(syntax.opener + syntax.before_name)
        if syntax.may_be_bare and calls.is_required:
            opening = f"({opening} | {self._exactly(syntax.before_name)})"
        return f"{opening} {self._calls(calls)}"

    def _text_or_calls(self, calls: AllowedCalls) -> str:
        syntax, thinking = calls.syntax, self._outline.thinking
        taken = [syntax.before_name] if syntax.may_be_bare else []
        if (
            thinking
            and not thinking.has_begun
            and thinking.opener not in self._tokens.control_tokens
        ):
            taken.append(thinking.opener)
        exceptions = (f" & ~/{_SPACE}{lark.pattern(each)}{_ANY}/" for each in taken)
        self._lines.append(f"TEXT: /{_ANY}/{''.join(exceptions)}")
        opening = (
            f"{self._up_to(syntax.opener, 'TEXT', 'lead')} {self._exactly(syntax.before_name)}"
        )
        if syntax.may_be_bare:
            opening += f" | /{_SPACE}{lark.pattern(syntax.before_name)}/"
        return f"TEXT | ({opening}) {self._calls(calls)}"

    def _calls(self, calls: AllowedCalls) -> str:
        """From the first name on."""
        syntax, options = calls.syntax, []
        for number, function in enumerate(calls.functions):
            try:
                arguments = schema.arguments_rule(function.schema, is_strict=function.is_strict)
            except GrammarError as error:
                raise ToolError(f"In the tool {function.name}: {error}") from error
            self._lines.append(f"arguments_{number}: {arguments}")
            head = self._exactly(function.spelling + syntax.before_arguments)
            options.append(f"{head} arguments_{number}")
        self._lines.append(f"call: ({' | '.join(options)}) {self._exactly(syntax.after_arguments)}")
        more = f"({self._exactly(syntax.before_next_name)} call)*" if calls.is_parallel else ""
        return f"call {more} {self._exactly(syntax.closer)}"

    def _up_to(self, tag: str, text: str, name: str) -> str:
        """Text, as far as the first `tag`."""
        if tag in self._tokens.control_tokens:
            return f"{text} {self._exactly(tag)}"
        self._lines.append(f"{name}[lazy]: {text} & /{_ANY}{lark.pattern(tag)}/")
        return name

    def _exactly(self, text: str) -> str:
        control_tokens = self._tokens.control_tokens
        return " ".join(
            lark.token(control_tokens[part]) if part in control_tokens else lark.literal(part)
            for part in split_at_tags(text, control_tokens)
        )
