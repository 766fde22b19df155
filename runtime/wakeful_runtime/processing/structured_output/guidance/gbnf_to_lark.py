"""Translates a client's GBNF grammar to Lark."""

from collections.abc import Mapping

from wakeful_runtime.processing.structured_output import gbnf
from wakeful_runtime.processing.structured_output.guidance.lexemes import safe_loops

_SURROGATES = range(0xD800, 0xE000)
# The budget for finding lexemes. A grammar for JSON takes about fifty steps for each character.
_STEPS_PER_CHARACTER, _MAX_STEPS = 150, 200_000


class GbnfToLark:
    """`root` is an expression for the whole grammar, and `lines` define the rules that it uses."""

    def __init__(self, source: str, tokens: Mapping[str, int], vocab_size: int) -> None:
        max_steps = min(_STEPS_PER_CHARACTER * len(source), _MAX_STEPS)
        self._rules = rules = gbnf.parse(source, tokens, vocab_size)
        self._regular: dict[str, bool] = {}
        self._names: dict[tuple[str, bool], str] = {}
        self._pending: list[tuple[str, gbnf.Node, bool]] = []
        self.lines: list[str] = []
        is_one_lexeme = self._is_regular(root := gbnf.RuleRef("root"))
        safe = set() if is_one_lexeme else safe_loops(rules, max_steps)
        self._lexeme_loops = set(filter(self._is_regular, safe))
        self.root = self._write(root, in_lexeme=is_one_lexeme)
        for name, node, in_lexeme in self._pending:
            self.lines.append(f"{name}: {self._write(node, in_lexeme=in_lexeme)}")

    def _is_regular(self, node: gbnf.Node) -> bool:
        match node:
            case gbnf.RuleRef(name):
                if name not in self._regular:
                    self._regular[name] = False  # A recursive rule will read this value.
                    self._regular[name] = self._is_regular(self._rules[name])
                return self._regular[name]
            case gbnf.Repetition(body):
                return self._is_regular(body)
            case gbnf.Alternation(options):
                return all(self._is_regular(each) for option in options for each in option)
        return isinstance(node, gbnf.CharClass)

    def _write(self, node: gbnf.Node, *, in_lexeme: bool) -> str:
        match node:
            case gbnf.CharClass():
                return _char_class(node)
            case gbnf.TokenTerm(number, is_negated):
                return f"<[{'^' * is_negated}{number}]>"
            case gbnf.RuleRef(name):
                if (key := (name, in_lexeme)) not in self._names:
                    self._names[key] = self._define(self._rules[name], is_lexeme=in_lexeme)
                return self._names[key]
            case gbnf.Repetition(max_count=0):
                return '""'
            case gbnf.Repetition() if not in_lexeme and node in self._lexeme_loops:
                return self._define(node, is_lexeme=True)
            case gbnf.Repetition(body, min_count, max_count):
                # The body gets its own rule, since llguidance limits how deeply groups nest.
                return f"{self._define(body, is_lexeme=in_lexeme)}{{{min_count},{max_count or ''}}}"
            case gbnf.Alternation(options):
                sequences = (
                    " ".join(self._write(each, in_lexeme=in_lexeme) for each in option) or '""'
                    for option in options
                )
                return f"({' | '.join(sequences)})"

    def _define(self, node: gbnf.Node, *, is_lexeme: bool) -> str:
        name = f"{'G' if is_lexeme else 'g'}{len(self._pending)}"
        self._pending.append((name, node, is_lexeme))
        return name


def _char_class(node: gbnf.CharClass) -> str:
    # No text holds a surrogate, and llguidance refuses one as the end of a range.
    ranges = [
        (_SURROGATES.stop if low in _SURROGATES else low, 0xD7FF if high in _SURROGATES else high)
        for low, high in node.ranges
    ]
    spans = "".join(f"\\x{{{a:x}}}-\\x{{{b:x}}}" for a, b in ranges if a <= b)
    if not spans:
        return r"/[\s\S]/" if node.is_negated else r"/[^\s\S]/"
    return f"/[{'^' * node.is_negated}{spans}]/"
