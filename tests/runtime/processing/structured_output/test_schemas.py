import datetime
import enum
import json
import re
import uuid
from typing import Annotated, Literal

import jsonschema
import numpy as np
import pytest
from pydantic import BaseModel, Field
from tokenizers import Tokenizer, decoders, models

from tests.runtime.processing.helpers import (
    SPECIALS,
    closing_weights,
    encode_continuation,
    force_tokens,
    make_preprocessor,
    sample_at_random,
    sentencepiece,
    write_tokenizer,
)
from tests.runtime.processing.schemas import BOOLEAN, INTEGER, STRING, constrained, record, ref
from wakeful_api.contract.errors import RequestError


class Colour(enum.Enum):
    RED = "赤"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    colour: Colour | None


class Owner(BaseModel):
    id: uuid.UUID
    born: datetime.date
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(
        min_length=1, max_length=3
    )
    place: tuple[float, bool]
    scores: dict[str, int] = {}


class Tree(BaseModel):
    label: str = Field(max_length=4)
    children: list["Tree"] = Field(default=[], max_length=2)


def strict(**properties):
    return record(**properties) | {"additionalProperties": False}


SCHEMAS = {
    "any object": {"type": "object"},
    "anything": {},
    "Japanese keys and no type": {
        "properties": {
            "色": STRING,
            "数": INTEGER | {"minimum": 1, "maximum": 5},
            "品": {"type": "array", "items": STRING},
        },
        "required": ["色", "数", "品"],
    },
    "integer bounds": record(
        a=INTEGER | {"exclusiveMinimum": -120, "maximum": -97},
        b=INTEGER | {"minimum": 990, "maximum": 1100, "multipleOf": 7},
    ),
    "number bounds": {"type": "number", "minimum": 0.25, "exclusiveMaximum": 0.5},
    "Pydantic": Owner.model_json_schema(),
    "Pydantic, recursive": Tree.model_json_schema(),
    "OpenAI strict": strict(
        steps={"type": "array", "items": ref("step")}, note={"type": ["string", "null"]}
    )
    | {"$defs": {"step": strict(why=STRING, ok=BOOLEAN)}},
    "zod": record(
        names={"type": "object", "propertyNames": STRING, "additionalProperties": BOOLEAN}
    )
    | {"$schema": "http://json-schema.org/draft-07/schema#"},
    "definitions": {
        "definitions": {"size": {"enum": ["S", 2, None, {"a": [1]}]}},
        "items": {"$ref": "#/definitions/size"},
        "minItems": 2,
    },
    "patterns and lengths": record(
        code=STRING | {"pattern": r"^[A-Z]{2}-\d{3}$"},
        word=STRING | {"minLength": 2, "maxLength": 3},
    ),
    "formats": record(at=STRING | {"format": "date-time"}, ip=STRING | {"format": "ipv4"}),
    "anyOf": {"anyOf": [record(a=INTEGER), {"type": "array", "items": BOOLEAN}, STRING]},
    "allOf": {"allOf": [record(a=BOOLEAN), record(b=BOOLEAN)]},
    "oneOf, by reference": {
        "oneOf": [ref("a"), ref("b")],
        "$defs": {"a": record(t={"const": 1}), "b": record(t=ref("two")), "two": {"const": 2}},
    },
    "properties beside anyOf": record(a=BOOLEAN) | {"anyOf": [record(b=BOOLEAN)]},
    "required but not listed": {"properties": {"a": BOOLEAN}, "required": ["b"]},
    "keys that are keywords": record(type=STRING, properties=BOOLEAN, schema=record(items=STRING)),
    "keys that need escapes": record(**{'a"b\\c\n': BOOLEAN, "🦩": {"const": "</s>"}}),
    "a lone string": STRING | {"enum": ["yes", "yes please", "no"]},
}


def assert_200_samples_validate(preprocessor):
    weights, finished = closing_weights(preprocessor), dict.fromkeys(SCHEMAS, 0)
    for seed in range(200):
        name = list(SCHEMAS)[seed % len(SCHEMAS)]
        output = sample_at_random(constrained(preprocessor, SCHEMAS[name]), seed, weights)
        assert not re.search(r"\s{26}", output.text)
        if output.reason == "eos":
            jsonschema.validate(json.loads(output.text), SCHEMAS[name])
            finished[name] += 1
    assert min(finished.values()) >= 5, finished


@pytest.mark.slow
def test_every_finished_sample_validates(tmp_path):
    assert_200_samples_validate(make_preprocessor(write_tokenizer(tmp_path, sentencepiece)))


@pytest.mark.slow
def test_every_finished_sample_of_a_real_vocabulary_validates(smollm):
    assert_200_samples_validate(make_preprocessor(smollm))


def test_pydantic_reads_what_its_schema_gave(preprocessor):
    weights = closing_weights(preprocessor)
    answers = (
        sample_at_random(constrained(preprocessor, SCHEMAS["Pydantic"]), n, weights)
        for n in range(10)
    )
    owners = [Owner.model_validate_json(each.text) for each in answers if each.reason == "eos"]
    assert {type(pet) for owner in owners for pet in owner.pets} == {Cat, Dog}


@pytest.mark.parametrize("favourite", ["\n", " ", "\t"])
def test_white_space_is_bounded(preprocessor, favourite):
    weights = np.ones(preprocessor.tokenizer.backend_tokenizer.get_vocab_size())
    weights[encode_continuation(preprocessor, favourite)] = np.exp(20)
    output = sample_at_random(constrained(preprocessor, record(ok=BOOLEAN)), 0, weights, limit=128)
    assert (output.reason, list(json.loads(output.text))) == ("eos", ["ok"])


TEXTS = {
    '{"a":1}': True,
    '{"a": 1}': True,
    '{\n    "a": 1\n}': True,
    '{"a": 1, "invented": 2}': False,
    '{"a": 1': False,
    "7": False,
}


@pytest.mark.parametrize(("text", "is_allowed"), TEXTS.items())
def test_listed_properties_mean_an_object_with_no_others(preprocessor, text, is_allowed):
    output_processor = constrained(preprocessor, {"properties": {"a": INTEGER}})
    assert (
        force_tokens(output_processor, encode_continuation(preprocessor, text)) is not None
    ) == is_allowed


def test_the_token_that_completes_it_ends_it_even_at_the_limit(preprocessor):
    output_processor, tokens = (
        constrained(preprocessor, {"const": [1]}, ignore_eos=True),
        encode_continuation(preprocessor, "[1]"),
    )
    reasons = [
        output_processor.push(token, is_at_limit=token == tokens[-1]).reason for token in tokens
    ]
    assert reasons == [None, None, "eos"]


@pytest.mark.parametrize(
    "regex",
    [
        r"(?:[01][0-9])\.[0-5][0-9]",
        r"^\d{3}/\d$",
        " (yes|no)",
        r"[あ-ん]{2}\n?",
        "a+?b",
        "<s>|#",
        "",
    ],
)
def test_the_whole_answer_matches_a_regular_expression(either_preprocessor, regex):
    weights = closing_weights(either_preprocessor)
    for seed in range(5):
        output = sample_at_random(constrained(either_preprocessor, regex, "regex"), seed, weights)
        assert re.fullmatch(regex, output.text, re.ASCII)


REFUSALS = {
    "uniqueItems": ({"type": "array", "uniqueItems": True}, 'not supported: "uniqueItems"'),
    "not, further in": (record(a={"not": STRING}), 'not supported: "not"'),
    "leniency asked for": ({"if": {}, "x-guidance": {"lenient": True}}, 'not supported: "if"'),
    "an unknown format": (STRING | {"format": "colour"}, "Unknown format: colour"),
    "look-ahead": (STRING | {"pattern": "^(?!a)"}, "look-around"),
    "a oneOf that overlaps": ({"oneOf": [record(a=STRING), record(b=STRING)]}, "use anyOf"),
    "a far reference": ({"$ref": "other.json"}, "within the schema"),
    "a reference to nothing": (ref("gone"), "gone"),
    "an endless reference": ({"$ref": "#"}, "nothing"),
    "an empty range": (INTEGER | {"minimum": 5, "maximum": 1}, r"minimum \(5\)"),
    "a misspelt type": ({"type": "strng"}, "strng"),
    "keywords of the wrong type": ({"properties": [], "required": 1, "oneOf": [2]}, "enforced"),
    "a oneOf whose tags overlap": (
        {"oneOf": [record(t={"enum": [1, 2]}), record(t={"const": 2.0})]},
        "use anyOf",
    ),
    "one level up": ({"name": "poem", "schema": STRING}, "the schema itself"),
    "no object": ([STRING], "must be a JSON object"),
    "no JSON": ('{"type": ', "not valid JSON.* column 10"),
    "not a number": ('{"maximum": NaN}', "enforced"),
    "half an emoji": ('{"const": "\\ud83e"}', "enforced"),
    "nested too deeply": ('{"items":' * 400 + "{}" + "}" * 400, "nested too deeply|recursion"),
}


@pytest.mark.parametrize(("schema", "cause"), REFUSALS.values(), ids=list(REFUSALS))
def test_what_cannot_be_enforced_is_refused(preprocessor, schema, cause):
    with pytest.raises(RequestError, match=cause) as refusal:
        constrained(preprocessor, schema)
    problem = refusal.value.problem
    assert (problem.http_status, problem.field) == (400, "constraint")
    assert "%json" not in problem.message


@pytest.mark.parametrize("regex", ["(", r"(a)\1", r"[^\s\S]", "\ud83e"])
def test_a_regular_expression_that_cannot_be_enforced_is_refused(preprocessor, regex):
    with pytest.raises(RequestError) as refusal:
        constrained(preprocessor, regex, "regex")
    assert refusal.value.problem.field == "constraint"


def without_braces():
    pieces = [(each, -1.0) for each in [*SPECIALS, *'ab:" ']]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=0))
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.decoder = decoders.Fuse()
    return tokenizer


@pytest.mark.parametrize("regex", [r"\{a\}", r"a\{b", r"[ab][{}]"])
def test_text_that_the_vocabulary_cannot_spell_is_an_error(tmp_path, regex):
    preprocessor = make_preprocessor(write_tokenizer(tmp_path, without_braces))
    with pytest.raises(RequestError, match="nothing that the model can write"):
        sample_at_random(
            constrained(preprocessor, regex, "regex"), 0, closing_weights(preprocessor)
        )


def test_a_replayed_token_that_the_grammar_forbids_is_an_error(preprocessor):
    with pytest.raises(RequestError, match="any further"):
        constrained(preprocessor, BOOLEAN).push(
            encode_continuation(preprocessor, "x")[0], is_at_limit=False
        )
