"""Finds what a release offered that a later version has removed or narrowed."""

import operator
from pathlib import Path

_BOUNDS = {
    **dict.fromkeys(["minimum", "exclusiveMinimum", "minLength", "minItems"], operator.le),
    **dict.fromkeys(["maximum", "exclusiveMaximum", "maxLength", "maxItems"], operator.ge),
    "minProperties": operator.le,
    "maxProperties": operator.ge,
}
# An inclusive bound allows more than the exclusive one of the same value.
_EXCLUSIVE = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
_PROSE = {"description", "title", "message", "messageExpression", "examples"}
_SUBSCHEMAS = ("items", "additionalProperties", "propertyNames", "contentSchema")
# Dropping any other keyword only allows more.
_MUST_STAY = ("default", "x-kubernetes-int-or-string", "x-kubernetes-preserve-unknown-fields")
_HARMLESS = Path(__file__).with_name("harmless-rules.txt").read_text().splitlines()


def breaks(old, new, path=""):
    """Yields a line for each part of `old` that `new` lacks or has changed.

    A mapping may gain keys and a list may gain items. Three keys are special: `schema` holds a
    JSON Schema, `required` a list that may only shrink, and `exactly` a value that may not change.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in new:
                yield f"{path}/{key} is gone"
            elif key == "schema":
                yield from schema_breaks(inline_refs(value), inline_refs(new[key]), path)
            elif key == "required":
                yield from (f"{path}/{name} is required" for name in new[key] if name not in value)
            elif key == "exactly":
                yield from _differences(value, new[key], path)
            else:
                yield from breaks(value, new[key], f"{path}/{key}")
    elif isinstance(old, list) and isinstance(new, list):
        for item in old:
            if all(any(breaks(item, candidate)) for candidate in new):
                yield f"{path} has lost {item!r}"
    elif old != new:
        yield f"{path} was {old!r}, and is {new!r}"


def _differences(old, new, path):
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key, "absent"), new.get(key, "absent"), f"{path}/{key}")
    elif old != new:
        yield f"{path} was {old!r}, and is {new!r}"


def schema_breaks(old, new, path=""):
    """Yields a line for each way in which `new` refuses, drops or reads otherwise what `old` took.

    It errs towards reporting: a changed pattern counts, though the new one may match more.
    """
    if isinstance(old, bool) or isinstance(new, bool):
        if old is not False and new not in (True, {}):
            yield f"{path} accepts less"
        return
    yield from breaks({key: old[key] for key in _MUST_STAY if key in old}, new, path)
    for old_branch in _branches(old):
        reports = [list(_branch_breaks(old_branch, branch, path)) for branch in _branches(new)]
        yield from min(reports, key=len)


def _branches(schema):
    """Splits a union into its members, each with the keywords that they share."""
    shared = {key: value for key, value in schema.items() if key not in _MUST_STAY}
    if "const" in shared:
        shared["enum"] = [shared.pop("const")]
    if members := shared.pop("anyOf", None) or shared.pop("oneOf", None):
        return [branch for member in members for branch in _branches(shared | member)]
    if isinstance(types := shared.get("type"), list):
        return [shared | {"type": each} for each in types]
    return [shared]


def _branch_breaks(old, new, path):
    old_fields, new_fields = old.get("properties", {}), new.get("properties", {})
    for name, field in old_fields.items():
        if name in new_fields:
            yield from schema_breaks(field, new_fields[name], f"{path}/{name}")
        else:
            yield f"{path}/{name} is gone"
    for key, value in new.items():
        before = old.get(key, old.get(_EXCLUSIVE.get(key)))
        if key == "properties" or value == before or (key == "pattern" and value in _HARMLESS):
            continue
        if key in _SUBSCHEMAS:
            yield from schema_breaks(old.get(key, {}), value, f"{path}/{key}")
        elif key == "required":
            yield from breaks({key: before or []}, new, path)
        elif key == "x-kubernetes-validations":
            # A rule about a field that the release lacked cannot refuse the release's objects.
            added = [f"self.{name}" for name in new_fields if name not in old_fields]
            for rule in value:
                if rule["rule"] in _HARMLESS:
                    continue
                if rule not in (before or []) and not any(each in rule["rule"] for each in added):
                    yield f"{path} has the new rule {rule['rule']}"
        elif before is None or not _allows_more(key, before, value):
            yield f"{path}: {key} was {before!r}, and is {value!r}"


def _allows_more(keyword, old, new):
    if keyword in _BOUNDS:
        return _BOUNDS[keyword](new, old)
    if keyword == "enum":
        return all(each in new for each in old)
    return (keyword, old, new) == ("type", "integer", "number")


def without_prose(schema):
    """Drops descriptions and messages, but not a field that happens to have such a name."""
    if isinstance(schema, list):
        return list(map(without_prose, schema))
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if key not in {*_PROSE, "discriminator"}}
    for key, value in kept.items():
        if key in ("properties", "$defs", "definitions"):
            kept[key] = {name: without_prose(field) for name, field in value.items()}
        elif key != "default":
            kept[key] = without_prose(value)
    return kept


def inline_refs(schema):
    """Replaces each `$ref` by its target, so that the names of definitions do not matter."""

    def inline(node):
        if isinstance(node, list):
            return list(map(inline, node))
        if not isinstance(node, dict):
            return node
        own = {k: inline(v) for k, v in node.items() if k not in ("$ref", "$defs", "definitions")}
        if "$ref" not in node:
            return own
        _, section, name = node["$ref"].split("/")
        return inline(schema[section][name]) | own

    return inline(schema)
