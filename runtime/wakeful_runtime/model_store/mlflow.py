"""The calls to an MLflow server, with each way to fail turned into a cause and a fix."""

import base64
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlencode, urlsplit
from urllib.request import Request, urlopen

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.running import REGISTRY_SCHEME, S3_SCHEME
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.mlmodel import MLMODEL
from wakeful_runtime.model_store.remote import (
    CHUNK_BYTES,
    Listing,
    RemoteFile,
    is_safe,
    list_folder,
)
from wakeful_runtime.utils.env import read_env

_API = "/api/2.0/mlflow"
_PROXY = "/api/2.0/mlflow-artifacts/artifacts"
_TIMEOUT_S, _FILE_TIMEOUT_S = 10, 600  # The proxy may fetch a file whole before it sends a byte.
_MOST_HOPS = 8
_MOST_DEPTH = 32
_SET_THE_ADDRESS = "the chart's mlflow.trackingUri (MLFLOW_TRACKING_URI)"


class ModelVersion:
    """One version of a registered model."""

    def __init__(self, model: str, pinned: str | None) -> None:
        self._model = model
        tracking, registry = read_env("MLFLOW_TRACKING_URI"), read_env("MLFLOW_REGISTRY_URI")
        self._tracking = (tracking or registry).rstrip("/")
        self._registry = (registry or tracking).rstrip("/")
        for address in (self._tracking, self._registry):
            if not address.startswith(("http://", "https://")) or "@" in address.split("/")[2]:
                raise FatalError(
                    FailureReason.INVALID_SPEC,
                    f"{model} needs an MLflow server. Set {_SET_THE_ADDRESS} to its http or https"
                    " address, with no user or password in it.",
                )
        named = model.removeprefix(REGISTRY_SCHEME)
        self._name, mark, self._choice = named.rpartition("@" if "@" in named else "/")
        self._is_alias = mark == "@" and not pinned
        self._choice = pinned.partition("-")[0] if pinned else self._choice

    @cached_property
    def commit(self) -> str:
        """A model that is deleted and registered again counts from 1 again."""
        with self._explained(self._registry):
            found = self._found
            origin = json.dumps([found["source"], found["creation_timestamp"]])
            return f"{int(found['version'])}-{hashlib.sha256(origin.encode()).hexdigest()[:12]}"

    @cached_property
    def listing(self) -> Listing:
        with self._explained(self._registry):
            uri = self._download_uri(self._name, self._found["version"])
            for _ in range(_MOST_HOPS):
                uri = self._followed(uri)
        return self._list(uri)

    @cached_property
    def _found(self) -> dict[str, Any]:
        found = self._find(self._name, self._choice, is_alias=self._is_alias)
        if (status := found.get("status", "READY")) != "READY":
            message = f"{self._model} is {status} in the registry. Wait, or register it again."
            raise FatalError(FailureReason.MODEL_NOT_FOUND, message)
        return found

    def _find(self, name: str, choice: str, *, is_alias: bool) -> dict[str, Any]:
        ask = partial(self._ask, self._registry, name=name)
        if is_alias:
            return dict(ask(f"{_API}/registered-models/alias", alias=choice)["model_version"])
        if choice.isdecimal():
            return dict(ask(f"{_API}/model-versions/get", version=choice)["model_version"])
        # The newest of each stage, such as Production.
        newest = ask(f"{_API}/registered-models/get")["registered_model"].get("latest_versions", ())
        fitting = [it for it in newest if choice.lower() in ("latest", it["current_stage"].lower())]
        if not fitting:
            raise self._not_found(f"it has no version {choice}")
        return dict(max(fitting, key=lambda it: int(it["version"])))

    def _download_uri(self, name: str, version: str) -> str:
        path = f"{_API}/model-versions/get-download-uri"
        return str(self._ask(self._registry, path, name=name, version=version)["artifact_uri"])

    def _followed(self, uri: str) -> str:
        """A version may point at a run, a logged model or another version."""
        scheme, _, path = uri.partition(":")
        first, _, rest = path.strip("/").partition("/")
        if scheme == "runs":
            run = self._ask(self._tracking, f"{_API}/runs/get", run_id=first)["run"]
            return f"{run['info']['artifact_uri']}/{rest}"
        if scheme == "models" and rest:
            return self._download_uri(first, rest)
        if scheme == "models":
            logged = self._ask(self._tracking, f"{_API}/logged-models/{quote(first)}")["model"]
            return str(logged["info"]["artifact_uri"])
        return uri

    def _list(self, uri: str) -> Listing:
        if uri.startswith(S3_SCHEME):
            from wakeful_runtime.model_store.s3 import S3Folder

            return S3Folder(uri).list(is_deep=True)
        parts = urlsplit(uri)
        if parts.scheme in ("", "file"):
            if os.access(Path(unquote(parts.path), MLMODEL), os.R_OK):
                return list_folder(Path(unquote(parts.path)))
            raise self._misplaced(f"in {parts.path} on the disk of whoever logged it")
        if parts.scheme == "mlflow-artifacts":
            tracking = urlsplit(self._tracking)
            server, root = (
                tracking._replace(netloc=parts.netloc or tracking.netloc).geturl(),
                parts.path,
            )
        elif parts.scheme in ("http", "https") and _PROXY in uri:
            server, _, root = uri.partition(_PROXY)
        else:
            raise self._misplaced(f"in {parts.scheme}: storage")
        with self._explained(server):
            return self._list_proxied(server, root.strip("/"), _MOST_DEPTH)

    def _list_proxied(self, server: str, folder: str, depth: int) -> Listing:
        listing: Listing = {}
        for each in self._ask(server, _PROXY, path=folder).get("files", ()):
            if not (is_safe(name := each["path"]) and depth):
                continue
            path = f"{folder}/{name}"
            if each.get("is_dir"):
                inside = self._list_proxied(server, path, depth - 1)
                listing |= {f"{name}/{at}": file for at, file in inside.items()}
            else:
                read = partial(self._read, server, f"{_PROXY}/{quote(path)}")
                listing[name] = RemoteFile(int(each.get("file_size", 0)), read)
        return listing

    def _read(self, server: str, path: str) -> Iterator[bytes]:
        with self._explained(server), self._open(server, path, _FILE_TIMEOUT_S) as reply:
            yield from iter(partial(reply.read, CHUNK_BYTES), b"")

    def _ask(self, server: str, path: str, /, **query: str) -> Any:
        with self._explained(server), self._open(server, f"{path}?{urlencode(query)}") as reply:
            return json.load(reply)

    def _open(self, server: str, path: str, timeout_s: float = _TIMEOUT_S) -> Any:
        """Credentials go to our own servers, and neither where a version points nor a redirect."""
        request = Request(server + path)
        ours = [urlsplit(each)[:2] for each in (self._tracking, self._registry)]
        if urlsplit(server)[:2] in ours and (credentials := _credentials()):
            request.add_unredirected_header("Authorization", credentials)
        return urlopen(request, timeout=timeout_s)

    @contextmanager
    def _explained(self, server: str) -> Iterator[None]:
        try:
            yield
        except HTTPError as error:
            with error:
                raise self._refusal(error, server) from None
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else type(error).__name__
            raise self._unreachable(server, str(cause)) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._unreachable(server, "it does not answer as MLflow does") from None

    def _refusal(self, error: HTTPError, server: str) -> FatalError:
        said, code = b"", None
        with suppress(OSError, HTTPException, ValueError, AttributeError):
            code = json.loads(said := error.read(2**16)).get("error_code")
        if b"Invalid Host header" in said:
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
            return self._not_found(str(json.loads(said).get("message", code))[:300].rstrip("."))
        return self._unreachable(server, f"status {error.code}")

    def _not_found(self, why: str) -> FatalError:
        message = f"The registry lacks {self._model} ({why}). Register it, or name one that it has."
        return FatalError(FailureReason.MODEL_NOT_FOUND, message)

    def _misplaced(self, where: str) -> FatalError:
        return FatalError(
            FailureReason.MODEL_NOT_FOUND,
            f"The files of {self._model} are {where}, which a replica cannot read. Log it to S3,"
            " or through an MLflow server that serves artifacts (--artifacts-destination).",
        )

    def _unreachable(self, server: str, cause: str) -> FatalError:
        return FatalError(
            FailureReason.REGISTRY_UNREACHABLE,
            f"{self._model} is not cached and could not be fetched from"
            f" {urlsplit(server).netloc.rpartition('@')[2]} ({cause}). Check the network, and"
            f" {_SET_THE_ADDRESS}.",
        )


def _credentials() -> str | None:
    user, password = read_env("MLFLOW_TRACKING_USERNAME"), read_env("MLFLOW_TRACKING_PASSWORD")
    if user and password:
        return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"
    token = read_env("MLFLOW_TRACKING_TOKEN")
    return f"Bearer {token}" if token else None
