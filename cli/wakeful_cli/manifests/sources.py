"""Reads the files, folders and pipes that `-f` names."""

import codecs
import sys
from dataclasses import dataclass
from pathlib import Path

from wakeful_cli.errors import UserError

_STDIN = "-"
_SUFFIXES = (".yaml", ".yml", ".json")
_MAX_BYTES = 8 * 2**20
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True)
class ManifestFile:
    name: str
    content: bytes
    folder: Path
    """The folder against which relative paths in the manifest are resolved."""


class ManifestReader:
    """Reads the files afresh each time. A pipe can be read only once, so its content is kept."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._pipes: dict[str, ManifestFile] = {}

    def read(self) -> list[ManifestFile]:
        found: dict[Path | str, ManifestFile] = {}
        try:
            for name in self._names:
                if files := _files(name):
                    for file in files:
                        found.setdefault(file.resolve(), _read(str(file), file.absolute().parent))
                elif files is None:
                    found[name] = self._pipes[name] = self._pipes.get(name) or _read(name, None)
        except OSError as error:
            hint = " Download it first." if "://" in name else ""
            raise UserError(f"{error.filename or name}: {error.strerror}.{hint}") from None
        return list(found.values())


def decode(content: bytes) -> str:
    """Decodes UTF-8, or the UTF-16 or UTF-32 of Windows tools. Raises `UnicodeDecodeError`."""
    encoding = next(
        (name for mark, name in _BYTE_ORDER_MARKS.items() if content.startswith(mark)), None
    )
    if encoding is None and b"\0" in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    # Files that were joined together have a mark at the start of each part.
    return content.decode(encoding or "utf-8").replace("\ufeff", "")


def _files(name: str) -> list[Path] | None:
    """The manifests that a file's or folder's name stands for, or None if it names a pipe."""
    path = Path(name)
    if name == _STDIN or path.is_fifo() or path.is_char_device():
        return None
    if not path.is_dir():
        return [path]
    # Editors keep their locks and swap files under hidden names.
    visible = (each for each in path.iterdir() if not each.name.startswith("."))
    return sorted(each for each in visible if each.suffix.lower() in _SUFFIXES and each.is_file())


def _read(name: str, folder: Path | None) -> ManifestFile:
    """A pipe has no `folder`, so its relative paths start from the working folder."""
    if name == _STDIN and folder is None:
        name, content = "stdin", sys.stdin.buffer.read(_MAX_BYTES + 1)
    else:
        with Path(name).open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise UserError(f"{name}: a manifest may be at most {_MAX_BYTES // 2**20} MiB.")
    return ManifestFile(name, content, folder or Path.cwd())
