"""The comparison fails when a part of a real recording is removed or narrowed, and only then."""

import copy

import pytest

from tests.compat.compare import breaks
from tests.compat.releases import RELEASES, load

GONE = object()
CRD = "inferenceendpoints.wakeful.dev/v1alpha1"
SPEC = f"crds|{CRD}|schema|properties|spec"
FIELD = f"{SPEC}|properties"
SAMPLING = "python-api|schema|$defs|Sampling|properties"
PIN_NAME = "python-api|names|contract.replica.pin_name"
SERVERS = "servers|servers"
POD = "pods-default|objects|Pod warm-standby-|exactly"

# A path in a recording, its new value, and the words that report it.
BREAKING = {
    "a field is removed": (f"{FIELD}|quantize", GONE, "spec/quantize is gone"),
    "an enum loses a value": (f"{FIELD}|dtype|enum", ["auto"], "dtype: enum was"),
    "a type changes": (f"{FIELD}|gpus|type", "string", "gpus: type was"),
    "a default changes": (f"{FIELD}|scaleToZero|default", False, "default was True"),
    "a default is removed": (f"{FIELD}|gpus|default", GONE, "default is gone"),
    "a bound is tightened": (f"{FIELD}|gpus|maximum", 8, "maximum was 64"),
    "a bound is added": (f"{FIELD}|maxContext|maximum", 8, "maximum was None"),
    "a list's items are narrowed": (f"{FIELD}|aliases|items|maxLength", 1, "maxLength was"),
    "a field becomes required": (f"{SPEC}|required", ["image"], "image is required"),
    "a rule is added": (f"{SPEC}|x-kubernetes-validations", [{"rule": "false"}], "new rule"),
    "a short name is removed": (f"crds|{CRD}|names|shortNames", [], "has lost 'iep'"),
    "a chart value is removed": ("chart|values|gpu|sharing", GONE, "sharing is gone"),
    "a flag is removed": ("command-line|serve|options|-ngl", GONE, "-ngl is gone"),
    "a flag loses its variable": ("command-line|serve|options|-m|variables", [], "'MODEL_ID'"),
    "a variable is removed": ("variables|names", [], "has lost 'WAKEFUL_KERNELS'"),
    "a function is removed": (PIN_NAME, GONE, "pin_name is gone"),
    "an argument is renamed": (f"{PIN_NAME}|parameters|revision", GONE, "revision is gone"),
    "an argument is moved": (f"{PIN_NAME}|parameters|revision|position", 0, "position was 1"),
    "an argument is added": (f"{PIN_NAME}|required", ["kind"], "kind is required"),
    "a nested model loses a field": (f"{SAMPLING}|top_k", GONE, "sampling/top_k is gone"),
    "a union loses a member": (f"{SAMPLING}|seed|anyOf", [{"type": "integer"}], "seed: type was"),
    "a route is removed": (f"{SERVERS}|serve|routes|POST /generate", 404, "and is 404"),
    "a label is removed": (
        f"{SERVERS}|operator|metrics|wakeful_operator_replicas|labels",
        [],
        "has lost 'namespace'",
    ),
    "a pod gains a label": (f"{POD}|metadata|labels|more", "1", "more was 'absent'"),
}
COMPATIBLE = {
    "a field is added": (f"{FIELD}|more", {"type": "string"}),
    "an enum gains a value": (
        f"{FIELD}|dtype|enum",
        ["auto", "bfloat16", "float16", "float32", "x"],
    ),
    "a bound is loosened": (f"{FIELD}|gpus|maximum", 128),
    "a bound is removed": (f"{FIELD}|gpus|maximum", GONE),
    "an optional argument is added": (f"{PIN_NAME}|parameters|kind", {"default": None}),
}


def breaks_after(path, value):
    name, *parents, key = path.split("|")
    released = load(RELEASES[0], name)
    node = edited = copy.deepcopy(released)
    for parent in parents:
        node = node[parent]
    if value is GONE:
        del node[key]
    else:
        node[key] = value
    return "\n".join(breaks(released, edited))


@pytest.mark.parametrize(("path", "value", "words"), BREAKING.values(), ids=list(BREAKING))
def test_a_breaking_change_is_reported(path, value, words):
    assert words in breaks_after(path, value)


@pytest.mark.parametrize(("path", "value"), COMPATIBLE.values(), ids=list(COMPATIBLE))
def test_a_compatible_change_is_not(path, value):
    assert breaks_after(path, value) == ""
