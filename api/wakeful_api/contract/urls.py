"""Fetches URLs that a request supplies, with protection against server-side request forgery.

Only public addresses, or those on an allow-list, are reached. The address is checked when its
socket is made, so a name cannot resolve one way for the check and another for the connection. Each
redirect is checked again. No proxy is used, since it would resolve names out of sight.
"""

import asyncio
import io
import ipaddress
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from ipaddress import IPv4Address, IPv6Address
from typing import Annotated

import aiohttp
from pydantic import BeforeValidator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from yarl import URL

from wakeful_api.contract.errors import ErrorCode, RequestError

_MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_REDIRECTS_WITH_BODY = (307, 308)
# An unknown name and a private one get the same message, so that callers cannot probe for names.
_NOT_ALLOWED = "it has no public address, and WAKEFUL_URL_ALLOW_LIST names none for it"
# Some image hosts refuse HTTP libraries' user agents. A compressed body could expand to any size.
_HEADERS = {"User-Agent": "wakeful", "Accept-Encoding": "identity"}
_IPV6_UNICAST = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Python 3.11 takes these for public: protocol assignments, and Azure's agent on each machine.
_NOT_PUBLIC = [ipaddress.ip_network(each) for each in ("192.0.0.0/24", "168.63.129.16/32")]


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(inner)
        return address in _IPV6_UNICAST and address.is_global
    is_special = address.is_multicast or any(address in each for each in _NOT_PUBLIC)
    return address.is_global and not is_special


def _split(value: object) -> object:
    return value.lower().replace(",", " ").split() if isinstance(value, str) else value


class UrlRule(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WAKEFUL_", env_ignore_empty=True, frozen=True)

    url_allow_list: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)] = ()
    """Names, `*.suffix` patterns, addresses and networks that may be private."""

    def allows(self, host: str, address: IPv4Address | IPv6Address) -> bool:
        name = host.lower().removesuffix(".")
        return is_public(address) or any(
            _covers(entry, name, address) for entry in self.url_allow_list
        )


def _covers(entry: str, name: str, address: IPv4Address | IPv6Address) -> bool:
    with suppress(ValueError):
        return address in ipaddress.ip_network(entry, strict=False)
    return fnmatchcase(name, entry)


class _Forbidden(OSError):
    """An `OSError`, so that the client goes on to the host's other addresses."""

    def __init__(self) -> None:
        super().__init__(None, "not a public address")


async def fetch(
    url: str, *, max_bytes: int, timeout_s: float, rule: UrlRule | None = None
) -> bytes:
    """Raises `RequestError`. Its message has the host, but not the path, which may be signed."""
    get = partial(_get, rule or UrlRule(), max_bytes)
    return await _follow(url, get, timeout_s, "WAKEFUL_MAX_FETCH_SECONDS")


async def post(url: str, document: bytes, *, timeout_s: float, rule: UrlRule) -> None:
    """Sends JSON, and raises as `fetch` does unless the status is 2xx. The body is not read."""
    await _follow(url, partial(_post, rule, document), timeout_s, "WAKEFUL_WEBHOOK_TIMEOUT_SECONDS")


def check(url: str, rule: UrlRule) -> None:
    """Refuses at once what no lookup could make acceptable."""
    target = _parse(url)
    host = target.raw_host or ""
    with suppress(ValueError):
        addresses = ("127.0.0.1", "::1") if host == "localhost" else (host,)
        if not any(rule.allows(host, ipaddress.ip_address(each)) for each in addresses):
            raise _unfetchable(target, _NOT_ALLOWED)


async def _follow(
    url: str, request: Callable[[URL], Awaitable[bytes | URL]], timeout_s: float, setting: str
) -> bytes:
    target = _parse(url)
    try:
        async with asyncio.timeout(timeout_s):
            for _ in range(1 + _MAX_REDIRECTS):
                outcome = await request(target)
                if isinstance(outcome, bytes):
                    return outcome
                target = outcome
        cause = f"it redirects more than {_MAX_REDIRECTS} times"
    except TimeoutError:
        cause = f"it took over {timeout_s:g} s ({setting})"
    except aiohttp.ClientSSLError:
        cause = "its certificate is not trusted"
    except aiohttp.ClientConnectorError as error:
        is_hidden = isinstance(error, aiohttp.ClientConnectorDNSError) or isinstance(
            error.os_error, _Forbidden
        )
        cause = _NOT_ALLOWED if is_hidden else "the connection failed"
    except (aiohttp.ClientError, ValueError):
        cause = "the exchange was not valid HTTP"
    raise _unfetchable(target, cause)


async def _get(rule: UrlRule, max_bytes: int, target: URL) -> bytes | URL:
    async with (
        _session(rule, target) as session,
        session.get(target, headers=_HEADERS, allow_redirects=False) as response,
    ):
        if response.status in _REDIRECTS and "Location" in response.headers:
            return _parse(response.headers["Location"], base=target)
        if response.status != 200:
            raise _unfetchable(target, f"it answered {response.status}")
        body = bytearray()
        if (response.content_length or 0) <= max_bytes:
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > max_bytes:
                    break
            else:
                return bytes(body)
        raise _unfetchable(target, f"it is over {max_bytes} bytes", ErrorCode.TOO_LARGE)


async def _post(rule: UrlRule, document: bytes, target: URL) -> bytes | URL:
    headers = _HEADERS | {"Content-Type": "application/json"}
    body = io.BytesIO(document)  # which is sent piece by piece
    async with (
        _session(rule, target) as session,
        session.post(target, data=body, headers=headers, allow_redirects=False) as response,
    ):
        if response.status in _REDIRECTS_WITH_BODY and "Location" in response.headers:
            return _parse(response.headers["Location"], base=target)
        if not 200 <= response.status < 300:
            raise _unfetchable(target, f"it answered {response.status}")
        return b""


def _session(rule: UrlRule, target: URL) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(socket_factory=partial(_socket, rule, target.raw_host or ""))
    return aiohttp.ClientSession(connector=connector, auto_decompress=False)


def _socket(rule: UrlRule, host: str, found: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, (address, *_) = found
    if not rule.allows(host, ipaddress.ip_address(address)):
        raise _Forbidden
    return socket.socket(family, kind, protocol)


def _parse(text: str, base: URL | None = None) -> URL:
    with suppress(ValueError):
        url = base.join(URL(text.strip())) if base else URL(text.strip())
        if url.scheme in ("http", "https") and url.raw_host:
            return url
    raise RequestError(ErrorCode.INVALID_REQUEST, "Only http and https URLs can be fetched.")


def _unfetchable(
    target: URL, cause: str, code: ErrorCode = ErrorCode.INVALID_REQUEST
) -> RequestError:
    return RequestError(code, f"The URL at {(target.raw_host or '')[:253]} was not read: {cause}.")
