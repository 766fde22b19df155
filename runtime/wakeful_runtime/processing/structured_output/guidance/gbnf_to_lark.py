"""Writes a GBNF grammar in llguidance's language."""

from collections.abc import Mapping

from wakeful_runtime.processing.structured_output import gbnf, lark
from wakeful_runtime.processing.structured_output.gbnf import (
    Characters,
    Choice,
    Node,
    Reference,
    Repeat,
    Token,
)
from wakeful_runtime.processing.structured_output.guidance.lexemes import safe_loops

_SURROGATES = range(0xD800, 0xE000)
# To spend on finding lexemes. A grammar of JSON takes about fifty for each of its characters.
_STEPS_A_CHARACTER, _MOST_STEPS = 150, 200_000


def gbnf_rules(source: str, tokens: Mapping[str, int], vocab_size: int) -> tuple[str, list[str]]:
    """What stands for the grammar, and the rules that this needs."""
    most_steps = min(_STEPS_A_CHARACTER * len(source), _MOST_STEPS)
    writer = _Writer(gbnf.parse(source, tokens, vocab_size), most_steps)
    return writer.root, writer.lines


class _Writer:
    def __init__(self, rules: dict[str, Choice], most_steps: int) -> None:
        self._rules = rules
        self._regular: dict[str, bool] = {}
        self._names: dict[tuple[str, bool], str] = {}
        self._unwritten: list[tuple[str, Node, bool]] = []
        self.lines: list[str] = []
        is_one_lexeme = self._is_regular(root := Reference("root"))
        self._safe = set() if is_one_lexeme else safe_loops(rules, most_steps)
        self.root = self._write(root, in_lexeme=is_one_lexeme)
        for name, node, in_lexeme in self._unwritten:
            self.lines.append(f"{name}: {self._write(node, in_lexeme=in_lexeme)}")

    def _is_regular(self, node: Node) -> bool:
        match node:
            case Reference(name):
                if name not in self._regular:
                    self._regular[name] = False  # Which a rule that reaches itself will find.
                    self._regular[name] = self._is_regular(self._rules[name])
                return self._regular[name]
            case Repeat(body):
                return self._is_regular(body)
            case Choice(options):
                return all(self._is_regular(each) for option in options for each in option)
        return isinstance(node, Characters)

    def _write(self, node: Node, *, in_lexeme: bool) -> str:
        match node:
            case Characters():
                return _characters(node)
            case Token(number, is_negated):
                return f"<[^{number}]>" if is_negated else lark.token(number)
            case Reference(name):
                if (key := (name, in_lexeme)) not in self._names:
                    self._names[key] = self._define(self._rules[name], is_lexeme=in_lexeme)
                return self._names[key]
            case Repeat(most=0):
                return '""'
            case Repeat() if not in_lexeme and node in self._safe and self._is_regular(node):
                return self._define(node, is_lexeme=True)
            case Repeat(body, least, most):
                # As a rule of its own, since llguidance bounds the nesting of groups.
                return f"{self._define(body, is_lexeme=in_lexeme)}{{{least},{most or ''}}}"
            case Choice(options):
                sequences = (
                    " ".join(self._write(each, in_lexeme=in_lexeme) for each in option) or '""'
                    for option in options
                )
                return f"({' | '.join(sequences)})"

    def _define(self, node: Node, *, is_lexeme: bool) -> str:
        name = f"{'G' if is_lexeme else 'g'}{len(self._unwritten)}"
        self._unwritten.append((name, node, is_lexeme))
        return name


def _characters(node: Characters) -> str:
    # No text holds a surrogate, and llguidance refuses one as the end of a range.
    ranges = [
        (_SURROGATES.stop if low in _SURROGATES else low, 0xD7FF if high in _SURROGATES else high)
        for low, high in node.ranges
    ]
    spans = "".join(f"{lark.code_point(a)}-{lark.code_point(b)}" for a, b in ranges if a <= b)
    if not spans:
        return r"/[\s\S]/" if node.is_negated else r"/[^\s\S]/"
    return f"/[{'^' * node.is_negated}{spans}]/"
