"""Reads a folder in S3. It turns each failure into an error with a cause and a fix."""

import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.config import Config

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.running import S3_SCHEME
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.source import CHUNK_BYTES, Listing, RemoteFile, is_safe_path
from wakeful_runtime.utils.env import read_env
from wakeful_runtime.utils.errors import model_not_found, unsupported_model

_MAX_OBJECTS = 100_000
_SECRET = (
    "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the Secret that the chart's s3.secretName"
    " names, or in spec.env"
)


class S3Folder:
    def __init__(self, url: str) -> None:
        self._url, self._host, self._is_signed = url, "S3", True
        self._bucket, _, path = url.removeprefix(S3_SCHEME).partition("/")
        self._prefix = f"{path.strip('/')}/".lstrip("/")
        # A pod assumes its node's IAM role only if the user turns this look-up on.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        logging.getLogger("botocore").setLevel(logging.WARNING)
        with self._translate_errors():
            self._client = self._connect()
        self._host = urlsplit(self._client.meta.endpoint_url).netloc.rpartition("@")[2]

    def _connect(self) -> Any:
        session = botocore.session.Session()
        config = Config(connect_timeout=10, read_timeout=60, retries={"total_max_attempts": 2})
        keys = {
            name.lower(): read_env(name) or None
            for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
        }
        if not any(keys.values()) and session.get_credentials() is None:
            self._is_signed, config = False, config.merge(Config(signature_version=UNSIGNED))
        endpoint = read_env("AWS_ENDPOINT_URL_S3", "MLFLOW_S3_ENDPOINT_URL", "AWS_ENDPOINT_URL")
        return session.create_client(
            "s3",
            region_name=read_env("AWS_REGION") or None,
            endpoint_url=endpoint or None,
            verify=read_env("AWS_CA_BUNDLE", "SSL_CERT_FILE") or None,
            config=config,
            **keys,
        )

    def list(self, *, recursive: bool) -> Listing:
        listing = {}
        with self._translate_errors():
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket,
                Prefix=self._prefix,
                **({} if recursive else {"Delimiter": "/"}),
            )
            for each in filter(None, pages.search("Contents")):
                if is_safe_path(name := each["Key"].removeprefix(self._prefix)):
                    read = partial(self._read, each["Key"], each["ETag"])
                    listing[name] = RemoteFile(each["Size"], read, each["ETag"])
                if len(listing) > _MAX_OBJECTS:
                    raise unsupported_model(
                        f"{self._url} has over {_MAX_OBJECTS} files. Name one model's folder."
                    )
        if not listing:
            message = f"There are no files in {self._url}. Name the folder that holds the model's."
            raise model_not_found(message)
        return listing

    def _read(self, key: str, tag: str, start: int, end: int) -> Iterator[bytes]:
        with self._translate_errors():
            reply = self._client.get_object(
                Bucket=self._bucket, Key=key, IfMatch=tag, Range=f"bytes={start}-{end - 1}"
            )
            with closing(reply["Body"]) as body:
                yield from body.iter_chunks(CHUNK_BYTES)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.ClientError, exceptions.BotoCoreError, ValueError) as error:
            # botocore's message may quote an access key, so it is not chained.
            raise self._to_fatal(error) from None

    def _to_fatal(self, error: Exception) -> FatalError:
        url, status, cause = self._url, None, type(error).__name__
        if isinstance(error, exceptions.ClientError):
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            cause = error.response.get("Error", {}).get("Code") or f"status {status}"
        if isinstance(error, exceptions.ParamValidationError) or cause == "NoSuchBucket":
            message = f"{self._host} has no bucket {self._bucket}. Check the spelling of {url}."
            return model_not_found(message)
        if status in (404, 412):
            message = f"{url} changed while it was read. Wait until its upload has ended."
            return model_not_found(message)
        is_partial = isinstance(error, exceptions.PartialCredentialsError)
        if is_partial or (status in (401, 403) and not self._is_signed):
            return FatalError(
                FailureReason.ACCESS_DENIED, f"{url} needs credentials. Put {_SECRET}."
            )
        if status in (401, 403) or "Token" in cause:
            return FatalError(
                FailureReason.ACCESS_DENIED,
                f"{self._host} refused access to {url} ({cause}). Credentials that may list and"
                f" read it go as {_SECRET}.",
            )
        return FatalError(
            FailureReason.STORAGE_UNREACHABLE,
            f"{url} is not cached and could not be fetched from {self._host} ({cause}). Check the"
            " network, and the chart's s3.endpoint (AWS_ENDPOINT_URL) and s3.region.",
        )
