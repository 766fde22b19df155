"""Where Triton compiles to, and the archive in which the results outlive a replica.

Triton's cache has no limit, and holds absolute paths. So each replica gives it a temporary folder,
which the replica's ranks and checks share, and keeps only the binaries, as one file.
"""

import atexit
import hashlib
import io
import json
import os
import shutil
import tempfile
import zipfile
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import torch

_WORKSPACE = "WAKEFUL_GPU_WORKSPACE"
# Kernels, what Triton knows of them, its launchers, and the marks of `mark_complete`.
_KEPT_SUFFIXES = (".cubin", ".json", ".so", ".complete")
_GROUP_PREFIX = "__grp__"


def workspace() -> Path:
    """The replica's temporary folder. Processes that start after the first call inherit it."""
    if _WORKSPACE not in os.environ:
        os.environ[_WORKSPACE] = folder = tempfile.mkdtemp(prefix="wakeful-gpu-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.environ.setdefault("TRITON_CACHE_DIR", str(Path(os.environ[_WORKSPACE], "triton")))
    return Path(os.environ[_WORKSPACE])


def is_users_own() -> bool:
    """Whether the user has given Triton a folder, and so keeps the kernels there."""
    return workspace() / "triton" != _folder()


@cache
def release_digest() -> str:
    """Covers the kernels, their references, and the libraries that compile and run them."""
    versions = [str(torch.__version__)]
    with suppress(metadata.PackageNotFoundError):
        versions.append(metadata.version("triton"))
    ops = Path(__file__).parent.parent
    paths = sorted(path for each in (".", "torch", "triton") for path in (ops / each).glob("*.py"))
    return digest(versions, *(hashlib.sha256(path.read_bytes()).digest() for path in paths))


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:24]


def mark_complete(key: str) -> None:
    """Notes that the cache has every kernel that the model with this key can launch."""
    (folder := _folder() / "models").mkdir(parents=True, exist_ok=True)
    (folder / f"{key}.complete").touch()


def is_complete(key: str) -> bool:
    return (_folder() / "models" / f"{key}.complete").exists()


def file_names() -> set[str]:
    """What `pack` would hold."""
    paths = (path for path in _folder().glob("*/*") if path.suffix in _KEPT_SUFFIXES)
    return {path.relative_to(_folder()).as_posix() for path in paths}


def pack() -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.comment = release_digest().encode()
        for name in sorted(file_names()):
            archive.writestr(name, (_folder() / name).read_bytes())
    return buffer.getvalue()


def unpack(path: Path) -> set[str]:
    """Returns the names in the archive, or none if it is of another release.

    If it is damaged, this raises `OSError` or `ValueError` and writes nothing.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.comment != release_digest().encode():
                return set()
            files = {name: _relocated(name, archive.read(name)) for name in archive.namelist()}
    except OSError:
        raise
    # Damage can show as almost any error of the zip or JSON readers.
    except Exception as error:
        raise ValueError(error) from error
    for name, content in files.items():
        # A launcher that is already there may be loaded, and must not change.
        if not (target := _folder() / name).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
    return set(files)


def _relocated(name: str, content: bytes) -> bytes:
    """A group lists the files of one kernel by their absolute paths."""
    key, file = name.split("/")
    if not key.isalnum() or not file.endswith(_KEPT_SUFFIXES):
        raise ValueError(f"it holds {name!r}")
    if not file.startswith(_GROUP_PREFIX):
        return content
    paths = {each: str(_folder() / key / each) for each in json.loads(content)["child_paths"]}
    return json.dumps({"child_paths": paths}).encode()


def _folder() -> Path:
    workspace()
    return Path(os.environ["TRITON_CACHE_DIR"])
