"""Builders of JSON Schemas, and grammars that would exhaust llguidance."""

import json

from tests.runtime.processing.helpers import prepare

CHAT = [{"role": "user", "content": "Write a poem"}]
STRING, INTEGER, BOOLEAN = ({"type": each} for each in ("string", "integer", "boolean"))


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def constrained(preprocessor, source, kind="json", **request):
    source = source if isinstance(source, str) else json.dumps(source)
    constraint = {"kind": kind, "source": source}
    return prepare(preprocessor, messages=CHAT, constraint=constraint, **request).output_processor


def chain(length, link):
    links = {f"d{n}": link(ref(f"d{n + 1}")) for n in range(length)}
    return ref("d0") | {"$defs": links | {f"d{length}": STRING}}


EXPLOSIVE_GRAMMARS = {
    "oneOf, 20 deep": ("json", chain(20, lambda to: {"oneOf": [to, {"items": to}]})),
    "allOf that doubles": (
        "json",
        chain(40, lambda to: {"allOf": [to, to], "anyOf": [record(a=to), record(b=to)]}),
    ),
    "a chain that overflows the stack": ("json", chain(9000, lambda to: {"items": to})),
    "a pattern that wants gigabytes": ("regex", "[a-c]?" * 50_000),
    "rules that overflow the stack": (
        "gbnf",
        "root ::= r0\n" + "".join(f'r{n} ::= "a" r{n + 1}\n' for n in range(5000)) + 'r5000 ::= ""',
    ),
}
