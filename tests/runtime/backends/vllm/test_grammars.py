"""vLLM pins an older llguidance than ours. Here both walk our grammars, and compare their masks."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.runtime.backends.vllm.harness import REAL
from tests.runtime.processing.families import FAMILIES
from tests.runtime.processing.helpers import closing_weights
from tests.runtime.processing.schemas import INTEGER, STRING, record, ref
from tests.runtime.processing.tool_parsers.speaker import EDIT, Speaker
from wakeful_runtime.backends.vllm.completions import _full_grammar, _one_token_grammar

pytestmark = pytest.mark.slow

FORMATS = ("date", "time", "date-time", "duration", "email", "hostname", "uri", "uuid", "ipv6")
SCHEMAS = [
    {},
    EDIT["parameters"],
    *(STRING | {"format": name} for name in FORMATS),
    STRING | {"pattern": r"^\w{2}-\d+$", "maxLength": 9},
    {"type": "number", "exclusiveMinimum": -1.5, "maximum": 20},
    INTEGER | {"multipleOf": 3, "minimum": 4},
    {"type": "array", "prefixItems": [{"const": "é\n"}], "items": INTEGER, "minItems": 2},
    {"type": "object", "patternProperties": {"^a": INTEGER}, "minProperties": 1},
    {"allOf": [record(a=INTEGER), record(b=STRING)]},
    {"oneOf": [record(kind={"const": kind}) for kind in "ab"]},
    ref("node") | {"$defs": {"node": record(next={"anyOf": [ref("node"), {"type": "null"}]})}},
]
CONSTRAINTS = [
    *({"kind": "json", "source": json.dumps(schema)} for schema in SCHEMAS),
    {"kind": "regex", "source": r"(?i:yes|no)\s\p{L}{1,3}[^\d]"},
    {"kind": "gbnf", "source": 'root ::= item ("," item){1,2}\nitem ::= [a-cé]+ | "(" root ")"'},
]
STRICT = {"name": "book", "is_strict": True}
STRICT["parameters"] = record(code=STRING | {"pattern": "^[A-Z]{2}$"}, seats=INTEGER)
TOOL_REQUESTS = [
    {},
    {"toolbox": {"choice": "required"}},
    {"toolbox": {"choice": "required"}, "tools": [STRICT]},
    {"constraint": CONSTRAINTS[1]},
]
# In JSON the older one also allows more white space, and the escape `\/`. The backend checks each
# token, and samples such a one again.
KNOWN_LENIENCY = re.compile(r"\+(\s+|/)")
ARGUMENTS = {"text": 'a "<b>"\né', "path": "12", "steps": [{"at": 1}], "note": None}


def walk(speaker, request, seed, tokens=()):
    """Follows `tokens` and then samples. Returns vLLM's grammar, the tokens, and our masks."""
    prompt, weights = speaker.prepare(**request), closing_weights(speaker.preprocessor)
    grammar = _full_grammar(prompt.matcher, prompt.output_processor.eos_ids)
    random, walked, masks = np.random.default_rng(seed), [], []
    for at in range(len(tokens) + 80):
        masks.append(allowed := prompt.matcher.allowed())
        chances = weights * allowed
        sampled = random.choice(len(allowed), p=chances / chances.sum())
        walked.append(tokens[at] if at < len(tokens) else int(sampled))
        if prompt.output_processor.push(walked[-1], is_at_limit=False).reason:
            break
    return grammar, walked, masks


def walks(name, speaker):
    # A family with no `start` has a template that does not show the call as its model writes it.
    if speaker.family.start:
        call = speaker.encode(speaker.rendering_of(("edit", ARGUMENTS)))
        yield from (walk(speaker, request, 0, call) for request in TOOL_REQUESTS[:2])
    yield from (walk(speaker, request, 1) for request in TOOL_REQUESTS)
    if name == "JSON in tags":
        for constraint in CONSTRAINTS:
            request = {"tools": [], "constraint": constraint}
            yield from (walk(speaker, request, seed) for seed in range(3))
        matcher = speaker.prepare(**request).matcher
        yield _one_token_grammar(matcher), [0], [matcher.allowed()]


def test_vllm_takes_each_grammar_and_forbids_no_token_that_we_allow(tmp_path_factory):
    cases, expected = [], []
    for name in FAMILIES:
        speaker = Speaker(name, folder := tmp_path_factory.mktemp("family"), has_tokens=True)
        for grammar, tokens, masks in walks(name, speaker):
            cases.append([str(folder), len(masks[0]), grammar, tokens])
            expected.append((name, speaker.tokenizer, masks))
    command = [Path(REAL, "python"), "-P", Path(__file__).with_name("grammar_masks.py")]
    printed = subprocess.check_output(command, input=json.dumps(cases), text=True)

    differences = []
    for case, ours, theirs in zip(cases, expected, json.loads(printed), strict=True):
        (name, tokenizer, masks), (_, size, grammar, tokens) = ours, case
        if isinstance(theirs, str):
            differences.append(f"{name}: {theirs[:200]}")
            continue
        for at, (mask, packed) in enumerate(zip(masks, theirs, strict=False)):
            bits = np.frombuffer(bytes.fromhex(packed), np.uint8)
            allowed = np.unpackbits(bits, count=size, bitorder="little").view(bool)
            differing = np.flatnonzero(mask != allowed).tolist()
            texts = ["-+"[int(allowed[x])] + tokenizer.piece(x).text for x in differing]
            if not all(map(KNOWN_LENIENCY.fullmatch, texts)):
                text = tokenizer.decode(tokens[:at])[-40:]
                differences.append(f"{name}: {texts[:6]} after {text!r} in {grammar[-150:]!r}")
                break
    assert not differences, "\n".join([f"{len(differences)} of {len(cases)}", *differences])
