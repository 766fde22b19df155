"""What the sources that speak HTTP share: byte ranges, and how long a server says to wait."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.message import Message
from email.utils import parsedate_to_datetime

from wakeful_runtime.model_store.source import RangeIgnoredError

_CONTENT_RANGE = re.compile(r"bytes (\d+)-")
_RESET = re.compile(r"\br=0\s*;\s*t=(\d+)")


def range_headers(start: int, end: int) -> dict[str, str]:
    """Offsets are those of the file itself only if it is not compressed on the way."""
    return {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}


def check_range(content_range: str | None, start: int) -> None:
    """Raises `RangeIgnoredError` unless a response with this `Content-Range` begins at `start`."""
    match = _CONTENT_RANGE.match(content_range or "")
    if (int(match[1]) if match else 0) != start:
        raise RangeIgnoredError


def wait_of(headers: Mapping[str, str] | Message) -> float | None:
    """Reads `RateLimit` or `Retry-After`. The mapping must ignore case."""
    if reset := _RESET.search(headers.get("RateLimit", "")):
        return int(reset[1]) + 1  # The time is rounded down.
    if (after := headers.get("Retry-After", "").strip()).isdecimal():
        return int(after)
    with suppress(ValueError):
        return max(parsedate_to_datetime(after).timestamp() - time.time(), 1)
    return None
