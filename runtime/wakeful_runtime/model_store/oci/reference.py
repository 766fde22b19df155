"""An oci:// name, with the defaults that container runtimes give to what it leaves out."""

from dataclasses import dataclass
from typing import Self

from wakeful_api.resource.sources import OCI_SCHEME

DOCKER_HUB = "registry-1.docker.io"
_DOCKER_HUB_ALIASES = ("docker.io", "index.docker.io")


def canonical_host(host: str) -> str:
    return DOCKER_HUB if host.lower() in _DOCKER_HUB_ALIASES else host.lower()


@dataclass(frozen=True, slots=True)
class Reference:
    host: str
    repository: str
    version: str
    """A digest, or else a tag."""
    folder: str = ""
    """The model's folder in the image, if the name gives one."""

    @classmethod
    def parse(cls, url: str) -> Self:
        name, _, folder = url.removeprefix(OCI_SCHEME).partition("#")
        name, _, digest = name.partition("@")
        host, _, path = name.partition("/")
        if not (path and (host == "localhost" or {".", ":"} & set(host))):
            host, path = DOCKER_HUB, name
        repository, _, tag = path.partition(":")
        if (host := canonical_host(host)) == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(host, repository, digest or tag or "latest", folder.strip("/"))
