import codecs
import json
import re
import textwrap
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cli.samples import CHAT, HEAD, SECRET
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_cli.errors import UserError
from wakeful_cli.manifests.loader import load_manifests
from wakeful_cli.manifests.sources import ManifestFile, ManifestReader


def read(content):
    content = content.encode() if isinstance(content, str) else content
    return load_manifests([ManifestFile("m.yaml", content, Path())])


def only_endpoint(content):
    [entry] = read(content).endpoints.values()
    return entry.resource


def listed(*documents):
    items = ("- " + textwrap.indent(each, "  ").lstrip() for each in documents)
    return "apiVersion: v1\nkind: List\nitems:\n" + "".join(items)


FROM_KUBECTL = f"""{HEAD}metadata:
  annotations: {{kubectl.kubernetes.io/last-applied-configuration: "{{}}"}}
  creationTimestamp: 2026-01-02T03:04:05Z
  generation: 7
  labels: {{team: search}}
  managedFields: [{{manager: kubectl, fieldsV1: {{"f:spec": {{}}}}}}]
  name: chat
  namespace: default
  resourceVersion: "812"
  uid: 5c1f
spec: {{model: acme/tiny, gpus: 0, dtype: auto, autoscaling: {{idleTimeout: 5m}}}}
status: {{phase: Hibernating, servingRevision: abc, pins: {{acme/tiny@main: def}}}}
"""
CRLF = CHAT.replace("\n", "\r\n")
SAME_AS_CHAT = {
    "comments": "# café\n" + CHAT.replace("\n", "  # why\n"),
    "CRLF": CRLF,
    "no last newline": CHAT.rstrip(),
    "a BOM": codecs.BOM_UTF8 + CRLF.encode(),
    "a BOM in each of two joined files": f"\ufeff{SECRET}---\n\ufeff{CHAT}",
    "UTF-16 from PowerShell": CRLF.encode("utf-16"),
    "big-endian UTF-16": codecs.BOM_UTF16_BE + CHAT.encode("utf-16-be"),
    "UTF-16 with no BOM": CHAT.encode("utf-16-le"),
    "UTF-32": CHAT.encode("utf-32"),
    "empty documents": f"---\n# nothing\n---\n{CHAT}...\n---\n",
    "another kind": f"{SECRET}---\n{CHAT}",
    "a list": listed(SECRET, CHAT),
    "beside an empty list": f"{listed()}---\n{CHAT}",
    "kubectl get": FROM_KUBECTL,
    "JSON indented with tabs": json.dumps(yaml.safe_load(CHAT), indent="\t"),
    "tabs around values": CHAT.replace(": ", ":\t").replace("tiny", "tiny\t"),
    "indented as a whole": textwrap.indent(CHAT, "    "),
    "null fields": CHAT + "  quantize:\n  gpus: null\n  autoscaling: {idleTimeout: ~}\n  env:\n",
    "an empty namespace": CHAT.replace("chat\n", 'chat\n  namespace: ""\n'),
    "quoted defaults": CHAT + '  gpus: "0"\n  scaleToZero: "true"\n',
}


@pytest.mark.parametrize("content", SAME_AS_CHAT.values(), ids=list(SAME_AS_CHAT))
def test_a_manifest_means_the_same_however_it_was_saved(content):
    expected = InferenceEndpoint(metadata={"name": "chat"}, spec={"model": "acme/tiny"})
    assert only_endpoint(content).to_manifest() == expected.to_manifest()


VALUES = [
    ("revision: 0123456", "revision", "0123456"),
    ("revision: 1234567", "revision", "1234567"),
    ("revision: 12345e6", "revision", "12345e6"),
    ("revision: 1.10", "revision", "1.10"),
    ("revision: 2024-05-01", "revision", "2024-05-01"),
    ("revision: no", "revision", "no"),
    ('gpus: "1"', "gpus", 1),
    ("scaleToZero: no", "scaleToZero", False),
    ("speculate: 3", "speculate", 3),
    ("autoscaling: {idleTimeout: 90s}", "autoscaling.idleTimeout", 90),
    ("autoscaling: {idleTimeout: 1h30m}", "autoscaling.idleTimeout", 5400),
    ("autoscaling: {idleTimeout: 45}", "autoscaling.idleTimeout", 45),
    ("resources: {limits: {cpu: 0.50}}", "resources.limits.cpu", "0.50"),
    ("env: [{name: A, value: 1.50}]", "env", [{"name": "A", "value": "1.50"}]),
    ("pod: {affinity: {weight: 5, on: '5'}}", "pod.affinity", {"weight": 5, "on": "5"}),
    ("pod: {labels: &l {a: b}, annotations: *l}", "pod.annotations", {"a": "b"}),
    (
        "pod: {labels: &l {a: b, c: d}, annotations: {c: mine, <<: [*l, {a: later}]}}",
        "pod.annotations",
        {"a": "b", "c": "mine"},
    ),
]


@pytest.mark.parametrize(("line", "path", "expected"), VALUES, ids=[row[0] for row in VALUES])
def test_a_value_is_read_as_it_was_meant(line, path, expected):
    value = only_endpoint(f"{CHAT}  {line}\n").spec.to_manifest()
    for step in path.split("."):
        value = value[step]
    assert value == expected


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
MISTAKES = {
    "misspelt": (
        CHAT + "  quantise: int8",
        "7: spec.quantise: unknown field; did you mean quantize?",
    ),
    "misspelt and null": (CHAT + "  gpu:", "7: spec.gpu: unknown field; did you mean gpus?"),
    "misspelt and required": (CHAT.replace("model", "modle"), "6: spec.modle: * mean model?"),
    "snake case": (CHAT + "  scale_to_zero: true", "7: spec.scale_to_zero: * mean scaleToZero?"),
    "capitals": (CHAT + "  GPUS: 1", "7: spec.GPUS: * mean gpus?"),
    "too shallow": (CHAT + "  maxReplicas: 2", "7: * mean spec.autoscaling.maxReplicas?"),
    "not indented": (CHAT + "gpus: 1", "7: gpus: unknown field; did you mean spec.gpus?"),
    "too deep": (CHAT + "  autoscaling:\n    scaleToZero: no", "8: * mean spec.scaleToZero?"),
    "like nothing": (CHAT + "  resources: {zzz: 1}", "7: * the fields here are requests, limits"),
    "in a list": (CHAT + "  env:\n  - name: A\n    vale: b", "9: spec.env[0].vale: * mean value?"),
    "in a draft": (
        CHAT + "  speculate: {model: a/b, token: 2}",
        "7: spec.speculate.token: * tokens?",
    ),
    "in metadata": (CHAT.replace("chat", "chat\n  lables: {}"), "5: metadata.lables: * labels?"),
    "in an item": (listed(SECRET, CHAT + "  gpu: 1\n"), "14: spec.gpu: * mean gpus?"),
    "the kind": (CHAT.replace("ndpoint", "ndpiont"), "2: kind: * mean InferenceEndpoint?"),
    "the short kind": (CHAT.replace("InferenceEndpoint", "iep"), "2: kind: * InferenceEndpoint?"),
    "the version": (CHAT.replace("v1alpha1", "v1"), "1: apiVersion: * wakeful.dev/v1alpha1?"),
    "the group": (CHAT.replace("wakeful.dev", "apps"), "1: apiVersion: * wakeful.dev/v1alpha1?"),
    "apiVersion itself": (CHAT.replace("apiVersion", "apiversion"), "1: apiversion: * apiVersion?"),
    "no kind": (CHAT.replace("kind: InferenceEndpoint\n", ""), "1: kind: required*"),
    "no model": (CHAT.replace("model: acme/tiny", "gpus: 1"), "5: spec: model is required*"),
    "a dotted name": (CHAT.replace("chat", "v1.2"), "4: metadata.name: * no dots"),
    "a choice": (CHAT + "  quantize: 8bit", "7: spec.quantize: should be 'int8', * not '8bit'"),
    "a count": (CHAT + "  gpus: true", "7: spec.gpus: should be a whole number, not 'true'"),
    "a duration": (CHAT + "  autoscaling: {idleTimeout: 1:30}", "7: * like 90s, 5m or 1h30m"),
    "a mapping for a list": (CHAT + "  env: {A: hunter2}", "7: spec.env: * list, not a mapping"),
    "a field twice": (CHAT + "  model: b", "7: spec.model: already set at line 6"),
    "no separator": (CHAT + SECRET, "7: apiVersion: * Is a --- missing*"),
    "an endpoint twice": (f"{CHAT}---\n{CHAT}", "11: metadata.name: * already defined at m.yaml:1"),
    "a tab": (CHAT + "\tgpus: 1", "7: a tab is used to indent*"),
    "a no-break space": (CHAT + "\xa0\xa0gpus: 1", "7: *no-break space*"),
    "one after a colon": (CHAT.replace(": ", ":\xa0", 1), "1: a no-break space*"),
    "a Markdown fence": (f"```yaml\n{CHAT}```", "1: ``` is Markdown*"),
    "bad indentation": (CHAT + " gpus: 1", "7: not valid YAML*"),
    "an open quote": (SECRET.replace("hunter2", '"hunter2'), "5: not valid YAML* from line 4*"),
    "a template": (CHAT.replace("acme/tiny", "{{ .Values.model }}"), "6: spec.model: *template*"),
    "a tag": (CHAT + "  gpus: !env GPUS", "7: spec.gpus: the tag !env is unknown*"),
    "Latin-1": ((CHAT + "# café").encode("latin-1"), "7: not UTF-8 text*"),
    "a control character": (CHAT + "\x1b[0m", "7: a control character*"),
    "prose": ("Hello", "1: not a manifest*"),
    "an anchor in itself": ("&a [*a]", " nested too deeply*"),
    "deep nesting": ("[" * 50_000, "*nest*"),
    "anchors that multiply": (BOMB, "* values, with anchors expanded"),
}


@pytest.mark.parametrize(("content", "pattern"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_is_named_with_its_line(content, pattern):
    with pytest.raises(UserError) as caught:
        read(content)
    regex = ".*".join(map(re.escape, f"m.yaml:{pattern}".split("*")))
    assert re.fullmatch(regex, str(caught.value))
    assert "hunter2" not in str(caught.value)


def test_all_mistakes_are_reported_at_once():
    with pytest.raises(UserError) as caught:
        read(f"{CHAT}  gpu: 1\n  dtype: x\n---\n{CHAT}  gpus: -1\n")
    assert sorted(line.split(":")[1] for line in str(caught.value).splitlines()) == ["16", "7", "8"]


def test_other_kinds_are_skipped_by_name():
    other = "apiVersion: serving.kserve.io/v1beta1\nkind: InferenceService\n"
    assert read(f"{SECRET}---\n{other}").notes == [
        "m.yaml:1: skipped Secret hub: not an InferenceEndpoint.",
        "m.yaml:6: skipped InferenceService: not an InferenceEndpoint.",
    ]


PIECES = st.sampled_from(
    [*"\n\t :-[]{}&*!|>#'\"?<", "<<: ", "null", "kind", "items", "List", "---"]
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 20), PIECES), max_size=3))
def test_a_damaged_manifest_is_read_or_refused_with_its_file(edits):
    text = listed(CHAT + "  env: [{name: A}]\n  pod: {affinity: {a: 1}}\n", SECRET)
    for at, length, piece in edits:
        text = text[:at] + piece + text[at + length :]
    try:
        outcome = [entry.document.place() for entry in read(text).endpoints.values()]
    except UserError as error:
        outcome = str(error).splitlines()
    assert all(line.startswith("m.yaml:") for line in outcome)


def test_a_folder_gives_its_manifests_once_each(tmp_path):
    for name in ("b.yml", "a.yaml", "c.JSON", "notes.txt", ".#a.yaml", "a.yaml~"):
        (tmp_path / name).write_text(name)
    sources = ManifestReader([str(tmp_path), str(tmp_path / "a.yaml")]).read()
    assert [source.content for source in sources] == [b"a.yaml", b"b.yml", b"c.JSON"]
