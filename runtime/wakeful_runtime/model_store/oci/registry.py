"""The pull side of the OCI distribution API, for one repository.

Client libraries download whole blobs to files. The download engine needs byte ranges of them.
"""

import base64
import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import urlsplit
from urllib.request import parse_http_list, parse_keqv_list

import httpx2

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.http import check_range, range_headers, wait_of
from wakeful_runtime.model_store.oci.credentials import Login, find_logins
from wakeful_runtime.model_store.oci.reference import Reference
from wakeful_runtime.model_store.source import CHUNK_BYTES, ThrottledError
from wakeful_runtime.utils.env import read_env
from wakeful_runtime.utils.errors import model_not_found, unsupported_model

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_MAX_MANIFEST_BYTES = 4 * 2**20
_PLAIN_HTTP = "WAKEFUL_PLAIN_HTTP_REGISTRIES"
_REFUSED = (401, 403)


class Registry:
    def __init__(self, url: str, reference: Reference) -> None:
        self._url, self._reference = url, reference
        host, plain = reference.host, read_env(_PLAIN_HTTP).replace(",", " ").split()
        is_local = host.partition(":")[0] in ("localhost", "127.0.0.1")
        self._scheme = "http" if is_local or host in plain else "https"
        self._base = f"{self._scheme}://{host}/v2/{reference.repository}"
        # The client drops the Authorization header when it is redirected to another host.
        self._client = httpx2.Client(follow_redirects=True, timeout=httpx2.Timeout(60, connect=10))
        self._authorization: dict[str, str] = {}
        self._login_lock = threading.Lock()
        self._has_login = False

    def manifest(self, version: str) -> tuple[str, dict[str, Any]]:
        """Returns the manifest or index that a tag or digest names, and its digest."""
        content = b""
        with self._get(f"manifests/{version}", {"Accept": ", ".join(_MANIFEST_TYPES)}) as response:
            for chunk in response.iter_bytes(CHUNK_BYTES):
                if len(content := content + chunk) > _MAX_MANIFEST_BYTES:
                    raise unsupported_model(f"The manifest of {self._url} is over 4 MiB.")
        algorithm = "sha512" if version.startswith("sha512:") else "sha256"
        digest = f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"
        if ":" in version and digest != version:
            raise self._unreachable(self._reference.host, f"its manifest is not {version}")
        try:
            return digest, dict(json.loads(content))
        except (ValueError, TypeError):
            raise self._unreachable(self._reference.host, "its answer is no manifest") from None

    def read_blob(self, digest: str, start: int, end: int) -> Iterator[bytes]:
        with self._get(f"blobs/{digest}", range_headers(start, end)) as response:
            check_range(response.headers.get("Content-Range"), start)
            yield from response.iter_raw()

    @contextmanager
    def _get(self, path: str, headers: dict[str, str]) -> Iterator[httpx2.Response]:
        try:
            with closing(self._send_authorized(path, headers)) as response:
                self._check(response)
                yield response
        except httpx2.RequestError as error:
            raise self._unreachable(error.request.url.host, type(error).__name__) from None

    def _send_authorized(self, path: str, headers: dict[str, str]) -> httpx2.Response:
        """A token lasts for minutes, so a long download is challenged again and again."""

        def send(authorization: dict[str, str]) -> httpx2.Response:
            url, sent = f"{self._base}/{path}", headers | authorization
            response = self._client.send(
                self._client.build_request("GET", url, headers=sent), stream=True
            )
            if response.is_error:
                response.close()
            return response

        response = send(self._authorization)
        if response.status_code != 401 or response.url.host != urlsplit(self._base).hostname:
            return response
        challenge = response.headers.get("WWW-Authenticate", "")
        with self._login_lock:
            for login in self._logins():
                if authorization := self._answer(challenge, login):
                    response = send(authorization)
                    if response.status_code not in _REFUSED:
                        self._authorization = authorization
                        break
        return response

    def _logins(self) -> Iterator[Login | None]:
        for login in find_logins(self._reference):
            self._has_login = True
            yield login
        yield None

    def _answer(self, challenge: str, login: Login | None) -> dict[str, str]:
        """Returns the header with which to try again, or none if this login is of no use."""
        basic = login and f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"
        headers = {"Authorization": basic} if basic else {}
        kind, _, rest = challenge.partition(" ")
        if kind.lower() != "bearer":
            return headers
        fields = parse_keqv_list([each for each in parse_http_list(rest) if "=" in each[:-1]])
        if not (realm := fields.get("realm", "")).startswith(("https://", f"{self._scheme}://")):
            raise self._unreachable(self._reference.host, "it names no token service with TLS")
        query = {"scope": f"repository:{self._reference.repository}:pull"}
        query |= {"service": fields["service"]} if "service" in fields else {}
        response = self._client.get(httpx2.URL(realm).copy_merge_params(query), headers=headers)
        if response.status_code in _REFUSED:
            return {}
        self._check(response)
        try:
            reply = response.json()
            return {"Authorization": f"Bearer {reply.get('token') or reply['access_token']}"}
        except (ValueError, KeyError, AttributeError):
            raise self._unreachable(response.url.host, "it gave no token") from None

    def _check(self, response: httpx2.Response) -> None:
        url, host, status = self._url, response.url.host, response.status_code
        if status in _REFUSED:
            cause = "refused every login for" if self._has_login else "needs a login for"
            raise FatalError(
                FailureReason.ACCESS_DENIED,
                f"{host} {cause} {url}, or has no such repository. Check its spelling, and name a"
                " Secret that may pull it in pod.imagePullSecrets.",
            )
        if status == 404:
            raise model_not_found(
                f"{host} has no {url}, or no longer has the digest that it was pinned to. Check"
                " the repository and the tag."
            )
        if status == 429:
            message = f"{host} limits the rate of pulls of {url}. A login may raise its limit."
            raise ThrottledError(
                FailureReason.REGISTRY_UNREACHABLE, message, wait_of(response.headers)
            )
        if not response.is_success:
            raise self._unreachable(host, f"status {status}")

    def _unreachable(self, host: str, cause: str) -> FatalError:
        return FatalError(
            FailureReason.REGISTRY_UNREACHABLE,
            f"{self._url} is not cached and could not be fetched from {host} ({cause}). Check the"
            f" network and hub.caBundle. A registry without TLS goes in {_PLAIN_HTTP}.",
        )
