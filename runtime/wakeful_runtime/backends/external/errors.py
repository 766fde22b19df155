"""Turns an external API's errors into Wakeful's, worded so that a caller sees who is at fault."""

import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Self

from wakeful_api.contract.errors import ErrorCode, RequestError

_MAX_MESSAGE_LENGTH = 1000
_BAD_REQUEST = (400, 413, 422)
_NO_SUCH_ROUTE = (404, 405, 501)
# vLLM, llama.cpp, Anthropic and Gemini have no code for a prompt that is too long.
_TOO_LONG = re.compile(
    "maximum context length|exceeds the available context size|prompt is too long"
    "|exceeds the maximum number of tokens"
)


def upstream_error(what: str) -> RequestError:
    return RequestError(ErrorCode.UPSTREAM_ERROR, f"The external API {what}")


@dataclass(frozen=True, slots=True)
class ApiError:
    status: int
    message: str = ""
    code: str = ""
    param: str = ""
    wait_s: float | None = None

    @classmethod
    def read(cls, status: int, document: object, headers: Mapping[str, str]) -> Self:
        """Reads the error shapes of OpenAI, TGI, FastAPI and Gemini. HTML gives no message."""
        if isinstance(document, list) and document:
            document = document[0]
        outer = document if isinstance(document, dict) else {}
        error = outer.get("error") or outer
        if not isinstance(error, dict):
            error = {"message": error}
        message = str(error.get("message") or error.get("detail") or "")[:_MAX_MESSAGE_LENGTH]
        code, param = (str(error.get(name) or "") for name in ("code", "param"))
        return cls(status, message.encode(errors="replace").decode(), code, param, _wait_s(headers))

    @property
    def asks_to_wait(self) -> bool:
        return self.status in (429, 503) and self.wait_s is not None

    def names_param(self, field: str) -> bool:
        return self.status in _BAD_REQUEST and self.param == field

    def mentions(self, field: str) -> bool:
        return self.names_param(field) or (self.status in _BAD_REQUEST and field in self.message)

    def to_error(self, route: str) -> RequestError:
        status = self.status
        detail = f"(status {status})" + (f": {self.message}" if self.message else ".")
        if status in (401, 403, 407):
            # The API's own message is left out, since it often quotes part of the key.
            return upstream_error(
                f"refused this endpoint's key (status {status}). Yours is fine: the endpoint's"
                " owner must fix its Secret."
            )
        if 300 <= status < 400:
            return upstream_error(
                f"redirected the call (status {status}), and its key goes to no other address."
                " The endpoint's owner must name the final one."
            )
        if status in _BAD_REQUEST:
            is_long = self.code == ErrorCode.CONTEXT_LENGTH_EXCEEDED or _TOO_LONG.search(
                self.message
            )
            code = ErrorCode.CONTEXT_LENGTH_EXCEEDED if is_long else ErrorCode.INVALID_REQUEST
            return RequestError(code, f"The external API refused the request {detail}")
        if status in _NO_SUCH_ROUTE and self.code != ErrorCode.MODEL_NOT_FOUND:
            message = f"The external API does not offer {route} for this model {detail}"
            return RequestError(ErrorCode.NOT_SUPPORTED, message)
        code, what = (
            (ErrorCode.UPSTREAM_RATE_LIMITED, "is over its limit")
            if status == 429
            else (ErrorCode.UPSTREAM_ERROR, "failed")
        )
        wait_s = None if self.wait_s is None else max(math.ceil(self.wait_s), 1)
        return RequestError(code, f"The external API {what} {detail}", retry_after_s=wait_s)


def _wait_s(headers: Mapping[str, str]) -> float | None:
    after = headers.get("Retry-After", "")
    readers: tuple[Callable[[], float], ...] = (
        lambda: float(headers.get("Retry-After-Ms", "")) / 1000,
        lambda: float(after),
        lambda: parsedate_to_datetime(after).timestamp() - time.time(),
    )
    for read in readers:
        with suppress(ValueError, OverflowError):
            if math.isfinite(seconds := read()):
                return max(seconds, 0)
    return None
