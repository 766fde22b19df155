import filecmp
import os
import random
import threading
import time
import tracemalloc
from contextlib import closing
from dataclasses import replace
from uuid import uuid4

import pytest
from huggingface_hub import close_session, constants

from tests import interruptions
from tests.hub import Hub
from tests.interruptions import WEIGHT_BYTES, Proxy, write_model
from tests.runtime.model_store.models import MODEL, SIZE, write
from tests.s3_server import PRIVATE
from tests.servers import free_ports
from wakeful_api.contract.errors import FatalError
from wakeful_runtime.model_store import files, retries, transfer
from wakeful_runtime.model_store.cache import PARTIAL_SUFFIX, ModelCache
from wakeful_runtime.model_store.http import wait_of
from wakeful_runtime.model_store.store import ModelStore

PART = 20_000
CONTENT = random.Random(1).randbytes(10 * PART + 7)


@pytest.fixture
def large(tmp_path, hub, monkeypatch):
    """A model whose weights come in eleven parts."""
    monkeypatch.setattr(transfer, "_MIN_PART_BYTES", PART)
    monkeypatch.setattr(transfer, "_MAX_PART_BYTES", PART)
    folder = write(tmp_path / "large", MODEL)
    (folder / "model.safetensors").write_bytes(CONTENT)
    hub.publish("acme/large", folder)
    return folder


@pytest.fixture
def cdn(hub):
    with Hub() as hub.cdn:
        hub.cdn.repositories = hub.repositories
        yield hub.cdn


@pytest.fixture
def s3(s3_server, monkeypatch):
    for variable, value in s3_server.environment.items():
        monkeypatch.setenv(variable, value)
    return s3_server


def weights(replica):
    return (replica.folder / "model.safetensors").read_bytes()


def unfinished(root):
    return sorted(root.rglob(f"*{PARTIAL_SUFFIX}*"))


def start_of(request):
    return int(request.headers.get("Range", "=0-").partition("=")[2].partition("-")[0])


@pytest.mark.slow
@pytest.mark.parametrize("source", ["hub", "s3"])
def test_a_download_cut_five_times_and_killed_twice_fetches_little_twice(
    request, tmp_path, hub, source
):
    folder = write_model(tmp_path / "model")
    if source == "hub":
        hub.publish(model := "acme/model", folder)
        server = interruptions.hub_environment(hub), "HF_ENDPOINT"
    else:
        s3, name = request.getfixturevalue("s3"), uuid4().hex
        s3.client.put_object(Bucket=PRIVATE, Key=f"{name}/config.json", Body=b"{}")
        s3.upload_in_parts(folder / "model.safetensors", f"{name}/model.safetensors", 8 * 2**20)
        model, server = f"s3://{PRIVATE}/{name}", (s3.environment, "AWS_ENDPOINT_URL")
    outcome = interruptions.download_with_interruptions(model, tmp_path / "cache", *server)
    assert sorted(outcome.events) == ["cut"] * 5 + ["kill"] * 2
    assert WEIGHT_BYTES < outcome.fetched_bytes <= 1.1 * WEIGHT_BYTES
    assert filecmp.cmp(folder / "model.safetensors", outcome.folder / "model.safetensors", False)
    assert unfinished(tmp_path) == []


@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(tmp_path, hub, fetch, disk):
    hub.publish("acme/model", write_model(tmp_path / "model", 40 * 2**20))
    disk.total = 2**30
    fetch("acme/a")
    tracemalloc.start()
    try:
        fetch("acme/model")
        assert tracemalloc.get_traced_memory()[1] < 6 * 2**20
    finally:
        tracemalloc.stop()


def test_the_ranges_of_a_file_are_read_at_once(hub, fetch, large):
    together = threading.Barrier(7, timeout=30)
    hub.intercept = lambda request: 0 < start_of(request) < 8 * PART and together.wait() < 0
    assert weights(fetch("acme/large")) == CONTENT
    assert not together.broken


def fail_at_the_last_part(tmp_path, hub, fetch):
    def refuse_once_the_others_are_in(request):
        if start_of(request) == 10 * PART:
            (path, _) = unfinished(tmp_path)
            while path.read_bytes()[: 10 * PART] != CONTENT[: 10 * PART]:
                time.sleep(0.01)
            return 503, {}
        return None

    hub.intercept = refuse_once_the_others_are_in
    with pytest.raises(FatalError, match=r"HubUnreachable: .*status 503"):
        fetch("acme/large")
    hub.intercept, hub.sent_bytes = lambda _: None, 0
    return unfinished(tmp_path)


def test_the_next_start_fetches_only_what_is_missing(tmp_path, hub, fetch, large):
    fail_at_the_last_part(tmp_path, hub, fetch)
    assert (weights(fetch("acme/large")), hub.sent_bytes) == (CONTENT, 7)


def test_a_part_that_a_crash_of_the_node_lost_is_fetched_again(tmp_path, hub, fetch, large):
    path, _ = fail_at_the_last_part(tmp_path, hub, fetch)
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes(100), 3 * PART + 50)
    assert (weights(fetch("acme/large")), hub.sent_bytes) == (CONTENT, PART + 7)


def test_an_unfinished_file_that_nobody_wants_goes_after_a_day(tmp_path, hub, fetch, large):
    path, _ = fail_at_the_last_part(tmp_path, hub, fetch)
    old, recent = (path.with_stem(name) for name in ("old", "recent"))
    for each in (old, recent):
        each.write_text("x")
    for each in (old, path):
        os.utime(each, (0, time.time() - 25 * 3600))
    fetch("acme/large")
    assert (unfinished(tmp_path), hub.sent_bytes) == ([recent], 7)


@pytest.mark.slow
def test_a_connection_may_be_cut_any_number_of_times_while_it_advances(hub, fetch, large):
    sent = threading.local()  # The server has a thread for each connection.
    hub.alter = lambda chunk: (
        b"" if vars(sent).setdefault("first", chunk) is not chunk else chunk[:2000]
    )
    assert weights(fetch("acme/large")) == CONTENT
    assert hub.sent_bytes == len(CONTENT) + len(MODEL["config.json"])


def test_a_server_without_ranges_is_read_in_one_piece(tmp_path, hub, fetch, large, caplog):
    hub.has_ranges = False
    assert weights(fetch("acme/large")) == CONTENT
    assert "ignores ranges" in caplog.text
    assert unfinished(tmp_path) == []


def test_content_that_is_not_what_was_listed_never_enters_the_cache(tmp_path, hub, fetch):
    hub.alter = lambda chunk: chunk.replace(b"w", b"v")
    with pytest.raises(
        FatalError, match=r"model\.safetensors of acme/a came with the digest sha256"
    ):
        fetch("acme/a")
    assert [*tmp_path.glob("cache/**/model.safetensors"), *unfinished(tmp_path)] == []


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_byte_that_changed_on_the_way_costs_one_more_read(hub, fetch, name):
    flips = iter([MODEL[name][:1].encode()])
    start = MODEL[name][:5].encode()
    hub.alter = lambda chunk: (
        b"?" + chunk[1:] if chunk.startswith(start) and next(flips, 0) else chunk
    )
    assert (fetch("acme/a").folder / name).read_text() == MODEL[name]
    assert hub.downloads.count(name) == 2


def test_a_mirror_may_make_up_the_ids_of_small_files(hub, fetch, monkeypatch, caplog):
    monkeypatch.setattr("tests.hub._hash", lambda *_: "0" * 40)
    folder = fetch("acme/a").folder
    assert {name: (folder / name).read_text() for name in MODEL} == MODEL
    assert "taken to be no digest" in caplog.text


@pytest.mark.parametrize("part_bytes", [None, 5 * 2**20])
@pytest.mark.slow
def test_s3s_etags_find_a_changed_byte(tmp_path, s3, fetch, disk, monkeypatch, caplog, part_bytes):
    folder, name, disk.total = write_model(tmp_path / "model", 6 * 2**20), uuid4().hex, 2**30
    url = s3.upload(folder, name)
    if part_bytes:
        s3.upload_in_parts(folder / "model.safetensors", f"{name}/model.safetensors", part_bytes)
    flips = iter([True])

    def flip(data):
        if proxy.sent_bytes > 2**20 and next(flips, False):
            return bytes([data[0] ^ 1]) + data[1:]
        return data

    with Proxy(s3.url, flip) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        assert weights(fetch(url)) == (folder / "model.safetensors").read_bytes()
    assert ("Reading it again" in caplog.text, "no digest" in caplog.text) == (True, False)


@pytest.mark.slow
def test_an_object_replaced_between_two_ranges_is_noticed(s3, fetch, large, monkeypatch):
    monkeypatch.setattr(transfer, "_CONNECTIONS", 1)
    url, once = s3.upload(large, name := uuid4().hex), iter([True])

    def replace_object(data):
        if proxy.sent_bytes > 3 * PART and next(once, False):
            key = f"{name}/model.safetensors"
            s3.client.put_object(Bucket=PRIVATE, Key=key, Body=CONTENT[::-1])
        return data

    with Proxy(s3.url, replace_object) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        with pytest.raises(FatalError, match="changed while it was read"):
            fetch(url)
        assert weights(fetch(url)) == CONTENT[::-1]


def test_the_cdn_gets_no_token_and_its_urls_are_renewed(hub, cdn, fetch, large, monkeypatch):
    def expire(request):
        cdn.signature = int(start_of(request) >= 5 * PART)

    monkeypatch.setattr(transfer, "_CONNECTIONS", 1)
    monkeypatch.setenv("HF_TOKEN", "hf_right")
    hub.publish("acme/gated", large, token="hf_right")
    cdn.intercept = expire
    assert weights(fetch("acme/gated")) == CONTENT
    assert (hub.tokens, cdn.tokens) == ({"hf_right"}, {""})
    assert hub.downloads.count("model.safetensors") == 2


@pytest.mark.parametrize("status", [None, 403])
def test_a_blocked_cdn_is_named_without_its_signature(hub, cdn, fetch, status):
    cdn.intercept = lambda _: (status, {})
    if not status:
        cdn.close()
    with pytest.raises(FatalError, match="HubUnreachable") as caught:
        fetch("acme/a")
    hub_host, cdn_host = (each.url.removeprefix("http://") for each in (hub, cdn))
    assert f"fetched from {cdn_host} (" in str(caught.value)
    assert f"{hub_host} sends downloads there" in str(caught.value)
    assert "signature" not in str(caught.value)


def test_the_hubs_own_sentence_is_kept(hub, fetch, monkeypatch):
    sentence = "Please enable access to public gated repositories in your fine-grained token."
    hub.intercept = lambda request: (
        "/resolve/" in request.path and (403, {"X-Error-Message": sentence})
    )
    for token in ("hf_x", ""):
        monkeypatch.setenv("HF_TOKEN", token)
        with pytest.raises(FatalError, match=sentence):
            fetch("acme/a")


@pytest.mark.parametrize("route", ["/revision/", "/tree/", "/resolve/"])
def test_a_rate_limit_is_waited_out(hub, fetch, monkeypatch, route):
    refusals, delays_s = iter([(429, {"RateLimit": '"api";r=0;t=240'})] * 3), []
    delay_after = retries.Backoff.delay_after
    monkeypatch.setattr(
        retries.Backoff, "delay_after", lambda *given: delays_s.append(delay_after(*given)) or 0
    )
    hub.intercept = lambda request: route in request.path and next(refusals, None)
    assert len(weights(fetch("acme/a"))) == SIZE
    assert delays_s == [241] * 3


def test_a_rate_limit_that_lasts_advises_a_token(hub, fetch):
    hub.intercept = lambda _: (429, {"Retry-After": "3600", "X-Error-Message": "We had to."})
    with pytest.raises(FatalError, match=r'limits the rate.*"We had to\." Give a token'):
        fetch("acme/a")


def test_retry_after_may_be_a_date(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 0)
    assert wait_of({"Retry-After": "Thu, 01 Jan 1970 00:01:00 GMT"}) == 60
    assert wait_of({"Retry-After": "soon", "RateLimit": '"api";r=5;t=9'}) is None


def test_a_silent_connection_is_given_up(hub, fetch, monkeypatch):
    monkeypatch.setattr("wakeful_runtime.model_store.hub._READ_TIMEOUT_S", 0.2)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0)
    is_over = threading.Event()
    hub.alter = lambda chunk: is_over.wait() and b""
    with pytest.raises(FatalError, match=r"HubUnreachable: .*timed out"):
        fetch("acme/a")
    is_over.set()


def test_offline_mode_makes_no_call(hub, fetch, monkeypatch):
    cached = fetch("acme/a")
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch("acme/a").folder == cached.folder
    (cached.folder / "model.safetensors").unlink()
    with pytest.raises(FatalError, match="offline mode"):
        fetch("acme/a", pins=cached.pins)
    assert hub.requests == []


def test_a_new_commit_shares_the_weights_in_the_users_cache(tmp_path, hub, fetch):
    first = fetch("acme/a", user_hub_cache=tmp_path / "own")
    hub.publish("acme/a", write(tmp_path / "newer", MODEL | {"config.json": "{}"}))
    second = fetch("acme/a", user_hub_cache=tmp_path / "own")
    assert (first.commit != second.commit, weights(first) == weights(second)) == (True, True)
    assert hub.downloads.count("model.safetensors") == 1


TOKENIZERS = {
    "none": ({}, False),
    "only its config": ({"tokenizer_config.json": '{"tokenizer_class": "Qwen2Tokenizer"}'}, False),
    "Mistral's": ({"tekken.json": "{}"}, True),
    "SentencePiece": ({"tokenizer.model": "s"}, True),
    "bytes": ({"tokenizer_config.json": '{"tokenizer_class": "ByT5Tokenizer"}'}, True),
    "code": ({"tokenizer_config.json": '{"auto_map": {}}'}, True),
}


@pytest.mark.parametrize(("extras", "is_enough"), TOKENIZERS.values(), ids=list(TOKENIZERS))
def test_a_missing_tokenizer_is_known_before_the_weights(tmp_path, hub, fetch, extras, is_enough):
    hub.publish("acme/model", write(tmp_path / "model", MODEL | extras))
    kind = replace(files.MODEL, needs_tokenizer=True)
    if is_enough:
        fetch("acme/model", kind=kind)
    else:
        with pytest.raises(FatalError, match="UnsupportedModel: acme/model has no tokenizer"):
            fetch("acme/model", kind=kind)
    assert ("model.safetensors" in hub.downloads) == is_enough


def test_a_proxy_carries_every_call(hub, fetch, monkeypatch):
    """The stand-in ignores a request's host, so it can be the proxy for a Hub that is not there."""
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("http_proxy", hub.url)
    monkeypatch.setenv("no_proxy", "elsewhere.invalid")
    close_session()
    try:
        assert len(weights(fetch("acme/a"))) == SIZE
    finally:
        close_session()


@pytest.mark.slow
def test_mlflows_artifact_proxy_is_resumed(tmp_path, mlflow_server, monkeypatch):
    folder, name = write_model(tmp_path / "logged", size := 8 * 2**20), uuid4().hex
    client, cuts = mlflow_server.client, [size // 3, size // 3 * 2]
    client.log_artifacts(run := client.create_run("0").info.run_id, folder, "model")
    client.create_registered_model(name)
    client.create_model_version(name, f"runs:/{run}/model", run)

    def cut(data):
        if cuts and proxy.sent_bytes > cuts[0]:
            del cuts[0]
            proxy.cut()
        return data

    with Proxy(mlflow_server.url, cut) as proxy, closing(ModelCache(tmp_path / "cache")) as cache:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.url)
        fetched = ModelStore(cache, {}).remote.fetch_all(f"models:/{name}/1")
    assert filecmp.cmp(folder / "model.safetensors", fetched / "model.safetensors", False)
    assert (cuts, proxy.sent_bytes < 1.1 * size) == ([], True)
