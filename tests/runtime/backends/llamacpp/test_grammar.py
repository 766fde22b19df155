"""Schemas, patterns and calls as GBNF, judged by jsonschema and by `re`. No server runs."""

import json
import random
import re

import jsonschema
import pytest

from tests.tiny_gguf import ids_of, write_gguf
from tests.tiny_models import VOCAB_SIZE
from wakeful_runtime.backends.llamacpp.grammar.compiler import GbnfRenderer
from wakeful_runtime.backends.llamacpp.grammar.matcher import GbnfMatcher
from wakeful_runtime.backends.llamacpp.header import read_header
from wakeful_runtime.backends.llamacpp.tokenizer import GgufTokenizer
from wakeful_runtime.processing.structured_output.grammar import (
    GrammarError,
    GrammarSpec,
    UserGrammar,
)
from wakeful_runtime.processing.tool_parsers.formats import AllowedCalls, AnswerFormat, ToolSchema
from wakeful_runtime.processing.tool_parsers.known import FALLBACK, REASONING_FORMATS

ALPHABET = [*map(chr, range(1, 128)), *"éö٣✓😀\xa0"]


@pytest.fixture(scope="module")
def grammar(tmp_path_factory):
    path = write_gguf(tmp_path_factory.mktemp("gguf") / "model.gguf")
    tokenizer = GgufTokenizer(read_header(path, "model"), None, None)

    class Grammar:
        def __init__(self, kind=None, source=None, calls=None, reasoning=None):
            source = json.dumps(source) if kind == "json" else source
            constraint = kind and UserGrammar(kind, source)
            spec = GrammarSpec(constraint, AnswerFormat(reasoning, calls=calls))
            self.rules = GbnfRenderer(tokenizer, len(tokenizer)).compile(spec)

        def after(self, text):
            matcher = GbnfMatcher(self.rules, tokenizer.bytes_of, "constraint")
            for token in ids_of(text):
                if not matcher.allows(token):
                    return None
                matcher.push(token)
            return matcher

        def takes(self, text):
            return bool((matcher := self.after(text)) and matcher.is_accepting)

        def samples(self, count=12):
            """Walks at random, with a liking for what closes a value."""
            dice = random.Random(0)
            for _ in range(count):
                matcher, text = GbnfMatcher(self.rules, _utf8, "constraint"), ""
                while not (matcher.is_accepting and dice.random() < 0.3):
                    order = dice.sample(ALPHABET, len(ALPHABET))
                    order = [*'"]}'] * (dice.random() < 0.3) + order
                    if not (chosen := next((x for x in order if matcher.allows(ord(x))), "")):
                        break
                    matcher.push(ord(chosen))
                    text += chosen
                assert matcher.is_accepting, text
                yield text

    return Grammar


def _utf8(number):
    return chr(number).encode()


def thing(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


TEXT, WHOLE, FLAG = ({"type": each} for each in ("string", "integer", "boolean"))
TREE = thing(["id"], id=WHOLE, twigs={"type": "array", "items": {"$ref": "#"}, "maxItems": 1})
PETS = [thing(["kind"], kind={"const": x}, **{y: FLAG}) for x, y in [("cat", "a"), ("dog", "b")]]
SCHEMAS = {
    "anything": ({}, [None, 1.5e20, {"a": [True, "\n\u0001é"]}], []),
    "optional properties": (
        thing(["b"], a=WHOLE, b=TEXT, c=FLAG),
        [{"b": ""}, {"a": -1, "b": "x"}, {"b": "x", "c": True}],
        [{}, {"a": 1}, {"b": 1}, {"b": "", "d": 1}],
    ),
    "a map": (
        {"type": "object", "additionalProperties": FLAG, "maxProperties": 2},
        [{}, {"a": True, "b": False}],
        [{"a": 1}, dict.fromkeys("abc", True)],
    ),
    "values of several types": ({"enum": ["Köln", 'a"b', 1, None]}, ["Köln", 'a"b', None], [2]),
    "those of one type": ({"enum": ["a", 1, True], "type": "integer"}, [1], ["a", True]),
    "a length": (TEXT | {"minLength": 2, "maxLength": 3}, ["é😀", '"\\\n'], ["a", "abcd"]),
    "a pattern": (TEXT | {"pattern": r'^[a"\\]{2}\n?$'}, ['a"', "\\a\n"], ["a", "ab"]),
    "a date": (TEXT | {"format": "date"}, ["2024-02-29"], ["2023-02-29", "2024-04-31"]),
    "a uuid": (TEXT | {"format": "uuid"}, ["-".join("a" * n for n in (8, 4, 4, 4, 12))], ["a"]),
    "an address": (TEXT | {"format": "ipv4"}, ["10.0.255.1"], ["10.0.256.1"]),
    "fractions": (
        {"type": "number", "exclusiveMinimum": -0.25, "maximum": 1.5},
        [-0.249, 0, 1.5, 0.07],
        [-0.25, 1.51, 2],
    ),
    "a count": (
        {"type": "array", "items": FLAG, "minItems": 1, "maxItems": 2},
        [[True], [True, False]],
        [[], [True] * 3, [1]],
    ),
    "a tuple": ({"prefixItems": [WHOLE, TEXT], "items": False}, [[1, ""]], [["", 1], [1, "", 1]]),
    "itself": (TREE, [{"id": 1, "twigs": [{"id": 2, "twigs": []}]}], [{"id": 1, "twigs": [{}]}]),
    "a definition": (
        {"$defs": {"a/b": WHOLE}, "anyOf": [{"$ref": "#/$defs/a~1b"}, {"type": "null"}]},
        [3, None],
        ["3", 3.5],
    ),
    "a tagged union": ({"oneOf": PETS}, [{"kind": "dog", "b": True}], [{"kind": "dog", "a": True}]),
    "an intersection": (
        {"allOf": [thing(["a"], a=WHOLE), thing(["b"], a={"minimum": 5}, b=FLAG)]},
        [{"a": 5, "b": True}],
        [{"a": 4, "b": True}, {"a": 5}],
    ),
}


@pytest.mark.parametrize(("schema", "good", "bad"), SCHEMAS.values(), ids=SCHEMAS)
def test_a_schema_allows_its_values_and_no_others(grammar, schema, good, bad):
    compiled = grammar("json", schema)
    for indent in (None, 2):
        texts = [json.dumps(each, ensure_ascii=False, indent=indent) for each in good + bad]
        assert list(map(compiled.takes, texts)) == [True] * len(good) + [False] * len(bad)
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    for text in compiled.samples():
        validator.validate(json.loads(text))


@pytest.mark.parametrize(("low", "high"), [(0, 0), (-15, 7), (9, 101), (-120, -99), (37, 42)])
def test_whole_numbers_keep_to_their_bounds(grammar, low, high):
    compiled = grammar("json", WHOLE | {"minimum": low, "exclusiveMaximum": high + 1})
    assert [x for x in range(-130, 130) if compiled.takes(str(x))] == list(range(low, high + 1))


def test_a_far_limit_is_exact_and_never_too_large(grammar):
    compiled = grammar("json", TEXT | {"minLength": 2, "maxLength": 1100})
    lengths = [1, 2, 35, 36, 1089, 1100, 1101]
    assert [x for x in lengths if compiled.takes(json.dumps("a" * x))] == lengths[1:-1]
    for most in (65_535, 2**63):
        wide = {"type": "array", "items": TEXT | {"maxLength": most}, "maxItems": most}
        assert grammar("json", wide).takes('["a", "b"]')


def test_white_space_cannot_loop(grammar):
    compiled = grammar("json", thing(["a"], a=FLAG))
    assert compiled.after("{\n" + " " * 24)
    assert not any(map(compiled.after, ["{\n\n", "{  ", "{\n" + " " * 25]))


def nested(depth):
    return {"oneOf": [nested(depth - 1), thing(["a"], a=WHOLE)]} if depth else TEXT


UNENFORCEABLE = [
    (WHOLE | {"multipleOf": 3}, "multipleOf"),
    ({"type": "array", "uniqueItems": True}, "uniqueItems"),
    ({"not": TEXT}, "has not"),
    (TEXT | {"format": "colour"}, "format: colour"),
    (TEXT | {"pattern": "(?=a)b"}, "looks around"),
    (TEXT | {"pattern": "a+", "maxLength": 3}, "beside a pattern"),
    ({"allOf": [{"items": TEXT}, {"prefixItems": [WHOLE]}]}, "items and prefixItems"),
    (nested(20), "may overlap"),
]


@pytest.mark.parametrize(("schema", "words"), UNENFORCEABLE, ids=[x for _, x in UNENFORCEABLE])
def test_what_cannot_be_enforced_is_refused_but_for_a_tool_that_is_not_strict(
    grammar, schema, words
):
    def calls(is_strict):
        function = ToolSchema("f", json.dumps(thing(a=schema)), is_strict)
        return AllowedCalls(FALLBACK, (function,), is_required=True, is_parallel=False)

    with pytest.raises(GrammarError, match=words):
        grammar("json", schema)
    with pytest.raises(GrammarError, match=f"In the tool f: .*{words}"):
        grammar(calls=calls(True))
    assert grammar(calls=calls(False)).takes('<tool_call>{"name": "f", "arguments": {}}')


@pytest.mark.parametrize(
    ("kind", "source", "words"),
    [
        ("json", {"type": "text"}, "'text', which is none"),
        ("json", {"$ref": "#/absent"}, "leads to nothing"),
        ("json", {"$ref": "#"}, "begins with itself"),
        ("json", WHOLE | {"minimum": 2, "maximum": 1}, "no value at all"),
        ("json", WHOLE | {"minimum": "one"}, "wrong kind of value"),
        ("json", {"schema": TEXT}, "Give the schema itself"),
        ("regex", "(a", "cannot be used"),
        ("regex", r"(a)\1", "refers back"),
        ("regex", "a^b", "anchor in its middle"),
        ("gbnf", 'root ::= ("a"?)*', "may be empty"),
        ("gbnf", 'root ::= "a"{0,99999}', "too large"),
        ("gbnf", "root ::= other", "line 1, column 10"),
    ],
)
def test_a_mistake_is_named(grammar, kind, source, words):
    with pytest.raises(GrammarError, match=words):
        grammar(kind, source)


PATTERNS = {
    r"^(\d{3}-)?[a-c]{2,3}$": ["ab", "123-abc"],
    r"(?i)yes|no": ["YeS", "NO"],
    r"(?<word>\w+) .": ["a_1 😀"],
    r"\S+( \S+)?": ["déjà vu", "東京"],
    r"[^\W\d]{3}": ["a_B"],
    r"a[^\S\n]+b": ["a \tb"],
    r"[^\s\d]{4}": ["é東!x"],
    r"\D\W": ["é-"],
    r"a{2,}?|": ["", "aaa"],
}


@pytest.mark.parametrize(("pattern", "texts"), PATTERNS.items(), ids=PATTERNS)
def test_a_pattern_allows_only_what_matches(grammar, pattern, texts):
    compiled = grammar("regex", pattern)
    assert all(map(compiled.takes, texts))
    for text in compiled.samples(40):
        assert re.fullmatch(pattern.replace("(?<", "(?P<"), text)


@pytest.mark.parametrize("name", "dsw")
def test_no_spelling_of_a_class_lets_in_a_character_of_its_opposite(grammar, name):
    everything = "".join(map(chr, range(0x110000)))
    inside, outside = rf"\{name}", rf"\{name.upper()}"
    for pattern in (inside, outside, f"[^{inside}]", f"[^{outside}]"):
        [ranges] = [x for x in grammar("regex", pattern).rules.symbols if isinstance(x, tuple)]
        allowed = "".join(everything[low : high + 1] for low, high in ranges)
        assert re.fullmatch(f"{pattern}+", allowed), pattern


def test_a_model_that_is_free_may_speak_and_think_but_a_call_is_bound(grammar):
    functions = (ToolSchema("f", json.dumps(thing(["a"], a=WHOLE)), is_strict=True),)
    call = '<tool_call>{"name": "f", "arguments": {"a": 1}}'
    free, forced = (
        grammar(
            calls=AllowedCalls(FALLBACK, functions, is_required, False),
            reasoning=REASONING_FORMATS[0],
        )
        for is_required in (False, True)
    )
    thought = f"<think>Not {call[:10]}</think>\n\n{call}"

    assert all(map(free.takes, ["a < b <tool", f"Look: <{call}", thought]))
    assert not any(map(free.takes, [call.replace("1", '"1"'), call.replace('"f"', '"g"')]))
    assert list(map(forced.takes, [call, thought, "Hi", call * 2])) == [True, True, False, False]


def test_what_is_left_of_a_grammar_is_a_grammar(grammar):
    """Which is how the server takes an answer up in its middle."""
    text = json.dumps({"id": 12, "twigs": [{"id": 3}]})
    compiled = grammar("json", TREE)
    for cut in range(len(text) + 1):
        rest = grammar("gbnf", compiled.after(text[:cut]).rest())
        assert (rest.takes(text[cut:]), rest.takes(text[cut:] + "}")) == (True, False)


def test_within_a_character_only_its_next_byte_fits(grammar):
    matcher, (first, second) = grammar("regex", "é").after(""), ids_of("é")
    matcher.push(first)
    assert (matcher.is_within_character, matcher.is_accepting) == (True, False)
    assert list(filter(matcher.allows, range(VOCAB_SIZE))) == [second]
