import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.runtime.processing.helpers import (
    BOS,
    closing_weights,
    encode_continuation,
    force_tokens,
    sample_at_random,
)
from tests.runtime.processing.schemas import constrained
from wakeful_api.contract.errors import RequestError
from wakeful_runtime.processing.structured_output import gbnf
from wakeful_runtime.processing.structured_output.guidance.lexemes import safe_loops

pytestmark = pytest.mark.slow

JSON = r"""
root ::= "{" gap (pair ("," gap pair)*)? "}"
pair ::= text ":" gap item gap
item ::= root | text | "[" (item ("," item)*)? "]" | "-"? ("0" | [1-9] [0-9]{0,8}) | "null"
text ::= "\"" letter* "\""
letter ::= [^"\\\x00-\x1f] | "\\" ["\\n]
gap ::= | " " | "\n" [ \t]{0,8}
"""
LANGUAGES = {
    "the reference's example": ('root ::= ("yes" | "no") [.!]?', ["yes", "no!"], ["yes!!", "n"]),
    "counts": ('root ::= "a"{2} "b"{1,} "c"{ 0, 1 } "d"{0}', ["aab", "aabbbc"], ["ab", "aabd"]),
    "a repeat of a whole literal": ('root ::= "ab"+?', ["", "abab"], ["abb"]),
    "any character": ("root ::= . .", ["\n🦩"], ["a"]),
    "classes": (r"root ::= [^\n a-c] [a\]^-] [&&~]", ["d]&", "日-~"], ["ba&", "db&"]),
    "escapes": (r'root ::= "\x41\u00e9\U0001F9A9\t\"\\" [\u3041-\u3096]', ['Aé🦩\t"\\あ'], ["A"]),
    "code points, not bytes": ("root ::= [ぁ-ん]{2}", ["ねこ"], ["ね", "ネコ"]),
    "comments and lines": (
        '\ufeff# A\r\nroot ::= ( # B\n "#"\n "b"\n) |\n Next-1 # C\n  | "d"\r\nNext-1 ::=\n "c"',
        ["#b", "c", "d"],
        ["#bc"],
    ),
    "names that differ little": (
        'root ::= a-b a_b A-b\na-b ::= "1"\na_b ::= "2"\nA-b ::= "3"',
        ["123"],
        ["111"],
    ),
    "recursion": ('root ::= "(" root* ")"', ["(()(()))"], ["(()"]),
    "left recursion": ('root ::= root "+1" | "1"', ["1+1+1"], ["1+"]),
    "a loop before its own letter": ('root ::= "(" root ")" | [a-z]+ "s"', ["(cats)"], ["(cat)"]),
    "a loop beside a literal": (
        'root ::= "(" root ")" | [a-z]+ "!" | "if" "x."',
        ["ifx.", "ifx!"],
        ["if."],
    ),
    "a rule twice": ('root ::= "(" root ")" | word word\nword ::= [a-z]+', ["(ab)"], ["(a)"]),
    "JSON": (JSON, ['{"a\\"": [1,{"b": null}], "日本": -20}'], ['{"a": 01}']),
}


def accepts(preprocessor, grammar, tokens):
    return force_tokens(constrained(preprocessor, grammar, "gbnf"), tokens) is not None


@pytest.mark.parametrize(("grammar", "good", "bad"), LANGUAGES.values(), ids=list(LANGUAGES))
def test_a_grammar_allows_its_sentences_and_no_others(preprocessor, grammar, good, bad):
    assert [
        text
        for text in good + bad
        if accepts(preprocessor, grammar, encode_continuation(preprocessor, text))
    ] == good


def test_token_terms(preprocessor):
    river, sea = encode_continuation(preprocessor, " river sea")
    grammar = f'root ::= <s> !<[{river}]>* <[{river}]> "."'
    dot = encode_continuation(preprocessor, ".")
    assert accepts(preprocessor, grammar, [BOS, sea, BOS, river, *dot])
    assert not accepts(preprocessor, grammar, [BOS, river, river, *dot])
    assert not accepts(
        preprocessor,
        grammar,
        [
            *encode_continuation(preprocessor, "<s"),
            *encode_continuation(preprocessor, ">"),
            river,
            *dot,
        ],
    )


def test_the_loop_in_a_string_is_one_lexeme_and_the_samples_are_json(preprocessor):
    rules = gbnf.parse(JSON, {}, 0)
    assert rules["text"].options[0][1] in safe_loops(rules, 150 * len(JSON))
    weights = closing_weights(preprocessor)
    for seed in range(10):
        assert isinstance(
            json.loads(
                sample_at_random(constrained(preprocessor, JSON, "gbnf"), seed, weights).text
            ),
            dict,
        )


LONGEST = 4
TEXTS = ["".join(x) for n in range(LONGEST + 1) for x in itertools.product("ab", repeat=n)]
LEAVES = {'"a"': {"a"}, '"ab"': {"ab"}, '"b"': {"b"}, "[ab]": {"a", "b"}, '""': {""}, "root": None}
REPEATS = {"*": (0, LONGEST), "+": (1, LONGEST), "?": (0, 1), "{2,3}": (2, 3)}
trees = st.recursive(
    st.sampled_from(list(LEAVES)),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from([" ", "|"]), inner, inner),
        st.tuples(st.sampled_from(list(REPEATS)), inner),
    ),
    max_leaves=7,
)


def source_of(tree):
    if isinstance(tree, str):
        return tree
    sign, *parts = tree
    return f"({sign.join(map(source_of, parts))})" + (sign if sign in REPEATS else "")


def sentences_of(tree, of_root):
    def product(*sets):
        texts = {""}
        for each in sets:
            texts = {a + b for a in texts for b in each if len(a + b) <= LONGEST}
        return texts

    if isinstance(tree, str):
        return LEAVES[tree] or of_root
    sign, *parts = tree[0], *(sentences_of(each, of_root) for each in tree[1:])
    if sign in REPEATS:
        least, most = REPEATS[sign]
        return set().union(*(product(*parts * count) for count in range(least, most + 1)))
    return product(*parts) if sign == " " else parts[0] | parts[1]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(trees)
def test_any_grammar_allows_just_what_it_means(preprocessor, tree):
    grammar, expected = f'root ::= {source_of(tree)} | "(" root ")"', set()
    while (more := sentences_of(tree, expected)) != expected:
        expected = more
    assert {
        text
        for text in TEXTS
        if accepts(preprocessor, grammar, encode_continuation(preprocessor, text))
    } == expected


FAULTS = {
    "no root": ('answer ::= "a"', "no rule named root"),
    "an unknown rule": (
        'root ::= "a"\n\nother ::= gone',
        "line 3, column 11: there is no rule gone",
    ),
    "a rule that runs on": ('root ::= "a"\n "b"', "line 2, column 2: expected the name"),
    "no sign": ('root = "a"', "expected ::="),
    "an open literal": ('root ::= "a', "ends too soon"),
    "an open group": ('root ::= ("a"', r"expected \)"),
    "a stray bracket": ('root ::= "a")', "end of the rule"),
    "an unknown escape": (r'root ::= "\q"', "no escape"),
    "a backward range": ("root ::= [z-a]", "backwards"),
    "backward counts": ('root ::= "a"{3,2}', "must rise"),
    "an unknown token": ("root ::= <think>", "no token <think>"),
    "an id past the vocabulary": ("root ::= <[999999]>", "no token"),
    "deep groups": ("root ::= " + "(" * 2000, "deep"),
    "no sentence": ("root ::= root", "nothing"),
}


@pytest.mark.parametrize(("grammar", "cause"), FAULTS.values(), ids=list(FAULTS))
def test_a_fault_is_named(preprocessor, grammar, cause):
    with pytest.raises(RequestError, match=cause):
        constrained(preprocessor, grammar, "gbnf")
