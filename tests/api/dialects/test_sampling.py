"""Each declared sampling field reaches the backend from every API that offers it."""

import pytest

from tests.sampling_values import NON_NEUTRAL
from wakeful_api.contract.sampling import SamplingParams
from wakeful_api.dialects.sampling import UNSUPPORTED_SAMPLERS
from wakeful_api.resource.running import Defaults
from wakeful_api.sampling import api_fields

HI = [{"role": "user", "content": "Hi"}]
CHAT, RESPONSES, LLAMACPP = "/v1/chat/completions", "/v1/responses", "/completion"
INVOCATIONS = "/invocations"
ROUTES = {
    CHAT: ("openai", lambda fields: {"messages": HI} | fields),
    "/v1/completions": ("openai", lambda fields: {"prompt": "Hi"} | fields),
    RESPONSES: ("openai", lambda fields: {"input": "Hi"} | fields),
    INVOCATIONS: ("openai", lambda fields: {"inputs": ["Hi"], "params": fields}),
    "/generate": ("tgi", lambda fields: {"inputs": "Hi", "parameters": fields}),
    LLAMACPP: ("llamacpp", lambda fields: {"prompt": "Hi"} | fields),
    "/chat": ("rinna", lambda fields: {"messages": [{"speaker": "a", "text": "Hi"}]} | fields),
}


async def send(server, path, **fields):
    return await server.call(path, json=ROUTES[path][1](fields))


@pytest.mark.parametrize("path", ROUTES)
async def test_a_declared_field_reaches_the_backend(server, path):
    for alias, (name, _) in api_fields(ROUTES[path][0]).items():
        response = await send(server, path, **{alias: NON_NEUTRAL[name]})
        assert response.status == 200, response.body
        assert getattr(server.requests[-1].sampling, name) == NON_NEUTRAL[name], alias


def test_a_declared_default_of_the_spec_reaches_the_sampling_parameters():
    values = {name: NON_NEUTRAL[name] for name in api_fields("crd")}
    manifest = Defaults.model_validate(values, extra="forbid").to_manifest()
    assert SamplingParams.from_defaults(Defaults(**manifest)) == SamplingParams(**values)


@pytest.mark.parametrize("path", [CHAT, RESPONSES, INVOCATIONS, LLAMACPP])
async def test_a_sampler_that_no_engine_has_is_refused_only_if_it_is_on(server, path):
    off = {"dry_multiplier": 0.0, "dry_base": 2, "xtc_probability": 0, "xtc_threshold": 0.2}
    assert (await send(server, path, **off)).status == 200
    for name in UNSUPPORTED_SAMPLERS:
        response = await send(server, path, **{name: 0.5})
        assert (response.status, name in response.body) == (400, True)


@pytest.mark.parametrize("path", [CHAT, "/v1/completions", RESPONSES, INVOCATIONS])
async def test_a_cache_salt_reaches_the_backend(server, path):
    for salt in ("tenant", 7, ""):
        assert (await send(server, path, cache_salt=salt)).status == 200
    assert [request.cache_salt for request in server.requests] == ["tenant", "7", None]
