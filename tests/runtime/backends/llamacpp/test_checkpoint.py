"""Which files a model's name stands for, and what is said of the wrong ones."""

import json
import shutil

import pytest
from huggingface_hub import constants

from tests.hub import Hub
from tests.operator.pod_templates import build, variables
from tests.tiny_gguf import llama_tensors, write_gguf, write_lora
from wakeful_api.contract.errors import FatalError
from wakeful_runtime.backends.llamacpp.checkpoint import GgufModel
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.gguf import choose_projector
from wakeful_runtime.model_store.gguf_files import beside
from wakeful_runtime.model_store.store import ModelStore

PARTS = [f"big/tiny-F32-0000{at}-of-00002.gguf" for at in (1, 2)]
OLD = "tiny.ggmlv3.q4_0.bin"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    for name in ("many/big", "one-GGUF", "old", "plain", "odd"):
        (root / name).mkdir(parents=True)
    whole = write_gguf(root / "one-GGUF/only.gguf")
    for name in ("tiny-Q4_K_M.gguf", "tiny.Q8_0.gguf", "mmproj-Q8_0.gguf"):
        shutil.copy(whole, root / "many" / name)
    write_gguf(root / "many/big/tiny-F32.gguf", tensors_a_file=12)
    write_lora(root / "odd/lora.gguf")
    write_gguf(root / "odd/projector.gguf", architecture="clip")
    content = whole.read_bytes()
    for name, written in {
        f"old/{OLD}": b"tjgg\3\0\0\0",
        "plain/config.json": b"{}",
        "odd/renamed.gguf": b"lmgg\0\0\0\0",
        "odd/first.gguf": b"GGUF\1\0\0\0" + content[8:],
        "odd/half.gguf": content[: len(content) // 2],
        "odd/head.gguf": content[:300],
        "odd/empty.gguf": b"",
        "odd/pointer.gguf": b"version https://git-lfs.github.com/spec/v1\n",
        "odd/page.gguf": b"\n<!DOCTYPE html>",
        "odd/lone-00001-of-00002.gguf": content,
    }.items():
        (root / name).write_bytes(written)
    return root


@pytest.fixture
def hub(files, tmp_path, monkeypatch):
    with Hub({f"acme/{each.name}": each for each in files.iterdir()}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
        monkeypatch.delenv("HF_TOKEN", raising=False)
        yield hub


@pytest.fixture
def fetch(files, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(files)
    caches = []

    def fetch(model, revision=None, is_adapter=False, pins=None):
        caches.append(ModelCache(tmp_path / "cache", user_hub_cache=tmp_path / "not/yet/there"))
        return GgufModel.fetch(
            ModelStore(caches[-1], pins or {}, lambda _: None),
            model,
            revision,
            is_adapter=is_adapter,
        )

    yield fetch
    for cache in caches:
        cache.close()


@pytest.mark.parametrize(
    ("model", "names"),
    [
        ("acme/many:tiny.Q8_0.gguf", ["tiny.Q8_0.gguf"]),
        ("acme/many:q8_0", ["tiny.Q8_0.gguf"]),
        ("acme/many", ["tiny-Q4_K_M.gguf"]),
        ("acme/one-GGUF", ["only.gguf"]),
        ("acme/many:F32", PARTS),
        ("acme/many:tiny-F32-00002-of-00002.gguf", PARTS),
        ("hf.co/acme/many:Q8_0", ["tiny.Q8_0.gguf"]),
        ("https://huggingface.co/acme/many/blob/main/tiny.Q8_0.gguf?x=1", ["tiny.Q8_0.gguf"]),
    ],
)
def test_only_the_file_that_is_meant_is_downloaded(fetch, hub, model, names):
    found = fetch(model)
    assert sorted(hub.downloads) == names
    assert found.path.as_posix().endswith(names[0])
    assert len(found.header.tensors) == len(llama_tensors())


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("mmproj-F32 mmproj-BF16 mmproj-F16", "mmproj-F16"),
        ("mmproj-model-f32 mmproj-model-Q8_0", "mmproj-model-Q8_0"),
        ("mmproj-Tiny-2B-f16 Tiny-7B.mmproj-Q8_0", "Tiny-7B.mmproj-Q8_0"),
        ("Tiny-7B-F16", None),
    ],
)
def test_the_projector_is_the_models_own_in_the_best_precision(names, expected):
    found = choose_projector("Tiny-7B-Q4_K_M.gguf", [f"{name}.gguf" for name in names.split()])
    assert found == (expected and f"{expected}.gguf")


@pytest.mark.parametrize(
    ("name", "model", "expected"),
    [
        ("p.gguf", "acme/many:Q8_0", ("acme/many:p.gguf", "v1")),
        ("p.gguf", "hf.co/acme/many/blob/v1/a.gguf", ("acme/many:p.gguf", "v1")),
        ("p.gguf", "s3://bucket/models/a.gguf", ("s3://bucket/models/p.gguf", None)),
        ("p.gguf", "/models/a.gguf", ("/models/p.gguf", None)),
        ("p.gguf", "a.gguf", ("./p.gguf", None)),
        ("p.gguf", "/models/", ("/models/p.gguf", None)),
        ("acme/other:p.gguf", "acme/many", ("acme/other:p.gguf", None)),
    ],
)
def test_a_bare_name_is_beside_the_model(name, model, expected):
    assert beside(name, model, "v1") == expected


def test_a_pinned_file_needs_no_hub_and_another_of_its_repository_is_another_model(fetch, hub):
    first = fetch("acme/many:Q8_0").stored
    asked = len(hub.requests)
    assert fetch("acme/many:Q8_0", pins={"acme/many@main": hub.commit("acme/many")}).stored == first
    assert len(hub.requests) == asked
    other = fetch("acme/many:Q4_K_M").stored
    assert (other.commit, other.identity == first.identity) == (first.commit, False)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        ("many/tiny.Q8_0.gguf", ["many/tiny.Q8_0.gguf"]),
        ("~/many/tiny.Q8_0.gguf", ["many/tiny.Q8_0.gguf"]),
        ("./many", ["many/tiny-Q4_K_M.gguf"]),
        ("one-GGUF", ["one-GGUF/only.gguf"]),
        (f"many/{PARTS[1]}", [f"many/{each}" for each in PARTS]),
    ],
)
def test_a_path_is_read_where_it_is(fetch, files, hub, monkeypatch, model, names):
    monkeypatch.setenv("HOME", str(files))
    assert fetch(model).stored.paths == [files / each for each in names]
    assert hub.requests == []


def test_a_claim_is_the_same_path_in_both_containers(fetch, files):
    _, adapter, server = build({"model": "pvc://models/many/tiny.Q8_0.gguf", "engine": "llamacpp"})
    model = json.loads(variables(adapter)["WAKEFUL_SETTINGS"])["model"]
    ours, theirs = (
        [mount for mount in each["volumeMounts"] if model.startswith(f"{mount['mountPath']}/")]
        for each in (adapter, server)
    )
    assert ours == theirs
    mounted = model.replace(ours[0]["mountPath"], str(files))
    assert fetch(mounted).path == files / "many/tiny.Q8_0.gguf"


@pytest.mark.slow
def test_a_bucket_gives_one_model_with_all_its_parts(fetch, files, request, monkeypatch):
    s3 = request.getfixturevalue("s3_server")
    for variable, value in s3.environment.items():
        monkeypatch.setenv(variable, value)
    url = s3.upload(files / "many", "many")
    for model, names in [(url, ["tiny-Q4_K_M.gguf"]), (f"{url}/{PARTS[0]}", PARTS)]:
        held = sorted(fetch(model).path.parent.iterdir())
        assert [x.read_bytes() for x in held] == [(files / "many" / x).read_bytes() for x in names]


GGML = "UnsupportedQuantization: .*old GGML format.* Get a GGUF.*convert_llama_ggml_to_gguf"
WRONG = {
    f"old/{OLD}": GGML,
    "odd/renamed.gguf": GGML,
    "acme/old": GGML,
    f"acme/old:{OLD}": GGML,
    "acme/plain": "UnsupportedModel: .*no GGUF file.*convert_hf_to_gguf",
    "acme/many:Q2_K": f"ModelNotFound: .*no Q2_K. Name one of: {PARTS[0]}, tiny-Q4_K_M.gguf, ",
    "acme/odd": "ModelNotFound: .*several GGUF files",
    "acme/odd:lone-00001-of-00002.gguf": "lacks lone-00002-of-00002.gguf",
    "odd/lone-00001-of-00002.gguf": "ModelNotFound: .*lone-00002-of-00002.gguf cannot be read",
    "absent.gguf": "ModelNotFound: .*absent.gguf cannot be read",
    "odd/first.gguf": "version 1 of GGUF",
    "odd/half.gguf": "cut short",
    "odd/head.gguf": "cut short",
    "odd/empty.gguf": "It is empty",
    "odd/pointer.gguf": "git lfs pull",
    "odd/page.gguf": "a web page",
    "odd/lora.gguf": "is a LoRA adapter",
    "odd/projector.gguf": "projector",
}


@pytest.mark.parametrize(("model", "words"), WRONG.items(), ids=WRONG)
def test_the_wrong_file_is_told_apart_before_any_download(fetch, hub, model, words):
    with pytest.raises(FatalError, match=words):
        fetch(model)
    assert hub.downloads == []


def test_a_model_is_no_adapter_and_a_path_has_no_revisions(fetch):
    with pytest.raises(FatalError, match=r"no LoRA adapter.*convert_lora_to_gguf"):
        fetch("one-GGUF/only.gguf", is_adapter=True)
    with pytest.raises(FatalError, match=r"InvalidSpec: .*no revisions"):
        fetch("one-GGUF/only.gguf", "main")
