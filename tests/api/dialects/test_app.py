"""What holds for every route: paths, keys, bodies, errors and the guard."""

import pytest

BODY = '{"prompt": "こんにちは"}'


def nested(depth):
    """A body whose JSON is this deep, the body itself included."""
    return '{"prompt": "a", "extra": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@pytest.mark.parametrize("path", ["/v1/completions/", "//v1//completions", "/completions"])
async def test_paths_are_taken_as_typed_with_no_redirect(server, path):
    assert (await server.call(path, data=BODY, allow_redirects=False)).status == 200


AS_SENT = {
    "no content type": {"data": BODY.encode(), "skip_auto_headers": ["Content-Type"]},
    "curl's content type": {
        "data": BODY.encode(),
        "headers": {"Content-Type": "application/x-www-form-urlencoded"},
    },
    "a BOM": {"data": BODY.encode("utf-8-sig")},
    "UTF-16": {"data": BODY.encode("utf-16")},
    "chunks": {"data": BODY.encode(), "chunked": True},
    "Expect: 100-continue": {"data": BODY.encode(), "expect100": True},
}


@pytest.mark.parametrize("options", AS_SENT.values(), ids=AS_SENT)
async def test_bodies_are_taken_as_sent(server, options):
    await server.call("/v1/completions", **options)
    assert [request.prompt for request in server.requests] == ["こんにちは"]


@pytest.mark.parametrize("body", [nested(64), '{"prompt": "%s"}' % ("[{" * 99)], ids=["64", "text"])
async def test_depth_within_the_limit_is_fine(server, body):
    assert (await server.call("/v1/completions", data=body)).status == 200


BAD_BODIES = {
    "nothing": ({"data": b""}, 400, "line 1, column 1"),
    "a missing comma": ({"data": '{\n"a": 1 "b": 2}'}, 400, "line 2, column 8"),
    "a list": ({"data": "[]"}, 400, "JSON object"),
    "Latin-1": ({"data": b'{"prompt": "caf\xe9"}'}, 400, "byte 15"),
    "an endless number": ({"data": '{"n": %s}' % ("9" * 5000)}, 400, "digits"),
    "just too deep": ({"data": nested(65)}, 400, "64 deep"),
    "far too deep": ({"data": nested(200_000)}, 400, "64 deep"),
    "too large": ({"data": b" " * 500_001}, 413, "500000 bytes"),
    "too large, in chunks": ({"data": b" " * 500_001, "chunked": True}, 413, "500000 bytes"),
}


@pytest.mark.parametrize(("options", "status", "words"), BAD_BODIES.values(), ids=BAD_BODIES)
async def test_a_bad_body_is_explained(server, options, status, words):
    response = await server.call("/v1/completions", **options)
    assert response.status == status
    assert words in response.data["error"]["message"]


async def test_a_wrong_path_or_method_gets_json(server):
    missing = await server.call("/v1/nope")
    wrong = await server.call("/v1/completions", "GET")
    assert (missing.status, missing.data["error"]["code"]) == (404, "not_found")
    assert (wrong.status, wrong.data["error"]["code"]) == (405, "method_not_allowed")
    assert wrong.headers["Allow"] == "POST"


KEYS = {"Bearer k": "k", "bearer  k ": "k", "k": "k", "Bearer ": None, "Bearer": None, "": None}


@pytest.mark.parametrize(("header", "key"), KEYS.items())
async def test_a_key_is_found_with_or_without_bearer(server, header, key):
    response = await server.call("/v1/models", "GET", headers={"Authorization": header})
    assert (response.status, server.keys) == (200, [key])


GUARD = [
    ("Host", "localhost:8080", 200),
    ("Host", "[::1]:8080", 200),
    ("Host", "chat.localhost", 200),
    ("Origin", "http://localhost:3000", 200),
    ("Host", "page.example", 403),
    ("Host", "localhost.page.example", 403),
    ("Host", "127.0.0.1.page.example", 403),
    ("Origin", "https://page.example", 403),
    ("Origin", "null", 403),
    ("Origin", "http://[", 403),
]


@pytest.mark.parametrize(("header", "value", "status"), GUARD)
async def test_a_web_page_cannot_drive_a_server_without_keys(server, header, value, status):
    response = await server.call("/v1/completions", data=BODY, headers={header: value})
    assert (response.status, len(server.requests)) == (status, int(status == 200))
