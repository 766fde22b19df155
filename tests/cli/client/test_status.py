"""What `wakeful status` prints. test_commands.py runs it against the real servers."""

from types import SimpleNamespace

from tests.gateway.harness import conditions
from wakeful_cli.client import status

WOKEN = {
    "phase": "Ready",
    "readyReplicas": 1,
    "desiredReplicas": 2,
    "engine": "builtin",
    "model": {"name": "a/b", "quantization": "int8", "weightBytes": 1_390_000_000},
    "lastWakeSeconds": 0.6,
    "lastWake": {"standby": True, "decide": 0.01, "import": 0, "load": 0.59, "firstToken": 0.4},
    "conditions": conditions("Routed", "AliasClash", "The alias x loses."),
}
FAILED = {
    "phase": "Failed",
    "engine": "llamacpp",
    "conditions": conditions("Ready", "ModelNotFound", "No \x1b[2Jsuch file."),
}
UNSERVED = {
    "phase": "Sleeping",
    "lastWakeSeconds": 3.21,
    "conditions": conditions("Standby", "OtherGPUs", "It has gpus: 1."),
}
PRINTED = """\
NAMESPACE  NAME  PHASE     READY  MODEL  ENGINE    WEIGHTS        LAST WAKE
tea        a     Ready     1/2    a/b    builtin   1,390 MB int8  1.0 s
tea        b     Failed    0/0    -      llamacpp  -              -
tea        c     Sleeping  0/0    -      -         -              3.2 s

LAST WAKE OF  FROM     DECIDE  SCHEDULE  START  IMPORT  LOAD    FIRST TOKEN  TOTAL
a.tea         standby  0.01 s  -         -      0.00 s  0.59 s  0.40 s       1.00 s

a.tea: AliasClash: The alias x loses.

b.tea: ModelNotFound: No [2Jsuch file.

c.tea: OtherGPUs: It has gpus: 1.
"""


def test_rows_then_wakes_then_causes(capsys):
    statuses = {"a": WOKEN, "b": FAILED, "c": UNSERVED}
    items = [{"name": name, "namespace": "tea", "status": it} for name, it in statuses.items()]
    status.run(SimpleNamespace(get={"/endpoints": {"items": items}}.get), None, as_json=False)
    assert capsys.readouterr().out == PRINTED


def test_a_slower_execution_path_is_shown_with_its_reason(capsys):
    model = {"name": "t5", "executionPath": "unbatched", "executionPathReason": "It is odd."}
    model |= {"fallbacks": ["The matmul kernel cannot be used here."], "toolFormat": "xml"}
    item = {"name": "a", "namespace": "tea", "status": {"engine": "builtin", "model": model}}
    status.run(SimpleNamespace(get=lambda _: item), "a", as_json=False)
    printed = capsys.readouterr().out
    assert "builtin (unbatched)" in printed
    assert "Format of tool calls: xml" in printed
    assert "Why the unbatched path: It is odd." in printed
    assert "The matmul kernel cannot be used here." in printed
