import re

import pytest
from pydantic import ValidationError

from tests.api.resource.engines import EXTERNAL
from wakeful_api.resource.choice import choose_engine
from wakeful_api.resource.sources import HAS_NO_UNKNOWN_SCHEME
from wakeful_api.resource.spec import EndpointSpec

DIGEST = "sha256:" + "a" * 64
RELEASED = [
    "gpt2",
    "org/model",
    "org/model:Q4_K_M",
    "org/model:sub/a.gguf",
    "hf.co/org/model:Q8_0",
    "https://hf.co/org/model:Q8_0",
    "https://huggingface.co/org/model/resolve/main/a.gguf?download=true",
    "pvc://models/poet",
    "s3://bucket/poet",
    "models:/poet/1",
    "/mnt/mirror/https://example.com/poet",
    "./poet",
    "~/poet",
]
NEW = [
    "hf://org/model",
    "hf://org/model:refs/pr/1",
    "gs://my_bucket.example/poet/",
    "az://models/poet",
    "az://models@account/poet",
    "https://account.blob.core.windows.net/models/poet",
    "oci://ai/smollm2",
    "oci://localhost:5000/a/b/c__d:V1.0 ",
    f"oci://quay.io/a/b:1@{DIGEST}",
]
UNKNOWN = ["ollama://gemma", "oss://a/b", "S3://a/b", "https://example.com/a", "file:///a"]


def places(model):
    base = {"model": "a/b"}
    yield {"model": model}
    yield base | {"adapters": [{"name": "a", "model": model}]}
    yield base | {"speculate": {"model": model}}


@pytest.mark.parametrize("model", RELEASED + NEW)
def test_a_known_form_is_accepted_wherever_a_model_is_named(model):
    for spec in places(model):
        assert model.strip() in EndpointSpec.model_validate(spec).models
    assert re.search(HAS_NO_UNKNOWN_SCHEME, model)


@pytest.mark.parametrize("model", UNKNOWN)
def test_an_unknown_scheme_is_refused_with_the_known_ones(model):
    for spec in places(model):
        with pytest.raises(ValidationError, match="az://, gs://, hf://, oci://, pvc://, s3:// or"):
            EndpointSpec.model_validate(spec)
    assert not re.search(HAS_NO_UNKNOWN_SCHEME, model)


@pytest.mark.parametrize("model", ["gpt://folder/yandexgpt", "gs://Bucket/a", "oci://A"])
def test_an_external_api_has_names_of_its_own(model):
    assert EndpointSpec.model_validate(EXTERNAL | {"model": model}).model == model


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        ("oci://docker.io/ai/smollm2:135M-Q4_K_M", "llamacpp"),
        (f"oci://ghcr.io/a/b:q8_0@{DIGEST}", "llamacpp"),
        ("oci://ghcr.io/a/b-gguf:1", "llamacpp"),
        ("hf://a/b-GGUF:main", "llamacpp"),
        ("hf://a/b/c.gguf", "llamacpp"),
        ("gs://a/b.gguf", "llamacpp"),
        ("hf://a/b:main", "builtin"),
        ("oci://localhost:5000/a/b-q4_k:qwen3", "builtin"),
        ("oci://quay.io/a/b:2026-q1", "builtin"),
    ],
)
def test_a_name_that_says_gguf_chooses_llamacpp(model, engine):
    assert choose_engine(EndpointSpec(model=model)).engine == engine
