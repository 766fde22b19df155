import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import snapshot_download

from tests.runtime.model_store.models import MODEL, SIZE, WEIGHTS, write
from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store import download, files


def index(*shards):
    return json.dumps({"weight_map": {f"layer{n}": shard for n, shard in enumerate(shards)}})


# What is wanted beside config.json, and what is not.
REPOSITORIES = {
    "other formats are left": (
        {"model.safetensors": "w", "tokenizer.json": "{}", "chat_template.jinja": "t"},
        ["pytorch_model.bin", "onnx/model.onnx", "onnx/vocab.json", "a.gguf", "training_args.bin"],
    ),
    "the template for tools": (
        {"model.safetensors": "w", "additional_chat_templates/tool_use.jinja": "t"},
        ["additional_chat_templates/rag.jinja"],
    ),
    "only the shards of the index": (
        {"model.safetensors.index.json": index("1.safetensors"), "1.safetensors": "w"},
        ["consolidated.safetensors", "2.safetensors", "original/tokenizer.model"],
    ),
    "Mistral's tokenizer if there is no other": (
        {"model.safetensors": "w", "tekken.json": "{}"},
        ["consolidated.safetensors", "params.json"],
    ),
    "but not as a second one": (
        {"model.safetensors": "w", "tokenizer.json": "{}"},
        ["tekken.json"],
    ),
    "pickled weights if there are no others": (
        {"pytorch_model.bin": "w", "spiece.model": "s"},
        ["tf_model.h5", "modeling.py"],
    ),
    "a vision model's processor": (
        {"model.safetensors": "w", "preprocessor_config.json": "{}", "processor_config.json": "{}"},
        ["onnx/preprocessor_config.json"],
    ),
    "the stages of sentence-transformers": (
        {
            "model.safetensors": "w",
            "modules.json": json.dumps([{"type": "t", "path": x} for x in ("", "1_P", "2_D", "3")]),
            "sentence_bert_config.json": "{}",
            "1_P/config.json": "{}",
            "2_D/config.json": "{}",
            "2_D/model.safetensors": "w",
        },
        ["2_D/pytorch_model.bin", "openvino/config.json", "train_script.py"],
    ),
}


@pytest.mark.parametrize(("wanted", "others"), REPOSITORIES.values(), ids=list(REPOSITORIES))
def test_only_what_is_needed_is_downloaded(tmp_path, hub, fetch, wanted, others):
    wanted = wanted | {"config.json": "{}"}
    hub.publish("acme/mixed", write(tmp_path / "mixed", wanted | dict.fromkeys(others, "x")))
    folder = fetch("acme/mixed").folder
    assert sorted(hub.downloads) == sorted(wanted)
    assert {name: (folder / name).read_text() for name in wanted} == wanted


def test_progress_is_in_bytes_and_moves_within_a_file(tmp_path, hub, fetch, monkeypatch):
    monkeypatch.setattr(download, "_PROGRESS_INTERVAL_S", 0.01)
    hub.bytes_per_second = 2 * SIZE
    progress = fetch("acme/a").progress
    done = [each.done_bytes for each in progress]
    total = sum(path.stat().st_size for path in (tmp_path / "source").iterdir())
    assert done == sorted(done)
    assert any(10 < each.percent < 90 for each in progress)
    assert done[-1] == progress[0].total_bytes == total


def test_a_pin_holds_when_the_branch_moves(tmp_path, hub, fetch):
    first = fetch("acme/a")
    assert first.pins == {"acme/a@main": hub.commit("acme/a")}
    moved = hub.publish("acme/a", write(tmp_path / "newer", MODEL))
    assert fetch("acme/a").commit == moved
    shutil.rmtree(tmp_path / "cache")
    assert fetch("acme/a", pins=first.pins).commit == first.commit


def test_a_pinned_and_cached_model_needs_neither_the_hub_nor_its_client(tmp_path, hub, fetch):
    first = fetch("acme/a")
    hub.requests.clear()
    program = f"""
import pathlib, sys
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore
store = ModelStore(ModelCache(pathlib.Path({str(tmp_path / "cache")!r})), {first.pins!r}, print)
print(store.fetch("acme/a", None, lambda *_: None).folder, "huggingface_hub" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert (output.split(), hub.requests) == ([str(first.folder), "False"], [])


def test_with_no_hub_a_whole_cached_model_is_used(hub, fetch):
    whole, partial = fetch("acme/a"), fetch("acme/b")
    (partial.folder / "tokenizer.json").unlink()
    hub.close()
    assert fetch("acme/a").folder == whole.folder
    for model in ("acme/b", "acme/c"):
        with pytest.raises(FatalError, match=r"HubUnreachable: .* 127.0.0.1.*HF_ENDPOINT"):
            fetch(model)


def test_the_users_own_cache_is_shared_with_other_programs(tmp_path, hub, fetch):
    own = tmp_path / "huggingface"
    theirs = snapshot_download("acme/a", cache_dir=own, endpoint=hub.url)
    ours = fetch("acme/b", user_hub_cache=own).folder
    hub.close()
    assert str(fetch("acme/a", user_hub_cache=own).folder) == theirs
    assert snapshot_download("acme/b", cache_dir=own, local_files_only=True) == str(ours)


def test_replicas_that_start_together_download_once(hub, fetch):
    hub.bytes_per_second = 5 * SIZE
    with ThreadPoolExecutor() as pool:
        replicas = list(pool.map(fetch, ["acme/a"] * 4))
    assert hub.downloads.count("model.safetensors") == 1
    assert all((each.folder / "model.safetensors").read_text() == WEIGHTS for each in replicas)


def test_a_download_that_was_cut_off_is_cleared_and_done_again(fetch):
    first = fetch("acme/a")
    blob = (first.folder / "model.safetensors").resolve()
    (first.folder / "model.safetensors").unlink()
    abandoned = blob.rename(f"{blob}.1234.incomplete")
    assert (fetch("acme/a", pins=first.pins).folder / "model.safetensors").read_text() == WEIGHTS
    assert not abandoned.exists()


ROOM_FOR_TWO = {"max_bytes": int(2.5 * SIZE)}


def test_the_model_used_longest_ago_is_evicted(fetch):
    replicas = {}
    for name in "abac":
        replicas[name] = fetch(f"acme/{name}", **ROOM_FOR_TWO)
        replicas[name].cache.close()
    assert [replicas[name].folder.exists() for name in "abc"] == [True, False, True]


def test_a_model_counts_as_used_until_its_replica_stops(fetch):
    busy, brief = fetch("acme/a", **ROOM_FOR_TWO), fetch("acme/b", **ROOM_FOR_TWO)
    brief.cache.close()
    busy.cache.close()
    fetch("acme/c", **ROOM_FOR_TWO)
    assert (busy.folder.exists(), brief.folder.exists()) == (True, False)


def test_unused_models_go_before_the_disk_is_nearly_full(fetch, disk):
    disk.total = int(3.3 * SIZE)
    replicas = []
    for name in "abc":
        replicas.append(fetch(f"acme/{name}"))
        replicas[-1].cache.close()
    assert [each.folder.exists() for each in replicas] == [False, True, True]


def test_models_in_use_may_fill_a_disk_that_needs_no_margin(fetch, disk):
    disk.total = int(2.1 * SIZE)
    assert all(each.folder.exists() for each in [fetch("acme/a"), fetch("acme/b")])


def test_a_download_that_was_given_up_frees_only_what_it_wrote(fetch, disk):
    given_up, unused = fetch("acme/a"), fetch("acme/b")
    (given_up.folder / "model.safetensors").resolve().unlink()
    given_up.cache.close()
    unused.cache.close()
    disk.total = int(1.9 * SIZE)
    fetch("acme/c")
    assert not unused.folder.exists()


def test_a_model_in_use_is_never_evicted(fetch):
    oldest, newer = fetch("acme/a", **ROOM_FOR_TWO), fetch("acme/b", **ROOM_FOR_TWO)
    with pytest.raises(FatalError, match=r"CacheFull: acme/c needs 98Ki.*capped at 244Ki"):
        fetch("acme/c", **ROOM_FOR_TWO)
    newer.cache.close()
    fetch("acme/c", **ROOM_FOR_TWO)
    assert (oldest.folder.exists(), newer.folder.exists()) == (True, False)


def test_nothing_is_evicted_in_vain(fetch):
    unused = fetch("acme/a")
    unused.cache.close()
    with pytest.raises(FatalError, match="CacheFull"):
        fetch("acme/b", max_bytes=SIZE // 2)
    assert unused.folder.exists()


def test_a_full_disk_evicts_nothing_of_the_users(tmp_path, hub, fetch, disk):
    unused = fetch("acme/a", user_hub_cache=tmp_path / "own")
    unused.cache.close()
    disk.total = SIZE // 2
    with pytest.raises(FatalError, match=r"CacheFull: .* has 49Ki free"):
        fetch("acme/b", user_hub_cache=tmp_path / "own")
    assert unused.folder.exists()
    assert hub.downloads.count("model.safetensors") == 1


def test_a_model_that_cannot_run_is_refused_before_its_weights_download(hub, fetch):
    def refuse(folder, weight_bytes):
        config = json.loads((folder / "config.json").read_text())
        raise FatalError(FailureReason.UNSUPPORTED_MODEL, f"{config['model_type']} {weight_bytes}")

    with pytest.raises(FatalError, match=f"llama {SIZE}"):
        fetch("acme/a", check=refuse)
    assert hub.downloads == ["config.json"]


FAILURES = {
    "an unknown model": ("acme/typo", None, None, "ModelNotFound: .* acme/typo.*spelling"),
    "an unknown model, with a token": ("acme/typo", None, "hf_x", "ModelNotFound"),
    "an unknown revision": ("acme/a", "v9", None, "ModelNotFound: .* no revision 'v9'"),
    "a revision like a path": ("acme/a", "..", None, "ModelNotFound"),
    "a URL": ("https://huggingface.co/acme/a", None, None, "ModelNotFound: .*owner/name"),
    "an id with a space": ("acme/a b", None, None, "ModelNotFound: .*owner/name"),
    "a missing folder": ("/no/such/folder", None, None, "ModelNotFound: .*/no/such/folder"),
    "gated, with no token": ("acme/gated", None, None, "GatedModel: .*no token.*tokenSecretRef"),
    "gated, with a wrong token": ("acme/gated", None, "hf_x", "GatedModel: .*has no access"),
    "no config": ("acme/bare", None, None, "UnsupportedModel: .*no config.json"),
    "no weights": ("acme/empty", None, None, "UnsupportedModel: .*no weights"),
    "a broken config": ("acme/broken", None, None, "UnsupportedModel: .*not valid JSON"),
}


@pytest.mark.parametrize(
    ("model", "revision", "token", "message"), FAILURES.values(), ids=list(FAILURES)
)
def test_a_failure_names_its_cause(
    tmp_path, hub, fetch, monkeypatch, model, revision, token, message
):
    hub.publish("acme/gated", tmp_path / "source", token="hf_right")
    hub.publish("acme/bare", write(tmp_path / "bare", {"model.safetensors": "w"}))
    hub.publish("acme/empty", write(tmp_path / "empty", {"config.json": "{}"}))
    hub.publish("acme/broken", write(tmp_path / "broken", MODEL | {"config.json": "{"}))
    monkeypatch.setenv("HF_TOKEN", token or "")
    with pytest.raises(FatalError, match=message):
        fetch(model, revision)


def test_a_token_works_with_the_newline_that_a_secret_often_has(tmp_path, hub, fetch, monkeypatch):
    commit = hub.publish("acme/gated", tmp_path / "source", token="hf_right")
    monkeypatch.setenv("HF_TOKEN", " hf_right\r\n")
    assert fetch("acme/gated").commit == commit


def test_a_folder_is_used_where_it_lies(tmp_path, hub, fetch):
    stored = fetch(str(tmp_path / "source"))
    assert (stored.folder, stored.commit, stored.pins) == (tmp_path / "source", None, {})
    assert hub.requests == []


def test_code_is_fetched_only_for_a_replica_that_trusts_it(tmp_path, hub, fetch):
    hub.publish("acme/code", write(tmp_path / "code", MODEL | {"modeling.py": "pass"}))
    wary = fetch("acme/code")
    assert not (wary.folder / "modeling.py").exists()
    assert (
        fetch("acme/code", pins=wary.pins, kind=files.MODEL_WITH_CODE).folder / "modeling.py"
    ).exists()
    assert hub.downloads.count("model.safetensors") == 1
    hub.requests.clear()
    for kind in (files.MODEL, files.MODEL_WITH_CODE):
        fetch("acme/code", pins=wary.pins, kind=kind)
    assert hub.requests == []


def test_an_adapter_is_pinned_and_cached_like_a_model(tmp_path, hub, fetch):
    wanted = {"adapter_config.json": "{}", "adapter_model.safetensors": "w"}
    others = {"adapter_model.bin": "x", "tokenizer.json": "x", "optimizer.pt": "x"}
    commit = hub.publish("acme/lora", write(tmp_path / "lora", wanted | others))
    pins = fetch("acme/lora", kind=files.ADAPTER).pins
    assert (pins, sorted(hub.downloads)) == ({"acme/lora@main": commit}, sorted(wanted))
    with pytest.raises(FatalError, match=r"is a LoRA adapter\. Name its base model"):
        fetch("acme/lora")
    with pytest.raises(FatalError, match=r"acme/a has no adapter_config\.json"):
        fetch("acme/a", kind=files.ADAPTER)
    hub.requests.clear()
    assert (fetch("acme/lora", pins=pins, kind=files.ADAPTER).commit, hub.requests) == (commit, [])


def test_a_folders_identity_follows_its_contents_and_not_its_place(tmp_path, fetch):
    def identity(name, changes):
        return fetch(str(write(tmp_path / name, MODEL | changes))).identity

    original = identity("original", {})
    assert identity("copy", {"README.md": "notes"}) == original
    assert (
        identity("tuned", {"model.safetensors": WEIGHTS[: SIZE // 2].ljust(SIZE, "t")}) != original
    )
    assert identity("warmer", {"generation_config.json": '{"temperature": 2}'}) != original


LLAMA_CPP = {
    "a GGUF file under any name": (
        "models/weights",
        "in GGUF, which only llama.cpp runs. Set engine",
    ),
    "an old file": ("./models/7b.bin", "old GGML format.* Get a GGUF"),
    "a file that is not there": ("/models/absent.gguf", "in GGUF"),
    "a file in a repository": ("acme/a:model-Q4_K_M.gguf", "in GGUF"),
    "a repository of them": ("acme/gguf", "such as acme/gguf:q4/model.gguf"),
}


@pytest.mark.parametrize(("model", "message"), LLAMA_CPP.values(), ids=list(LLAMA_CPP))
def test_llama_cpps_files_are_named(tmp_path, hub, fetch, monkeypatch, model, message):
    monkeypatch.chdir(write(tmp_path, {"models/weights": "GGUF\3", "models/7b.bin": "tjgg\3"}))
    hub.publish("acme/gguf", write(tmp_path / "gguf", {"config.json": "{}", "q4/model.gguf": "w"}))
    with pytest.raises(FatalError, match=f"UnsupportedQuantization: .*{message}"):
        fetch(model)
    assert hub.downloads == []


@pytest.mark.parametrize("is_hub_up", [True, False])
def test_an_entry_of_the_first_release_gets_the_files_that_it_left(tmp_path, hub, fetch, is_hub_up):
    older = MODEL | {"chat_template.jinja": "t"}
    hub.publish("acme/tools", source := write(tmp_path / "tools", older))
    first = fetch("acme/tools")
    [mark] = tmp_path.glob("cache/models/*/*.selected")
    mark.unlink()
    write(source, newer := {"tekken.json": "{}", files.TOOL_TEMPLATE: "t"})
    hub.intercept = lambda _: None if is_hub_up else (503, {})
    hub.requests.clear()
    fetch("acme/tools", pins=first.pins)
    assert sorted(hub.downloads) == (sorted(newer) if is_hub_up else [])
    hub.requests.clear()
    fetch("acme/tools", pins=first.pins)
    assert hub.requests == []
