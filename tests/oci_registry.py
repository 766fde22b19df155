"""A real OCI registry on loopback, CNCF Distribution, and the makings of images to push to it."""

import base64
import gzip
import hashlib
import io
import json
import subprocess
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2

from tests.programs import program
from tests.servers import free_ports, running

IMAGE = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
IMAGE_CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
_client = httpx2.Client()


def tar(members, compress=gzip.compress) -> bytes:
    """A member is its content, or a pair of a link's type and target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return compress(buffer.getvalue())


def docker_config(host, user, password) -> str:
    auth = base64.b64encode(f"{user}:{password}".encode()).decode()
    return json.dumps({"auths": {host: {"auth": auth}}})


@dataclass(frozen=True)
class OciRegistry:
    host: str
    folder: Path

    @classmethod
    @contextmanager
    def start(cls, folder: Path, storage: Path, **config):
        """Several registries may share one `storage`."""
        host, debug = (f"127.0.0.1:{port}" for port in free_ports(2))
        config |= {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(storage)}},
            "http": {"addr": host, "debug": {"addr": debug}},
        }
        (folder / "config.yml").write_text(json.dumps(config))
        command = [program("docker-registry"), "serve", "config.yml"]
        with running(command, f"http://{host}/", folder / "registry.log"):
            yield cls(host, folder)

    def blob(self, repository, content, media_type=LAYER, annotations=None):
        descriptor = _describe(content, media_type)
        started = _client.post(f"http://{self.host}/v2/{repository}/blobs/uploads/")
        url = f"{started.headers['Location']}&digest={descriptor['digest']}"
        _client.put(url, content=content).raise_for_status()
        return descriptor | ({"annotations": annotations} if annotations else {})

    def manifest(self, repository, tag, media_type, **fields):
        content = json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}).encode()
        url = f"http://{self.host}/v2/{repository}/manifests/{tag}"
        _client.put(url, content=content, headers={"Content-Type": media_type}).raise_for_status()
        return _describe(content, media_type)

    def push(self, name, *layers, config_type=IMAGE_CONFIG):
        """A layer is its content, or the arguments of `blob`. Returns a descriptor."""
        repository, tag = name.split(":")
        layers = [(each,) if isinstance(each, bytes) else each for each in layers]
        config = self.blob(repository, b"{}", config_type)
        blobs = [self.blob(repository, *each) for each in layers]
        return self.manifest(repository, tag, IMAGE, config=config, layers=blobs)

    def oras_push(self, name, folder, *paths):
        options = ["--plain-http", "--registry-config", self.folder / "oras.json"]
        command = [program("oras"), "push", *options, f"{self.host}/{name}", *paths]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    def url(self, name):
        return f"oci://{self.host}/{name}"


def _describe(content, media_type):
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    return {"mediaType": media_type, "digest": digest, "size": len(content)}
