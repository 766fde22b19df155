"""A sharded pod, from outside."""

import json
import signal
from itertools import islice

import numpy as np
import psutil
import pytest

from tests.hub import Hub
from tests.runtime.pods import events_in, starter
from tests.runtime.replicas import running
from wakeful_api.contract.generation import GenerateRequest, Token
from wakeful_api.contract.replica import EMBED_PATH
from wakeful_api.contract.vectors import EmbedRequest

pytestmark = pytest.mark.slow

REQUEST = {"prompt": "one two " * 6, "max_tokens": 12, "ignore_eos": True}
REQUEST |= {"sampling": {"seed": 7}}


def answer(pod, **changes):
    *events, finished = events_in(pod.generate(**REQUEST | changes))
    return [each for each in events if each["type"] == "token"], finished


async def test_it_answers_as_one_rank_does_drains_and_ends_with_its_rank(
    tiny_llama, tmp_path_factory
):
    async with running(tiny_llama) as replica:
        events = replica.generate(GenerateRequest(**REQUEST))
        expected = [each.id async for each in events if isinstance(each, Token)]
        embedded = await replica.embed(EmbedRequest(inputs=["one two"]))
        whole = (await replica.info()).model

    with (
        Hub({"acme/tiny": tiny_llama}) as hub,
        starter(hub, tmp_path_factory)({"speculate": 2}, cpu_ranks=2, kv_cache_bytes=2**20) as pod,
    ):
        model = pod.wait_for("ready").info.model
        assert (model.shards, model.cache_bytes) == (2, 2**20)
        assert model.weight_bytes == pytest.approx(whole.weight_bytes, rel=0.2)
        assert "_kv_cache_bytes 1.048576e+06\n" in pod.http.get("/metrics").text

        tokens, _ = answer(pod)
        assert [each["id"] for each in tokens] == expected
        resumed, finished = answer(pod, produced=expected[:5])
        assert (resumed, finished["cached_tokens"]) == (tokens[5:], 48)
        reply = json.loads(pod.http.post(EMBED_PATH, json={"inputs": ["one two"]}).text)
        vectors = type(embedded).model_validate(reply["result"]).vectors
        np.testing.assert_allclose(vectors, embedded.vectors, atol=1e-4)

        leader = psutil.Process(pod.process.pid)
        (rank,) = leader.children()
        sockets = [*leader.net_connections(), *rank.net_connections()]
        assert rank.net_connections()
        assert {each.laddr.ip for each in sockets} <= {"127.0.0.1", "::1"}

        with pod.stream(prompt="Once", ignore_eos=True) as events:
            for process in (leader, rank):
                process.send_signal(signal.SIGTERM)
            pod.wait_for("draining")
            assert [each["type"] for each in islice(events, 30)] == ["token"] * 30
            rank.kill()
            # As after any crash, which the gateway resumes elsewhere.
            assert list(events)[-1]["problem"]["code"] == "internal_error"
        failure = pod.failure()
    assert failure.reason == "RuntimeCrashed"
    assert failure.message.startswith("Rank 1 of 2 was killed by SIGKILL")
