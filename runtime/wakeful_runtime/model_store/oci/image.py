"""Finds the model in an image, such as a modelcar, or in an artifact whose layers are files."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

from pydantic import Field, NonNegativeInt, ValidationError

from wakeful_api.resource.base import KubeModel
from wakeful_runtime.model_store import files, gguf
from wakeful_runtime.model_store.download import Downloader
from wakeful_runtime.model_store.oci.archive import Filesystem
from wakeful_runtime.model_store.oci.reference import Reference
from wakeful_runtime.model_store.oci.registry import Registry
from wakeful_runtime.model_store.retries import with_retries
from wakeful_runtime.model_store.source import Listing, RemoteFile, subfolder
from wakeful_runtime.utils.errors import model_not_found, unsupported_model

_MODELCAR_FOLDER = "models"
_IMAGE_CONFIGS = (
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
)
_NAME_ANNOTATIONS = (
    "org.cncf.model.filepath",
    "org.cnai.model.filepath",
    "org.opencontainers.image.title",
)
_ORAS_FILE = "application/vnd.oci.image.layer.v1.tar"
"""ORAS gives this type to any file, and marks the layers that really are archives."""
_ORAS_UNPACK = "io.deis.oras.content.unpack"
_UNNAMED = {
    "application/vnd.docker.ai.gguf.v3": "model",
    "application/vnd.docker.ai.gguf.v3.mmproj": "mmproj",
    "application/vnd.docker.ai.mmproj": "mmproj",
}
"""The GGUF files that Docker Model Runner may tell apart only by their media type."""
_MAX_INDEX_DEPTH = 4


class _Descriptor(KubeModel):
    media_type: str = ""
    digest: str = Field(pattern=r"^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$")
    size: NonNegativeInt
    annotations: dict[str, str] | None = None
    platform: dict[str, Any] | None = None

    @property
    def name(self) -> str:
        return next(filter(None, map((self.annotations or {}).get, _NAME_ANNOTATIONS)), "")

    @property
    def is_archive(self) -> bool:
        """For a layer of an artifact."""
        if self.name and self.media_type == _ORAS_FILE:
            is_marked = (self.annotations or {}).get(_ORAS_UNPACK) == "true"
            return is_marked or self.name.endswith((".tar", ".tar.gz", ".tgz", ".tar.zst"))
        return "tar" in re.split("[.+/-]", self.media_type)


class _Manifest(KubeModel):
    manifests: list[_Descriptor] | None = None
    config: _Descriptor | None = None
    layers: list[_Descriptor] | None = None

    @classmethod
    def read(cls, document: dict[str, Any], url: str) -> Self:
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise unsupported_model(f"The manifest of {url} has an invalid {where}.") from error


class OciModel:
    def __init__(self, url: str, pinned: str | None) -> None:
        self._url, self._reference = url, Reference.parse(url)
        self._version = pinned or self._reference.version
        self._registry = Registry(url, self._reference)

    @property
    def commit(self) -> str:
        return self._top[0]

    @cached_property
    def _top(self) -> tuple[str, dict[str, Any]]:
        return self._registry.manifest(self._version)

    @contextmanager
    def open_listing(self, downloader: Downloader, label: str) -> Iterator[Listing]:
        """An archive has no index, so those layers are downloaded first, and removed afterwards."""
        layers = with_retries(self._read_layers)
        archives = {_blob_name(each): self._blob(each) for name, each in layers if name is None}
        filesystem = Filesystem(self._url)
        with closing(downloader.cache.reopen()) as cache:
            entry = cache.acquire_remote(self._url, label, self.commit)
            if archives:
                replace(downloader, cache=cache).download_files(entry, archives)
            for name, layer in layers:
                if name is None:
                    filesystem.add_archive(entry.folder / _blob_name(layer))
                else:
                    filesystem.add_file(name, self._blob(layer))
            yield self._find_model(filesystem)
        # After a failure they stay, for the next try. So they do while another replica reads them.
        downloader.cache.evict(entry.directory)

    def _read_layers(self) -> list[tuple[str | None, _Descriptor]]:
        """Returns the layers that may hold the model, each with its file's name, or None."""
        manifest = _Manifest.read(self._top[1], self._url)
        for _ in range(_MAX_INDEX_DEPTH):
            if manifest.manifests:
                chosen = min(manifest.manifests, key=_rank_platform)
                manifest = _Manifest.read(self._registry.manifest(chosen.digest)[1], self._url)
        layers = [each for each in manifest.layers or () if "dataset" not in each.media_type]
        if manifest.config and manifest.config.media_type in _IMAGE_CONFIGS:
            return [(None, each) for each in layers]
        return [
            (None if each.is_archive else name, each)
            for each in layers
            if (name := each.name or _name_by_type(each, layers)) or each.is_archive
        ]

    def _blob(self, layer: _Descriptor) -> RemoteFile:
        read = partial(self._registry.read_blob, layer.digest)
        return RemoteFile(layer.size, read, digest=layer.digest)

    def _find_model(self, filesystem: Filesystem) -> Listing:
        asked = self._reference.folder
        in_modelcar = filesystem.files_in(posixpath.join(_MODELCAR_FOLDER, asked).rstrip("/"))
        if not (listing := in_modelcar or filesystem.files_in(asked)):
            raise model_not_found(f"There are no files in {self._url}. Check its name.")
        configs = (files.CONFIG, files.ADAPTER.config)
        marks = [n for n in listing if posixpath.basename(n) in configs or gguf.is_named(n)]
        depth = min((name.count("/") for name in marks), default=0)
        marks = [name for name in marks if name.count("/") == depth]
        folders = sorted(set(map(posixpath.dirname, marks)))
        if len(folders) > 1 and not all(map(gguf.is_named, marks)):
            raise model_not_found(
                f"{self._url} has several models. End its name with # and one of:"
                f" {', '.join(folders[:12])}."
            )
        return subfolder(listing, folders[0]) if depth and len(folders) == 1 else listing


def _rank_platform(entry: _Descriptor) -> tuple[bool, bool]:
    """Replicas must agree, so the choice does not follow the node. Attestations are `unknown`."""
    platform = entry.platform or {}
    pair = platform.get("os"), platform.get("architecture")
    return "unknown" in pair, pair != ("linux", "amd64")


def _name_by_type(layer: _Descriptor, layers: list[_Descriptor]) -> str:
    if not (stem := _UNNAMED.get(layer.media_type)):
        return ""
    parts = [each for each in layers if each.media_type == layer.media_type]
    split = f"-{parts.index(layer) + 1:05}-of-{len(parts):05}" if len(parts) > 1 else ""
    return f"{stem}{split}.gguf"


def _blob_name(layer: _Descriptor) -> str:
    return layer.digest.replace(":", "-")
