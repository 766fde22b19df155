import pytest

from tests.gateway.harness import until
from wakeful_api.contract.errors import RequestError
from wakeful_api.resource.names import EndpointKey
from wakeful_gateway.auth import keyring
from wakeful_gateway.auth.keyfile import KeyFileError, parse_keys
from wakeful_gateway.auth.keyring import KeyRing

CLEAN = "- name: app\n  key: s3cret\n  endpoints: [team/*]\n  requestsPerMinute: 60\n"
SAME = {
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "a BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "comments and empty documents": f"# keys\n---\n{CLEAN}---\n".encode(),
    "a quoted number": CLEAN.replace("60", '"60"').encode(),
    "one glob and no list": CLEAN.replace("[team/*]", "team/*").encode(),
    "a key with a line break after it": CLEAN.replace("s3cret", "|\n    s3cret").encode(),
    "JSON": b'[{"name":"app","key":"s3cret","endpoints":["team/*"],"requestsPerMinute":60}]',
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_means_the_same(content):
    assert parse_keys(content) == parse_keys(CLEAN.encode())


@pytest.mark.parametrize("secret", ["007", "1e3", "true", "2026-01-01", "0x1F"])
def test_a_key_is_the_text_that_was_typed(secret):
    [key] = parse_keys(f"- name: 1\n  key: {secret}".encode())
    assert key.key.get_secret_value() == secret


BROKEN = {
    "nothing": ("# soon\n", "empty"),
    "a mapping": ("name: app\nkey: s3cret", "must be a list"),
    "bare keys": ("- s3cret", "entry 1: it must look like"),
    "no key": ("- name: app", "entry 1: key: Field required"),
    "a null key": ("- {name: app, key: null}", "entry 1: key"),
    "a key with a space": ("- {name: app, key: Bearer s3cret}", "no spaces"),
    "a misspelt field": ("- {name: app, key: s3cret, endpoint: [a/b]}", "did you mean endpoints"),
    "a key taken for a field": ("- {name: app, key:s3cret}", "unknown"),
    "a field that does nothing": ("- {name: app, key: s3cret, admin: true}", "unknown"),
    "a forgotten dash": (f"{CLEAN}  name: other\n  key: other", "line 1 has a field twice"),
    "one key twice": (f"{CLEAN}- {{name: b, key: s3cret}}", "entry 2 has the same key"),
    "a glob without a namespace": (CLEAN.replace("team/*", "chat"), "namespace/name"),
    "two globs in one string": (CLEAN.replace("[team/*]", "a/b, c/d"), "namespace/name"),
    "a scope left blank": (CLEAN.replace("[team/*]", ""), "endpoints"),
    "a rate of zero": (CLEAN.replace("60", "0"), "requestsPerMinute"),
    "a tab": (CLEAN.replace("  key", "\tkey"), "line 2, column 1"),
    "a key that starts with a star": (CLEAN.replace("s3cret", "*s3cret"), "line 2"),
}


@pytest.mark.parametrize(("content", "words"), BROKEN.values(), ids=BROKEN)
def test_a_broken_file_is_explained_without_quoting_a_key(content, words):
    with pytest.raises(KeyFileError, match=words) as caught:
        parse_keys(content.encode())
    assert "s3cret" not in str(caught.value)


SCOPES = {
    "everything by default": ("", True),
    "a star": (", endpoints: ['*']", True),
    "a namespace": (", endpoints: [team/*]", True),
    "a name anywhere": (", endpoints: [a/b, '*/chat']", True),
    "only the start of the name": (", endpoints: [team/cha]", False),
    "only the end of the namespace": (", endpoints: [eam/*]", False),
    "nothing": (", endpoints: []", False),
}


@pytest.mark.parametrize(("scope", "is_covered"), SCOPES.values(), ids=SCOPES)
def test_scopes(scope, is_covered):
    [key] = parse_keys(f"- {{name: a, key: b{scope}}}".encode())
    assert key.covers(EndpointKey("team", "chat")) is is_covered


def test_a_rate_allows_a_minutes_worth_at_once_and_then_refills(tmp_path):
    (tmp_path / "keys").write_text(CLEAN.replace("60", "7"))
    now = 1000.0
    ring = KeyRing(tmp_path / "keys", clock=lambda: now)

    def spend():
        for count in range(100):
            try:
                ring.check_rate_limit(ring.authenticate("s3cret"))
            except RequestError as error:
                return count, error.problem.retry_after_s
        return None

    assert spend() == (7, 9)
    now += 9
    assert spend() == (1, 9)
    now += 3600
    assert spend() == (7, 9)


async def test_the_keys_file_is_reloaded_and_a_broken_edit_changes_nothing(
    rig, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(keyring, "RELOAD_INTERVAL_S", 0.01)
    path = tmp_path / "keys.yaml"

    def mount(content):
        """As the kubelet does it: a new file, and a link that is swapped."""
        version = tmp_path / f"version-{len(list(tmp_path.iterdir()))}"
        version.write_text(content)
        (tmp_path / "link").symlink_to(version)
        (tmp_path / "link").replace(path)

    async def works(key):
        return (await rig.call("GET", "/v1/models", key)).status == 200

    mount("- {name: app, key: old-secret}")
    await rig.start(keys_file=path)
    assert [await works("old-secret"), await works("new-secret")] == [True, False]

    mount("- {name: app, key: new-secret}")
    await until(lambda: works("new-secret"))
    assert not await works("old-secret")

    mount("- {name: app, key: newer-secret")
    await until(lambda: "not valid YAML" in caplog.text)
    path.unlink()
    await until(lambda: "No such file" in caplog.text)
    assert await works("new-secret")
    assert "-secret" not in caplog.text


async def test_the_gateway_does_not_start_open_when_its_keys_are_missing(rig, tmp_path):
    with pytest.raises(KeyFileError, match=r"absent\.yaml: No such file"):
        await rig.start(keys_file=tmp_path / "absent.yaml")
