"""Renders a grammar in Lark, the language that llguidance reads."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from llguidance import regex_to_lark

from wakeful_runtime.processing.structured_output import grammar
from wakeful_runtime.processing.structured_output.guidance.gbnf_to_lark import GbnfToLark
from wakeful_runtime.processing.structured_output.renderer import GrammarRenderer
from wakeful_runtime.processing.structured_output.schema import Schema
from wakeful_runtime.processing.tool_parsers.formats import ToolSchema, split_at_tags

_ANY = "(?s:.*)"
_SPACE = r"[\x20\t\n]*"
# Enough white space to indent, and too little for a model to loop in.
_INDENTED = {"whitespace_pattern": r"\x20|\n[\x20\t]{0,24}"}
_ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}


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
        self._num_tools = 0

    def render(self, spec: grammar.GrammarSpec) -> str:
        """The first line is `start`. The rule `arguments_N` is the schema of the Nth tool."""
        try:
            start = f"start: {self._render(grammar.build_grammar(spec))}"
        except RecursionError as error:
            raise grammar.GrammarError("It is nested too deeply.") from error
        except UnicodeEncodeError as error:
            raise grammar.GrammarError("It holds half of a surrogate pair.") from error
        return "\n".join([start, *self._lines])

    def _define(self, name: str, body: str, attributes: str = "") -> str:
        self._lines.append(f"{name}{attributes}: {body}")
        return name

    def _rule(self, *options: str) -> str:
        return self._define(f"rule_{len(self._lines)}", " | ".join(options))

    def _literal(self, text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    def _free_text(self, node: grammar.FreeText) -> str:
        options, exclusions = [], ""
        for prefix, then in node.prefixes:
            if any(part in self._control_ids for part in split_at_tags(prefix, self._control_ids)):
                options.append(self._render((prefix, then)))
            else:
                options.append(f"/{_SPACE}{_escape(prefix)}/ {self._render(then)}")
            if prefix not in self._control_ids:
                exclusions += f" & ~/{_SPACE}{_escape(prefix)}{_ANY}/"
        text = self._define(f"TEXT_{len(self._lines)}", f"/{_ANY}/{exclusions}")
        if node.until in self._control_ids:
            lead = f"{text} {self._render(node.until)}"
        else:
            body = f"{text} & /{_ANY}{_escape(node.until)}/"
            lead = self._define(f"lead_{len(self._lines)}", body, "[lazy]")
        options.append(f"{lead} {self._render(node.then)}")
        return self._rule(*options, *[text] * node.may_end)

    def _json(self, prepared: Schema, tool: ToolSchema | None) -> str:
        is_lenient = tool is not None and not tool.is_strict
        prepared["x-guidance"] = {**(_ONE_LINE if tool else _INDENTED), "lenient": is_lenient}
        name = f"arguments_{self._num_tools}" if tool else "response"
        self._num_tools += tool is not None
        return self._define(name, f"%json {json.dumps(prepared)}")

    def _regex(self, source: str) -> str:
        return f"/{regex_to_lark(source, use_ascii='d')}/"

    def _gbnf(self, source: str) -> str:
        translated = GbnfToLark(source, self._vocab.added_ids, self._vocab.size)
        self._lines += translated.lines
        return translated.root


def _escape(text: str) -> str:
    """Returns a regular expression that matches exactly this text."""
    return "".join(char if char.isalnum() else f"\\x{{{ord(char):x}}}" for char in text)
