"""Who answers where dialects meet, and in whose shape each route refuses."""

import json

import pytest

from wakeful_api.contract.errors import ErrorCode, RequestError

SHARED_ROUTES = [
    ("/tokenize", {"inputs": "a"}, "start"),
    ("/tokenize", {"content": "a", "inputs": None}, "tokens"),
    ("/completions", {"prompt": "a"}, "content"),
    ("/completions", {"prompt": "a", "model": None}, "content"),
    ("/completions", {"prompt": "a", "max_tokens": 2, "n_predict": 2}, "content"),
    ("/completions", {"prompt": "a", "max_tokens": 2}, "choices"),
    ("/completions", {"prompt": "a", "model": "tgi"}, "choices"),
    ("/v1/completions", {"prompt": "a", "n_predict": 2}, "choices"),
    ("/completion", {"prompt": "a", "model": "any", "max_tokens": 2}, "content"),
    ("/embeddings", {"content": "a"}, "embedding"),
    ("/embeddings", {"input": "a"}, "data"),
    ("/chat/completions", {"messages": [{"role": "user", "content": "a"}]}, "choices"),
]


@pytest.mark.parametrize(("path", "body", "key"), SHARED_ROUTES)
async def test_the_body_decides_and_the_sender_is_admitted_once(server, path, body, key):
    data = (await server.call(path, json=body)).data
    assert key in (data[0] if isinstance(data, list) else data)
    assert len(server.keys) == 1


async def test_text_to_tokenize_in_neither_field_is_a_422(server):
    response = await server.call("/tokenize", json={"text": "a"})
    assert (response.status, shape(response.data)[0]) == (422, "TGI and llama.cpp")


def shape(document):
    """Whose error it is, and its message."""
    match document:
        case {"error": {"message": message, "param": _, "code": str()}, "error_type": str()}:
            return "OpenAI", message
        case {"error": {"message": message, "code": int()}, "error_type": str()}:
            return "TGI and llama.cpp", message
        case {"error": {"message": message, "code": int(), "type": str()}}:
            return "llama.cpp", message
        case {"error": str(message), "error_type": str()}:
            return "TGI", message
        case {"detail": str(message) | [{"msg": message, "loc": ["body", *_]}]}:
            return "rinna", message
    raise AssertionError(document)


OWNERS = {
    "/v1/chat/completions": "OpenAI",
    "/engines/a/b/completions": "OpenAI",
    "/completions": "OpenAI",
    "/generate": "TGI",
    "/": "TGI",
    "/completion": "llama.cpp",
    "/chat-stream/": "rinna",
    "/chat/": "rinna",
    "/tokenize": "TGI and llama.cpp",
}
EARLY_REFUSALS = {
    "broken JSON": ({"data": '{\n"a": 1 "b"}'}, 400, "line 2, column 8"),
    "too deep": ({"data": '{"a":' * 65 + "1" + "}" * 65}, 400, "WAKEFUL_MAX_JSON_DEPTH"),
    "too large": ({"data": b" " * 500_001}, 413, "WAKEFUL_MAX_BODY_BYTES"),
    "a wrong method": ({"method": "DELETE"}, 405, "not DELETE"),
    "a foreign page": ({"headers": {"Origin": "https://page.example"}}, 403, "Origin"),
}


@pytest.mark.parametrize(
    ("options", "status", "words"), EARLY_REFUSALS.values(), ids=EARLY_REFUSALS
)
async def test_a_refusal_before_any_handler_has_the_routes_shape(server, options, status, words):
    for path, owner in OWNERS.items():
        response = await server.call(path, **options)
        whose, message = shape(response.data)
        assert (path, response.status, whose) == (path, status, owner)
        assert words in message
        assert response.headers["X-Request-Id"]


async def test_so_has_a_refusal_of_the_sender(server):
    def admit(request):
        raise RequestError(ErrorCode.RATE_LIMITED, "Slow down.", retry_after_s=3)

    server.admit = admit
    for path, owner in OWNERS.items():
        response = await server.call(path, json={})
        assert (response.status, response.headers["Retry-After"]) == (429, "3")
        assert shape(response.data) == (owner, "Slow down.")


async def test_once_a_dialect_is_chosen_errors_have_its_shape(server):
    response = await server.call("/completions", json={"prompt": "a", "n_predict": "many"})
    assert shape(response.data)[0] == "llama.cpp"


def tgi(**parameters):
    return "/generate", {"inputs": "a", "parameters": parameters}, "TGI", 422


def llamacpp(**fields):
    return "/completion", {"prompt": "a"} | fields, "llama.cpp", 400


LIMITS = [
    (*tgi(stop=["a"] * 65), "STOP_STRINGS"),
    (*tgi(stop=["a" * 1025]), "STOP_LENGTH"),
    (*tgi(best_of=17, do_sample=True), "CHOICES"),
    (*tgi(grammar={"type": "regex", "value": "a" * 10_001}), "GRAMMAR_BYTES"),
    (*llamacpp(grammar="a" * 10_001), "GRAMMAR_BYTES"),
    (*llamacpp(stop=["a"] * 65), "STOP_STRINGS"),
    (*llamacpp(stop=["a" * 1025]), "STOP_LENGTH"),
    (*llamacpp(n_cmpl=17), "CHOICES"),
    (*llamacpp(prompt=["a"] * 129), "SEQUENCES"),
    (*llamacpp(prompt=["a"] * 9, n_cmpl=16), "SEQUENCES"),
    ("/embedding", {"content": ["a"] * 2049}, "llama.cpp", 400, "INPUTS"),
    ("/chat/", {"messages": [{}] * 16385}, "rinna", 422, "MESSAGES"),
    ("/chat_tokenize", {"messages": [{}] * 16385}, "TGI", 422, "MESSAGES"),
]


@pytest.mark.parametrize(("path", "body", "owner", "status", "limit"), LIMITS)
async def test_a_limit_is_named_before_the_model_is_asked(server, path, body, owner, status, limit):
    server.info = None  # which might wake it
    response = await server.call(path, json=body)
    whose, message = shape(response.data)
    assert (response.status, whose, server.requests) == (status, owner, [])
    assert f"WAKEFUL_MAX_{limit}" in message


CLEAN = {
    "/generate": {"inputs": "é", "parameters": {"max_new_tokens": 2, "top_p": 0.5}},
    "/completion": {"prompt": "é", "n_predict": 2, "top_p": 0.5, "ignore_eos": True},
    "/chat": {"messages": [{"speaker": "ユーザー", "text": "é"}], "max_new_tokens": 2},
}


def sloppy(value):
    """With numbers in strings, and nulls and unknown fields in each object."""
    if isinstance(value, dict):
        nulls = dict.fromkeys(["stop", "seed", "temperature", "grammar", "stream", "role"])
        return nulls | {"unheard_of": 1} | {name: sloppy(each) for name, each in value.items()}
    return list(map(sloppy, value)) if isinstance(value, list) else str(value)


@pytest.mark.parametrize(("path", "body"), CLEAN.items())
async def test_a_body_as_people_send_it_means_the_same(server, path, body):
    data = json.dumps(sloppy(body), ensure_ascii=False).encode("utf-8-sig")
    await server.call(path, json=body)
    await server.call(f"/{path}/", data=data, skip_auto_headers=["Content-Type"])
    clean, as_sent = server.requests
    assert as_sent == clean


UNWELL = {
    "error": {"code": 503, "message": "Loading.", "type": "unavailable_error"},
    "error_type": "healthcheck",
}
PROBES = {
    "/health": ({"status": "ok"}, UNWELL),
    "/v1/health": ({"status": "ok"}, UNWELL),
    "/": ({"Hello": "World"}, UNWELL),
    "/ping": ({"status": "ok"}, {"error": "Loading.", "error_type": "healthcheck"}),
    "/chat/": ({"status": "ready to chat"}, {"detail": "Loading."}),
}


@pytest.mark.parametrize("path", PROBES)
async def test_health_needs_no_key_and_no_model(server, path):
    well, head = await server.call(path, "GET"), await server.call(path, "HEAD")
    server.unhealthy_cause = "Loading."
    unwell = await server.call(path, "GET")
    assert (well.data, unwell.data) == PROBES[path]
    assert (well.status, head.status, unwell.status, server.keys) == (200, 200, 503, [])
