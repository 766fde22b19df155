"""The files that `-f` names."""

import codecs
import sys
from dataclasses import dataclass
from pathlib import Path

from wakeful_cli.errors import UserError

STDIN = "-"
_SUFFIXES = (".yaml", ".yml", ".json")
_MAX_BYTES = 8 * 2**20
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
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
    """What a relative path in it starts from."""


class ManifestReader:
    """Can be read again and again. A pipe is drained once, and then stays as it was."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._pipes: dict[str, ManifestFile] = {}

    def read(self) -> list[ManifestFile]:
        found: dict[Path | str, ManifestFile] = {}
        try:
            for name in self._names:
                if files := _files(name):
                    for file in files:
                        found.setdefault(file.resolve(), _read_file(file))
                elif files is None:
                    found[name] = self._pipes[name] = self._pipes.get(name) or _read_pipe(name)
        except OSError as error:
            hint = " Download it first." if "://" in name else ""
            raise UserError(f"{error.filename or name}: {error.strerror}.{hint}") from None
        return list(found.values())


def decode(content: bytes) -> str:
    """UTF-8, or what Windows tools write. Raises `UnicodeDecodeError`."""
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    if encoding is None and b"\0" in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    # Files that were joined together have a mark at the start of each part.
    return content.decode(encoding or "utf-8").replace("\ufeff", "")


def _files(name: str) -> list[Path] | None:
    """None for a pipe."""
    path = Path(name)
    if name == STDIN or path.is_fifo() or path.is_char_device():
        return None
    if not path.is_dir():
        return [path]
    # Editors keep their locks and swap files under hidden names.
    visible = (each for each in path.iterdir() if not each.name.startswith("."))
    return sorted(each for each in visible if each.suffix.lower() in _SUFFIXES and each.is_file())


def _read_file(path: Path) -> ManifestFile:
    with path.open("rb") as file:
        return _source(str(path), file.read(_MAX_BYTES + 1), path.absolute().parent)


def _read_pipe(name: str) -> ManifestFile:
    if name == STDIN:
        return _source("stdin", sys.stdin.buffer.read(_MAX_BYTES + 1), Path.cwd())
    return ManifestFile(name, _read_file(Path(name)).content, Path.cwd())


def _source(name: str, content: bytes, folder: Path) -> ManifestFile:
    if len(content) > _MAX_BYTES:
        raise UserError(f"{name}: a manifest may be at most {_MAX_BYTES // 2**20} MiB.")
    return ManifestFile(name, content, folder)
