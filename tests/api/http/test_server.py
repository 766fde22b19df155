import asyncio
import socket
import urllib.error
import urllib.request

import aiohttp
import pytest
from starlette.responses import Response

from wakeful_api.http.responses import StreamResponse
from wakeful_api.http.server import ALL_ADDRESSES, bind, serve_app


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_all_addresses_means_both_families(address):
    with bind(ALL_ADDRESSES, 0) as listener:
        if ":" in address and not has_ipv6_loopback():
            pytest.skip("this machine has no IPv6")
        with socket.create_connection((address, listener.getsockname()[1]), timeout=5) as client:
            assert client.getpeername()[0] == address


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


async def test_a_response_that_outlasts_the_drain_is_cut_and_cleaned_up():
    closed = asyncio.Event()

    async def endless():
        try:
            yield b"first"
            await asyncio.Future()
        finally:
            closed.set()

    app = StreamResponse(endless(), "text/plain")
    async with aiohttp.ClientSession() as http:
        async with serve_app(app, bind("127.0.0.1", 0), drain_seconds=0.05) as port:
            reply = await http.get(f"http://127.0.0.1:{port}")
        assert closed.is_set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await reply.read()


@pytest.mark.parametrize("is_chunked", [False, True])
async def test_urllib_gets_a_refusal_that_comes_before_its_body_is_read(is_chunked):
    def post(port):
        pieces = [b" " * 2**20] * 32
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError) as caught:
            opener.open(f"http://127.0.0.1:{port}", pieces if is_chunked else b"".join(pieces), 60)
        with caught.value as reply:
            return reply.status, reply.read()

    async with serve_app(Response("too large", 413), bind("127.0.0.1", 0)) as port:
        assert await asyncio.to_thread(post, port) == (413, b"too large")


async def test_a_refused_client_that_stops_sending_is_disconnected():
    async with serve_app(Response("no", 413), bind("127.0.0.1", 0), stall_s=0.1) as port:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"POST / HTTP/1.0\r\nContent-Length: 9\r\n\r\nhalf")
        assert (await asyncio.wait_for(reader.read(), 20)).endswith(b"\r\n\r\nno")
        writer.close()
