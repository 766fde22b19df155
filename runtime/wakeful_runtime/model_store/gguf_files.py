"""Finds a GGUF model's files: at a path, in a bucket, or as `repository:file` on the Hub."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from wakeful_api.resource.running import S3_SCHEME
from wakeful_runtime.model_store import files, gguf
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.utils.errors import invalid_spec, model_not_found

_HUB_HOST = re.compile(r"^(?:https://)?(?:hf|huggingface)\.co/")
_FILE_URL = re.compile(r"([^/]+/[^/]+)/(?:blob|resolve)/([^/]+)/([^?#]+).*")


@dataclass(frozen=True, slots=True)
class StoredGguf:
    paths: list[Path]
    """llama.cpp is given the first, and finds the others."""
    commit: str | None
    identity: str

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.paths)


def fetch_gguf(store: ModelStore, model: str, revision: str | None) -> StoredGguf:
    """Blocks until the files are on disk."""
    gguf.reject_ggml(model)
    if _is_path(model):
        return _open_local(Path(model).expanduser().absolute(), revision)
    if model.startswith(S3_SCHEME):
        location, wanted = model, model.rpartition("/")[2] if gguf.is_named(model) else ""
    elif page := _FILE_URL.fullmatch(_HUB_HOST.sub("", model)):
        location, revision, wanted = page[1], revision or unquote(page[2]), unquote(page[3])
    else:
        location, _, wanted = map(str.strip, _HUB_HOST.sub("", model).partition(":"))
    choose = partial(gguf.choose, wanted)
    name = f"gguf-{hashlib.sha256(wanted.encode()).hexdigest()[:12]}"
    model_format = files.ModelFormat(name, "a GGUF file", config="", weights=(), choose=choose)
    stored = store.fetch(location, revision, model_format=model_format)
    names = files.select_in(model_format, stored.folder).weights
    paths = [stored.folder / name for name in names]
    return StoredGguf(paths, stored.commit, f"{stored.identity}/{names[0]}")


def _is_path(model: str) -> bool:
    if model.startswith(("/", "./", "../", "~/")) or gguf.magic_of(model) is not None:
        return True
    with suppress(OSError, ValueError):  # A relative path looks like a Hub id.
        if any(gguf.is_named(each.name) for each in Path(model).iterdir()):
            return True
    return ":" not in model and gguf.is_named(model) and not _HUB_HOST.match(model)


def _open_local(path: Path, revision: str | None) -> StoredGguf:
    if revision:
        raise invalid_spec(f"{path} has no revisions. Remove it.")
    try:
        folder, names = _names_at(path)
        identity = files.digest(folder, names)
    except OSError as error:
        raise model_not_found(
            f"{error.filename or path} cannot be read ({error.strerror}). Name a GGUF file by its"
            " path, or one on the Hub as owner/name:file.gguf.",
        ) from error
    return StoredGguf([folder / name for name in names], None, identity)


def _names_at(path: Path) -> tuple[Path, list[str]]:
    if not path.is_dir():
        return path.parent, gguf.parts_of(path.name)
    return path, gguf.choose("", str(path), [each.name for each in path.iterdir()])
