"""Schemathesis over every route of the OpenAPI document, against a tiny real model."""

import itertools
import json
import os
import re

import httpx2
import hypothesis
import pytest
import schemathesis
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.clients.servers import serving
from tests.tiny_models import write_infill_model
from wakeful_api.dialects.app import DIALECTS
from wakeful_api.dialects.reference.openapi import describe

pytestmark = pytest.mark.slow

EXAMPLES = int(os.environ.get("WAKEFUL_FUZZ_EXAMPLES") or 12)
DOCUMENT = describe(DIALECTS)
ROUTES = [(method, path) for path, each in DOCUMENT["paths"].items() for method in each]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = write_infill_model(tmp_path_factory.mktemp("tiny"), max_position_embeddings=128)
    with serving(tmp_path_factory.mktemp("server"), folder) as server:
        # Only images are ever fetched, and a model that takes none refuses them unread.
        assert not server.get("/props").json()["modalities"]["vision"]
        yield server


@pytest.fixture(scope="module")
def schema(server):
    schema = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
    schema.validate()
    return schema


def could_hold_a_url(case):
    return "http" in re.sub(r"\\[nrt]", "", json.dumps(case.body, default=repr).lower())


def assert_no_fault(reply, sent):
    assert reply.status_code < 500, (sent, reply.text)
    # A bug is a 424 to TGI, and an event to any stream that has begun.
    assert reply.status_code != 424, (sent, reply.text)
    assert "log has the cause" not in reply.text, sent
    assert reply.headers["x-request-id"]
    if reply.status_code >= 400:
        assert reply.json().keys() & {"error", "detail"}


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_no_request_is_the_servers_fault(server, schema, method, path):
    operation = schema[path][method]
    modes = list(GenerationMode) if method == "post" else [GenerationMode.POSITIVE]

    @hypothesis.seed(5)
    @hypothesis.settings(
        max_examples=EXAMPLES,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]))
    def check(case):
        hypothesis.assume(not could_hold_a_url(case))
        assert_no_fault(case.call(timeout=60), case.body)

    check()


CHAT = [{"role": "user", "content": "a"}]
SOUND_BODIES = {
    "/v1/chat/completions": {"messages": CHAT, "max_tokens": 2},
    "/v1/completions": {"prompt": "a", "max_tokens": 2},
    "/generate": {"inputs": "a", "parameters": {"max_new_tokens": 2, "details": True}},
    "/completion": {"prompt": "a", "n_predict": 2, "n_probs": 1},
    "/embedding": {"content": "a"},
    "/chat-stream": {"messages": [{"speaker": "a", "text": "a"}], "max_new_tokens": 2},
}
EXTREMES = [0, -1, 2, 2**31 - 1, 2**64, 5e-324, 1e308, -1e308, "", "\0", [2**31 - 1], {"0": 1e308}]


@pytest.mark.parametrize("path", SOUND_BODIES)
def test_nor_is_one_extreme_value_in_a_sound_body(server, path):
    """Random bodies are mostly refused at their first field. These reach the model."""
    body = SOUND_BODIES[path]
    schemas = DOCUMENT["components"]["schemas"]
    content = DOCUMENT["paths"][path]["post"]["requestBody"]["content"]["application/json"]
    name = "Parameters" if "parameters" in body else content["schema"]["$ref"].rpartition("/")[2]
    accepted = 0
    with httpx2.Client(base_url=server.url, timeout=60) as http:
        for field, value in itertools.product(schemas[name]["properties"], EXTREMES):
            change = {field: value}
            sent = body | (
                {"parameters": body["parameters"] | change} if "parameters" in body else change
            )
            reply = http.post(path, json=sent)
            assert_no_fault(reply, sent)
            accepted += reply.status_code == 200
    assert accepted >= len(schemas[name]["properties"])
