"""Reads a folder in Azure Blob Storage. It gives each failure a cause and a fix."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from obstore import exceptions
from obstore.store import AzureStore

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.sources import AZURE_SCHEME
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.bucket import collect_files
from wakeful_runtime.model_store.source import (
    CHUNK_BYTES,
    Listing,
    RemoteFile,
    ThrottledError,
    changed_while_read,
)
from wakeful_runtime.utils.env import read_env
from wakeful_runtime.utils.errors import invalid_spec, model_not_found

# Each setting's names: in a connection string, and then as obstore's, Azure's or KServe's variable.
_SETTINGS = {
    "account_name": ("AccountName", "AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"),
    "account_key": (
        "AccountKey",
        "AZURE_STORAGE_ACCOUNT_KEY",
        "AZURE_STORAGE_ACCESS_KEY",
        "AZURE_STORAGE_KEY",
    ),
    "sas_key": ("SharedAccessSignature", "AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY"),
    "endpoint": ("BlobEndpoint", "AZURE_STORAGE_ENDPOINT"),
    "client_id": ("", "AZURE_CLIENT_ID", "AZ_CLIENT_ID"),
    "client_secret": ("", "AZURE_CLIENT_SECRET", "AZ_CLIENT_SECRET"),
    "tenant_id": ("", "AZURE_TENANT_ID", "AZ_TENANT_ID"),
    "federated_token_file": ("", "AZURE_FEDERATED_TOKEN_FILE"),
    "token": ("", "AZURE_STORAGE_TOKEN", "AZURE_ACCESS_TOKEN"),
    "credential_type": ("", "AZURE_CREDENTIAL_TYPE"),
}
# Without one of these the library would ask the metadata service for the node's identity.
_IDENTITIES = (
    {"account_key"},
    {"sas_key"},
    {"token"},
    {"credential_type"},
    {"client_id", "tenant_id", "client_secret"},
    {"client_id", "tenant_id", "federated_token_file"},
)
_ADVICE = (
    "Give the role Storage Blob Data Reader to the pod's workload identity, or set"
    " AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN from a Secret."
)
_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"<Code>(\w+)</Code>")


class AzureFolder:
    def __init__(self, url: str) -> None:
        self._url, config = url, _read_settings()
        if url.startswith(AZURE_SCHEME):
            location, _, path = url.removeprefix(AZURE_SCHEME).partition("/")
            container, _, account = location.partition("@")
        else:
            parts = urlsplit(url)
            container, _, path = unquote(parts.path).strip("/").partition("/")
            account = parts.netloc.partition(".")[0]
            config.setdefault("endpoint", f"https://{parts.netloc}")
            if parts.query:
                raise invalid_spec("Put a URL's SAS token in AZURE_STORAGE_SAS_TOKEN instead.")
        if not (account := account or config.get("account_name", "")):
            raise invalid_spec(
                f"{url} names no storage account. Write {AZURE_SCHEME}container@account/path, or"
                " set AZURE_STORAGE_ACCOUNT_NAME."
            )
        endpoint = config.get("endpoint") or f"https://{account}.blob.core.windows.net"
        self._host, self._prefix = urlsplit(endpoint).netloc, path.strip("/")
        self._is_signed = any(each <= config.keys() for each in _IDENTITIES)
        config |= {"account_name": account, "skip_signature": not self._is_signed}
        with self._translate_errors():
            self._store = AzureStore(
                container,
                client_options={
                    "allow_http": endpoint.startswith("http://"),
                    "connect_timeout": "10s",
                    "read_timeout": "60s",
                    "timeout": "1d",
                },
                retry_config={"max_retries": 0},
                **config,
            )

    def list(self, *, recursive: bool) -> Listing:
        with self._translate_errors():
            return collect_files(self._url, self._list(recursive))

    def _list(self, recursive: bool) -> Iterator[tuple[str, RemoteFile]]:
        prefix = self._prefix or None
        if recursive:
            blobs = (each for page in self._store.list(prefix) for each in page)
        else:
            blobs = (each for each in self._store.list_with_delimiter(prefix)["objects"])
        for each in blobs:
            path, tag = each["path"], each["e_tag"] or ""
            name = path.removeprefix(f"{self._prefix}/")
            yield name, RemoteFile(each["size"], partial(self._read, path, tag), tag)

    def _read(self, path: str, tag: str, start: int, end: int) -> Iterator[bytes]:
        with self._translate_errors():
            reply = self._store.get(path, options={"range": (start, end), "if_match": tag})
            yield from map(bytes, reply.stream(min_chunk_size=CHUNK_BYTES))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, OSError, ValueError) as error:
            # The library's message may quote a SAS token, so it is not chained.
            raise self._to_fatal(error) from None

    def _to_fatal(self, error: Exception) -> FatalError:
        url, text = self._url, str(error)
        status = int(found[1]) if (found := _STATUS.search(text)) else None
        cause = found[1] if (found := _CODE.search(text)) else status and f"status {status}"
        if cause == "ContainerNotFound":
            return model_not_found(f"{self._host} has no such container. Check {url}.")
        if not self._is_signed and status in (400, 401, 403, 404, 409):
            return FatalError(FailureReason.ACCESS_DENIED, f"{url} needs credentials. {_ADVICE}")
        if status in (404, 412):
            return changed_while_read(url)
        if status in (400, 401, 403) or not hasattr(self, "_store"):
            message = f"The credentials do not open {url} ({cause or 'malformed'}). {_ADVICE}"
            return FatalError(FailureReason.ACCESS_DENIED, message)
        message = (
            f"{url} is not cached and could not be fetched from {self._host}"
            f" ({cause or 'no answer'}). Check the network, and the account's name."
        )
        if status in (429, 503):
            return ThrottledError(FailureReason.STORAGE_UNREACHABLE, message, None)
        return FatalError(FailureReason.STORAGE_UNREACHABLE, message)


def _read_settings() -> dict[str, Any]:
    pairs = (each.partition("=") for each in read_env("AZURE_STORAGE_CONNECTION_STRING").split(";"))
    connection = {name.strip(): value for name, _, value in pairs if value}
    if (suffix := connection.get("EndpointSuffix")) and "AccountName" in connection:
        connection.setdefault("BlobEndpoint", f"https://{connection['AccountName']}.blob.{suffix}")
    return {
        setting: value
        for setting, (field, *variables) in _SETTINGS.items()
        if (value := read_env(*variables) or connection.get(field))
    }
