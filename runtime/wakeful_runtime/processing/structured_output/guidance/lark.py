"""Renders a grammar in Lark, the language that llguidance reads."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from llguidance import regex_to_lark

from wakeful_runtime.processing.structured_output import grammar
from wakeful_runtime.processing.structured_output.answer import build_grammar
from wakeful_runtime.processing.structured_output.guidance.gbnf_to_lark import GbnfToLark
from wakeful_runtime.processing.structured_output.renderer import Exit, GrammarRenderer
from wakeful_runtime.processing.structured_output.schema import Schema

TOOL_COMMENT = " // tool "
"""A line that comes from a tool's schema ends with this, and the tool's name in hexadecimal."""

_ANY = "(?s:.*)"
_SPACE = r"[\x20\t\n]*"
# Enough white space to indent, and too little for a model to loop in.
_INDENTED = {"whitespace_pattern": r"\x20|\n[\x20\t]{0,24}"}
_ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
# The parameter of a rule has this many bits.
_MAX_TRACKED_MEMBERS = 64


class GrammarVocab(NamedTuple):
    """What rendering needs to know of a tokenizer, in a form that can be pickled."""

    size: int
    added_ids: Mapping[str, int]
    control_ids: Mapping[str, int]
    """A grammar can match these tokens only by id, and never by their text."""


class LarkRenderer(GrammarRenderer):
    def __init__(self, vocab: GrammarVocab) -> None:
        super().__init__(vocab.control_ids)
        self._vocab = vocab
        self._lines: list[str] = []
        self._num_names = 0

    def render(self, spec: grammar.GrammarSpec) -> str:
        """The first line is `start`."""
        try:
            start = f"start: {self._rule(self._render(build_grammar(spec)))}"
        except RecursionError as error:
            raise grammar.GrammarError("It is nested too deeply.") from error
        except UnicodeEncodeError as error:
            raise grammar.GrammarError("It holds half of a surrogate pair.") from error
        return "\n".join([start, *self._lines])

    def _new_name(self) -> str:
        self._num_names += 1
        return f"rule_{self._num_names}"

    def _define(self, name: str, body: str, attributes: str = "", tool: str | None = None) -> str:
        comment = "" if tool is None else f"{TOOL_COMMENT}{tool.encode().hex()}"
        self._lines.append(f"{name}{attributes}: {body}{comment}")
        return name

    def _rule(self, *options: str, name: str | None = None) -> str:
        body = " | ".join(option.strip() or '""' for option in options)
        return self._define(name or self._new_name(), body)

    def _lexeme(self, parts: list[grammar.Text | grammar.Regex]) -> str:
        """Parts that follow each other make one lexeme, since llguidance's lexer is greedy."""
        patterns = (
            _escape(x.text) if isinstance(x, grammar.Text) else f"({regex_to_lark(x.source)})"
            for x in parts
        )
        return f"/{''.join(patterns)}/"

    def _any_order(self, node: grammar.AnyOrder) -> str:
        """The rules have a parameter, with a bit for each member that has been written."""
        members, num_required, others = self._tracked_members(node, _MAX_TRACKED_MEMBERS)
        separator = self._render(node.separator)
        if not members:
            return self._rule("", f"{others} ({separator} {others})*") if others else ""
        first, rest = self._new_name(), self._new_name()
        options = [
            f"{member} {rest}::set_bit({bit}) %if bit_clear({bit})"
            for bit, member in enumerate(members)
        ]
        self._define(first, " | ".join(options + [f"{others} {rest}::_"] * bool(others)), "::_")
        may_end = f" %if is_ones([0:{num_required}])" if num_required else ""
        may_go_on = "" if others else f" %if not(is_ones([0:{len(members)}]))"
        self._define(rest, f'""{may_end} | {separator} {first}::_{may_go_on}', "::_")
        return self._rule(f"{first}::0x0", *[""] * (not num_required))

    def _free_text(self, exits: list[Exit], prefixes: list[Exit], may_end: bool) -> str:
        options = [f"/{_SPACE}{_escape(x.text)}/ {self._rest_of(x)}" for x in prefixes]
        body = f"/{_ANY}/"
        if spelled := "|".join(_escape(each.text) for each in prefixes if not each.token):
            body += f" & ~/{_SPACE}({spelled}){_ANY}/"
        text = self._define(self._new_name().upper(), body)
        for each in exits:
            lead = f"{text} & /{_ANY}{_escape(each.text)}/"
            if not each.token:
                lead = self._define(self._new_name(), lead, "[lazy]")
            else:
                lead = self._define(self._new_name().upper(), lead) if each.text else text
            options.append(f"{lead} {self._rest_of(each)}")
        return self._rule(*options, *[text] * may_end)

    def _raw_string(self, node: grammar.RawString, closer: Exit) -> str:
        terms = [self._regex(pattern) for pattern in node.patterns]
        end = _escape(closer.text)
        terms += [] if closer.token else [f"~/{_ANY}{end}{_ANY}/"]
        body = f"({' & '.join(terms)}) /{end}/" if end else " & ".join(terms)
        string = self._define(self._new_name().upper(), body, tool=node.tool_name)
        return f"{string} {self._rest_of(closer)}"

    def _rest_of(self, exit: Exit) -> str:
        return f"{self._render(exit.token or '')} {exit.then}"

    def _tool_json(self, node: grammar.ToolJson) -> str:
        options = {"x-guidance": _ONE_LINE | {"lenient": not node.is_strict}}
        body = f"%json {json.dumps(json.loads(node.schema) | options)}"
        return self._define(self._new_name(), body, tool=node.tool_name)

    def _response_json(self, prepared: Schema) -> str:
        options = {"x-guidance": _INDENTED | {"lenient": False}}
        return self._define("response", f"%json {json.dumps(prepared | options)}")

    def _regex(self, source: str) -> str:
        return f"/{regex_to_lark(source, use_ascii='d')}/"

    def _gbnf(self, source: str) -> str:
        translated = GbnfToLark(source, self._vocab.added_ids, self._vocab.size)
        self._lines += translated.lines
        return translated.root


def _escape(text: str) -> str:
    """Returns a regular expression that matches exactly this text."""
    text.encode()  # Half of a surrogate pair is refused here, by name.
    return "".join(char if char.isalnum() else f"\\x{{{ord(char):x}}}" for char in text)
