"""The server at the other end. Whatever goes wrong becomes a `UserError`."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from wakeful_cli.errors import UserError

_LIST_TIMEOUT_S = 30
# A terminal would obey these, and a model or a resource's author could write them.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROL.sub("", text)


class HttpStatusError(UserError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class ApiClient:
    def __init__(self, url: str, api_key: str | None) -> None:
        url = url.strip().rstrip("/").removesuffix("/v1")
        self.url = url if "://" in url else f"http://{url}"
        self._api_key = (api_key or "").strip()
        try:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise UserError(f"--url: {url!r} is not like http://localhost:8080.") from None
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise UserError("--api-key: a key has only printable ASCII characters.")
        is_local = parts.hostname in ("localhost", "127.0.0.1", "::1")
        self._opener = build_opener(ProxyHandler({} if is_local else None))

    def get(self, path: str) -> Any:
        with self._open(path, None, _LIST_TIMEOUT_S) as reply:
            return json.load(reply)

    def stream(self, path: str, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Waits as long as the gateway holds the request. Closing it cancels the work."""
        with self._open(path, json.dumps(body).encode(), None) as reply:
            for line in reply:
                if line.strip() == b"data: [DONE]":
                    return
                if line.startswith(b"data:"):
                    event = json.loads(line.removeprefix(b"data:"))
                    if "error" in event:
                        raise UserError(printable(event["error"]["message"]))
                    yield event
        raise UserError("The connection closed before the answer was complete.")

    @contextmanager
    def _open(self, path: str, body: bytes | None, timeout: float | None) -> Iterator[HTTPResponse]:
        request = Request(self.url + path, body, {"Content-Type": "application/json"})
        if self._api_key:
            request.add_unredirected_header("Authorization", f"Bearer {self._api_key}")
        try:
            with self._opener.open(request, timeout=timeout) as reply:
                yield reply
        except HTTPError as error:
            raise self._refusal(error) from None
        except URLError as error:
            raise UserError(
                f"Nothing answers at {self.url} ({error.reason}). Start `wakeful up`, or give the"
                " address with --url or WAKEFUL_URL."
            ) from None
        except (OSError, HTTPException) as error:
            raise UserError(f"The connection to {self.url} broke ({error!r}).") from None
        except ValueError:
            raise UserError(f"{self.url} does not answer as a Wakeful server does.") from None

    def _refusal(self, error: HTTPError) -> HttpStatusError:
        message = f"{self.url} answered {error.code} {error.reason}."
        with error, suppress(ValueError, LookupError, TypeError):
            message = json.load(error)["error"]["message"]
        if error.code == 401:
            message = "The API key is missing or wrong. Give it in WAKEFUL_API_KEY or --api-key."
        return HttpStatusError(printable(message), error.code)
