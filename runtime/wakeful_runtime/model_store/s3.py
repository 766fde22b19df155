"""Reads a folder in S3. It turns each failure into an error with a cause and a fix."""

import logging
import math
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from urllib3.exceptions import HTTPError

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.running import S3_SCHEME
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.bucket import collect_files
from wakeful_runtime.model_store.digests import multipart_digest
from wakeful_runtime.model_store.http import check_range
from wakeful_runtime.model_store.source import (
    CHUNK_BYTES,
    Listing,
    RemoteFile,
    ThrottledError,
    changed_while_read,
)
from wakeful_runtime.utils.env import read_env
from wakeful_runtime.utils.errors import model_not_found

_ETAG = re.compile(r"[0-9a-f]{32}(?:-(?P<parts>\d+))?")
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
        with self._translate_errors():
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket,
                Prefix=self._prefix,
                **({} if recursive else {"Delimiter": "/"}),
            )
            objects = filter(None, pages.search("Contents"))
            return collect_files(self._url, map(self._describe, objects))

    def _describe(self, item: dict[str, Any]) -> tuple[str, RemoteFile]:
        key, tag, size = item["Key"], item["ETag"], item["Size"]
        read, digest = partial(self._read, key, tag), partial(self._digest, key, tag, size)
        return key.removeprefix(self._prefix), RemoteFile(size, read, tag, likely_digest=digest)

    def _read(self, key: str, tag: str, start: int, end: int) -> Iterator[bytes]:
        with self._translate_errors():
            reply = self._client.get_object(
                Bucket=self._bucket, Key=key, IfMatch=tag, Range=f"bytes={start}-{end - 1}"
            )
            with closing(reply["Body"]) as body:
                # Not every store heeds the condition.
                if reply.get("ETag", tag).strip('"') != tag.strip('"'):
                    raise changed_while_read(self._url)
                check_range(reply.get("ContentRange"), start)
                yield from body.iter_chunks(CHUNK_BYTES)

    def _digest(self, key: str, tag: str, size: int) -> str:
        """An ETag is made of MD5s, unless the object is encrypted with a key of the user's."""
        if not (etag := _ETAG.fullmatch(tag.strip('"'))):
            return ""
        count = int(etag["parts"] or 0)
        part = {"Bucket": self._bucket, "Key": key, **({"PartNumber": 1} if count else {})}
        with self._translate_errors():
            try:
                head = self._client.head_object(**part)
                if count > 1 and head["ContentLength"] == size:  # SeaweedFS needs a GET.
                    (head := self._client.get_object(**part))["Body"].close()
            except exceptions.ClientError:  # Reading the object will tell why, if it matters.
                return ""
        if "kms" in head.get("ServerSideEncryption", ""):
            return ""
        if not count:
            return f"md5:{etag[0]}"
        part_bytes = head["ContentLength"]
        is_even = part_bytes and math.ceil(size / part_bytes) == count
        return multipart_digest(etag[0], part_bytes) if is_even else ""

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.ClientError, exceptions.BotoCoreError, HTTPError, ValueError) as error:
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
        if status in (404, 412, 416):
            return changed_while_read(url)
        if status == 429 or cause == "SlowDown":
            message = f"{self._host} limits the rate of requests for {url} ({cause})."
            return ThrottledError(FailureReason.STORAGE_UNREACHABLE, message, None)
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
