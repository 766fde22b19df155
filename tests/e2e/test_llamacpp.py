"""A GGUF in llama.cpp's own server, in a container beside the runtime's."""

import os
from importlib.metadata import version

import openai
import pytest

from tests.e2e.endpoints import Endpoint
from tests.e2e.kubectl import eventually
from tests.e2e.mirror import TINY_MODEL
from tests.e2e.pools import Pool
from tests.programs import program
from tests.tiny_gguf import recital, write_gguf, write_reciter

_REGISTRY = os.environ.get("WAKEFUL_E2E_REGISTRY", "")
IMAGE = f"{_REGISTRY}/wakeful-llama-server:{version('wakeful')}".removeprefix("/")


def test_a_gguf_serves_sleeps_wakes_and_says_why_it_cannot(release, kubectl, client, tmp_path):
    program("llama-server")  # The image is made from it.
    release.mirror.add(TINY_MODEL, write_reciter(tmp_path / "reciter.gguf"))
    release.mirror.add(TINY_MODEL, write_gguf(tmp_path / "future.gguf", architecture="llama9"))
    small = {"image": IMAGE, "resources": {"limits": {"cpu": "1"}, "requests": {"cpu": "100m"}}}
    kubectl("create", "secret", "generic", "hub", "--from-literal=token=hf_test")
    pooled = {"tokenSecretRef": {"name": "hub"}, **small}
    pool = Pool(kubectl, engine="llamacpp", **pooled)
    gguf = Endpoint.create(
        kubectl,
        "gguf",
        model=f"{TINY_MODEL}:reciter.gguf",
        engineArgs=["--parallel=2"],
        autoscaling={"idleTimeout": "2s"},
        standbyPool=pool.name,
        prefixCache={"persist": True},
        **pooled,
    )
    future = Endpoint.create(kubectl, "future", model=f"{TINY_MODEL}:future.gguf", **small)

    cached_tokens = []

    def chat(endpoint):
        messages = [{"role": "user", "content": "Hi " * 20}]
        *chunks, last = client.chat.completions.create(
            model=endpoint.model,
            messages=messages,
            max_tokens=34,
            temperature=0,
            stream=True,
            stream_options={"include_usage": True},
        )
        cached_tokens.append(last.usage.prompt_tokens_details.cached_tokens)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    eventually(gguf.pods)
    assert chat(gguf) == recital(34)
    [pod] = gguf.pods()
    log = kubectl("logs", pod["metadata"]["name"], "--container=runtime")
    assert "--threads 1" in log
    assert "--parallel 2" in log

    failure = future.reports("Ready", "UnsupportedModel")
    assert "unknown model architecture: 'llama9'" in failure["message"]
    with pytest.raises(openai.InternalServerError, match="UnsupportedModel"):
        chat(future)
    kubectl("delete", "iep/future")

    gguf.falls_asleep()
    status = gguf.status()
    assert (status["engine"], status["model"]["dtype"]) == ("llamacpp", "float32")
    pool.reports("Full")
    [standby] = pool.pods()
    with release.mirror.cut_off():
        assert chat(gguf) == recital(34)
    assert [each["metadata"]["uid"] for each in gguf.pods()] == [standby["metadata"]["uid"]]
    assert cached_tokens[0] == 0
    assert cached_tokens[-1] >= 60
