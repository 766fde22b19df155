"""Renders a grammar in GBNF, flattens it, and caches the result."""

import asyncio
from functools import lru_cache, partial

from wakeful_api.contract.limits import Limits
from wakeful_runtime.backends.llamacpp.grammar import builder
from wakeful_runtime.backends.llamacpp.grammar.json_schema import schema_rule
from wakeful_runtime.backends.llamacpp.grammar.matcher import GbnfMatcher
from wakeful_runtime.backends.llamacpp.grammar.regex import RegexTranslator
from wakeful_runtime.backends.llamacpp.grammar.rules import FlatGrammar
from wakeful_runtime.processing.structured_output import gbnf, grammar
from wakeful_runtime.processing.structured_output.compiler import GrammarCompiler
from wakeful_runtime.processing.structured_output.renderer import GrammarRenderer
from wakeful_runtime.processing.structured_output.schema import Schema
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer
from wakeful_runtime.processing.tool_parsers.formats import ToolSchema
from wakeful_runtime.utils.background import to_daemon_thread

_MAX_CACHED = 16
_SPACE = " \t\n"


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

    def compile(self, spec: grammar.GrammarSpec) -> FlatGrammar:
        try:
            root = self._render(grammar.build_grammar(spec))
            rules = self._parse("\n".join(self._builder.lines), root=root)
            return FlatGrammar(rules, root, self._eos_ids)
        except RecursionError as error:
            raise grammar.GrammarError("It is nested too deeply.") from error

    def _rule(self, *options: str) -> str:
        return self._builder.rule(*options)

    def _literal(self, text: str) -> str:
        return builder.literal(text)

    def _free_text(self, node: grammar.FreeText) -> str:
        """GBNF cannot exclude a string, so this writes an automaton with one rule for each state.

        A state is the start of the text, while that may still become one of the prefixes, and the
        longest end of the text that may still become `until`.
        """
        until, then = node.until, self._rule(self._render(node.then))
        prefixes = {prefix: self._rule(self._render(rest)) for prefix, rest in node.prefixes}
        relevant = sorted({*until, *_SPACE, *"".join(prefixes)})
        names: dict[tuple[str | None, str], str] = {}

        def transition(head: str | None, tail: str, char: str) -> str:
            if head is not None and (head or char not in _SPACE):
                head += char
                if head in prefixes:
                    return prefixes[head]
                head = head if any(prefix.startswith(head) for prefix in prefixes) else None
            tail += char
            while not until.startswith(tail):
                tail = tail[1:]
            return then if tail == until else state(head, tail)

        def state(head: str | None, tail: str) -> str:
            if (head, tail) not in names:
                name = names[head, tail] = self._builder.name()
                default = state(None, "")
                moves = {c: to for c in relevant if (to := transition(head, tail, c)) != default}
                others = builder.char_class(builder.complement((ord(c), ord(c)) for c in moves))
                options = [f"{builder.literal(char)} {to}" for char, to in moves.items()]
                self._builder.rule(f"{others} {default}", *options, *[""] * node.may_end, name=name)
            return names[head, tail]

        return state("" if prefixes else None, "")

    def _json(self, prepared: Schema, tool: ToolSchema | None) -> str:
        is_strict = tool is None or tool.is_strict
        return schema_rule(prepared, self._builder, is_strict=is_strict, may_indent=tool is None)

    def _regex(self, source: str) -> str:
        return RegexTranslator(source).gbnf()

    def _gbnf(self, source: str) -> str:
        # Parsed alone first, so that an error's line number is that of the client's text.
        self._parse(source)
        self._builder.lines.insert(0, source)
        return "root"
