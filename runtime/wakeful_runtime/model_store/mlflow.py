"""An MLflow registry's client. It turns each failure into an error with a cause and a fix."""

import base64
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlencode, urlsplit
from urllib.request import Request, urlopen

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.running import REGISTRY_SCHEME, S3_SCHEME
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.http import check_range, range_headers, wait_of
from wakeful_runtime.model_store.mlmodel import MLMODEL
from wakeful_runtime.model_store.source import (
    CHUNK_BYTES,
    Listing,
    RemoteFile,
    ThrottledError,
    changed_while_read,
    is_safe_path,
    list_folder,
)
from wakeful_runtime.utils.env import read_env
from wakeful_runtime.utils.errors import invalid_spec, model_not_found

_API = "/api/2.0/mlflow"
_PROXY = "/api/2.0/mlflow-artifacts/artifacts"
_TIMEOUT_S, _FILE_TIMEOUT_S = 10, 600  # The proxy may fetch a file whole before it sends a byte.
_MAX_HOPS = 8
_MAX_DEPTH = 32
_TRACKING_URI_SETTING = "the chart's mlflow.trackingUri (MLFLOW_TRACKING_URI)"


class ModelVersion:
    """One version of a registered model."""

    def __init__(self, model: str, pinned: str | None) -> None:
        self._model = model
        tracking, registry = read_env("MLFLOW_TRACKING_URI"), read_env("MLFLOW_REGISTRY_URI")
        self._tracking = (tracking or registry).rstrip("/")
        self._registry = (registry or tracking).rstrip("/")
        for address in (self._tracking, self._registry):
            if not address.startswith(("http://", "https://")) or "@" in address.split("/")[2]:
                raise invalid_spec(
                    f"{model} needs an MLflow server. Set {_TRACKING_URI_SETTING} to its http or"
                    " https address, with no user or password in it."
                )
        reference = model.removeprefix(REGISTRY_SCHEME)
        self._name, separator, self._selector = reference.rpartition(
            "@" if "@" in reference else "/"
        )
        self._is_alias = separator == "@" and not pinned
        self._selector = pinned.partition("-")[0] if pinned else self._selector

    @cached_property
    def commit(self) -> str:
        """The version number with a hash, since a model that is registered anew starts at 1."""
        with self._translate_errors(self._registry):
            version = self._version
            origin = json.dumps([version["source"], version["creation_timestamp"]])
            return f"{int(version['version'])}-{hashlib.sha256(origin.encode()).hexdigest()[:12]}"

    @cached_property
    def listing(self) -> Listing:
        with self._translate_errors(self._registry):
            uri = self._download_uri(self._name, self._version["version"])
            for _ in range(_MAX_HOPS):
                uri = self._follow(uri)
        return self._list(uri)

    @cached_property
    def _version(self) -> dict[str, Any]:
        version = self._find(self._name, self._selector, is_alias=self._is_alias)
        if (status := version.get("status", "READY")) != "READY":
            message = f"{self._model} is {status} in the registry. Wait, or register it again."
            raise model_not_found(message)
        return version

    def _find(self, name: str, selector: str, *, is_alias: bool) -> dict[str, Any]:
        get = partial(self._get, self._registry, name=name)
        if is_alias:
            return dict(get(f"{_API}/registered-models/alias", alias=selector)["model_version"])
        if selector.isdecimal():
            return dict(get(f"{_API}/model-versions/get", version=selector)["model_version"])
        # This lists the newest version in each stage, such as Production.
        newest = get(f"{_API}/registered-models/get")["registered_model"].get("latest_versions", ())
        matching = [
            each for each in newest if selector.lower() in ("latest", each["current_stage"].lower())
        ]
        if not matching:
            raise self._not_found(f"it has no version {selector}")
        return dict(max(matching, key=lambda each: int(each["version"])))

    def _download_uri(self, name: str, version: str) -> str:
        path = f"{_API}/model-versions/get-download-uri"
        return str(self._get(self._registry, path, name=name, version=version)["artifact_uri"])

    def _follow(self, uri: str) -> str:
        """Follows one link. A version may point at a run, a logged model or another version."""
        scheme, _, path = uri.partition(":")
        first, _, rest = path.strip("/").partition("/")
        if scheme == "runs":
            run = self._get(self._tracking, f"{_API}/runs/get", run_id=first)["run"]
            return f"{run['info']['artifact_uri']}/{rest}"
        if scheme == "models" and rest:
            return self._download_uri(first, rest)
        if scheme == "models":
            logged = self._get(self._tracking, f"{_API}/logged-models/{quote(first)}")["model"]
            return str(logged["info"]["artifact_uri"])
        return uri

    def _list(self, uri: str) -> Listing:
        if uri.startswith(S3_SCHEME):
            from wakeful_runtime.model_store.s3 import S3Folder

            return S3Folder(uri).list(recursive=True)
        parts = urlsplit(uri)
        if parts.scheme in ("", "file"):
            if os.access(Path(unquote(parts.path), MLMODEL), os.R_OK):
                return list_folder(Path(unquote(parts.path)))
            raise self._unreadable_location(f"in {parts.path} on the disk of whoever logged it")
        if parts.scheme == "mlflow-artifacts":
            tracking, root = urlsplit(self._tracking), parts.path
            server = tracking._replace(netloc=parts.netloc or tracking.netloc).geturl()
        elif parts.scheme in ("http", "https") and _PROXY in uri:
            server, _, root = uri.partition(_PROXY)
        else:
            raise self._unreadable_location(f"in {parts.scheme}: storage")
        with self._translate_errors(server):
            return self._list_proxied(server, root.strip("/"), _MAX_DEPTH)

    def _list_proxied(self, server: str, folder: str, depth: int) -> Listing:
        listing: Listing = {}
        for each in self._get(server, _PROXY, path=folder).get("files", ()):
            if not (is_safe_path(name := each["path"]) and depth):
                continue
            path = f"{folder}/{name}"
            if each.get("is_dir"):
                children = self._list_proxied(server, path, depth - 1)
                listing |= {f"{name}/{child}": file for child, file in children.items()}
            else:
                size = int(each.get("file_size", 0))
                read = partial(self._read, server, f"{_PROXY}/{quote(path)}", size)
                listing[name] = RemoteFile(size, read, in_parallel=False)
        return listing

    def _read(self, server: str, path: str, size: int, start: int, end: int) -> Iterator[bytes]:
        headers = range_headers(start, end)
        with (
            self._translate_errors(server),
            self._open(server, path, _FILE_TIMEOUT_S, headers) as response,
        ):
            check_range(content_range := response.headers["Content-Range"], start)
            # The server's ETag is that of a temporary copy, so only the size can show a change.
            if content_range and content_range.rpartition("/")[2] not in (str(size), "*"):
                raise changed_while_read(self._model)
            yield from iter(partial(response.read1, CHUNK_BYTES), b"")

    def _get(self, server: str, path: str, /, **query: str) -> Any:
        with (
            self._translate_errors(server),
            self._open(server, f"{path}?{urlencode(query)}") as response,
        ):
            return json.load(response)

    def _open(
        self,
        server: str,
        path: str,
        timeout_s: float = _TIMEOUT_S,
        headers: dict[str, str] | None = None,
    ) -> Any:
        """Sends credentials only to our own servers, not to an artifact URI or a redirect."""
        request = Request(server + path, headers=headers or {})
        trusted = [urlsplit(each)[:2] for each in (self._tracking, self._registry)]
        if urlsplit(server)[:2] in trusted and (credentials := _credentials()):
            request.add_unredirected_header("Authorization", credentials)
        return urlopen(request, timeout=timeout_s)

    @contextmanager
    def _translate_errors(self, server: str) -> Iterator[None]:
        try:
            yield
        except HTTPError as error:
            with error:
                raise self._to_fatal(error, server) from None
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else type(error).__name__
            raise self._unreachable(server, str(cause)) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._unreachable(server, "it does not answer as MLflow does") from None

    def _to_fatal(self, error: HTTPError, server: str) -> FatalError:
        body, code = b"", None
        with suppress(OSError, HTTPException, ValueError, AttributeError):
            code = json.loads(body := error.read(2**16)).get("error_code")
        if b"Invalid Host header" in body:
            return FatalError(
                FailureReason.ACCESS_DENIED,
                f"MLflow does not know itself as {urlsplit(server).netloc}. Add that to its"
                " --allowed-hosts.",
            )
        if error.code in (401, 403):
            return FatalError(
                FailureReason.ACCESS_DENIED,
                f"The registry refused access to {self._model} (status {error.code})"
                f"{'' if _credentials() else ', and no token was given'}. Put one that may read it"
                " as MLFLOW_TRACKING_TOKEN in the Secret that the chart's mlflow.secretName names.",
            )
        if code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            return self._not_found(str(json.loads(body).get("message", code))[:300].rstrip("."))
        failure = self._unreachable(server, f"status {error.code}").failure
        if error.code == HTTPStatus.TOO_MANY_REQUESTS:
            return ThrottledError(failure.reason, failure.message, wait_of(error.headers))
        return FatalError(failure.reason, failure.message)

    def _not_found(self, why: str) -> FatalError:
        message = f"The registry lacks {self._model} ({why}). Register it, or name one that it has."
        return model_not_found(message)

    def _unreadable_location(self, where: str) -> FatalError:
        return model_not_found(
            f"The files of {self._model} are {where}, which a replica cannot read. Log it to S3,"
            " or through an MLflow server that serves artifacts (--artifacts-destination).",
        )

    def _unreachable(self, server: str, cause: str) -> FatalError:
        return FatalError(
            FailureReason.REGISTRY_UNREACHABLE,
            f"{self._model} is not cached and could not be fetched from"
            f" {urlsplit(server).netloc.rpartition('@')[2]} ({cause}). Check the network, and"
            f" {_TRACKING_URI_SETTING}.",
        )


def _credentials() -> str | None:
    user, password = read_env("MLFLOW_TRACKING_USERNAME"), read_env("MLFLOW_TRACKING_PASSWORD")
    if user and password:
        return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"
    token = read_env("MLFLOW_TRACKING_TOKEN")
    return f"Bearer {token}" if token else None
