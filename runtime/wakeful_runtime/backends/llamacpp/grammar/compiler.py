"""Renders a grammar in GBNF, flattens it, and caches the result."""

import asyncio
import json
from functools import lru_cache, partial

from wakeful_api.contract.limits import Limits
from wakeful_runtime.backends.llamacpp.grammar import builder
from wakeful_runtime.backends.llamacpp.grammar.free_text import free_text_rule
from wakeful_runtime.backends.llamacpp.grammar.json_schema import schema_rule
from wakeful_runtime.backends.llamacpp.grammar.matcher import GbnfMatcher
from wakeful_runtime.backends.llamacpp.grammar.regex import RegexTranslator
from wakeful_runtime.backends.llamacpp.grammar.rules import FlatGrammar
from wakeful_runtime.processing.structured_output import gbnf, grammar
from wakeful_runtime.processing.structured_output.answer import build_grammar
from wakeful_runtime.processing.structured_output.compiler import GrammarCompiler
from wakeful_runtime.processing.structured_output.renderer import Exit, GrammarRenderer
from wakeful_runtime.processing.structured_output.schema import Schema
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer
from wakeful_runtime.utils.background import to_daemon_thread

_MAX_CACHED = 16
# GBNF needs a rule for each set of the members that an object has had so far.
_MAX_TRACKED_MEMBERS = 4


class GbnfCompiler(GrammarCompiler):
    def __init__(self, tokenizer: BaseTokenizer, vocab_size: int, limits: Limits) -> None:
        super().__init__(limits)
        self._bytes_of = tokenizer.bytes_of
        self._compile = lru_cache(_MAX_CACHED)(
            lambda spec: GbnfRenderer(tokenizer, vocab_size).compile(spec)
        )
        self._slots = asyncio.Semaphore(2)

    async def _new_matcher(self, spec: grammar.GrammarSpec, eos_ids: frozenset[int]) -> GbnfMatcher:
        def work() -> GbnfMatcher:
            return GbnfMatcher(self._compile(spec), self._bytes_of, spec.error_field)

        async with self._slots, asyncio.timeout(self._limits.max_grammar_seconds):
            return await to_daemon_thread("grammar", work)


class GbnfRenderer(GrammarRenderer):
    """An instance compiles one grammar."""

    def __init__(self, tokenizer: BaseTokenizer, vocab_size: int) -> None:
        super().__init__(tokenizer.control_ids)
        self._parse = partial(gbnf.parse, tokens=tokenizer.added_ids, vocab_size=vocab_size)
        self._eos_ids = tokenizer.eos_ids
        self._builder = builder.GbnfBuilder()
        self._patterns: dict[str, str] = {}

    def compile(self, spec: grammar.GrammarSpec) -> FlatGrammar:
        try:
            root = self._render(build_grammar(spec))
            rules = self._parse("\n".join(self._builder.lines), root=root)
            return FlatGrammar(rules, root, self._eos_ids)
        except RecursionError as error:
            raise grammar.GrammarError("It is nested too deeply.") from error

    def _new_name(self) -> str:
        return self._builder.name()

    def _rule(self, *options: str, name: str | None = None) -> str:
        return self._builder.rule(*options, name=name)

    def _lexeme(self, parts: list[grammar.Text | grammar.Regex]) -> str:
        return " ".join(
            builder.literal(x.text) if isinstance(x, grammar.Text) else self._pattern(x.source)
            for x in parts
        )

    def _pattern(self, source: str) -> str:
        if source not in self._patterns:
            self._patterns[source] = self._rule(self._regex(source))
        return self._patterns[source]

    def _any_order(self, node: grammar.AnyOrder) -> str:
        """A state has a bit for each member that has been written."""
        members, num_required, others = self._tracked_members(node, _MAX_TRACKED_MEMBERS)
        separator, required = self._render(node.separator), (1 << num_required) - 1
        rests = [self._new_name() for _ in range(1 << len(members))]

        def next_members(state: int) -> list[str]:
            bits = (bit for bit in range(len(members)) if not state >> bit & 1)
            options = [f"{members[bit]} {rests[state | 1 << bit]}" for bit in bits]
            return options + [f"{others} {rests[state]}"] * bool(others)

        for state, name in enumerate(rests):
            options = [f"{separator} {self._rule(*x)}"] if (x := next_members(state)) else []
            self._rule(*options, *[""] * (state & required == required), name=name)
        return self._rule(*next_members(0), *[""] * (not required))

    def _free_text(self, exits: list[Exit], prefixes: list[Exit], may_end: bool) -> str:
        return free_text_rule(self._builder, self._control_ids, exits, prefixes, may_end=may_end)

    def _raw_string(self, node: grammar.RawString, closer: Exit) -> str:
        if len(node.patterns) > 1:
            raise grammar.GrammarError(
                "llama.cpp can enforce only one of a string's pattern, format and length."
            )
        end = self._render((grammar.Text(closer.text), closer.token or ""))
        return f"{self._pattern(node.patterns[0])} {end} {closer.then}"

    def _tool_json(self, node: grammar.ToolJson) -> str:
        schema = json.loads(node.schema)
        return schema_rule(schema, self._builder, is_strict=node.is_strict, may_indent=False)

    def _response_json(self, prepared: Schema) -> str:
        return schema_rule(prepared, self._builder, is_strict=True, may_indent=True)

    def _regex(self, source: str) -> str:
        return RegexTranslator(source).gbnf()

    def _gbnf(self, source: str) -> str:
        # Parsed alone first, so that an error's line number is that of the client's text.
        self._parse(source)
        self._builder.lines.insert(0, source)
        return "root"
