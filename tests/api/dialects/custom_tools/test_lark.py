"""The pattern is held to llguidance, which reads the grammar itself."""

import re
from itertools import product

import pytest
from llguidance import LLMatcher, LLTokenizer

from wakeful_api.dialects.openai.custom_tools.lark import to_regex

GRAMMARS = {
    "options on several lines": 'start: "a" # one\n  | "b" "." -> dotted\n\n  | "1"+',
    "groups and repeats": 'start: ("a" | "b")* ["."] "1"?',
    "counted repeats": 'start: "a"~2 | "b" ~ 1..3 | ("1" "."){1,2}',
    "rules and terminals": '?start: part (DOT part)*\npart: /[ab]/\nDOT: "."',
    "a literal with syntax": r'start: "." "\n" | "a|b" | "/" /\//',
    "ranges and case": 'start: "a".."b" "A"i | /B1/i',
    "imports": "start: INT LF | WORD\n%import common.INT\n%import common.LF\n%import common.WORD",
}
TEXTS = ["".join(each) for size in range(5) for each in product("ab1./\n", repeat=size)]


@pytest.mark.parametrize("grammar", GRAMMARS.values(), ids=GRAMMARS)
def test_the_pattern_accepts_what_the_grammar_does(grammar):
    matcher = LLMatcher(LLTokenizer("byte"), grammar, log_level=0)
    assert not matcher.is_error(), matcher.get_error()

    def is_accepted(text):
        copy, tokens = matcher.deep_copy(), list(text.encode())
        return copy.try_consume_tokens(tokens) == len(tokens) and copy.is_accepting()

    pattern = re.compile(to_regex(grammar))
    assert list(filter(pattern.fullmatch, TEXTS)) == list(filter(is_accepted, TEXTS)) != []


DOUBLING = "\n".join(["start: r0", *(f"r{n}: r{n + 1} r{n + 1}" for n in range(60)), 'r60: "a"'])
NO_PATTERN = {
    "recursion": 'start: a\na: "(" start? ")"',
    "ignored text": 'start: "a" "b"\n%ignore " "',
    "a rule that is missing": "start: a",
    "no start": 'a: "a"',
    "an open group": 'start: ("a"',
    "an open string": 'start: "a',
    "exponential growth": DOUBLING,
    "deep nesting": "start: " + "(" * 5000,
    "nothing": "",
}


@pytest.mark.parametrize("grammar", NO_PATTERN.values(), ids=NO_PATTERN)
def test_other_grammars_have_no_pattern(grammar):
    assert to_regex(grammar) is None
