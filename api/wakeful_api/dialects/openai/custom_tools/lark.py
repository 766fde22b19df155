"""Translates a Lark grammar to a regular expression, which a tool's JSON Schema can carry.

That is exact for a grammar with no recursion, such as those of Codex's tools.
"""

import json
import re
from collections import deque

MAX_LENGTH = 2**14
"""Each use of a rule copies it, so a short grammar can give a pattern of any length."""

_TOKEN = re.compile(
    r"""[ \t\r]+ | (?://|\#)[^\n]*
    | ( \n | "(?:\\.|[^"\\\n])*"i? | /(?:\\.|[^/\\\n])+/[a-z]* | \{\d*,?\d*\}
      | %?\w+(?:\.\w+)? | -> | \.\. | . )""",
    re.VERBOSE,
)
_SYNTAX = re.compile(r"[\\.+*?()|\[\]{}^$]")
_CONTROLS = str.maketrans({"\n": r"\n", "\r": r"\r", "\t": r"\t"})
_INT = "[0-9]+"
_DECIMAL = rf"(?:{_INT}\.[0-9]*|\.{_INT})"
_EXPONENT = f"[eE][+-]?{_INT}"
_FLOAT = f"(?:{_INT}{_EXPONENT}|{_DECIMAL}(?:{_EXPONENT})?)"
_COMMON = {
    "CNAME": "[A-Za-z_][A-Za-z0-9_]*",
    "CR": r"\r",
    "DECIMAL": _DECIMAL,
    "DIGIT": "[0-9]",
    "ESCAPED_STRING": r'"(?:\\.|[^"\\\n])*"',
    "FLOAT": _FLOAT,
    "HEXDIGIT": "[0-9A-Fa-f]",
    "INT": _INT,
    "LCASE_LETTER": "[a-z]",
    "LETTER": "[A-Za-z]",
    "LF": r"\n",
    "NEWLINE": r"(?:\r?\n)+",
    "NUMBER": f"(?:{_FLOAT}|{_INT})",
    "SIGNED_FLOAT": f"[+-]?{_FLOAT}",
    "SIGNED_INT": f"[+-]?{_INT}",
    "SIGNED_NUMBER": f"[+-]?(?:{_FLOAT}|{_INT})",
    "UCASE_LETTER": "[A-Z]",
    "WORD": "[A-Za-z]+",
    "WS": r"[ \t\f\r\n]+",
    "WS_INLINE": r"[ \t]+",
}


class _NotRegular(Exception):
    pass


def to_regex(grammar: str) -> str | None:
    """Returns None for recursion, for `%ignore` and other directives, and past `MAX_LENGTH`."""
    if len(grammar) > MAX_LENGTH:
        return None
    try:
        return _Translator(grammar).rule("start")
    except (_NotRegular, LookupError, RecursionError, ValueError):
        return None


class _Translator:
    def __init__(self, grammar: str) -> None:
        self._bodies: dict[str, list[str]] = {}
        self._patterns: dict[str, str] = {}
        for statement in _statements(grammar):
            match statement:
                case ["%import", path] if path.startswith("common."):
                    name = path.removeprefix("common.")
                    self._patterns[name] = _COMMON[name]
                case [name, ":", *body] | ["?" | "!", name, ":", *body]:
                    self._bodies[name.partition(".")[0]] = body  # a priority follows the dot
                case _:
                    raise _NotRegular

    def rule(self, name: str) -> str:
        if name not in self._patterns:
            # The body is taken out, so a rule that reaches itself is not found.
            self._patterns[name] = self._choice(deque([*self._bodies.pop(name), "\n"]), "\n")
        return self._patterns[name]

    def _choice(self, tokens: deque[str], closer: str) -> str:
        pattern, has_options = "", False
        while (token := tokens.popleft()) != closer:
            if token == "->":
                tokens.popleft()  # an alias only names a node of the parse tree
            elif token == "|":
                pattern, has_options = f"{pattern}|", True
            else:
                atom = self._atom(token, tokens)
                pattern += f"(?:{atom}){times}" if (times := _repetition(tokens)) else atom
            if len(pattern) > MAX_LENGTH:
                raise _NotRegular
        return f"(?:{pattern})" if has_options else pattern

    def _atom(self, token: str, tokens: deque[str]) -> str:
        if token == "(":
            return self._choice(tokens, ")")
        if token == "[":
            return f"(?:{self._choice(tokens, ']')})?"
        if token.startswith("/"):
            source, _, flags = token[1:].rpartition("/")
            return f"(?{flags}:{source})"
        if not token.startswith('"'):
            return self.rule(token)
        if tokens[0] == "..":
            tokens.popleft()
            return f"[{_literal(token)}-{_literal(tokens.popleft())}]"
        return f"(?i:{_literal(token[:-1])})" if token.endswith("i") else _literal(token)


def _statements(grammar: str) -> list[list[str]]:
    """A statement is a line, with the lines after it that start with a bar."""
    statements: list[list[str]] = []
    is_line_start = True
    for token in filter(None, _TOKEN.findall(grammar)):
        if token != "\n":
            if is_line_start and token != "|":
                statements.append([])
            statements[-1].append(token)
        is_line_start = token == "\n"
    return statements


def _repetition(tokens: deque[str]) -> str:
    if tokens[0] in ("?", "*", "+") or tokens[0].startswith("{"):
        return tokens.popleft().replace("{,", "{0,")
    if tokens[0] != "~":
        return ""
    tokens.popleft()
    least = most = int(tokens.popleft())
    if tokens[0] == "..":
        tokens.popleft()
        most = int(tokens.popleft())
    return f"{{{least},{most}}}"


def _literal(token: str) -> str:
    return _SYNTAX.sub(r"\\\g<0>", json.loads(token)).translate(_CONTROLS)
