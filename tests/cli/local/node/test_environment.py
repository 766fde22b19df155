import pytest

from wakeful_cli.local.node.environment import ContainerConfigError, EnvResolver

PINS = {("ConfigMap", "team", "pins"): {"data": {"pins.json": "{}"}}}


@pytest.fixture
def resolve(tmp_path):
    (tmp_path / "secrets/hub").mkdir(parents=True)
    (tmp_path / "secrets/hub/token").write_bytes("hf_1\r\n".encode("utf-16"))
    (tmp_path / "secrets/hub/user").write_text("ada\n")
    variables = EnvResolver(lambda *identity: PINS.get(identity), tmp_path / "secrets")

    def of(container):
        metadata = {"name": "chat-1", "namespace": "team", "uid": "u", "labels": {"a/b": "c"}}
        spec = {"nodeName": "localhost", "containers": [{"env": []} | container]}
        return variables.of({"metadata": metadata, "spec": spec}, spec["containers"][0])

    return of


def taken_from(source, **reference):
    return {"env": [{"name": "A", "valueFrom": {source: reference}}]}


RESOLVED = {
    "a secret": (taken_from("secretKeyRef", name="hub", key="token"), {"A": "hf_1"}),
    "an optional secret": (taken_from("secretKeyRef", name="x", key="y", optional=True), {}),
    "the pins": (taken_from("configMapKeyRef", name="pins", key="pins.json"), {"A": "{}"}),
    "a field": (taken_from("fieldRef", fieldPath="metadata.name"), {"A": "chat-1"}),
    "a label": (taken_from("fieldRef", fieldPath="metadata.labels['a/b']"), {"A": "c"}),
    "a whole secret, under env": (
        {
            "envFrom": [{"prefix": "H_", "secretRef": {"name": "hub"}}],
            "env": [{"name": "H_token", "value": "$(H_user) $$(H_user) $(later)"}],
        },
        {"H_user": "ada", "H_token": "ada $(H_user) $(later)"},
    ),
    "a CPU limit": ({"resources": {"limits": {"cpu": "500m"}}}, {"WAKEFUL_THREADS": "1"}),
    "a pod's cache": ({"env": [{"name": "WAKEFUL_CACHE_DIR", "value": "/var/cache"}]}, {}),
}


@pytest.mark.parametrize(("container", "expected"), RESOLVED.values(), ids=list(RESOLVED))
def test_variables_are_resolved(resolve, container, expected):
    assert resolve(container) == expected


@pytest.mark.parametrize(
    ("container", "message"),
    [
        (taken_from("secretKeyRef", name="x", key="y"), 'secret "x" not found'),
        (taken_from("secretKeyRef", name="hub", key="y"), "find key y in Secret team/hub"),
        (taken_from("secretKeyRef", name="../secrets/hub", key="token"), "not found"),
        ({"envFrom": [{"secretRef": {"name": "x"}}]}, 'secret "x" not found'),
        (taken_from("fieldRef", fieldPath="spec.x"), "unsupported fieldPath: spec.x"),
        ({"env": [{"name": "A=B"}]}, "has = in its name"),
    ],
)
def test_what_is_missing_is_said_in_the_kubelets_words(resolve, container, message):
    with pytest.raises(ContainerConfigError, match=message):
        resolve(container)
