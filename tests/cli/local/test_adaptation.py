import pytest

from tests.cli.samples import CHAT
from wakeful_cli.errors import UserError
from wakeful_cli.local.applier import DesiredState
from wakeful_cli.manifests.loader import load_manifests
from wakeful_cli.manifests.sources import ManifestFile


@pytest.fixture
def desired_state(tmp_path):
    return lambda text: DesiredState.of(
        load_manifests([ManifestFile("m.yaml", text.encode(), tmp_path)])
    )


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("./absent", "{folder}/absent"),
        ("models/tiny", "{folder}/models/tiny"),
        ("models/../models/tiny/", "{folder}/models/tiny"),
        ("~/tiny", "{folder}/home/tiny"),
        ("models", "models"),
        ("acme/other", "acme/other"),
    ],
)
def test_a_folder_is_found_from_the_manifest(desired_state, tmp_path, monkeypatch, model, expected):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "models/tiny").mkdir(parents=True)
    (tmp_path / "models/tiny/config.json").touch()
    text = CHAT.replace("acme/tiny", model) + f"  speculate:\n    model: {model}\n"
    [manifest] = desired_state(text).endpoints.values()
    spec = manifest["spec"]
    assert spec["model"] == spec["speculate"]["model"] == expected.format(folder=tmp_path)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CHAT.replace("acme/", "pvc://acme/"), "6: spec.model: a claim needs a cluster"),
        (CHAT + "  speculate: {model: pvc://a/b}", "7: spec.speculate.model: a claim"),
        (CHAT + "  envFrom: [{configMapRef: {name: a}}]", "7: spec.envFrom[0].configMapRef: a Con"),
        (
            CHAT.replace("model: acme/tiny", "engine: handler\n  image: a"),
            "7: spec.image: an image needs",
        ),
        (CHAT.replace("acme/", "./") + "  revision: v1", "revision applies to a model from"),
    ],
)
def test_what_cannot_run_is_refused(desired_state, text, words):
    with pytest.raises(UserError) as caught:
        desired_state(text)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("gpus: 0", []),
        ("gpus: 1", ["gpus"]),
        ("resources: {limits: {cpu: 2, memory: 1Gi}}", ["resources.limits.memory"]),
        ("resources: {requests: {cpu: 2}}", ["resources.requests.cpu"]),
        ("pod: {nodeSelector: {a: b}, labels: {c: d}}", ["pod.labels", "pod.nodeSelector"]),
        ("envFrom: [{configMapRef: {name: a, optional: true}}]", ["envFrom[0].configMapRef"]),
    ],
)
def test_what_has_no_effect_is_named(desired_state, line, fields):
    notes = desired_state(f"{CHAT}  {line}").notes.values()
    assert [note.split(": ")[:2] for note in notes] == [["m.yaml:7", f"spec.{f}"] for f in fields]


def test_an_adapters_folder_is_found_from_the_manifest(desired_state, tmp_path):
    (tmp_path / "loras/sql").mkdir(parents=True)
    (tmp_path / "loras/sql/adapter_config.json").touch()
    [manifest] = desired_state(
        CHAT + "  adapters: [{name: sql, model: loras/sql}]"
    ).endpoints.values()
    assert manifest["spec"]["adapters"][0]["model"] == f"{tmp_path}/loras/sql"


def test_an_endpoint_of_routes_needs_no_model(desired_state):
    text = CHAT.replace("model: acme/tiny", "routes: [{endpoint: next, weight: 100}]")
    [manifest] = desired_state(text).endpoints.values()
    assert "model" not in manifest["spec"]
