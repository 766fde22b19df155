"""The Hugging Face Hub's client. It turns each failure into an error with a cause and a fix.

Files are read as byte ranges over HTTP, which the Hub also offers for those that it keeps in Xet.
Xet's own client holds gigabytes of buffers, and cannot resume. The Hub library's session still
makes the calls, so its token, proxies, CA bundle and offline mode apply.
"""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import httpx2
from huggingface_hub import HfApi, constants, errors, get_session, get_token, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.digests import GIT_BLOB
from wakeful_runtime.model_store.http import check_range, range_headers, wait_of
from wakeful_runtime.model_store.source import Listing, RemoteFile, ThrottledError, is_safe_path
from wakeful_runtime.utils.errors import model_not_found

_TIMEOUT_S, _READ_TIMEOUT_S = 10, 30
_MAX_REDIRECTS = 10
_MAX_GIT_BYTES = 10 * 2**20
"""The Hub keeps any larger file outside Git."""
_MAX_SENTENCE_CHARS = 400
_HUB = httpx2.URL("https://huggingface.co")
_SHA1, _SHA256 = re.compile(r"[0-9a-f]{40}"), re.compile(r"[0-9a-f]{64}")
_GIVE_A_TOKEN = "give a token that may read it in spec.tokenSecretRef or HF_TOKEN"


class HubClient:
    def __init__(self) -> None:
        # Each URL would be logged, including signed ones.
        logging.getLogger("httpx2").setLevel(logging.WARNING)
        endpoint = os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or None
        self._api = HfApi(endpoint, library_name="wakeful")
        self._signed_urls: dict[str, httpx2.URL] = {}
        """Where each file's URL last led. Only calls to the Hub count against its rate limit."""

    def resolve(self, repository: str, revision: str) -> str:
        with self._translate_errors(repository, revision):
            commit = self._api.model_info(repository, revision=revision, timeout=_TIMEOUT_S).sha
            if not commit or not commit.isalnum():
                raise ValueError("its answer names no commit")
            return commit

    def list(self, repository: str, commit: str) -> Listing:
        """Lists the tree, because mirrors leave the sizes out of `model_info`."""
        listing = {}
        with self._translate_errors(repository, commit):
            url = httpx2.URL(f"{self._api.endpoint}/api/models/{repository}/tree/{commit}")
            query = b"recursive=true"
            while query:
                with closing(self._get(url.copy_with(query=query), {})) as page:
                    hf_raise_for_status(page)
                    page.read()
                for each in page.json():
                    if each["type"] == "file" and is_safe_path(each["path"]):
                        listing[each["path"]] = self._describe(repository, commit, each)
                # A mirror may pass on a link to the Hub itself, so only its query is used.
                query = httpx2.URL(page.links.get("next", {}).get("url", "")).query
        return listing

    def _describe(self, repository: str, commit: str, listed: dict[str, Any]) -> RemoteFile:
        read = partial(self._read, repository, commit, listed["path"])
        size, large = int(listed["size"]), listed.get("lfs")
        # The hash is masked for those who may not read the file.
        tag = str((large or listed).get("oid"))
        if large:
            return RemoteFile(size, read, tag, f"sha256:{tag}" if _SHA256.fullmatch(tag) else "")
        # A mirror that keeps no Git repository makes this id up.
        digest = f"{GIT_BLOB}:{tag}" if _SHA1.fullmatch(tag) and size <= _MAX_GIT_BYTES else ""
        return RemoteFile(size, read, tag, likely_digest=lambda: digest)

    def _read(
        self, repository: str, commit: str, name: str, start: int, end: int
    ) -> Iterator[bytes]:
        with self._translate_errors(repository, commit):
            url = hf_hub_url(repository, name, revision=commit, endpoint=self._api.endpoint)
            with closing(self._get_file(url, range_headers(start, end))) as response:
                hf_raise_for_status(response)
                check_range(response.headers.get("Content-Range"), start)
                try:
                    yield from response.iter_bytes()
                except httpx2.RequestError:
                    self._signed_urls.pop(url, None)
                    raise

    def _get_file(self, url: str, headers: dict[str, str]) -> httpx2.Response:
        if signed := self._signed_urls.get(url):
            try:
                if (response := self._get(signed, headers)).is_success:
                    return response
                response.close()  # It has probably expired.
            except httpx2.RequestError:
                self._signed_urls.pop(url, None)
                raise
        response = self._get(httpx2.URL(url), headers)
        if response.is_success and not self._is_hub(response.url):
            self._signed_urls[url] = response.url
        return response

    def _get(self, url: httpx2.URL, headers: dict[str, str]) -> httpx2.Response:
        """Follows redirects, and sends the token only to the Hub. The caller closes the result."""
        session, own = get_session(), build_hf_headers(library_name="wakeful")
        anonymous = {name: value for name, value in own.items() if name != "authorization"}
        read_s = max(constants.HF_HUB_DOWNLOAD_TIMEOUT, _READ_TIMEOUT_S)
        for _ in range(_MAX_REDIRECTS):
            request = session.build_request(
                "GET",
                url,
                headers=(own if self._is_hub(url) else anonymous) | headers,
                timeout=httpx2.Timeout(read_s, connect=_TIMEOUT_S),
            )
            response = session.send(request, stream=True, follow_redirects=False)
            if not response.next_request:
                return response
            response.read()
            url = url.join(response.headers["Location"])
        raise httpx2.TooManyRedirects("too many redirects", request=request)

    def _is_hub(self, url: httpx2.URL) -> bool:
        """A mirror may hand a request on to the Hub itself."""
        hubs = (httpx2.URL(self._api.endpoint), _HUB)
        return any((url.scheme, url.netloc) == (hub.scheme, hub.netloc) for hub in hubs)

    @contextmanager
    def _translate_errors(self, repository: str, revision: str) -> Iterator[None]:
        try:
            yield
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, RuntimeError, ValueError) as error:
            # The library's message may quote a signed URL, so it is not chained.
            raise self._to_fatal(error, repository, revision) from None
        except (LookupError, TypeError, AttributeError):
            raise self._unreachable(
                repository, None, "it does not answer as the Hub does"
            ) from None

    def _to_fatal(self, error: Exception, repository: str, revision: str) -> FatalError:
        if not isinstance(error, errors.HfHubHTTPError):
            url = None
            if isinstance(error, httpx2.RequestError):
                with suppress(RuntimeError):  # It has no request.
                    url = error.request.url
            return self._unreachable(repository, url, str(error).partition("\n")[0] or repr(error))
        response = error.response
        status, said = response.status_code, _sentence_of(error)
        if status == httpx2.codes.TOO_MANY_REQUESTS or isinstance(error, errors.EgressLimitError):
            fix = "Give a token in spec.tokenSecretRef or HF_TOKEN, since callers without one share"
            return ThrottledError(
                FailureReason.HUB_UNREACHABLE,
                f"{response.url.netloc.decode()} limits the rate of requests, so {repository} was"
                f" not fetched (status {status}).{said} "
                + (
                    "Wait, or set a mirror (HF_ENDPOINT)." if get_token() else f"{fix} a low limit."
                ),
                wait_of(response.headers),
            )
        refusal = self._is_hub(response.url) and _refusal(error, repository, revision, said)
        return refusal or self._unreachable(repository, response.url, f"status {status}", said)

    def _unreachable(
        self, repository: str, url: httpx2.URL | None, cause: str, said: str = ""
    ) -> FatalError:
        endpoint = self._api.endpoint
        host = hub = urlsplit(endpoint).netloc.rpartition("@")[2] or endpoint
        fix = "Check the network"
        if url and url.host and (host := url.netloc.decode()) != hub:
            fix = f"{hub} sends downloads there, so let replicas reach it too"
        return FatalError(
            FailureReason.HUB_UNREACHABLE,
            f"{repository} is not cached and could not be fetched from {host} ({cause}).{said}"
            f" {fix}, or set a mirror (HF_ENDPOINT), a proxy (HTTPS_PROXY) or a CA bundle"
            " (SSL_CERT_FILE).",
        )


def _sentence_of(error: errors.HfHubHTTPError) -> str:
    """Quotes the server's own explanation, with a space before it."""
    text = " ".join((error.server_message or "").split())[:_MAX_SENTENCE_CHARS]
    return f' It says: "{text}"' if text else ""


def _refusal(
    error: errors.HfHubHTTPError, repository: str, revision: str, said: str
) -> FatalError | None:
    status = error.response.status_code
    if isinstance(error, errors.GatedRepoError):
        token = "the token has no access to it" if get_token() else "no token was given"
        return FatalError(
            FailureReason.GATED_MODEL,
            f"{repository} is gated, and {token}. Accept its terms on the Hub, and"
            f" {_GIVE_A_TOKEN}.{said}",
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return model_not_found(
            f"{repository} has no revision {revision!r}. Name one of its branches, tags or"
            " commits in spec.revision.",
        )
    # With no token, the Hub and its mirrors refuse unknown and private models alike.
    is_unknown = isinstance(error, errors.RepositoryNotFoundError | errors.DisabledRepoError)
    if is_unknown or status == 404 or (status in (401, 403) and not get_token()):
        # A 401 says "Invalid username or password" even if there was none, which would mislead.
        return model_not_found(
            f"The Hub has no model {repository}. Check the spelling, or if it is private,"
            f" {_GIVE_A_TOKEN}.{said if status != 401 else ''}",
        )
    if status in (401, 403):
        return FatalError(
            FailureReason.GATED_MODEL,
            f"The Hub refused access to {repository} with status {status}. The token may"
            f" have expired, or lack a permission: {_GIVE_A_TOKEN}.{said}",
        )
    return None
