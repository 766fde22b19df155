"""Reads a folder in Google Cloud Storage, through the JSON API, which gives each file's MD5."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import quote

import httpx2

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.sources import GCS_SCHEME
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.bucket import collect_files
from wakeful_runtime.model_store.google_identity import KEY_VARIABLE, GoogleIdentity
from wakeful_runtime.model_store.http import check_range, range_headers, wait_of
from wakeful_runtime.model_store.source import (
    Listing,
    RemoteFile,
    ThrottledError,
    changed_while_read,
)
from wakeful_runtime.utils.env import read_env
from wakeful_runtime.utils.errors import model_not_found, unsupported_model


class GcsFolder:
    def __init__(self, url: str) -> None:
        self._url = url
        self._bucket, _, path = url.removeprefix(GCS_SCHEME).partition("/")
        self._prefix = f"{path.strip('/')}/".lstrip("/")
        server = read_env("STORAGE_EMULATOR_HOST").rstrip("/") or "https://storage.googleapis.com"
        self._server = server if "://" in server else f"http://{server}"
        self._client = httpx2.Client(follow_redirects=True, timeout=httpx2.Timeout(60, connect=10))
        self._identity = GoogleIdentity()

    def list(self, *, recursive: bool) -> Listing:
        return collect_files(self._url, self._list(recursive))

    def _list(self, recursive: bool) -> Iterator[tuple[str, RemoteFile]]:
        query = {"prefix": self._prefix} | ({} if recursive else {"delimiter": "/"})
        while True:
            with self._get(f"storage/v1/b/{self._bucket}/o", query, {}) as response:
                response.read()
            try:
                page = response.json()
                yield from map(self._describe, page.get("items", ()))
            except (ValueError, KeyError, AttributeError):
                raise self._unreachable(response.url.host, "its answer is no listing") from None
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def _describe(self, item: dict[str, Any]) -> tuple[str, RemoteFile]:
        # A composite object has no MD5. Its generation still keeps two versions apart.
        md5 = base64.b64decode(item.get("md5Hash", "")).hex()
        file = RemoteFile(
            size=int(item["size"]),
            read=partial(self._read, item),
            tag=md5 or item["generation"],
            digest=md5 and f"md5:{md5}",
        )
        return item["name"].removeprefix(self._prefix), file

    def _read(self, item: dict[str, Any], start: int, end: int) -> Iterator[bytes]:
        if item.get("contentEncoding") == "gzip":
            raise unsupported_model(
                f"{item['name']} in {self._url} is stored compressed. Upload it without gzip."
            )
        path = f"download/storage/v1/b/{self._bucket}/o/{quote(item['name'], safe='')}"
        query = {"alt": "media", "generation": item["generation"]}
        with self._get(path, query, range_headers(start, end)) as response:
            check_range(response.headers.get("Content-Range"), start)
            yield from response.iter_raw()

    @contextmanager
    def _get(
        self, path: str, query: dict[str, str], headers: dict[str, str]
    ) -> Iterator[httpx2.Response]:
        if token := self._identity.token():
            headers = headers | {"Authorization": f"Bearer {token}"}
        url = f"{self._server}/{path}"
        try:
            with self._client.stream("GET", url, params=query, headers=headers) as response:
                if not response.is_success:
                    raise self._to_fatal(response, is_file="alt" in query, is_signed=bool(token))
                yield response
        except httpx2.RequestError as error:
            raise self._unreachable(error.request.url.host, type(error).__name__) from None

    def _to_fatal(self, response: httpx2.Response, *, is_file: bool, is_signed: bool) -> FatalError:
        url, host, status = self._url, response.url.host, response.status_code
        if status == 404 and is_file:
            return changed_while_read(url)
        if status == 404:
            return model_not_found(f"{host} has no bucket {self._bucket}. Check {url}.")
        if status in (401, 403):
            cause = f"{host} refused access to {url}" if is_signed else f"{url} needs credentials"
            return FatalError(
                FailureReason.ACCESS_DENIED,
                f"{cause}. Give the role Storage Object Viewer to pod.serviceAccountName, or to a"
                f" service account whose JSON key is in the variable {KEY_VARIABLE}.",
            )
        if status == 429:
            message = f"{host} limits the rate at which {url} is read."
            return ThrottledError(
                FailureReason.STORAGE_UNREACHABLE, message, wait_of(response.headers)
            )
        return self._unreachable(host, f"status {status}")

    def _unreachable(self, host: str, cause: str) -> FatalError:
        return FatalError(
            FailureReason.STORAGE_UNREACHABLE,
            f"{self._url} is not cached and could not be fetched from {host} ({cause}). Check the"
            " network.",
        )
