import asyncio
import gzip
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
from aiohttp import web

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.urls import UrlRule, fetch, is_public

LOOPBACK = UrlRule(url_allow_list="127.0.0.1")
ZIPPED = gzip.compress(bytes(50_000))


@pytest.mark.parametrize(
    "address",
    [
        *("10.1.2.3", "172.16.0.1", "192.168.1.1", "127.0.0.1", "0.0.0.0", "100.64.0.1"),
        *("169.254.0.1", "192.0.0.100", "224.0.0.1", "255.255.255.255"),
        *("::", "::1", "fd00::1", "fe80::1", "fec0::1", "ff0e::1", "::10.0.0.1"),
        *("::ffff:10.0.0.1", "64:ff9b::10.0.0.1", "64:ff9b:1::1", "2002:a00:1::", "2001::1"),
    ],
)
def test_an_address_that_is_not_public(address):
    assert not is_public(ip_address(address))


@pytest.mark.parametrize("address", ["93.0.0.1", "2a00::1", "::ffff:93.0.0.1", "64:ff9b::93.0.0.1"])
def test_a_public_address(address):
    assert is_public(ip_address(address))


@pytest.mark.parametrize(
    ("host", "address", "is_allowed"),
    [
        ("Images.internal.", "192.168.0.1", True),
        ("a.b.svc", "192.168.0.1", True),
        ("other", "10.1.9.9", True),
        ("images.internal.example", "192.168.0.1", False),
        ("asvc", "10.2.0.1", False),
    ],
)
def test_the_allow_list_holds_names_patterns_and_networks(monkeypatch, host, address, is_allowed):
    monkeypatch.setenv("WAKEFUL_URL_ALLOW_LIST", "images.INTERNAL, *.svc 10.1.0.0/16")
    assert UrlRule().allows(host, ip_address(address)) is is_allowed


@pytest.fixture
async def site():
    async def answer(request):
        site.paths.append(request.path)
        match request.path:
            case "/image":
                return web.Response(body=b"x" * 1000)
            case "/zipped":
                return web.Response(body=ZIPPED, headers={"Content-Encoding": "gzip"})
            case "/endless" | "/stalled":
                await (reply := web.StreamResponse()).prepare(request)
                while True:
                    await reply.write(b"x" * (1000 if request.path == "/endless" else 1))
                    await asyncio.sleep(0.01)
            case "/to":
                return web.Response(status=302, headers={"Location": request.query["place"]})
            case "/loop":
                return web.Response(status=302, headers={"Location": "/loop"})
        return web.Response(status=404)

    runner = web.ServerRunner(web.Server(answer, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    port = runner.addresses[0][1]
    site = SimpleNamespace(paths=[], port=port, url=f"http://127.0.0.1:{port}")
    yield site
    await runner.cleanup()


def get(url, rule=LOOPBACK, timeout_s=10):
    return fetch(url, max_bytes=1000, timeout_s=timeout_s, rule=rule)


@pytest.mark.parametrize("path", ["/image", "/image \n", "/to?place=image"])
async def test_an_allowed_url_is_fetched(site, path):
    assert await get(site.url + path) == b"x" * 1000


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "2130706433", "0x7f.1", "127.1"]
)
async def test_a_private_address_is_never_called_however_it_is_spelled(site, host):
    with pytest.raises(RequestError, match="was not read"):
        await get(f"http://{host}:{site.port}/image", UrlRule())
    assert site.paths == []


async def test_a_redirect_is_judged_anew(site):
    url = f"http://localhost:{site.port}/to?place={site.url}/image"
    with pytest.raises(RequestError, match=r"127\.0\.0\.1 was not read: it has no public address"):
        await get(url, UrlRule(url_allow_list="localhost"))
    assert site.paths == ["/to"]


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/missing?signature=secret", "answered 404"),
        ("/loop", "redirects more than 5"),
        ("/to?place=file:///image", "Only http and https"),
        ("/endless", "over 1000 bytes"),
    ],
)
async def test_a_failure_names_its_cause(site, path, words):
    with pytest.raises(RequestError, match=words) as caught:
        await get(site.url + path)
    assert "secret" not in str(caught.value)


async def test_a_trickle_does_not_outlast_the_time_limit(site):
    with pytest.raises(RequestError, match=r"took over 0\.1 s"):
        await get(f"{site.url}/stalled", timeout_s=0.1)


async def test_nothing_is_unpacked(site):
    assert await get(f"{site.url}/zipped") == ZIPPED


@pytest.mark.parametrize("url", ["", "image.png", "file:///image", "http://", "http://[", "a:b"])
async def test_what_is_no_web_address_is_refused(url):
    with pytest.raises(RequestError, match="Only http and https") as caught:
        await get(url)
    assert caught.value.problem.code is ErrorCode.INVALID_REQUEST
