"""What a server can ask of `create_app`, and what every reply gets from it."""

import re
from contextlib import AsyncExitStack

import pytest
from starlette.middleware import Middleware
from starlette.staticfiles import StaticFiles

from tests.api.dialects.scripts import answering
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.dialects.app import create_app
from wakeful_api.http.cors import parse_origin
from wakeful_api.http.server import bind, serve_app
from wakeful_api.telemetry.logs import TextFormatter

PAGE = "https://page.example"
BROWSER = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}


@pytest.fixture
async def remount(server):
    """Points `server` at an app with other options."""
    async with AsyncExitStack() as stack:

        async def mount(**options):
            app = create_app(server, local_only=True, **options)
            port = await stack.enter_async_context(serve_app(app, bind("127.0.0.1", 0)))
            server.url = f"http://127.0.0.1:{port}"

        yield mount


IDS = {"trace-1:a/b": True, "": False, "two words": False, "x" * 129: False, "é": False}


@pytest.mark.parametrize(("given", "is_kept"), IDS.items())
async def test_a_sane_request_id_is_kept(server, given, is_kept):
    headers = {"X-Request-Id": given}
    replies = [
        await server.call(path, json={"inputs": "a"}, headers=headers)
        for path in ("/generate", "/generate_stream", "/nowhere")
    ]
    ids = {response.headers["X-Request-Id"] for response in replies}
    if is_kept:
        assert ids == {given}
    else:
        assert [len(each) for each in ids] == [32] * 3


async def test_a_bug_is_logged_under_the_id_and_not_shown(server, caplog):
    caplog.handler.setFormatter(TextFormatter())
    server.script = answering(then=KeyError("secret"))
    response = await server.call("/completion", json={"prompt": "a"})
    assert (response.status, response.data["error"]["type"]) == (500, "server_error")
    assert "secret" not in response.body
    assert response.headers["X-Request-Id"] in caplog.text


async def test_middleware_sees_refusals_and_may_refuse(server, remount):
    statuses = []

    def watchman(app):
        async def watched(scope, receive, send):
            async def note(message):
                statuses.append(message.get("status"))
                await send(message)

            if scope["query_string"]:
                raise RequestError(ErrorCode.FORBIDDEN, "No.")
            await app(scope, receive, note)

        return watched

    await remount(middleware=[Middleware(watchman)])
    assert (await server.call("/chat/?refuse", json={})).data == {"detail": "No."}
    await server.call("/chat/", json={})
    assert statuses == [422, None]


async def test_an_allowed_page_may_call_and_read_even_errors(server, remount):
    await remount(cors_origins=["HTTPS://Page.Example:443/"])
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-any"}

    async def visit(origin):
        replies = [
            await server.call("/generate", "OPTIONS", headers={"Origin": origin} | asking),
            await server.call("/generate_stream", json={"inputs": "a"}, headers={"Origin": origin}),
            await server.call("/generate", json={}, headers={"Origin": origin}),
        ]
        assert all("X-Request-Id" in response.headers for response in replies)
        return [(it.status, it.headers.get("Access-Control-Allow-Origin")) for it in replies]

    assert await visit(PAGE) == [(200, PAGE), (200, PAGE), (422, PAGE)]
    assert await visit("https://other.example") == [(400, None), (403, None), (403, None)]


async def test_any_origin_does_not_open_the_guard_on_host(server, remount):
    await remount(cors_origins=["*"])
    page = await server.call("/health", "GET", headers={"Origin": PAGE})
    rebound = await server.call("/health", "GET", headers={"Host": "page.example"})
    assert (page.status, page.headers["Access-Control-Allow-Origin"]) == (200, "*")
    assert rebound.status == 403


@pytest.mark.parametrize(
    ("text", "origin"),
    [
        (" http://[::1]:3000/ ", "http://[::1]:3000"),
        ("https://é.example", "https://xn--9ca.example"),
    ],
)
def test_an_origin_is_spelled_as_a_browser_does(text, origin):
    assert parse_origin(text) == origin


@pytest.mark.parametrize("text", ["page.example", f"{PAGE}/app", "https://*.example", f"{PAGE}:x"])
def test_what_could_never_match_an_origin_is_refused(text):
    with pytest.raises(ValueError, match="not an origin"):
        parse_origin(text)


async def test_a_site_gets_what_no_route_claims(server, remount, tmp_path):
    (tmp_path / "index.html").write_text("Home")
    (tmp_path / "app.js").write_text("Code")
    await remount(site=StaticFiles(directory=tmp_path, html=True))
    assert (await server.call("/", "GET", headers=BROWSER)).body == "Home"
    assert (await server.call("/", "GET")).data == {"Hello": "World"}
    assert (await server.call("/app.js", "GET")).body == "Code"
    assert (await server.call("/missing.js", "GET")).data["error"]["code"] == "not_found"


async def test_the_openapi_document_has_each_dialects_bodies(server):
    document = (await server.call("/openapi.json", "GET")).data
    tokenize = document["paths"]["/tokenize"]["post"]
    assert tokenize["tags"] == ["TGI", "llama.cpp"]
    assert len(tokenize["requestBody"]["content"]["application/json"]["schema"]["anyOf"]) == 2
    assert document["paths"]["/v1/models/{name}"]["get"]["parameters"][0]["name"] == "name"
    assert server.keys == []


async def test_the_docs_page_explains_fields_and_loads_nothing(server):
    page = await server.call("/docs", "GET")
    assert re.search(r"parameters\.truncate</code>.*?Keeps only this many", page.body)
    assert "messages[].speaker" in page.body
    assert re.findall(r'(?:src|href)="([^#].*?)"|<script|url\(', page.body) == ["openapi.json"]
    assert re.findall("<tr><td><code>(.*?)<", page.body)[:2] == ["model", "messages"]
    assert "`" not in page.body
    assert (await server.call("/docs/", "GET")).url.path == "/docs"
    assert (await server.call("/", "GET", headers=BROWSER)).body == page.body
