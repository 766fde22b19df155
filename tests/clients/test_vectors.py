"""Embeddings and rankings of real models, over HTTP."""

import json
import subprocess

import numpy as np
import openai
import pytest
from huggingface_hub import InferenceClient

from tests.clients.servers import serving_here
from wakeful_api.resource.status import Task
from wakeful_cli.hints import curl_line

pytestmark = pytest.mark.slow

TEXTS = ["A cat sleeps on the sofa.", "The kitten naps on a couch.", "Interest rates rose."]


def hinted(server, task):
    """The reply to the line that the terminal suggests."""
    line = curl_line(server.url, server.model, needs_key=False, task=task)
    return json.loads(subprocess.check_output(line, shell=True, stderr=subprocess.DEVNULL))


def test_embeddings_through_three_clients():
    from langchain_openai import OpenAIEmbeddings

    with serving_here("sentence-transformers/all-MiniLM-L6-v2") as server:
        options = {"base_url": f"{server.url}/v1", "api_key": "-"}
        sdk = openai.OpenAI(**options)

        def embed(**fields):
            answer = sdk.embeddings.create(model="any", **{"input": TEXTS} | fields)
            return np.array([each.embedding for each in answer.data])

        vectors, floats, short = embed(), embed(encoding_format="float"), embed(dimensions=8)
        alone = OpenAIEmbeddings(**options, check_embedding_ctx_length=False).embed_query(TEXTS[2])
        features = InferenceClient(base_url=server.url, api_key="-").feature_extraction(TEXTS)
        with pytest.raises(openai.BadRequestError, match="input"):
            embed(input="word " * 600)
        assert embed(input="word " * 600, extra_body={"truncate": True}).shape == (1, 384)
        assert len(hinted(server, Task.EMBED)["data"]) == 1
        with pytest.raises(openai.BadRequestError):
            sdk.chat.completions.create(model="any", messages=[{"role": "user", "content": "Hi"}])

    cat, kitten, rates = vectors
    assert cat @ kitten > 0.5 > cat @ rates
    assert floats == pytest.approx(vectors, abs=1e-6)
    assert features == pytest.approx(vectors, abs=1e-6)
    assert alone == pytest.approx(rates, abs=1e-4)
    heads = vectors[:, :8]
    assert short == pytest.approx(heads / np.linalg.norm(heads, axis=1, keepdims=True), abs=1e-4)


def test_reranking():
    with serving_here("cross-encoder/ms-marco-MiniLM-L6-v2") as server:
        body = {"query": "Did interest rates go up?", "documents": TEXTS, "top_n": 2}
        best, second = server.post("/v1/rerank", body).json()["results"]
        assert hinted(server, Task.RERANK)["results"][0]["index"] == 1
        tei = server.post("/rerank", {"query": body["query"], "texts": TEXTS}).json()
    assert (best["index"], best["document"]) == (2, {"text": TEXTS[2]})
    assert best["relevance_score"] > 0 > second["relevance_score"]
    assert tei[0] == {
        "index": 2,
        "score": pytest.approx(1 / (1 + np.exp(-best["relevance_score"]))),
    }
