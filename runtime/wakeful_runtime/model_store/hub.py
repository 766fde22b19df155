"""The Hugging Face Hub's client. It turns each failure into an error with a cause and a fix."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
from huggingface_hub import HfApi, RepoFile, errors, get_token
from huggingface_hub.utils.tqdm import disable_progress_bars

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.cache import CacheEntry
from wakeful_runtime.utils.errors import model_not_found

_TIMEOUT_S = 10
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)
_GIVE_A_TOKEN = "give a token that may read it in spec.tokenSecretRef or HF_TOKEN"


class HubClient:
    def __init__(self) -> None:
        disable_progress_bars()
        endpoint = os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or None
        self._api = HfApi(endpoint, library_name="wakeful")

    def resolve(self, repository: str, revision: str) -> str:
        with self._translate_errors(repository, revision):
            commit = self._api.model_info(repository, revision=revision, timeout=_TIMEOUT_S).sha
            if not commit or not commit.isalnum():
                raise ValueError("its answer names no commit")
            return commit

    def file_sizes(self, entry: CacheEntry) -> dict[str, int]:
        """Lists the tree, because mirrors leave the sizes out of `model_info`."""
        with self._translate_errors(entry.repository, entry.commit):
            tree = self._api.list_repo_tree(entry.repository, revision=entry.commit, recursive=True)
            return {each.path: each.size for each in tree if isinstance(each, RepoFile)}

    def download(self, entry: CacheEntry, name: str) -> Path:
        with self._translate_errors(entry.repository, entry.commit):
            self._api.hf_hub_download(
                entry.repository, name, revision=entry.commit, cache_dir=entry.hub_cache
            )
        return entry.folder / name

    @contextmanager
    def _translate_errors(self, repository: str, revision: str) -> Iterator[None]:
        try:
            yield
        except (httpx2.HTTPError, OSError, RuntimeError, ValueError) as error:
            if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
                raise
            cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
            raise self._to_fatal(cause or error, repository, revision) from error

    def _to_fatal(self, error: BaseException, repository: str, revision: str) -> FatalError:
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        if isinstance(error, errors.GatedRepoError):
            token = "the token has no access to it" if get_token() else "no token was given"
            return FatalError(
                FailureReason.GATED_MODEL,
                f"{repository} is gated, and {token}. Accept its terms on the Hub, and"
                f" {_GIVE_A_TOKEN}.",
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return model_not_found(
                f"{repository} has no revision {revision!r}. Name one of its branches, tags or"
                " commits in spec.revision.",
            )
        # With no token, the Hub and its mirrors refuse unknown and private models alike.
        is_unknown = isinstance(error, errors.RepositoryNotFoundError | errors.DisabledRepoError)
        if is_unknown or status == 404 or (status in (401, 403) and not get_token()):
            return model_not_found(
                f"The Hub has no model {repository}. Check the spelling, or if it is private,"
                f" {_GIVE_A_TOKEN}.",
            )
        if status in (401, 403):
            return FatalError(
                FailureReason.GATED_MODEL,
                f"The Hub refused access to {repository} with status {status}. The token may"
                f" have expired: {_GIVE_A_TOKEN}.",
            )
        host = urlsplit(self._api.endpoint).netloc.rpartition("@")[2] or self._api.endpoint
        detail = f"status {status}" if status else str(error).partition("\n")[0] or repr(error)
        return FatalError(
            FailureReason.HUB_UNREACHABLE,
            f"{repository} is not cached and could not be fetched from {host} ({detail}). Check"
            " the network, or set a mirror (HF_ENDPOINT), a proxy (HTTPS_PROXY) or a CA bundle"
            " (SSL_CERT_FILE).",
        )
