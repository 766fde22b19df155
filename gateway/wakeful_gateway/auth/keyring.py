"""Authenticates and rate-limits API keys, and reloads the keys file when it changes."""

import asyncio
import hmac
import logging
import math
import secrets
import time
from collections.abc import Callable
from pathlib import Path

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_gateway.auth.keyfile import ApiKey, KeyFileError, parse_keys

logger = logging.getLogger(__name__)

RELOAD_INTERVAL_S = 1.0


class KeyRing:
    def __init__(self, path: Path, clock: Callable[[], float] = time.monotonic) -> None:
        """Raises `KeyFileError`: with no good keys to fall back on, the gateway must not start."""
        self._path = path
        self._clock = clock
        self._salt = secrets.token_bytes(32)
        self._keys: dict[bytes, ApiKey] = {}
        self._content: bytes | None = None
        # A leaky bucket for each key name: when its requests will have drained at the allowed rate.
        self._bucket_empty_at: dict[str, float] = {}
        self._reload()

    def authenticate(self, secret: str | None) -> ApiKey:
        if secret is None:
            message = "An API key is needed. Send it as `Authorization: Bearer KEY`."
            raise RequestError(ErrorCode.UNAUTHENTICATED, message)
        if (key := self._keys.get(self._digest(secret))) is None:
            raise RequestError(ErrorCode.UNAUTHENTICATED, "The API key is not valid.")
        return key

    def check_rate_limit(self, key: ApiKey) -> None:
        """Counts a request against the key's rate. A minute's worth may come at once."""
        if key.requests_per_minute is None:
            return
        now = self._clock()
        level_s = max(self._bucket_empty_at.get(key.name, now) - now, 0)
        level_s += 60 / key.requests_per_minute
        if (excess_s := round(level_s - 60, 6)) > 0:
            message = f"This key may make {key.requests_per_minute} requests a minute."
            raise RequestError(ErrorCode.RATE_LIMITED, message, retry_after_s=math.ceil(excess_s))
        self._bucket_empty_at[key.name] = now + level_s

    async def watch_file(self) -> None:
        """Polls, because the kubelet swaps a Secret's whole folder and file watches miss that."""
        last_error = None
        while True:
            await asyncio.sleep(RELOAD_INTERVAL_S)
            try:
                await asyncio.to_thread(self._reload)
                last_error = None
            except KeyFileError as error:
                if str(error) != last_error:
                    logger.error("Keeping the last good keys. %s", error)
                last_error = str(error)

    def _reload(self) -> None:
        try:
            content = self._path.read_bytes()
            if content == self._content:
                return
            keys = parse_keys(content)
        except (OSError, KeyFileError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise KeyFileError(f"Cannot use the keys file {self._path}: {cause}") from None
        self._keys = {self._digest(key.key.get_secret_value()): key for key in keys}
        self._content = content
        logger.info("Keys read from %s: %d", self._path, len(keys))

    def _digest(self, secret: str) -> bytes:
        """Keys are compared by salted digest, so the time taken says nothing about any of them."""
        return hmac.digest(self._salt, secret.encode(), "sha256")
