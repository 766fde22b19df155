import asyncio
import socket

import aiohttp
import pytest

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
