"""Models in a real S3 server and a real MLflow registry, which all the tests here share."""

import asyncio
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from uuid import uuid4

import pytest

from tests.hub import Hub
from tests.runtime.backends.external.api import KEY, Api, opened, whole
from tests.s3_server import PRIVATE, PUBLIC, SECRET_KEY
from tests.servers import free_ports
from tests.tiny_models import write_tiny_model
from wakeful_api.contract import scoring
from wakeful_api.contract.errors import FatalError, RequestError
from wakeful_api.contract.generation import GenerateRequest, Token
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.running import RunRequest
from wakeful_api.contract.vectors import EmbedRequest
from wakeful_runtime.backends.builtin.backend import BuiltinBackend
from wakeful_runtime.backends.mlflow.factory import create_mlflow_backend
from wakeful_runtime.model_store import files, retries
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.tuning import Tuning

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::FutureWarning")]

SIZE = 100_000
POET = [{"role": "system", "content": "あなたは詩人です。"}, {"role": "user", "content": "{line}"}]
TUNING = Tuning(threads=1, kv_cache_bytes=2**22)


@pytest.fixture
def s3(request, monkeypatch):
    return reach(request.getfixturevalue("s3_server"), monkeypatch)


@pytest.fixture
def mlflow(request, monkeypatch):
    return reach(request.getfixturevalue("mlflow_server"), monkeypatch)


def reach(server, monkeypatch):
    monkeypatch.setattr(retries, "_DELAYS_S", (0,))
    for variable, value in server.environment.items():
        monkeypatch.setenv(variable, value)
    return server


@pytest.fixture
def name():
    return f"main.ml.m{uuid4().hex[:8]}"


@pytest.fixture
def nowhere():
    return f"http://127.0.0.1:{free_ports(1)[0]}"


@pytest.fixture
def source(tmp_path):
    """As much of a model as the store looks at, and files that it has no use for."""
    contents = {
        "config.json": "{}",
        "model.safetensors": "w" * SIZE,
        "optimizer.pt": "o",
        "a/b": "",
    }
    for name, text in contents.items():
        (path := tmp_path / "source" / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
    return tmp_path / "source"


@pytest.fixture
def stores(tmp_path):
    caches = []

    def new(cache="cache", pins=None, on_download=lambda _: None, **options):
        caches.append(ModelCache(tmp_path / cache, **options))
        return ModelStore(caches[-1], pins or {}, on_download)

    new.close = lambda: [cache.close() for cache in caches]
    yield new
    new.close()


def fetch(store, model, kind=files.MODEL):
    return store.fetch(model, None, lambda *_: None, kind)


def failure_of(call, *arguments):
    with pytest.raises(FatalError) as caught:
        call(*arguments)
    return str(caught.value)


def test_a_bucket_gives_the_files_that_are_read_with_progress(s3, source, stores, name):
    shown = []
    store = stores(on_download=shown.append)
    stored = fetch(store, url := s3.upload(source, name) + "/")
    assert {path.name for path in stored.folder.iterdir()} == {"config.json", "model.safetensors"}
    assert (stored.folder / "model.safetensors").read_text() == "w" * SIZE
    assert (shown[-1].done_bytes, shown[-1].total_bytes) == (SIZE + 2, SIZE + 2)
    assert store.pins == {url: stored.commit}


def test_a_pin_holds_when_the_bucket_changes_or_is_gone(
    s3, source, stores, name, nowhere, monkeypatch
):
    first = fetch(store := stores(), url := s3.upload(source, name))
    (source / "model.safetensors").write_text("v" * SIZE)
    s3.upload(source, name)
    assert "has changed since" in failure_of(fetch, stores("cold", store.pins), url)
    second = fetch(stores(), url)
    assert (second.folder / "model.safetensors").read_text() == "v" * SIZE
    monkeypatch.setenv("AWS_ENDPOINT_URL", nowhere)
    assert fetch(stores(pins=store.pins), url) == first
    monkeypatch.setattr(retries, "_DELAYS_S", ())
    assert fetch(stores(), url) == second
    assert "StorageUnreachable" in failure_of(fetch, stores("cold"), url)


def test_an_object_replaced_in_mid_download_leaves_no_mixture(s3, source, stores, name):
    def replace_weights(folder, size):
        s3.client.put_object(Bucket=PRIVATE, Key=f"{name}/model.safetensors", Body=b"v" * SIZE)

    url = s3.upload(source, name)
    assert "changed while it was read" in failure_of(stores().fetch, url, None, replace_weights)
    assert (fetch(stores(), url).folder / "model.safetensors").read_text() == "v" * SIZE


def test_remote_models_share_the_cache_and_its_cap(s3, source, stores, name):
    first, second = (s3.upload(source, f"{name}/{each}") for each in "12")
    cap = {"max_bytes": SIZE * 3 // 2}
    with ThreadPoolExecutor() as pool:
        [stored] = set(pool.map(fetch, [stores(**cap) for _ in range(3)], [first] * 3))
    assert "CacheFull" in failure_of(fetch, stores(**cap), second)
    stores.close()
    fetch(stores(**cap), second)
    assert not stored.folder.exists()


def test_each_way_to_miss_a_bucket_has_its_reason(s3, source, stores, name, monkeypatch, tmp_path):
    url, public = s3.upload(source, name), s3.upload(source, name, PUBLIC)
    assert "ModelNotFound: There are no files" in failure_of(fetch, stores(), f"{url}-typo")
    assert "ModelNotFound" in failure_of(fetch, stores(), "s3://no-such-bucket/m")
    assert "no adapter_config.json" in failure_of(fetch, stores(), url, files.ADAPTER)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{SECRET_KEY}-not")
    refused = failure_of(fetch, stores(), url)
    assert refused.startswith("AccessDenied")
    assert SECRET_KEY not in refused
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "needs credentials" in failure_of(fetch, stores(), url)
    assert fetch(stores(), public).commit


def describe(store, model):
    return store.remote.describe(model)


def test_a_version_is_pinned_and_then_needs_no_registry(mlflow, stores, name, nowhere, monkeypatch):
    for model in ("one", "two"):
        mlflow.log_openai(name, model=model)
    mlflow.set_alias(name, "champion", "1")
    first = describe(store := stores(), alias := f"models:/{name}@champion")
    mlflow.set_alias(name, "champion", "2")

    def upstream(*arguments):
        return describe(*arguments).read("model.yaml")["model"]

    assert upstream(stores("cold", store.pins), alias) == "one"
    assert upstream(stores(), alias) == upstream(stores(), f"models:/{name}/latest") == "two"
    mlflow.client.delete_registered_model(name)
    mlflow.log_openai(name, model="again")
    assert upstream(stores(), f"models:/{name}/1") == "again"
    assert "has changed since" in failure_of(describe, stores("colder", store.pins), alias)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", nowhere)
    assert describe(stores(pins=store.pins), alias) == first
    assert "RegistryUnreachable" in failure_of(describe, stores("coldest"), alias)


def test_a_runs_artifacts_are_found_as_mlflow_2_logged_them(mlflow, stores, name, tmp_path):
    (folder := tmp_path / "logged/a b").mkdir(parents=True)
    (folder / "é+.txt").write_text("odd")
    (folder.parent / "MLmodel").write_text("flavors: {sklearn: {}}")
    client, model = mlflow.client, f"models:/{name}/1"
    run = client.create_run("0").info.run_id
    client.log_artifacts(run, folder.parent, "model")
    client.create_registered_model(name)
    for path in ("model", "model/a b"):
        client.create_model_version(name, f"runs:/{run}/{path}", run)
    assert (stores().remote.fetch_all(model) / "a b/é+.txt").read_text() == "odd"
    assert "no MLmodel file" in failure_of(describe, stores(), f"models:/{name}/2")
    for missing in (f"{name}/3", f"{name}@none", f"{name}/Production", "nobody/1"):
        assert "ModelNotFound: The registry lacks" in failure_of(
            describe, stores(), f"models:/{missing}"
        )


async def test_the_token_goes_to_the_registry_alone(stores, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    assert "mlflow.trackingUri" in failure_of(describe, stores(), "models:/a/1")
    async with Api.start() as registry, Api.start() as other:
        registry.answers = [whole({}, 302, Location=other.url)]
        other.answers = [whole({}, 401)]
        monkeypatch.setenv("MLFLOW_TRACKING_URI", registry.url)
        monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", f"{KEY}\n")
        refused = await asyncio.to_thread(failure_of, describe, stores(), "models:/a/1")
    assert refused.startswith("AccessDenied")
    assert KEY not in refused
    sent = [api.requests[0].headers.get("Authorization") for api in (registry, other)]
    assert sent == [f"Bearer {KEY}", None]


@pytest.fixture
def serve(tmp_path):
    @asynccontextmanager
    async def start(model, **fields):
        settings, cache = (
            RuntimeSettings(model=str(model), **fields),
            ModelCache(tmp_path / "cache"),
        )
        replica = (
            await create_mlflow_backend(settings, cache, pins={}, tuning=TUNING, limits=Limits())
            if settings.model.startswith("models:/")
            else BuiltinBackend(settings, cache, pins={}, tuning=TUNING)
        )
        async with opened(replica):
            yield replica
        cache.close()

    return start


async def text_of(replica, **request):
    events = replica.generate(GenerateRequest(**request))
    return "".join([each.text async for each in events if isinstance(each, Token)])


async def refusal_of(serving):
    with pytest.raises(FatalError) as caught:
        async with serving:
            pass
    return str(caught.value)


@pytest.fixture
async def api(monkeypatch):
    async with Api.start() as api:
        monkeypatch.setenv("OPENAI_API_BASE", api.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield api


async def test_the_openai_flavor_asks_what_mlflow_itself_asks(mlflow, api, serve, name):
    import pandas
    from mlflow.models import infer_signature
    from mlflow.pyfunc import load_model

    signature = infer_signature(["x"], params={"temperature": 0.25, "max_tokens": 9})
    model = f"models:/{name}/{mlflow.log_openai(name, messages=POET, signature=signature)}"
    api.answers = [whole({"choices": [{"message": {"content": "Hello"}}]})]
    frame = pandas.DataFrame({"unnamed": ["At {dawn}"]})
    assert await asyncio.to_thread(lambda: load_model(model).predict(frame)) == ["Hello"]
    async with serve(model) as replica:
        info = await replica.info()
        assert await text_of(replica, messages=[], columns={"line": "At {dawn}"}) == "Hello"
        await text_of(replica, prompt="At dusk", max_tokens=3)
        with pytest.raises(RequestError, match="cannot embed"):
            await replica.embed(EmbedRequest(inputs=["a"]))
    theirs, ours, other = api.bodies
    assert ours == theirs | {"stream": True, "stream_options": {"include_usage": True}}
    assert (other["messages"][1]["content"], other["max_tokens"]) == ("At dusk", 3)
    assert api.requests[1].headers["Authorization"] == f"Bearer {KEY}"
    assert (info.signature.columns, set(info.signature.params)) == (
        ["line"],
        {"temperature", "max_tokens"},
    )
    assert info.pins == {model: info.model.commit}
    assert "quantize does not apply" in await refusal_of(serve(model, quantize="int8"))


async def test_the_openai_flavors_other_tasks(mlflow, api, serve, name, monkeypatch):
    mlflow.log_openai(name, task="completions", prompt="{a}+{b}")
    mlflow.log_openai(name, task="embeddings")
    async with serve(f"models:/{name}/1") as replica:
        await text_of(replica, messages=[], columns={"a": "1", "b": "2"})
    assert (api.requests[0].path, api.bodies[0]["prompt"]) == ("/v1/completions", "1+2")
    api.answers = [whole({"data": [{"embedding": [1, 2]}]})]
    async with serve(f"models:/{name}/2") as replica:
        assert (await replica.info()).model.task == "embed"
        assert (await replica.embed(EmbedRequest(inputs=["a"]))).vectors == [[1, 2]]
    monkeypatch.delenv("OPENAI_API_BASE")
    monkeypatch.delenv("OPENAI_API_KEY")
    assert "SecretMissing" in await refusal_of(serve(f"models:/{name}/1"))


def pipeline_of(folder, *, is_adapted=False):
    import peft
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    if is_adapted:
        torch.manual_seed(0)
        config = peft.LoraConfig(
            target_modules="all-linear", init_lora_weights=False, lora_alpha=64
        )
        model = peft.get_peft_model(model, config)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)


def continuation(pipeline, prompt):
    [reply] = pipeline(prompt, max_new_tokens=8, do_sample=False, return_full_text=False)
    return reply["generated_text"]


GREEDY = {"model_config": {"max_new_tokens": 8, "do_sample": False}}


async def test_the_transformers_flavor_runs_from_artifacts_on_s3(
    mlflow, s3, serve, name, tiny_llama
):
    pipeline = pipeline_of(tiny_llama)
    mlflow.log(
        "transformers",
        name,
        artifact_location=f"s3://{PRIVATE}/{name}",
        transformers_model=pipeline,
        prompt_template="Q: {prompt} A:",
        **GREEDY,
    )
    async with serve(model := f"models:/{name}/1") as replica:
        assert (await replica.info()).signature.columns == ["prompt"]
        answer = await text_of(replica, messages=[], columns={"prompt": "{x}"})
    assert answer == continuation(pipeline, "Q: {x} A:")
    assert "Remove spec.engine" in await refusal_of(serve(model, engine="external"))


async def test_an_adapter_runs_on_a_base_that_is_only_named(
    mlflow, s3, serve, name, tiny_llama, tmp_path, monkeypatch
):
    pipeline = pipeline_of(tiny_llama, is_adapted=True)
    expected = continuation(pipeline, "Hi")
    assert expected != continuation(pipeline_of(tiny_llama), "Hi")
    pipeline.model.save_pretrained(tmp_path / "adapter")
    with Hub() as hub:
        commit = hub.publish("acme/base", tiny_llama)
        hub.publish("acme/base", write_tiny_model(tmp_path / "newer", seed=1))
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        # MLflow would ask the real Hub for these.
        monkeypatch.setattr(
            "mlflow.transformers.flavor_config.get_latest_commit_for_repo", lambda _: commit
        )
        monkeypatch.setattr("mlflow.transformers.is_valid_hf_repo_id", lambda _: True)
        monkeypatch.setattr("mlflow.transformers._fetch_model_card", lambda _: None)
        pipeline.model.get_base_model().name_or_path = pipeline.tokenizer.name_or_path = "acme/base"
        mlflow.log("transformers", name, transformers_model=pipeline, **GREEDY)
        async with serve(f"models:/{name}/1") as replica:
            assert await text_of(replica, prompt="Hi") == expected
    adapters = [
        {"name": "s3", "model": s3.upload(tmp_path / "adapter", f"{name}/adapter")},
        {"name": "registered", "model": f"models:/{name}/1"},
    ]
    base = s3.upload(tiny_llama, f"{name}/base")
    async with serve(base, adapters=adapters, speculate={"model": base}) as replica:
        for each in adapters:
            asked = {"adapter": each["name"], "max_tokens": 8, "sampling": {"temperature": 0}}
            assert await text_of(replica, prompt="Hi", **asked) == expected


async def test_a_chat_pipeline_finds_its_base_in_a_folder(mlflow, serve, name, tiny_llama):
    pipeline = pipeline_of(tiny_llama, is_adapted=True)
    base = {"task": "llm/v1/chat", "base_model_path": str(tiny_llama)}
    mlflow.log("transformers", name, transformers_model=pipeline, **base, **GREEDY)
    async with serve(f"models:/{name}/1") as replica:
        answer = await text_of(replica, messages=[], columns={"content": "Hi"})
    chat = pipeline.tokenizer.apply_chat_template(
        [{"role": "user", "content": "Hi"}], tokenize=False, add_generation_prompt=True
    )
    assert answer == continuation(pipeline, chat)


async def test_a_feature_extraction_pipeline_embeds(mlflow, serve, name, tiny_llama, tmp_path):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_llama)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path / "bert")
    pipeline = transformers.pipeline(
        "feature-extraction", str(tmp_path / "bert"), tokenizer=tokenizer
    )
    mlflow.log("transformers", name, transformers_model=pipeline)
    async with serve(f"models:/{name}/1") as replica:
        [vector] = (await replica.embed(EmbedRequest(inputs=["Hi"], normalize=False))).vectors
    assert vector == pytest.approx(
        pipeline("Hi", return_tensors=True)[0].mean(0).tolist(), abs=1e-3
    )


DOUBLER = """
import mlflow

class Doubler(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        return [2 * int(text) for text in model_input["text"]]

mlflow.models.set_model(Doubler())
"""


async def test_a_pyfunc_model_runs_in_mlflows_scoring_server(
    mlflow, serve, name, tmp_path, monkeypatch
):
    from mlflow.models import infer_signature

    (script := tmp_path / "doubler.py").write_text(DOUBLER)
    mlflow.log("pyfunc", name, python_model=str(script), signature=infer_signature({"text": "1"}))
    model = f"models:/{name}/1"
    assert "spec.image" in await refusal_of(serve(model))

    async def score(*rows):
        request = RunRequest(id="job", input={"dataframe_records": rows})
        return [event async for event in replica.run_job(request)][-1]

    monkeypatch.setenv(scoring.FOLDER_VARIABLE, str(tmp_path))
    _, *arguments = scoring.command()
    without_packages = [sys.executable, "-S", *arguments]
    subprocess.run(without_packages, env=os.environ | {"PYTHONPATH": ""}, capture_output=True)
    assert "No module named 'mlflow'" in await refusal_of(serve(model))
    with subprocess.Popen([sys.executable, *arguments], cwd=tmp_path) as server:
        try:
            async with serve(model) as replica:
                assert (await score({"text": "1"}, {"text": "4"})).output == {"predictions": [2, 8]}
                assert (await score({"text": "x"})).error.startswith("ValueError")
                with pytest.raises(RequestError, match=r"missing inputs \['text'\]"):
                    await score({"other": "1"})
        finally:
            server.kill()


def test_a_warm_wake_of_the_openai_flavor_imports_nothing_heavy(mlflow, stores, name, tmp_path):
    mlflow.log_openai(name)
    describe(store := stores(), model := f"models:/{name}/1")
    script = f"""
import asyncio, pathlib, sys
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.backends.mlflow.factory import create_mlflow_backend
from wakeful_runtime.model_store.cache import ModelCache
cache, settings = ModelCache(pathlib.Path("cache")), RuntimeSettings(model="{model}")
pins = {json.dumps(store.pins)}
asyncio.run(create_mlflow_backend(settings, cache, pins=pins, tuning=None, limits=None))
print(*sys.modules)
"""
    environment = {"OPENAI_API_BASE": "http://127.0.0.1/v1"}
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert "wakeful_runtime.backends.mlflow.openai" in output
    assert not {"torch", "numpy", "mlflow", "botocore"} & set(output.split())
