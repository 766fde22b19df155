import pytest

from tests.programs import ROOT
from wakeful_api.resource.choice import TABLE, choose_engine
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.spec import EndpointSpec

ADAPTERS = [{"name": "sql", "model": "a/sql"}]
CHOICES = {
    "a Hub id": ({}, "builtin"),
    "a file in a repository": ({"model": "a/b:c/d.gguf"}, "llamacpp"),
    "llama.cpp's tag": ({"model": "a/b:Q4_K_M", "gpus": 2}, "llamacpp"),
    "a repository of such files": ({"model": "a/B-GGUF"}, "llamacpp"),
    "a file on a claim": ({"model": "pvc://models/B.GGUF"}, "llamacpp"),
    "a folder on a claim": ({"model": "pvc://gguf/b"}, "builtin"),
    "a bucket": ({"model": "s3://gguf-models/b"}, "builtin"),
    "a registered model": ({"model": "models:/b@new-gguf"}, "auto"),
    "Marlin on one GPU": ({"gpus": 1, "quantize": "marlin", "adapters": ADAPTERS}, "builtin"),
    "shards": ({"gpus": 4, "quantize": "fp8", "speculate": 4}, "builtin"),
    "shards of an AWQ checkpoint": ({"gpus": 2, "quantize": "awq"}, "vllm"),
    "shards with adapters": ({"gpus": 2, "adapters": ADAPTERS}, "vllm"),
    "shards with a draft": ({"gpus": 2, "speculate": {"model": "a/small"}}, "vllm"),
    "a named engine": ({"gpus": 2, "quantize": "awq", "engine": "builtin"}, "builtin"),
}


@pytest.mark.parametrize(("fields", "engine"), CHOICES.values(), ids=CHOICES)
def test_auto_is_the_built_in_engine_wherever_that_can_run_the_model(fields, engine):
    spec = EndpointSpec.model_validate({"model": "a/b"} | fields)
    assert choose_engine(spec).engine == engine


@pytest.mark.parametrize(
    ("fields", "engine"),
    [({}, "builtin"), ({"gpus": 1}, "vllm"), ({"gpus": 1, "model": "b.gguf"}, "llamacpp")],
)
def test_an_accelerator_without_cuda_is_for_the_servers(fields, engine):
    spec = EndpointSpec.model_validate({"model": "a/b"} | fields)
    assert choose_engine(spec, has_cuda=False).engine == engine


def test_the_docs_have_the_same_table():
    names = {engine: f"`{engine}`" for engine in Engine} | {Engine.AUTO: "By flavour"}
    rows = "".join(f"| {row.when} | {names[row.engine]} | {row.reason} |\n" for row in TABLE)
    assert f"|---|---|---|\n{rows}\n" in (ROOT / "docs/models/engines.md").read_text()
