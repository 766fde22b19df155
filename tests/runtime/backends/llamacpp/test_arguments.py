"""From settings and a GGUF's header to the command line of llama-server."""

import csv
import subprocess

import gguf
import pytest

from tests.programs import program
from tests.tiny_gguf import write_gguf, write_lora
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.backends.llamacpp import arguments
from wakeful_runtime.backends.llamacpp.checkpoint import GgufFiles
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.tuning import Tuning

TOKEN_BYTES = 2 * 2 * 2 * 32  # in 16 bits, for two layers, a key and a value of 32 numbers
GIVEN = object()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gguf")
    write_gguf(folder / "short.gguf")
    write_gguf(folder / "long.gguf", context=2**17)
    for name, pooling in [("embedder", gguf.PoolingType.CLS), ("ranker", gguf.PoolingType.RANK)]:
        write_gguf(folder / f"{name}.gguf", describe=lambda x, how=pooling: x.add_pooling_type(how))
    write_lora(folder / "tuned.gguf")
    write_lora(folder / 'a, "b".gguf', seed=7)
    return folder


@pytest.fixture
def plan(folder, monkeypatch):
    monkeypatch.chdir(folder)

    def build(model="short.gguf", tuning=None, **fields):
        settings = RuntimeSettings(model=model, engine="llamacpp", **fields)
        given = arguments.validate(settings)
        files = GgufFiles.fetch(ModelStore(None, {}, print), settings)
        return arguments.build_config(settings, given, files, Tuning(threads=3, **(tuning or {})))

    return build


def value(plan, flag):
    words = plan.arguments
    assert words.count(flag) <= 1
    return [*words, ""][words.index(flag) + 1] if flag in words else None


LONG = {"model": "long.gguf"}
TUNED = [{"name": "tuned", "model": "tuned.gguf"}]
YARN = {"rope_scaling": {"type": "yarn", "factor": 4}}
MAPPED = {
    "a short context for every slot": ({}, {"--ctx-size": "4096", "--parallel": "8"}),
    "a long one is not taken whole": (LONG, {"--ctx-size": "8192", "--cache-ram": "2"}),
    "unless it is asked for": (LONG | {"max_context": 50_000}, {"--ctx-size": "50000"}),
    "a context for each of fewer slots": (
        {"max_context": 100, "tuning": {"capacity": 2}},
        {"--ctx-size": "200", "--parallel": "2"},
    ),
    "or of the user's slots": (
        {"engine_args": ["-np", "16"]},
        {"--ctx-size": "8192", "--parallel": None, "-np": "16"},
    ),
    "a cache in bytes": ({"tuning": {"kv_cache_bytes": 999 * TOKEN_BYTES}}, {"--ctx-size": "999"}),
    "a cache in tokens": ({"tuning": {"kv_cache_tokens": 700}}, {"--ctx-size": "700"}),
    "a cache of the user's": ({"engine_args": ["-c 640"]}, {"--ctx-size": None, "-c": "640"}),
    "threads": ({}, {"--threads": "3"}),
    "the user's threads": ({"engine_args": ["-t=5"]}, {"--threads": None, "-t": "5"}),
    "no GPU": ({}, {"--gpu-layers": None}),
    "a GPU takes every layer": ({"gpus": 1}, {"--gpu-layers": "all"}),
    "or some": (
        {"gpus": 1, "engine_args": ["--n_gpu_layers=20"]},
        {"--gpu-layers": None, "--n-gpu-layers": "20"},
    ),
    "a main GPU and a split": (
        {"gpus": 2, "engine_args": ["--main-gpu", "1", "--tensor-split=3,1", "-sm row"]},
        {"--gpu-layers": "all", "--main-gpu": "1", "--tensor-split": "3,1", "-sm": "row"},
    ),
    "a negative value": ({"engine_args": ["-cram", "-1"]}, {"--cache-ram": None, "-cram": "-1"}),
    "a language model does not embed": ({}, {"--embeddings": None, "--pooling": None}),
    "unless it is told to": ({"engine_args": ["--embedding"]}, {"--pooling": "mean"}),
    "an embedding model reads a text in one step": (
        {"model": "embedder.gguf", "max_context": 300},
        {"--embeddings": GIVEN, "--pooling": None, "--ubatch-size": "300", "--ctx-size": "300"},
    ),
    "a reranker": ({"model": "ranker.gguf"}, {"--embeddings": GIVEN, "--pooling": "rank"}),
    "stretched positions": (
        YARN | {"max_context": 2048},
        {"--rope-scaling": "yarn", "--rope-scale": "4.0", "--yarn-orig-ctx": "512"}
        | {"--override-kv": "llama.context_length=int:2048"},
    ),
    "n-gram speculation": (
        {"speculate": 5},
        {"--spec-type": "ngram-simple", "--spec-ngram-simple-size-m": "5"},
    ),
    "a draft model": (
        {"speculate": {"model": "long.gguf", "tokens": 2}},
        {"--model-draft": GIVEN, "--spec-type": "draft-simple", "--spec-draft-n-max": "2"},
    ),
    "an adapter": ({"adapters": TUNED}, {"--lora": GIVEN}),
    "memory": (
        {"tuning": {"locks_weights": True, "maps_weights": False, "prefill_tokens": 64}},
        {"--mlock": GIVEN, "--no-mmap": GIVEN, "--batch-size": "64"},
    ),
}
REFUSED = {
    "the address": ({"engine_args": ["--host=0.0.0.0"]}, "--host cannot be used"),
    "another model": ({"engine_args": ["-hf a/b"]}, "spec.model"),
    "an adapter by flag": ({"engine_args": ["--lora-scaled", "a:2"]}, "spec.adapters"),
    "a default by flag": ({"engine_args": ["--top_k 3"]}, "--top-k .*spec.defaults"),
    "a log of every token": ({"engine_args": ["--verbose"]}, "never logged"),
    "the same by its level": ({"engine_args": ["-lv", "5"]}, "never logged"),
    "a word that is no flag": ({"engine_args": ["fast"]}, "'fast' is no flag"),
    "no slots": ({"engine_args": ["-np=0"]}, "--parallel takes a whole number above 0"),
    "two stretches": (YARN | {"engine_args": ["--rope-scale=2"]}, "ropeScaling is set"),
    "no pooling": ({"engine_args": ["--pooling=none"]}, "no one vector"),
    "quantizing": ({"quantize": "int8"}, "quantized beforehand"),
    "an fp8 cache": ({"kv_cache_dtype": "fp8"}, "kvCacheDtype: llama.cpp has no fp8"),
    "a type": ({"dtype": "float16"}, "dtype: a GGUF has its own"),
    "too long a context": ({"max_context": 513}, "513.* trained for 512"),
    "too long even so": (YARN | {"max_context": 2049}, "2049.* 2048"),
    "speculation for an encoder": ({"model": "embedder.gguf", "speculate": 2}, "generates no text"),
    "an adapter for an encoder": ({"model": "embedder.gguf", "adapters": TUNED}, "adapters does"),
}


@pytest.mark.parametrize(("fields", "expected"), MAPPED.values(), ids=MAPPED)
def test_the_spec_becomes_flags(plan, fields, expected):
    found = {flag: value(plan(**fields), flag) for flag in expected}
    given = {x: GIVEN for x, it in found.items() if expected[x] is GIVEN and it is not None}
    assert found | given == expected


@pytest.mark.parametrize(("fields", "words"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_work_is_refused_by_name(plan, fields, words):
    with pytest.raises(FatalError, match=f"InvalidSpec: .*{words}"):
        plan(**fields)


def test_adapters_keep_their_order_and_their_odd_names(plan, folder):
    names = ['a, "b".gguf', "tuned.gguf"]
    built = plan(adapters=[{"name": f"n{at}", "model": x} for at, x in enumerate(names)])
    assert next(csv.reader([value(built, "--lora")])) == [str(folder / each) for each in names]


def test_the_backend_knows_the_sizes_that_the_user_chose(plan):
    shared = plan(engine_args=["-c", "640", "-ub=32"])
    assert (shared.shared_kv_tokens, shared.ubatch_tokens) == (640, 32)
    assert plan(engine_args=["--no-kv-unified"]).shared_kv_tokens == 0


@pytest.mark.slow
def test_the_real_server_takes_all_of_these(plan):
    """It reads its arguments in order, and so comes to --version only past good ones."""
    words = [word for fields, _ in MAPPED.values() for word in plan(**fields).arguments]
    at = words.index("--tensor-split")
    words[at + 1] = "1"  # A build for the CPU refuses to split.
    command = [program("llama-server"), *words, "--version"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "version: " in done.stderr) == (0, True), done.stderr
