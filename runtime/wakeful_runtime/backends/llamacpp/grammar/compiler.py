"""One grammar for a whole answer: its thinking, and then its text or its calls."""

from collections.abc import Mapping

from wakeful_api.contract.generation import Constraint
from wakeful_runtime.backends.llamacpp.grammar.builder import GbnfBuilder, all_but, literal, one_of
from wakeful_runtime.backends.llamacpp.grammar.json_schema import schema_rule
from wakeful_runtime.backends.llamacpp.grammar.regex import Pattern
from wakeful_runtime.backends.llamacpp.grammar.rules import Rules
from wakeful_runtime.backends.llamacpp.tokenizer import GgufTokenizer
from wakeful_runtime.processing.structured_output import gbnf
from wakeful_runtime.processing.structured_output.lark import GrammarError, ToolError
from wakeful_runtime.processing.structured_output.schema import fit_answer, fit_arguments
from wakeful_runtime.processing.tool_parsers.formats import (
    AFTER_REASONING,
    AllowedCalls,
    ReasoningFormat,
    split_at_tags,
)

_SPACE = " \t\n"


def compile_rules(
    constraint: Constraint | None,
    calls: AllowedCalls | None,
    thinking: ReasoningFormat | None,
    tokenizer: GgufTokenizer,
) -> Rules:
    """Raises `GrammarError`."""
    added = {each.content: id_ for id_, each in tokenizer.added.items()}
    control_tokens = {each.content: id_ for id_, each in tokenizer.control_tokens.items()}
    try:
        writer = _Writer(control_tokens)
        start = writer.answer(constraint, calls, thinking)
        own = ""
        if constraint and constraint.kind == "gbnf":
            gbnf.parse(own := constraint.source, added, len(tokenizer))
        text = "\n".join([own, *writer.source.lines])
        return Rules(gbnf.parse(text, added, len(tokenizer), start), start, tokenizer.eos_ids)
    except RecursionError as error:
        raise GrammarError("It is nested too deeply.") from error


class _Writer:
    def __init__(self, control_tokens: Mapping[str, int]) -> None:
        self.source = GbnfBuilder()
        self._controls = control_tokens

    def answer(
        self,
        constraint: Constraint | None,
        calls: AllowedCalls | None,
        thinking: ReasoningFormat | None,
    ) -> str:
        rule = self.source.rule
        if calls and not (constraint or calls.is_required):
            return self._free(calls, thinking)
        options = []
        if calls:
            syntax, rest = calls.syntax, self._calls(calls)
            options.append(f"{self._exactly(syntax.opener + syntax.before_name)} {rest}")
            if syntax.may_be_bare and calls.is_required:
                options.append(f"{self._exactly(syntax.before_name)} {rest}")
        if constraint and not (calls and calls.is_required):
            options.append(self._constraint(constraint))
        body = rule(*options)
        if not thinking:
            return body
        thought = self._text(
            {}, thinking.closer, f"{literal(AFTER_REASONING)} {body}", may_end=False
        )
        if thinking.has_begun:
            return thought
        return rule(body, f"{self._exactly(thinking.opener)} {thought}")

    def _free(self, calls: AllowedCalls, thinking: ReasoningFormat | None) -> str:
        syntax, rest = calls.syntax, self._calls(calls)
        starts = {syntax.before_name: rest} if syntax.may_be_bare else {}
        opened = f"{self._exactly(syntax.before_name)} {rest}"
        body = self._text(starts, syntax.opener, opened, may_end=True)
        if not thinking:
            return body
        thought = self._text({}, thinking.closer, body, may_end=False)
        if thinking.has_begun:
            return thought
        return self._text(starts | {thinking.opener: thought}, syntax.opener, opened, may_end=True)

    def _text(self, starts: Mapping[str, str], tag: str, after: str, *, may_end: bool) -> str:
        """Any text, until it has begun with one of the `starts` or has come to the `tag`.

        A state is what it has begun with, while that matters, and how much of the tag it ends in.
        """
        names: dict[tuple[str | None, str], str] = {}

        def following(begun: str | None, tail: str, character: str) -> str:
            if begun is not None and (begun or character not in _SPACE):
                begun += character
                if begun in starts:
                    return starts[begun]
                begun = begun if any(each.startswith(begun) for each in starts) else None
            tail += character
            while not tag.startswith(tail):
                tail = tail[1:]
            return after if tail == tag else state(begun, tail)

        def state(begun: str | None, tail: str) -> str:
            if (begun, tail) not in names:
                name = names[begun, tail] = self.source.name()
                usual, signs = state(None, ""), sorted({*tag, *_SPACE, *"".join(starts)})
                ways = {x: to for x in signs if (to := following(begun, tail, x)) != usual}
                others = one_of(all_but((ord(each), ord(each)) for each in ways))
                options = [f"{literal(each)} {to}" for each, to in ways.items()]
                self.source.rule(f"{others} {usual}", *options, *[""] * may_end, name=name)
            return names[begun, tail]

        return state("" if starts else None, "")

    def _constraint(self, constraint: Constraint) -> str:
        if constraint.kind == "json":
            schema = fit_answer(constraint.source)
            return schema_rule(schema, self.source, is_strict=True, may_indent=True)
        return Pattern(constraint.source).gbnf() if constraint.kind == "regex" else "root"

    def _calls(self, calls: AllowedCalls) -> str:
        """From the first name on."""
        syntax, options = calls.syntax, []
        for each in calls.functions:
            try:
                schema = fit_arguments(each.schema, is_strict=each.is_strict)
                name = schema_rule(schema, self.source, is_strict=each.is_strict, may_indent=False)
            except GrammarError as error:
                raise ToolError(f"In the tool {each.name}: {error}") from error
            options.append(f"{self._exactly(each.spelling + syntax.before_arguments)} {name}")
        call = f"{self.source.rule(*options)} {self._exactly(syntax.after_arguments)}"
        more = f"({self._exactly(syntax.before_next_name)} {call})*" if calls.is_parallel else ""
        return self.source.rule(f"{call} {more} {self._exactly(syntax.closer)}")

    def _exactly(self, text: str) -> str:
        control_tokens = self._controls
        parts = split_at_tags(text, control_tokens)
        return " ".join(
            f"<[{control_tokens[x]}]>" if x in control_tokens else literal(x) for x in parts
        )
