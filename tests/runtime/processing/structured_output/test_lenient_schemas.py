"""A tool that is not strict is never refused for its schema, by either grammar compiler."""

import asyncio
import json
import os
import random

import pytest

from tests.runtime.processing.families import FAMILIES
from tests.runtime.processing.helpers import make_preprocessor
from tests.runtime.processing.wild_schemas import WILD
from wakeful_api.contract.errors import RequestError
from wakeful_api.contract.generation import Input
from wakeful_api.contract.limits import Limits
from wakeful_runtime.backends.llamacpp.grammar.compiler import GbnfCompiler

QUESTION = [{"role": "user", "content": "Hi"}]
JSON_FAMILY, XML_FAMILY = (
    next(each for each in FAMILIES.values() if each.shape == shape) for shape in ("json", "xml")
)


class Judge:
    def __init__(self, folder, family, backend):
        self._preprocessor = preprocessor = make_preprocessor(family.write_tokenizer(folder))
        self._tokenizer = tokenizer = preprocessor.tokenizer
        size = tokenizer.backend_tokenizer.get_vocab_size()
        is_gbnf = backend == "llama.cpp"
        self._compiler = (
            GbnfCompiler(tokenizer, size, Limits()) if is_gbnf else preprocessor._grammar_compiler
        )
        self.loop = asyncio.new_event_loop()

    def matcher(self, *schemas, is_strict=False):
        tools = [
            {"name": f"f{at}", "parameters": each, "is_strict": is_strict}
            for at, each in enumerate(schemas)
        ]
        request = Input(
            messages=QUESTION,
            toolbox={"tools": tools, "choice": "required"},
            template_options={"enable_thinking": False},
        )
        self._answer = answer = self._preprocessor._renderer.render(request).answer
        compiling = self._compiler.matcher(None, answer, self._tokenizer.eos_ids)
        return self.loop.run_until_complete(compiling)

    def allows(self, arguments, *schemas):
        matcher = self.matcher(*schemas)
        text = self._answer.calls.format.write([("f0", json.dumps(arguments))])
        for token in self._tokenizer.encode(text):
            if not matcher.allows(token):
                return False
            matcher.push(token)
        return True


def judge_of(family):
    @pytest.fixture(scope="module", params=["llguidance", "llama.cpp"])
    def fixture(request, tmp_path_factory):
        judge = Judge(tmp_path_factory.mktemp("lenient"), family, request.param)
        yield judge
        judge.loop.close()

    return fixture


in_json, in_xml = judge_of(JSON_FAMILY), judge_of(XML_FAMILY)


@pytest.mark.parametrize(("schema", "allowed", "forbidden"), WILD.values(), ids=list(WILD))
def test_a_tool_is_held_to_what_can_be_understood(in_json, schema, allowed, forbidden):
    assert in_json.allows(allowed, schema)
    assert forbidden is None or not in_json.allows(forbidden, schema)


def test_so_it_is_where_arguments_are_not_json(in_xml):
    refused = [name for name, (schema, good, _) in WILD.items() if not in_xml.allows(good, schema)]
    assert refused == []


def test_one_bad_pattern_does_not_loosen_the_other_tools(in_json):
    good, _, forbidden = WILD["a pattern with one anchor"]
    assert not in_json.allows(forbidden, good, WILD["a literal brace"][0])


@pytest.mark.parametrize("name", ["Python's str", "a reference to nothing", "crossed bounds"])
def test_a_strict_tool_is_still_refused(in_json, name):
    with pytest.raises(RequestError, match="f0"):
        in_json.matcher(WILD[name][0] | {"required": ["a"]}, is_strict=True)


KEYWORDS = """type type type properties properties required items prefixItems additionalProperties
anyOf oneOf allOf not $ref enum const minimum maximum exclusiveMinimum exclusiveMaximum multipleOf
minLength maxLength minItems maxItems pattern format nullable discriminator default""".split()  # noqa: SIM905
VALUES = [
    *(None, True, False, 0, 1, -3, 0.1, 1e-9, 70_000, 1e308, float("inf"), 10**30, [], {}, ["a"]),
    *("", "a", "string", "object", "array", "int", "number", "#", "#/properties/a", "(", "date"),
    ["string", "null", 1],
]


def random_schema(rng, depth=3):
    schema = {}
    for keyword in rng.sample(KEYWORDS, rng.randint(0, 5)):
        schema[keyword] = rng.choice(VALUES)
        if keyword == "type" and rng.random() < 0.7:
            schema[keyword] = rng.choice(["string", "integer", "number", "array", "object"])
        elif depth and rng.random() < 0.7:
            if keyword in ("items", "additionalProperties"):
                schema[keyword] = random_schema(rng, depth - 1)
            elif keyword.endswith("Of") or keyword == "prefixItems":
                schema[keyword] = [random_schema(rng, depth - 1) for _ in range(2)]
            elif keyword == "properties":
                schema[keyword] = {name: random_schema(rng, depth - 1) for name in "ab"}
    return schema


def check_random_schemas(judge):
    rng = random.Random(0)
    for _ in range(int(os.environ.get("SCHEMAS", 60))):
        schema = random_schema(rng) | {"properties": {"a": random_schema(rng)}}
        try:
            assert not judge.matcher(schema).is_accepting
        except RequestError as error:
            pytest.fail(f"{error}: {schema}")


def test_no_schema_is_refused(in_json):
    check_random_schemas(in_json)


def test_nor_where_arguments_are_not_json(in_xml):
    check_random_schemas(in_xml)
